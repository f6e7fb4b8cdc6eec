"""Placing whole layouts on a set of nodes: bounds, starting placements, then CP-SAT."""

import copy
import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator

from placer.cost.model import CostModel, Workload
from placer.fabric.job_traffic import OUTER_GROUPS, JobTraffic, outer_key, traffic_key
from placer.fabric.network import Network
from placer.fabric.routes import Leaves, Routes
from placer.search.candidates import Candidate, Placed, check_bound, is_below
from placer.search.clock import Clock
from placer.search.placement.bounds.uplinks import route_front
from placer.search.placement.grid import band_cuts
from placer.search.placement.heuristics.annealing import polish
from placer.search.placement.heuristics.runs import reorder_runs
from placer.search.placement.heuristics.tilings import tilings
from placer.search.placement.pools import Pool, graded_pools
from placer.spec.layout import Layout
from placer.spec.plan import Objective
from placer.spec.ranks import Ints

EXACT_BOOLEANS = 200
"""The exact model is used up to this many positions times bins."""
EXACT_WORK_LIMIT, SMALL_EXACT_WORK_LIMIT = 0.2, 5.0
TARGET_BOOLEANS, TARGET_WORK_LIMIT = 300, 0.8
"""Its size and work where it need only find a placement near the bound."""
SMALL_POSITIONS = 16
"""Up to this size the exact model gets the time that a proof takes."""
BAND_MODELS = 6
"""How many ways to cut its grid one layout is given."""


