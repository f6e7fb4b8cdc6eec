"""The plans that a search lists: why each lost, and which an expert might still prefer."""

from placer.cost.blocks.experts import FUSED_DISPATCHERS
from placer.spec.estimate import AXES, Estimate
from placer.spec.layout import Layout
from placer.spec.plan import Objective

WORTH_NAMING = 0.3
"""A second cause is named if it is at least this share of the first."""


def complexity(layout: Layout) -> int:
    """The features that a layout turns on beyond data parallelism, each a thing to go wrong."""
    degrees = (layout.tp, layout.cp, layout.pp, layout.vpp, layout.ep, layout.etp)
    features = (
        len(set(layout.stage_layers)) > 1,
        layout.recompute != "none",
        layout.sharding == "fsdp",
        layout.dispatcher in FUSED_DISPATCHERS,
        layout.tp_overlap,
        layout.ep_overlap,
    )
    return sum(degree > 1 for degree in degrees) + sum(features)


def why_lost(
    winner: Layout, won: Estimate, loser: Layout, lost: Estimate, objective: Objective
) -> str:
    """The parts of the step in which it is furthest behind."""
    behind = {f"exposed {a.upper()}": lost.exposed_by[a] - won.exposed_by[a] for a in AXES}
    if objective == "step-time" or lost.exposed_comm_s == won.exposed_comm_s:
        behind["bubble"] = lost.bubble_s - won.bubble_s
        behind[f"compute{_compute_cause(winner, loser)}"] = lost.compute_s - won.compute_s
    causes = sorted(behind.items(), key=lambda cause: -cause[1])[:2]
    named = [
        f"+{_seconds(extra_s)} {cause}"
        for cause, extra_s in causes
        if extra_s > 0 and extra_s >= WORTH_NAMING * causes[0][1]
    ]
    return ", ".join(named) or "a tie"


def _compute_cause(winner: Layout, loser: Layout) -> str:
    if loser.gpus < winner.gpus:
        return " (fewer GPUs)"
    if loser.recompute != "none" and _recompute(loser) != _recompute(winner):
        return " (recompute)"
    if _kernel_size(loser) < _kernel_size(winner):
        return " (smaller kernels)"
    return " (uneven stages)" if loser.pp > winner.pp else ""


def _recompute(layout: Layout) -> tuple[object, ...]:
    return layout.recompute, layout.recompute_modules, layout.recompute_layers


def _kernel_size(layout: Layout) -> float:
    return layout.micro_batch / (layout.tp * layout.cp)


def _seconds(time_s: float) -> str:
    return f"{time_s:.3g} s" if time_s >= 1 else f"{time_s * 1000:.3g} ms"
