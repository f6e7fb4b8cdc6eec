"""Parameters and their state: weights, gradients, Adam's moments, and their update."""

from dataclasses import dataclass
from typing import NamedTuple

from placer.cost.kernels import Kernels, slower_of
from placer.spec.job import Job
from placer.spec.layout import Layout

UPDATE_PASSES = 3.5
"""Adam reads and writes its state; the gradient's norm, clipping and casts move 1.5 times more."""
MUON_FLOPS = 25
"""For each parameter of a matrix, over its shorter side: five Newton-Schulz steps, each of three
products."""
OFFLOAD_BYTES = 4
"""An offloaded parameter's fp32 gradient goes to the host, and its fp32 value comes back."""


@dataclass(slots=True)
class Parameters:
    """Parameters on one GPU. Dense and expert ones are reduced and sharded over different groups.
    All have weights; only those that are trained have gradients and optimizer state."""

    dense: float = 0
    expert: float = 0
    trained_dense: float = 0
    trained_expert: float = 0

    @classmethod
    def all_trained(cls, dense: float, expert: float = 0) -> "Parameters":
        return cls(dense, expert, dense, expert)

    @property
    def held(self) -> float:
        return self.dense + self.expert

    @property
    def trained(self) -> float:
        return self.trained_dense + self.trained_expert

    def __add__(self, other: "Parameters") -> "Parameters":
        return Parameters(
            self.dense + other.dense,
            self.expert + other.expert,
            self.trained_dense + other.trained_dense,
            self.trained_expert + other.trained_expert,
        )

    def __mul__(self, times: float) -> "Parameters":
        dense, expert = self.trained_dense * times, self.trained_expert * times
        return Parameters(self.dense * times, self.expert * times, dense, expert)

    def __truediv__(self, ways: int) -> "Parameters":
        dense, expert = self.trained_dense / ways, self.trained_expert / ways
        return Parameters(self.dense / ways, self.expert / ways, dense, expert)

    def frozen(self) -> "Parameters":
        return Parameters(self.dense, self.expert)

    def shard(self, layout: Layout) -> "Parameters":
        """Those of them that one GPU owns under the layout's sharding."""
        if layout.sharding == "none":
            return self
        dp, edp = layout.dp * layout.cp, layout.edp if self.expert else 1
        dense, expert = self.trained_dense / dp, self.trained_expert / edp
        return Parameters(self.dense / dp, self.expert / edp, dense, expert)


class ParameterBytes(NamedTuple):
    """The bytes for one parameter of a layer, before any sharding."""

    weight: float
    gradient: float
    optimizer: float
    gathered: float
    """What the all-gather of updated weights carries."""
    gradient_copy: float
    """16-bit gradients are copied to fp32 for the update, when no activations are held."""
    table_optimizer: float = 0
    """What a parameter of the vocabulary's tables has beyond `optimizer`."""
    host: float = 0
    """Optimizer state in host memory."""
    whole_matrices: bool = False
    """A sharded optimizer deals out matrices and not slices, so gradients are all-reduced."""


def update_s(
    job: Job, kernels: Kernels, sizes: ParameterBytes, layout: Layout, held: Parameters
) -> float:
    """The optimizer's step, zeroing the gradients, and quantizing the new weights."""
    own, training = held.shard(layout), job.training
    resident = own.trained if layout.sharding == "fsdp" else held.trained
    moved_bytes = own.trained * sizes.optimizer * UPDATE_PASSES + resident * sizes.gradient
    time_s = kernels.stream_s(moved_bytes) + kernels.cast_s(resident)
    if training.optimizer == "muon":
        time_s += _muon_flops(job, layout, own) / kernels.wide_flops
    if offloaded := own.trained * training.optimizer_offload:
        profile = kernels.profile
        copies_s = 2 * OFFLOAD_BYTES * offloaded / profile.host.gpu_bytes_per_s
        cpus_s = offloaded * min(profile.gpus_per_node, layout.gpus) * kernels.tuning.host_adam_ns
        time_s += slower_of(copies_s, cpus_s * 1e-9)
    return time_s


def _muon_flops(job: Job, layout: Layout, own: Parameters) -> float:
    """Each rank of a tensor-parallel group gathers a matrix, and works on all of it."""
    model, lora = job.model, job.training.lora
    side = expert_side = lora.rank if lora else model.hidden
    if model.moe:
        expert_side = min(side, model.moe.expert_ffn_hidden)
    dense, expert = own.trained_dense * layout.tp, own.trained_expert * layout.etp
    return MUON_FLOPS * (dense * side + expert * expert_side)