class PlacementSearch:
    """Places layouts. Remembers its work on each pattern of traffic, which layouts share."""

    def __init__(
        self, cost: CostModel, network: Network, nodes: Ints, objective: Objective, clock: Clock
    ) -> None:
        self.cost, self.network, self.objective, self.clock = cost, network, objective, clock
        self.pools = graded_pools(network, nodes)
        self._traffics: dict[object, JobTraffic] = {}
        self._fronts: dict[tuple[JobTraffic, bool], list[Routes]] = {}
        self._tilings: dict[JobTraffic, Iterator[tuple[Ints, Routes]]] = {}
        self._tiled: dict[JobTraffic, list[tuple[Ints, Routes]]] = {}

    def under(self, cost: CostModel, objective: Objective) -> "PlacementSearch":
        """A search for the same job and nodes, which shares this one's work."""
        other = copy.copy(self)
        other.cost, other.objective = cost, objective
        return other

    def candidate(self, workload: Workload) -> Candidate:
        return Candidate(self.cost, workload, self._traffic(workload.layout), self.objective)

    @property
    def leaves(self) -> Leaves | None:
        widest = max(self.pools, key=lambda pool: len(pool.nodes), default=None)
        return widest.leaves if widest else None

    def front(self, layout: Layout) -> list[Routes]:
        """No placement has better routes than one of these. They are the tightest found so far."""
        return self._front(self._traffic(layout), thorough=False)

    def outer_front(self, layout: Layout) -> list[Routes]:
        """The same for its pipelines and its experts' replicas alone, which many layouts share."""
        if (key := outer_key(layout, self.network)) not in self._traffics:
            self._traffics[key] = traffic = JobTraffic(self.cost.job.model, layout, self.network)
            traffic.groups = [group for group in traffic.groups if group in OUTER_GROUPS]
        return self._front(self._traffics[key], thorough=False)

    def bound_s(self, candidate: Candidate) -> float:
        """No placement costs less. It is infinite where the racks cannot hold the segments."""
        return self._least_s(candidate, thorough=False)

    def thorough_bound_s(self, candidate: Candidate) -> float:
        """A tighter bound, at several times the work."""
        return self._least_s(candidate, thorough=True)

    def _traffic(self, layout: Layout) -> JobTraffic:
        if (key := traffic_key(layout)) not in self._traffics:
            self._traffics[key] = JobTraffic(self.cost.job.model, layout, self.network)
        return self._traffics[key]

    def _front(self, traffic: JobTraffic, *, thorough: bool) -> list[Routes]:
        if (key := (traffic, thorough or (traffic, True) in self._fronts)) not in self._fronts:
            pools = self._pools_for(traffic)
            fronts = (route_front(traffic, pool, thorough=thorough) for pool in pools)
            self._fronts[key] = list(itertools.chain.from_iterable(fronts))
        return self._fronts[key]

    def _least_s(self, candidate: Candidate, *, thorough: bool) -> float:
        term_s, front = (
            functools.cache(candidate.term_s),
            self._front(candidate.traffic, thorough=thorough),
        )
        sums_s = (sum(itertools.starmap(term_s, routes.items())) for routes in front)
        return candidate.fixed_s + min(sums_s, default=math.inf)

    def start(self, candidate: Candidate, enough_s: float = 0.0) -> Placed:
        """The best tiling, or the first that costs no more than `enough_s`."""
        best, term_s, groups = None, functools.cache(candidate.term_s), candidate.workload.transfers
        for nodes, routes in self._tilings_of(candidate.traffic):
            value_s = candidate.fixed_s + sum(term_s(group, routes[group]) for group in groups)
            if best is None or value_s < best.value_s:
                best = Placed(candidate, nodes, routes, value_s)
            if not is_below(enough_s, best.value_s) or self.clock.is_up():
                break
        if best is None:
            raise RuntimeError("no tiling was found for a layout that the pool holds")
        return best

    def remember(self, placed: Placed) -> None:
        """Later layouts with the same traffic start from it."""
        if (traffic := placed.candidate.traffic) in self._tiled:
            self._tiled[traffic].insert(0, (placed.nodes, placed.routes))

    def is_small(self, candidate: Candidate) -> bool:
        positions = candidate.traffic.positions
        return all(
            positions * len(pool.bins) <= EXACT_BOOLEANS
            for pool in self._pools_for(candidate.traffic)
        )

    def solve_exactly(self, candidates: list[Candidate], incumbent: Placed) -> tuple[Placed, bool]:
        """The best of these layouts on any nodes, or the incumbent, and whether it is proved."""
        from placer.search.placement.assignment_model import solve_exactly

        proved = True
        for pool in self.pools:
            held = [each for each in candidates if pool in self._pools_for(each.traffic)]
            if held and incumbent.value_s > 0:
                small = max(each.traffic.positions for each in held) <= SMALL_POSITIONS
                limit = SMALL_EXACT_WORK_LIMIT if small else EXACT_WORK_LIMIT
                result = solve_exactly(held, pool, incumbent.value_s, limit, self.clock)
                proved = proved and result.proved
                if result.better and result.better.beats(incumbent):
                    incumbent = result.better
        return incumbent, proved

    def find_below(self, candidate: Candidate, target_s: float) -> Placed | None:
        """Asks the exact model, on the healthiest nodes, where it is small enough to answer."""
        pool = self._pools_for(candidate.traffic)[0]
        if candidate.traffic.positions * len(pool.bins) > TARGET_BOOLEANS or self.clock.is_up():
            return None
        from placer.search.placement.assignment_model import find_below

        return find_below(candidate, pool, target_s, TARGET_WORK_LIMIT, self.clock)

    def solve_in_bands(self, start: Placed, below_s: float, enough_s: float) -> Placed:
        """Improve a placement, looking only for costs under `below_s` and down to `enough_s`."""
        best, traffic = start, start.candidate.traffic
        cuts = (
            (pool, cut) for pool in self._pools_for(traffic) for cut in band_cuts(traffic, pool)
        )
        for pool, bands in itertools.islice(cuts, BAND_MODELS):
            if not is_below(enough_s, best.value_s) or self.clock.is_up():
                break
            from placer.search.placement.band_model import solve_bands

            found = solve_bands(best, min(below_s, best.value_s), pool, bands, self.clock)
            if found and found.value_s < best.value_s:
                best = found
        return best

    def reorder_runs(self, start: Placed, enough_s: float, seed: int = 0) -> Placed:
        """Improve a placement by moving whole leaves or racks."""
        return reorder_runs(start, self._pool_of(start), enough_s, self.clock, seed)

    def polish(self, start: Placed, enough_s: float, seed: int = 0) -> Placed:
        """Improve a placement by moving single segments."""
        return polish(start, self._pool_of(start), enough_s, self.clock, seed)

    def _pool_of(self, placed: Placed) -> Pool:
        """The nodes that are no weaker than a placement's own."""
        nics = self.network.weakest_nics(placed.nodes)
        return next(pool for pool in self.pools if pool.nics == nics)

    def _pools_for(self, traffic: JobTraffic) -> list[Pool]:
        return [pool for pool in self.pools if pool.holds(traffic.positions, traffic.segment_nodes)]

    def _tilings_of(self, traffic: JobTraffic) -> Iterator[tuple[Ints, Routes]]:
        """Tilings built before, then more on demand. One whose routes are known is dropped."""
        if traffic not in self._tiled:
            self._tiled[traffic] = []
            self._tilings[traffic] = (
                (nodes, traffic.routes(nodes))
                for pool in self._pools_for(traffic)
                for nodes in tilings(traffic, pool)
            )
        built = self._tiled[traffic]
        yield from list(built)
        for nodes, routes in self._tilings[traffic]:
            if all(routes != known for _, known in built):
                built.append((nodes, routes))
                yield nodes, routes


Progress = Callable[[str], None]
Started = list[tuple[float, Placed]]
"""Layouts, each with its bound and a placement."""

CLOSE_ENOUGH = 0.001
"""A large job's placement is not improved once it is proved within this share of its bound."""
WORTH_SEARCHING, WORTH_SOLVING, WIDE_GAP = 0.003, 0.008, 0.01
"""The gaps above which a large job gets a search over runs; then bands and a search over segments;
then more rounds of all three, and the exact model, which seldom finishes at that size."""
ROUNDS = 3
MOST_EXACT_LAYOUTS = 24


