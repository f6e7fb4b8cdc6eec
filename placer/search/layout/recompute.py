"""The kinds of recompute that are searched."""

import itertools
from typing import NamedTuple

from placer.spec.job import Job
from placer.spec.layout import Layout, Recompute, RecomputeModule

Modules = tuple[RecomputeModule, ...]

DEAREST_FIRST: Modules = ("moe", "mla_up_proj", "core_attn", "mlp", "moe_act", "layernorm")


class Recomputing(NamedTuple):
    kind: Recompute
    modules: Modules = ()

    def applied(self, layout: Layout) -> Layout:
        return layout.model_copy(update={"recompute": self.kind, "recompute_modules": self.modules})


def recompute_choices(job: Job) -> list[Recomputing]:
    """A pin of modules, or of a count of layers, implies its kind."""
    pins = job.layout
    implied: list[Recompute] = ["selective"] if pins.recompute_modules else []
    if pins.recompute_layers:
        implied.append("full")
    kinds = dict.fromkeys(pins.recompute or implied or ("none", "selective", "full"))
    if pins.recompute_modules is not None:
        return [Recomputing(kind, pins.recompute_modules) for kind in kinds]
    return [
        Recomputing(kind, modules)
        for kind in kinds
        for modules in (_module_sets(job) if kind == "selective" else [()])
    ]


def halves(sets: list[Modules]) -> tuple[list[Modules], list[Modules]]:
    """Several sets, parted by the dearest module on which they differ."""
    module = next(m for m in DEAREST_FIRST if len({m in each for each in sets}) == 2)
    return [s for s in sets if module not in s], [s for s in sets if module in s]


def shared_by(sets: list[Modules]) -> Recomputing:
    """It takes no more time than any of them."""
    return Recomputing("selective", tuple(m for m in sets[0] if all(m in each for each in sets)))


def union_of(sets: list[Modules]) -> Recomputing:
    """It saves no more bytes than any of them."""
    return Recomputing("selective", tuple(sorted({m for each in sets for m in each})))


def _module_sets(job: Job) -> list[Modules]:
    """Every set that frees memory. Beside fused attention `core_attn` frees none, so it stands
    only alone, as the least that a pin of `selective` can mean."""
    model, kinds = job.model, job.model.layer_kinds()
    routed = any(kind.routed for kind in kinds)
    options: list[list[RecomputeModule | None]] = [
        [None] if job.training.fused_attention else [None, "core_attn"],
        [None, "layernorm"] if routed or model.mla else [None],
        [None, "mla_up_proj"] if model.mla else [None],
        [None] if all(kind.routed for kind in kinds) else [None, "mlp"],
        [None, "moe", "moe_act"] if routed else [None],
    ]
    sets = [tuple(filter(None, picks)) for picks in itertools.product(*options)][1:]
    if job.training.fused_attention and "none" not in (job.layout.recompute or ["none"]):
        sets.insert(0, ("core_attn",))
    return sets
