"""The operations that layers are made of, each with its time, saved bytes and traffic."""

from typing import NamedTuple

from placer.cost.kernels import Kernels
from placer.cost.traffic import Transfer
from placer.spec.estimate import Collective
from placer.spec.job import Job
from placer.spec.layout import Layout


class Work(NamedTuple):
    """Part of one microbatch's forward and backward pass on one GPU."""

    forward_s: float = 0.0
    backward_s: float = 0.0
    saved_bytes: float = 0.0
    """Held from the forward pass until the backward."""
    forward_transfers: tuple[Transfer, ...] = ()
    backward_transfers: tuple[Transfer, ...] = ()

    def recomputed(self, kept_bytes: float) -> "Work":
        """Keep only the input, and run the forward pass again before the backward."""
        return Work(
            self.forward_s,
            self.backward_s + self.forward_s,
            min(kept_bytes, self.saved_bytes),
            self.forward_transfers,
            self.forward_transfers + self.backward_transfers,
        )


def in_turn(*parts: Work) -> Work:
    forward_s, backward_s, saved_bytes, forwards, backwards = zip(*parts, strict=True)
    return Work(
        sum(forward_s), sum(backward_s), sum(saved_bytes), sum(forwards, ()), sum(backwards, ())
    )


class Operations:
    """Operations on one microbatch, under one layout."""

    def __init__(
        self, job: Job, kernels: Kernels, layout: Layout, vocab: int, least_imbalance: float
    ) -> None:
        self.model, self.training = job.model, job.training
        self.kernels, self.software, self.layout = kernels, kernels.software, layout
        self.vocab = vocab
        """With the trainer's padding."""
        self.least_imbalance = least_imbalance
        """The router imbalance that saved bytes allow for, whatever the job says."""
        self.tokens = job.training.seq_len * layout.micro_batch / layout.cp
        self.own_tokens = self.tokens / layout.tp if layout.sequence_parallel else self.tokens
        """The tokens that this GPU holds between the tensor-parallel regions."""
        self.hidden_bytes = 2 * self.own_tokens * job.model.hidden
        """One activation between layers, which is also what a pipeline sends."""
        self.mask_bytes = self.hidden_bytes / 2 if job.training.hidden_dropout else 0.0
        """Dropout saves one byte for each value of such an activation."""
        self._gradient_bytes = 4 if job.training.grad_dtype == "fp32" else 2

    def elementwise(
        self, forward_bytes: float, backward_bytes: float, saved_bytes: float = 0.0
    ) -> Work:
        time_s = self.kernels.elementwise_s
        return Work(time_s(forward_bytes), time_s(backward_bytes), saved_bytes)

    def norm(self, elements: float) -> Work:
        upcast = not self.software.fused and self.model.norm == "rmsnorm"
        return self.elementwise(4 * elements, 6 * elements, (6 if upcast else 2) * elements)

    def residual(self) -> Work:
        return self.elementwise(3 * self.hidden_bytes, 3 * self.hidden_bytes, self.mask_bytes)

    def activation(self, elements: float) -> Work:
        """The MLP's activation function, with an output of `elements`."""
        gated = self.model.gated_mlp
        input_bytes, output_bytes = (4 if gated else 2) * elements, 2 * elements
        saved_bytes = input_bytes + (output_bytes if gated and not self.software.fused else 0)
        passes = 1 if gated else self.kernels.tuning.ungated_passes
        forward_bytes, backward_bytes = input_bytes + output_bytes, 2 * input_bytes + output_bytes
        return self.elementwise(passes * forward_bytes, passes * backward_bytes, saved_bytes)

    def linear(self, rows: float, inputs: float, outputs: float, experts: int = 1) -> Work:
        """A linear layer with no traffic; with experts, `rows` go to each."""
        kernels = self.kernels
        forward_s, input_grad_s, weight_grad_s = self._gemms_s(rows, inputs, outputs, True, experts)
        return Work(
            forward_s + kernels.cast_s(experts * rows * inputs),
            input_grad_s + weight_grad_s + kernels.cast_s(experts * rows * outputs),
            experts * rows * inputs * kernels.operand_bytes,
        )

    def column_linear(self, inputs: float, outputs: float, narrow: bool = True) -> Work:
        """Split by outputs: the way into a tensor-parallel region."""
        layout, kernels = self.layout, self.kernels
        outputs /= layout.tp
        forward_s, input_grad_s, weight_grad_s = self._gemms_s(self.tokens, inputs, outputs, narrow)
        operand_bytes = kernels.operand_bytes if narrow else 2
        elements = self.tokens * inputs
        forward: tuple[Transfer, ...] = ()
        backward: tuple[Transfer, ...] = ()
        if layout.sequence_parallel:
            window_s = self._pipelined_s(forward_s) if narrow else 0.0
            forward = (self.tp_transfer("all_gather", elements * operand_bytes, window_s),)
            backward = (
                self.tp_transfer(
                    "all_gather", elements * operand_bytes, self._bulk_s(input_grad_s)
                ),
                self.tp_transfer("reduce_scatter", elements * 2, self._bulk_s(weight_grad_s)),
            )
        elif layout.tp > 1:
            backward = (self.tp_transfer("all_reduce", elements * 2, self._bulk_s(weight_grad_s)),)
        backward_s = input_grad_s + weight_grad_s
        if narrow:
            forward_s += kernels.cast_s(self.own_tokens * inputs)
            backward_s += kernels.cast_s(self.tokens * outputs)
        return Work(
            forward_s, backward_s, self.own_tokens * inputs * operand_bytes, forward, backward
        )

    def row_linear(self, inputs: float, outputs: float) -> Work:
        """Split by inputs: the way out of a tensor-parallel region."""
        layout, kernels = self.layout, self.kernels
        inputs /= layout.tp
        forward_s, input_grad_s, weight_grad_s = self._gemms_s(self.tokens, inputs, outputs, True)
        elements = self.tokens * outputs
        forward: tuple[Transfer, ...] = ()
        backward: tuple[Transfer, ...] = ()
        if layout.sequence_parallel:
            gathered_bytes = elements * kernels.operand_bytes
            forward = (
                self.tp_transfer("reduce_scatter", elements * 2, self._pipelined_s(forward_s)),
            )
            backward = (
                self.tp_transfer("all_gather", gathered_bytes, self._pipelined_s(input_grad_s)),
            )
        elif layout.tp > 1:
            forward = (self.tp_transfer("all_reduce", elements * 2),)
        return Work(
            forward_s + kernels.cast_s(self.tokens * inputs),
            input_grad_s + weight_grad_s + kernels.cast_s(self.own_tokens * outputs),
            self.tokens * inputs * kernels.operand_bytes,
            forward,
            backward,
        )

    def tp_transfer(
        self, collective: Collective, buffer_bytes: float, window_s: float = 0.0
    ) -> Transfer:
        skew = self.kernels.tuning.collective_skew
        return Transfer("tp", collective, buffer_bytes, window_s=window_s, skew=skew)

    def _gemms_s(
        self, rows: float, inputs: float, outputs: float, narrow: bool, batch: int = 1
    ) -> tuple[float, float, float]:
        """The forward product, the input's gradient, and the weight's, which is accumulated."""
        gemm_s, accumulated = self.kernels.gemm_s, 2 * self._gradient_bytes
        return (
            gemm_s(rows, outputs, inputs, narrow=narrow, batch=batch),
            gemm_s(rows, inputs, outputs, narrow=narrow, batch=batch),
            gemm_s(outputs, inputs, rows, narrow=narrow, batch=batch, output_bytes=accumulated),
        )

    def _pipelined_s(self, gemm_s: float) -> float:
        """A GEMM cut in tp pieces covers the transfers of all pieces but one."""
        layout = self.layout
        return gemm_s * (layout.tp - 1) / layout.tp if layout.tp_overlap else 0.0

    def _bulk_s(self, gemm_s: float) -> float:
        """An independent GEMM covers a transfer. Without userbuffers the transfer is an NCCL
        kernel, which takes SMs from it, and most older software waited for it."""
        if self.layout.tp_overlap:
            return gemm_s
        return gemm_s * self.kernels.tuning.nccl_overlap_share if self.software.fused else 0.0