def improve(
    placement: PlacementSearch, candidate: Candidate, known: Placed | None
) -> tuple[Placed, float]:
    """The best placement found for one layout, and a bound on all of its placements. A `known`
    placement is kept unless another is faster."""
    bound_s = placement.bound_s(candidate)
    start = placement.start(candidate, bound_s)
    if known and not is_below(start.value_s, known.value_s):
        start = known
    best, bound_s = close_gap(placement, [(bound_s, start)], start, lambda _: None)
    return best, min(bound_s, best.value_s)


def close_gap(
    placement: PlacementSearch, started: Started, best: Placed, progress: Progress
) -> tuple[Placed, float]:
    """Work on the layouts whose bounds still stand. Returns the best, and the bound on them."""
    standing = _tightened(placement, _still_standing(started, best), best)
    best = _search_large(placement, standing, best, progress)
    best, standing = _solve_exactly(placement, standing, best, progress)
    bound_s = min((bound_s for bound_s, _ in standing), default=math.inf)
    for claimed_s, start in [*started, *standing]:
        if start.candidate is best.candidate:
            check_bound(claimed_s, best.value_s, best.candidate.workload.layout)
    return best, bound_s


def _tightened(placement: PlacementSearch, standing: Started, best: Placed) -> Started:
    """The layouts that a thorough bound leaves standing, least bound first."""
    tightened = []
    for bound_s, start in standing:
        tight_s = bound_s
        if bound_s * (1 + CLOSE_ENOUGH) < best.value_s and not placement.clock.is_up():
            tight_s = max(bound_s, placement.thorough_bound_s(start.candidate))
            check_bound(tight_s, start.value_s, start.candidate.workload.layout)
        tightened.append((tight_s, start))
    return _still_standing(sorted(tightened, key=lambda entry: entry[0]), best)


def _still_standing(started: Started, best: Placed) -> Started:
    return [entry for entry in started if is_below(entry[0], best.value_s)]


def _search_large(
    placement: PlacementSearch, standing: Started, best: Placed, progress: Progress
) -> Placed:
    """Each round improves the layout that promises most, and has had the fewest rounds."""
    large = [entry for entry in standing if len(entry[1].nodes) > SMALL_POSITIONS]
    least_s, rounds = (
        min((bound_s for bound_s, _ in large), default=math.inf),
        Counter[JobTraffic](),
    )
    for turn in range(ROUNDS):
        share = WIDE_GAP if turn else WORTH_SEARCHING
        hopeful = [entry for entry in large if entry[0] < best.value_s * (1 - share)]
        if not hopeful or placement.clock.is_up():
            break
        # A layout's best is likely to lie between its bound and its start.
        bound_s, found = min(
            hopeful, key=lambda e: (rounds[e[1].candidate.traffic], e[0] + e[1].value_s)
        )
        progress(f"placing {len(found.nodes)} nodes: best so far {best.value_s:.4g} s")
        enough_s = max(bound_s * (1 + CLOSE_ENOUGH), least_s * (1 + WORTH_SEARCHING))
        found = placement.reorder_runs(found, enough_s, turn)
        enough_s = max(enough_s, least_s * (1 + WORTH_SOLVING))
        if not rounds[found.candidate.traffic] and enough_s < best.value_s:
            found = placement.solve_in_bands(found, best.value_s, enough_s)
        if enough_s < min(best.value_s, found.value_s):
            found = placement.polish(found, enough_s, turn)
        rounds[found.candidate.traffic] += 1
        placement.remember(found)
        large = [(each_s, _or_on(each, found)) for each_s, each in large]
        for _, each in large:
            best = each if each.beats(best) else best
        if not turn and least_s < best.value_s * (1 - WIDE_GAP):
            near = placement.find_below(large[0][1].candidate, least_s * (1 + WORTH_SEARCHING))
            best = near if near and near.beats(best) else best
    return best


def _or_on(placed: Placed, other: Placed) -> Placed:
    """The better of its own nodes and the other's, if both layouts have the same traffic."""
    if placed.candidate.traffic is not other.candidate.traffic:
        return placed
    moved = Placed.of(placed.candidate, other.nodes, other.routes)
    return moved if moved.value_s < placed.value_s else placed


def _solve_exactly(
    placement: PlacementSearch, standing: Started, best: Placed, progress: Progress
) -> tuple[Placed, Started]:
    """Returns the best, and the layouts that are not proved unable to beat it."""
    while standing := _still_standing(standing, best):
        batch = [e for e in standing if placement.is_small(e[1].candidate)][:MOST_EXACT_LAYOUTS]
        if not batch or placement.clock.is_up() or _is_close_enough(batch, best):
            break
        progress(f"proving {len(batch)} layouts against {best.value_s:.4g} s")
        best, proved = placement.solve_exactly([start.candidate for _, start in batch], best)
        if not proved:
            break
        standing = [entry for entry in standing if not any(entry is done for done in batch)]
    return best, standing


def _is_close_enough(batch: Started, best: Placed) -> bool:
    large = max(len(start.nodes) for _, start in batch) > SMALL_POSITIONS
    return large and best.value_s <= batch[0][0] * (1 + WIDE_GAP)
