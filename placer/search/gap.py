"""Closing the gap between the starting placements and their bounds, cheapest means first."""

import math
from collections.abc import Callable

from placer.fabric.wiring import Wiring
from placer.search.candidates import Candidate, Placed, check_bound, is_below
from placer.search.placing import SMALL_POSITIONS, Placer

Progress = Callable[[str], None]
Started = list[tuple[float, Placed]]
"""Layouts, each with its bound and a placement."""

CLOSE_ENOUGH = 0.001
"""A large job's placement is not improved once it is proved within this share of its bound."""
WORTH_POLISHING = 0.01
MOST_EXACT_LAYOUTS, MOST_BANDED_LAYOUTS = 24, 8


def improve(placer: Placer, candidate: Candidate, known: Placed | None) -> tuple[Placed, float]:
    """The best placement found for one layout, and a bound on all of its placements. A `known`
    placement is kept unless another is faster."""
    bound_s = placer.bound_s(candidate)
    start = placer.start(candidate, bound_s)
    if known and not is_below(start.value_s, known.value_s):
        start = known
    best, bound_s = close_gap(placer, [(bound_s, start)], start, lambda _: None)
    return best, min(bound_s, best.value_s)


def close_gap(
    placer: Placer, started: Started, best: Placed, progress: Progress
) -> tuple[Placed, float]:
    """Work on the layouts whose bounds still stand. Returns the best, and the bound on them."""
    standing = _still_standing(sorted(started, key=lambda entry: entry[0]), best)
    large = [entry for entry in standing if len(entry[1].nodes) > SMALL_POSITIONS]
    if large:
        best = _solve_in_bands(placer, large, best, progress)
    best, standing = _solve_exactly(placer, standing, best, progress)
    bound_s = min((bound_s for bound_s, _ in standing), default=math.inf)
    if bound_s < best.value_s * (1 - WORTH_POLISHING):
        own_s = placer.bound_s(best.candidate)
        if own_s < best.value_s * (1 - CLOSE_ENOUGH):
            best = placer.polish(best, own_s * (1 + CLOSE_ENOUGH))
    for claimed_s, start in started:
        if start.candidate is best.candidate:
            check_bound(claimed_s, best.value_s, best.candidate.workload.layout)
    return best, bound_s


def _still_standing(started: Started, best: Placed) -> Started:
    return [entry for entry in started if is_below(entry[0], best.value_s)]


def _solve_in_bands(placer: Placer, large: Started, best: Placed, progress: Progress) -> Placed:
    """One layout of each wiring: the others have the same flows, and higher bounds."""
    enough_s = large[0][0] * (1 + CLOSE_ENOUGH)
    banded: set[Wiring] = set()
    for bound_s, start in large:
        if not is_below(max(enough_s, bound_s), best.value_s) or len(banded) == MOST_BANDED_LAYOUTS:
            break
        if start.candidate.wiring not in banded:
            banded.add(start.candidate.wiring)
            progress(f"placing {len(start.nodes)} nodes: best so far {best.value_s:.4g} s")
            found = placer.solve_in_bands(start, best.value_s, max(enough_s, bound_s))
            best = found if found.beats(best) else best
    return best


def _solve_exactly(
    placer: Placer, standing: Started, best: Placed, progress: Progress
) -> tuple[Placed, Started]:
    """Returns the best, and the layouts that are not proved unable to beat it."""
    while standing := _still_standing(standing, best):
        batch = [e for e in standing if placer.is_small(e[1].candidate)][:MOST_EXACT_LAYOUTS]
        if not batch or placer.clock.is_up() or _is_close_enough(batch, best):
            break
        progress(f"proving {len(batch)} layouts against {best.value_s:.4g} s")
        best, proved = placer.solve_exactly([start.candidate for _, start in batch], best)
        if not proved:
            break
        standing = [entry for entry in standing if not any(entry is done for done in batch)]
    return best, standing


def _is_close_enough(batch: Started, best: Placed) -> bool:
    large = max(len(start.nodes) for _, start in batch) > SMALL_POSITIONS
    return large and best.value_s <= batch[0][0] * (1 + CLOSE_ENOUGH)
