"""Bytes for each parameter: weights, gradients and Adam's state, and the step that updates them."""

from typing import NamedTuple

from placer.cost.kernels import OPERAND_BYTES, Kernels
from placer.spec.job import Job
from placer.spec.layout import Layout
from placer.spec.profile import Profile

UPDATE_PASSES = 3.5
"""Adam reads and writes its state; the gradient's norm, clipping and casts move 1.5 times more."""


class ParameterBytes(NamedTuple):
    """For one parameter of a layer, before any sharding."""

    weight: float
    gradient: float
    optimizer: float
    gathered: float
    """What the all-gather of updated weights carries."""
    gradient_copy: float
    """16-bit gradients are copied to fp32 for the update, when no activations are held."""


def parameter_bytes(job: Job, profile: Profile, layout: Layout) -> ParameterBytes:
    from placer.trainers.megatron.flags import quantized_gather

    training = job.training
    gradient = 4 if training.grad_dtype == "fp32" else 2
    weight = gathered = 2.0
    if training.quantized:
        # Only Blackwell multiplies a per-tensor fp8 weight both ways without a second copy.
        once = training.precision == "fp8" and profile.gpu.compute_capability >= 100
        weight = OPERAND_BYTES[training.precision] * (1 if once else 2)
        if not quantized_gather(training, layout, job.megatron_release):
            weight += 2
        elif training.precision != "mxfp8":  # whose weights are gathered in bf16, then cast
            gathered = OPERAND_BYTES[training.precision]
    if training.optimizer_dtype == "bf16":
        # Beside a bf16 weight, the master copy needs only its low 16 bits.
        return ParameterBytes(weight, gradient, 4 + (4 if training.quantized else 2), gathered, 0)
    return ParameterBytes(weight, gradient, 12, gathered, 4 if gradient == 2 else 0)


def sharded(layout: Layout, dense: float, expert: float) -> float:
    """The parameters whose optimizer state one GPU keeps."""
    if layout.sharding == "none":
        return dense + expert
    return dense / (layout.dp * layout.cp) + (expert / layout.edp if expert else 0)


def update_s(
    kernels: Kernels, sizes: ParameterBytes, layout: Layout, dense: float, expert: float
) -> float:
    """The optimizer's step, zeroing the gradients, and quantizing the new weights."""
    own = sharded(layout, dense, expert)
    held = own if layout.sharding == "fsdp" else dense + expert
    moved_bytes = own * sizes.optimizer * UPDATE_PASSES + held * sizes.gradient
    return kernels.stream_s(moved_bytes) + kernels.cast_s(held)
