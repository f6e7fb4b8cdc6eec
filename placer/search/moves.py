"""Local search over the split of a placed layout's layers."""

from collections.abc import Iterable, Iterator

from placer.search.candidates import Placed, degrees, is_below
from placer.search.layout.branch import Scope
from placer.search.layout.stages import neighbours
from placer.search.placement.search import PlacementSearch

MOST_MOVES = 8


def with_layers_moved(
    scope: Scope, placement: PlacementSearch, starts: Iterable[Placed], most: int
) -> Iterator[Placed]:
    """Those of the `most` best schedules that moving single layers improves, once improved."""
    best_of: dict[object, Placed] = {}
    for start in sorted(starts, key=lambda placed: placed.value_s):
        layout = start.candidate.workload.layout
        if layout.pp > 1 and not scope.space.pins.stage_layers:
            best_of.setdefault((degrees(layout), layout.vpp), start)
    for start in list(best_of.values())[:most]:
        placed = start
        for _ in range(MOST_MOVES):
            if placement.clock.is_up() or not (moved := _best_neighbour(scope, placement, placed)):
                break
            placed = moved
        if placed is not start:
            yield placed


def _best_neighbour(scope: Scope, placement: PlacementSearch, placed: Placed) -> Placed | None:
    """On the same nodes, which give it the same routes."""
    found = (
        Placed.of(placement.candidate(branch.workload), placed.nodes, placed.routes)
        for branch in neighbours(scope, placed.candidate.workload.layout)
        if branch.workload
    )
    best = min(found, key=lambda each: each.value_s, default=placed)
    return best if is_below(best.value_s, placed.value_s) else None
