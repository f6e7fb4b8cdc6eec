"""A layer: a mixer and a feed-forward part, each between a norm and a residual."""

from typing import Any

from placer.cost.blocks.sublayer import Sublayer, norm_parameters, weight_passes
from placer.cost.kernels import slower_of
from placer.cost.operations import Operations, Work, in_turn
from placer.cost.state import Parameters
from placer.cost.traffic import Transfer
from placer.spec.layout import Layout
from placer.spec.training import Lora, Training

MODULE_LAUNCH_SHARE = 1 / 15
"""A module is about a fifth of a forward pass, which is a third of a layer's launches."""
ADAPTER_LAUNCH_SHARE = 1 / 4
"""An adapter is two linear layers, where a plain layer is about eight such modules."""


class LayerKind(tuple[Sublayer, ...]):
    """A layer's blocks: a mixer and a feed-forward part, or in a hybrid pattern one of them."""

    @property
    def normed(self) -> int:
        """How many of them lie between a norm and a residual."""
        return sum(part.has_norm for part in self)

    def adapters(self, lora: Lora | None) -> int:
        if lora is None:
            return 0
        return sum(name in lora.targets for part in self for name in part.lora_targets())

    def parameters(self, layout: Layout, lora: Lora | None = None) -> Parameters:
        """One layer's parameters on one GPU."""
        norms = Parameters.all_trained(self._norm_parameters)
        own = sum((part.parameters(layout) for part in self), norms)
        return sum((part.adapters(layout, lora) for part in self), own.frozen()) if lora else own

    def flops_per_token(self, training: Training) -> float:
        norms = weight_passes(training) * 2 * self._norm_parameters
        return norms + sum(part.flops_per_token(training) for part in self)

    @property
    def _norm_parameters(self) -> int:
        return self.normed * norm_parameters(self[0].model, self[0].model.hidden)


def norm_and_residual(ops: Operations) -> tuple[Work, Work]:
    """What comes before each sublayer, and what comes after it."""
    return ops.norm(ops.own_tokens * ops.model.hidden), ops.residual()


def layer(ops: Operations, kind: LayerKind) -> Work:
    """One microbatch through a layer, with selective recompute applied and full recompute not."""
    norm, residual = norm_and_residual(ops)
    steps = ((norm, p.work(ops), residual) if p.has_norm else (p.work(ops),) for p in kind)
    work = in_turn(*(each for step in steps for each in step))
    if "layernorm" in ops.layout.recompute_modules:
        freed = [part.norm_output_bytes(ops) for part in kind if part.bare_norm]
        work = in_turn(work, Work(0.0, len(freed) * norm.forward_s, -sum(freed)))
    return _behind_another_microbatch(ops, _with_host(ops, work, kind))


def checkpointed(ops: Operations, work: Work) -> Work:
    """A layer under full activation checkpointing, which keeps only its input."""
    kernels = ops.kernels
    stall_s = kernels.tuning.checkpoint_aging_us * ops.software.age_years * kernels.host_s_per_us
    return in_turn(work.recomputed(ops.residual_bytes), Work(backward_s=stall_s))


def host_stretch(
    ops: Operations,
    kind: LayerKind,
    gpu_s: Any,
    own_us: Any,
    own_stall_us: Any,
    launches: float = 1.0,
) -> Any:
    """The factor on a layer's passes, or on arrays of them. The GPU can go no faster than Python
    launches kernels, and waits when the host reads back. `own_us` is what the sublayers add."""
    layout, kernels, tuning = ops.layout, ops.kernels, ops.kernels.tuning
    rings = layout.cp_comm == "p2p" and any("cp_comm" in part.layout_keys for part in kind)
    ring_blocks = layout.cp - 1 if rings else 0
    pieces = layout.tp if layout.tp_overlap else 0
    extra = ring_blocks * tuning.host_ring_share + pieces * tuning.host_overlap_share
    host_us = tuning.host_layer_us * (kernels.cast_launches + extra) * kernels.graphed_launches
    layers = kind.normed / 2 + ADAPTER_LAUNCH_SHARE * kind.adapters(ops.training.lora)
    host_us *= ops.software.slowed(tuning.host_aging) * layers
    stall_s = (tuning.host_stall_share * host_us + own_stall_us) * kernels.host_s_per_us
    host_s = (host_us + own_us) * launches * kernels.host_s_per_us
    return (slower_of(gpu_s, host_s - stall_s) + stall_s) / gpu_s


def _with_host(ops: Operations, work: Work, kind: LayerKind) -> Work:
    modules = ops.layout.recompute_modules
    own_us, own_stall_us = map(sum, zip(*(part.host_us(ops) for part in kind), strict=True))
    again = ("layernorm" in modules and any(part.bare_norm for part in kind)) + sum(
        part.recompute_modules.get(module, 0) for part in kind for module in modules
    )
    gpu_s = work.forward_s + work.backward_s
    stretch = host_stretch(ops, kind, gpu_s, own_us, own_stall_us, 1 + MODULE_LAUNCH_SHARE * again)
    return Work(work.forward_s * stretch, work.backward_s * stretch, *work[2:])


def _behind_another_microbatch(ops: Operations, work: Work) -> Work:
    """With EP overlap, one microbatch's forward pass and another's backward take turns, each
    computing while the other sends. Weight gradients are put off to even out the turns."""
    if not ops.layout.ep_overlap:
        return work
    both = work.forward_transfers + work.backward_transfers
    turns = sum(transfer.bursts for transfer in both if transfer.group == "ep")
    if not turns:
        return work
    window_s = (work.forward_s + work.backward_s) / turns

    def beside(transfers: tuple[Transfer, ...]) -> tuple[Transfer, ...]:
        return tuple(t._replace(window_s=window_s) if t.group == "ep" else t for t in transfers)

    return work._replace(
        forward_transfers=beside(work.forward_transfers),
        backward_transfers=beside(work.backward_transfers),
    )
