"""The operations that layers are made of, each with its time, saved bytes and traffic."""

from typing import NamedTuple

from placer.cost.kernels import Kernels
from placer.cost.traffic import Transfer
from placer.spec.estimate import Collective
from placer.spec.job import Job
from placer.spec.layout import Layout
from placer.spec.training import LoraTarget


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
        """One block's input or output."""
        self.residual_bytes = self.hidden_bytes * job.model.residual_streams
        """What passes between layers, and so what a pipeline sends."""
        self.frozen = job.training.lora is not None
        """Whether the model's own weights get no gradients, so that no input is saved for them."""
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

    def linear(
        self,
        rows: float,
        inputs: float,
        outputs: float,
        experts: int = 1,
        *,
        name: LoraTarget | None = None,
    ) -> Work:
        """A linear layer with no traffic; with experts, `rows` go to each."""
        kernels = self.kernels
        forward_s, input_grad_s, weight_grad_s = self._gemms_s(rows, inputs, outputs, True, experts)
        work = Work(
            forward_s + kernels.cast_s(experts * rows * inputs),
            input_grad_s + weight_grad_s + kernels.cast_s(experts * rows * outputs),
            self._input_bytes(experts * rows * inputs, kernels.operand_bytes),
        )
        if rank := self._adapter_rank(name):
            return in_turn(work, self._adapter(experts * rows, inputs, rank, outputs))
        return work

    def column_linear(
        self, inputs: float, outputs: float, narrow: bool = True, *, name: LoraTarget | None = None
    ) -> Work:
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
            # The input is gathered again only for the weight's gradient.
            backward = (
                self.tp_transfer(
                    "all_gather", elements * operand_bytes, self._bulk_s(input_grad_s)
                ),
                self.tp_transfer("reduce_scatter", elements * 2, self._bulk_s(weight_grad_s)),
            )[self.frozen :]
        elif layout.tp > 1:
            backward = (self.tp_transfer("all_reduce", elements * 2, self._bulk_s(weight_grad_s)),)
        backward_s = input_grad_s + weight_grad_s
        if narrow:
            forward_s += kernels.cast_s(self.own_tokens * inputs)
            backward_s += kernels.cast_s(self.tokens * outputs)
        saved_bytes = self._input_bytes(self.own_tokens * inputs, operand_bytes)
        work = Work(forward_s, backward_s, saved_bytes, forward, backward)
        if not (rank := self._adapter_rank(name)):
            return work
        # The overlap's buffers do not hand out the gathered input, so the adapter gathers its own.
        gather = self.gathered(2 * elements) if layout.tp_overlap else Work()
        adapter = self._adapter(self.tokens, inputs, rank, outputs)
        return in_turn(work, gather, adapter, self.gathered(2 * self.tokens * rank))

    def row_linear(self, inputs: float, outputs: float, *, name: LoraTarget | None = None) -> Work:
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
        work = Work(
            forward_s + kernels.cast_s(self.tokens * inputs),
            input_grad_s + weight_grad_s + kernels.cast_s(self.own_tokens * outputs),
            self._input_bytes(self.tokens * inputs, kernels.operand_bytes),
            forward,
            backward,
        )
        if not (rank := self._adapter_rank(name)):
            return work
        # Its output is split by channels, and is gathered to be added to the layer's.
        adapter = self._adapter(self.tokens, inputs, rank, outputs / layout.tp)
        sums = self.gathered(2 * self.tokens * rank), self.gathered(2 * elements)
        return in_turn(work, adapter, *sums)

    def gathered(self, buffer_bytes: float) -> Work:
        """A tensor is gathered over the TP group, and its gradient scattered."""
        if self.layout.tp == 1:
            return Work()
        gather = self.tp_transfer("all_gather", buffer_bytes)
        return Work(0, 0, 0, (gather,), (gather._replace(collective="reduce_scatter"),))

    def swapped_to_heads(self, *tensors_bytes: float) -> Work:
        """Under CP, tensors go from split by sequence to split by head, or back. Each is reordered
        before and after."""
        if self.layout.cp == 1:
            return Work()
        transfers = tuple(self.cp_transfer("all_to_all", size) for size in tensors_bytes)
        reorder = self.elementwise(4 * sum(tensors_bytes), 4 * sum(tensors_bytes))
        return in_turn(reorder, Work(0, 0, 0, transfers, transfers))

    def cp_transfer(self, collective: Collective, buffer_bytes: float) -> Transfer:
        skew = self.kernels.tuning.collective_skew
        return Transfer("cp", collective, buffer_bytes, skew=skew)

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
        if self.frozen:
            weight_grad_s = 0.0
        elif self.training.fused_grad_accumulation:
            weight_grad_s = gemm_s(
                outputs, inputs, rows, narrow=narrow, batch=batch, output_bytes=accumulated
            )
        else:
            weight_grad_s = gemm_s(outputs, inputs, rows, narrow=narrow, batch=batch)
            added_bytes = batch * outputs * inputs * (2 + accumulated)
            weight_grad_s += self.kernels.stream_s(added_bytes, kernels=batch)
        return (
            gemm_s(rows, outputs, inputs, narrow=narrow, batch=batch),
            gemm_s(rows, inputs, outputs, narrow=narrow, batch=batch),
            weight_grad_s,
        )

    def _input_bytes(self, elements: float, operand_bytes: float) -> float:
        """An input is saved for the weight's gradient."""
        return 0.0 if self.frozen else elements * operand_bytes

    def _adapter_rank(self, name: LoraTarget | None) -> int:
        lora = self.training.lora
        return lora.rank if lora and name in lora.targets else 0

    def _adapter(self, rows: float, inputs: float, rank: int, outputs: float) -> Work:
        """Megatron-Bridge's `ParallelLinearAdapter`, in 16 bits. Its GEMMs are so thin that each is
        one pass over the input or the output. Forward, the result is then scaled and added;
        backward, the gradient is scaled, and the input's two gradients are added."""
        input_bytes, output_bytes = 2 * rows * inputs, 2 * rows * outputs
        return Work(
            self.kernels.elementwise_s(input_bytes + 6 * output_bytes, kernels=4),
            self.kernels.elementwise_s(5 * input_bytes + 4 * output_bytes, kernels=6),
            input_bytes + 2 * rows * rank,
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
