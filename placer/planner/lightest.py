"""The layout that comes nearest to fitting in memory, to say how far off a job is."""

from collections.abc import Iterable, Iterator

from placer.cost.estimate import stage_memory
from placer.cost.grid_bounds import Grids
from placer.cost.layer_bounds import with_experts
from placer.cost.model import CostModel
from placer.search.layout.space import Space
from placer.spec.estimate import StageMemory
from placer.spec.layout import Layout, even_stages

GRIDS_TRIED = 6


def lightest_layout(cost: CostModel, space: Space, legal: Layout) -> tuple[Layout, StageMemory]:
    """With its fullest rank: `legal`, or one that saves all the memory that it may."""
    weighed = (
        (layout, max(stage_memory(cost, layout), key=lambda rank: rank.total_gib))
        for layout in (legal, *_frugal_layouts(space))
    )
    return min(weighed, key=lambda pair: pair[1].total_gib)


def _frugal_layouts(space: Space) -> Iterator[Layout]:
    seen = set()
    for split in sorted(space.splits(), key=lambda split: split.micro_batch):
        if (split.tp, split.cp) not in seen and len((grids := space.grids(split)).pp):
            seen.add((split.tp, split.cp))
            attentions = space.attentions(split)
            for layout in sorted(attentions, key=lambda a: (-a.sequence_parallel, a.tp_overlap))[
                :1
            ]:
                for grid in _largest_grids(space, layout, grids):
                    yield from filter(None, (_completed(space, s) for s in space.shardings(grid)))


def _largest_grids(space: Space, attention: Layout, grids: Grids) -> Iterator[Layout]:
    """More GPUs need less memory each. Each grid spreads the experts as widely as it can."""
    widest = sorted(space.expert_choices, key=lambda e: (-e.etp * e.ep, e.etp, e.ep_overlap))
    for pick in (-grids.pp * grids.dp).argsort(kind="stable")[:GRIDS_TRIED].tolist():
        grid = grids.applied(pick, attention)
        stage_gpus = grid.gpus // grid.pp
        layouts = (with_experts(grid, e) for e in widest if stage_gpus % (e.etp * e.ep) == 0)
        legal = (e for e in layouts if space.legality.allows(e, "experts") and space.allows_grid(e))
        yield from filter(None, [_first(legal)])


def _completed(space: Space, sharded: Layout) -> Layout | None:
    """With the most recompute, the fewest chunks and even stages."""
    recomputes, layers = space.recomputes(sharded), space.job.model.layers
    if not recomputes:
        return None
    layout = max(recomputes, key=lambda r: (r.kind == "full", len(r.modules))).applied(sharded)
    schedules = (each for vpp in space.vpps(layout) for each in space.schedules(layout, vpp))
    whole = _first(overlap for each in schedules for overlap in space.dp_overlaps(each))
    if whole is None:
        return None
    split = space.pins.stage_layers or even_stages(layers, whole.pp * whole.vpp)
    return space.staged(whole, split, space.recompute_counts(whole)[-1][-1])


def _first(layouts: Iterable[Layout]) -> Layout | None:
    return next(iter(layouts), None)
