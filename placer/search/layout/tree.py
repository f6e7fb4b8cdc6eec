"""The top of the tree of layouts, down to the sharding. Each branch bounds everything below it."""

import bisect
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from placer.cost.blocks import Chunks
from placer.cost.memory import Footprint
from placer.cost.model import CostModel
from placer.search.capacity import Capacity
from placer.search.layout import stages
from placer.search.layout.frontier import SLACK, Branch, in_order
from placer.search.layout.recompute import Modules, Recomputing, halves, shared_by, union_of
from placer.search.layout.space import Grids, Space
from placer.search.overheads import Floor, Overheads, Windows
from placer.search.sketch import Floats, Pass, Sketches
from placer.search.timing import Path, Timing
from placer.spec.layout import Layout
from placer.spec.plan import Objective


class LayoutTree:
    """Branches are grown only on demand, so most of the space is never listed."""

    def __init__(self, cost: CostModel, space: Space, objective: Objective) -> None:
        self.cost, self.space = cost, space
        self._search = Search(cost, space, objective == "step-time")
        self._sketches = Sketches(cost, space)

    @property
    def priced(self) -> int:
        return self._search.priced

    def roots(self) -> list[Branch]:
        branches, sketches = [], self._sketches
        for layout in self.space.splits():
            grids = self.space.grids(layout)
            if len(grids.pp):
                bounds_s = self._bounds_s(layout, grids, sketches.by_flops(layout), 0.0)
                grow = partial(self._attentions, layout, grids)
                branches.append(Branch(float(bounds_s.min()), layout, grow, has_degrees=False))
        return in_order(branches)

    def _attentions(self, split: Layout, grids: Grids) -> list[Branch]:
        sketches, branches = self._sketches, []
        divides = sketches.divides(split, grids)
        if not divides.any():
            # Asked only so that the refusal is on record.
            experts = self.space.with_experts(split, self.space.expert_choices[0])
            self.space.allows_grid(grids.applied(int(grids.dp.argmax()), experts))
        state_bytes = sketches.state_bytes(split, grids)
        if not (divides & sketches.has_room(split, grids, state_bytes)).any():
            return []
        for layout in self.space.attentions(split):
            each, layer = sketches.by_parts(layout)
            possible = divides & sketches.has_room(layout, grids, state_bytes, layer.saved_bytes)
            bounds_s = self._bounds_s(layout, grids, each, layer.exposed_s)
            bounds_s = np.where(possible, bounds_s, np.inf)
            grow = partial(self._experts, layout, grids, bounds_s, layer.exposed_s)
            branches.append(Branch(float(bounds_s.min()), layout, grow, has_degrees=False))
        return in_order(branches)

    def _experts(
        self, attention: Layout, grids: Grids, bounds_s: Floats, exposed_s: Floats
    ) -> Iterator[Branch]:
        for row, bound_s in _ascending(bounds_s.min(axis=1)):
            layout = self.space.with_experts(attention, self.space.expert_choices[row])
            if self.space.legality.allows(layout, "experts"):
                possible = bounds_s[row] < np.inf
                kept = Grids(grids.pp[possible], grids.dp[possible])
                grow = partial(self._grids, layout, kept, float(exposed_s[row, 0]))
                yield Branch(bound_s, layout, grow, has_degrees=False)

    def _grids(self, layer: Layout, grids: Grids, exposed_s: float) -> Iterator[Branch]:
        blocks = self.cost.blocks(layer)
        layers = {blocks.layer(kind): n for kind, n in self.cost.kind_counts.items()}
        total_s = sum(n * block.total_s for block, n in layers.items())
        total_s += sum(block.total_s for block in blocks.ends(apart=True))
        main = [block for block in layers if block.share.expert] or layers
        each = Pass(total_s, min(block.total_s for block in main))
        inside_s = self._inside_s(layer, grids, exposed_s)
        for pick, bound_s in _ascending(self._bounds_s(layer, grids, each, exposed_s)):
            layout = grids.applied(pick, layer)
            yield Branch(bound_s, layout, partial(self._shardings, layout, float(inside_s[pick])))

    def _shardings(self, grid: Layout, inside_s: float) -> list[Branch]:
        if not self.space.allows_grid(grid):
            return []
        timing = Timing(self.cost, grid)
        return in_order(
            Pipelines(self._search, Overheads(self.cost, layout, timing, inside_s)).root(timing)
            for layout in self.space.shardings(grid)
            if self._holds_state(layout, timing)
        )

    def _holds_state(self, layout: Layout, timing: Timing) -> bool:
        """Whether the mean GPU has room for the layers' state."""
        layers = timing.blocks.run(0, len(self.cost.kinds), 0)
        state_bytes = sum(self.cost.footprint(layout).state(layers.dense, layers.expert))
        return state_bytes <= self.cost.limit_bytes * layout.pp

    def _bounds_s(
        self, layout: Layout, grids: Grids, each: Pass, exposed_s: float | Floats
    ) -> Floats:
        if self._search.by_time:
            return SLACK * self._sketches.step_s(layout, grids, each)
        return SLACK * self._inside_s(layout, grids, exposed_s)

    def _inside_s(self, layout: Layout, grids: Grids, exposed_s: float | Floats) -> Floats:
        """The least exposed time inside layers, if each main layer has `exposed_s`."""
        layers = self.cost.main_layers * np.where(
            grids.pp == 1, 1.0, self._search.least_path_share / grids.pp
        )
        return np.asarray(self._sketches.microbatches(layout, grids) * layers * exposed_s)


def _ascending(bounds_s: Floats) -> Iterator[tuple[int, float]]:
    for index in np.argsort(bounds_s, kind="stable").tolist():
        if bounds_s[index] < math.inf:
            yield index, float(bounds_s[index])


SHORT_MODEL_LAYERS = 8
LEAST_PATH_SHARE = 0.5


@dataclass
class Search:
    """What the branches of one tree share."""

    cost: CostModel
    space: Space
    by_time: bool
    priced: int = 0

    @cached_property
    def least_path_share(self) -> float:
        """One slow stage would hide the others' traffic in the bubble that it makes. So the
        exposed-comm objective keeps stages near even, and keeps this much of an even share of the
        main layers on the critical path. Zero where there is no such limit."""
        free = self.space.pins.stage_layers or len(self.cost.kinds) <= SHORT_MODEL_LAYERS
        return 0.0 if self.by_time or free else LEAST_PATH_SHARE

    def bound_s(self, floor: Floor) -> float:
        return SLACK * (floor.step_s if self.by_time else floor.exposed_s)


class Pipelines:
    """The branches below one layout that is decided up to its sharding."""

    def __init__(self, search: Search, overheads: Overheads) -> None:
        self.search, self.overheads = search, overheads
        self.cost, self.space, self.model = search.cost, search.space, search.cost.job.model

    def root(self, plain: Timing) -> Branch:
        paths = plain.open_paths(0.0)
        bound_s = min(self._bound_s(path.with_any_recompute(), vpp) for path, vpp in paths)
        return Branch(bound_s, self.overheads.layout, self._recomputes)

    def _recomputes(self) -> list[Branch]:
        choices = self.space.recomputes(self.overheads.layout)
        branches = [self._recomputed(each) for each in choices if each.kind != "selective"]
        sets = [each.modules for each in choices if each.kind == "selective"]
        return in_order([*branches, self._selective(sets)] if sets else branches)

    def _selective(self, sets: list[Modules]) -> Branch:
        """Each set needs blocks of its own, so they are told apart one module at a time."""
        if len(sets) == 1:
            return self._recomputed(Recomputing("selective", sets[0]))
        cost, sharded = self.cost, self.overheads.layout
        quickest, leanest = shared_by(sets).applied(sharded), union_of(sets).applied(sharded)
        capacity = Capacity(Timing(cost, quickest), cost.footprint(quickest), cost.blocks(leanest))
        bound_s = self._open_s(capacity, Path.with_any_recompute)
        return Branch(bound_s, sharded, partial(self._module_sets, sets))

    def _module_sets(self, sets: list[Modules]) -> list[Branch]:
        return in_order(map(self._selective, halves(sets)))

    def _recomputed(self, choice: Recomputing) -> Branch:
        layout = choice.applied(self.overheads.layout)
        timing = Timing(self.cost, layout)
        capacity = Capacity(timing, self.cost.footprint(layout), timing.blocks)
        bound_s = self._open_s(capacity, lambda path: path)
        return Branch(bound_s, layout, partial(self._schedules, capacity, layout))

    def _open_s(self, capacity: Capacity, loosened: Callable[[Path], Path]) -> float:
        if capacity.rank_s == math.inf:
            return math.inf
        paths = capacity.timing.open_paths(capacity.rank_s)
        return min(self._bound_s(loosened(path), vpp) for path, vpp in paths)

    def _schedules(self, capacity: Capacity, layout: Layout) -> Iterator[Branch]:
        timing, rank_s = capacity.timing, capacity.rank_s
        paths = {
            vpp: timing.flat(rank_s) if vpp == 1 else timing.interleaved(rank_s, vpp)
            for vpp in self.space.vpps(layout)
        }
        for bound_s, vpp in sorted((self._bound_s(path, vpp), vpp) for vpp, path in paths.items()):
            for schedule in self.space.schedules(layout, vpp):
                yield Branch(bound_s, schedule, partial(self._paces, capacity, schedule))

    def _paces(self, capacity: Capacity, layout: Layout) -> Iterator[Branch]:
        """One branch for each number of layers in the fullest chunk."""
        chunks, others = layout.pp * layout.vpp, self.model.layers - self.cost.main_layers
        least = stages.least_pace(self.model, chunks)
        most = min(self.model.layers, capacity.most_layers + others)
        if pinned := self.space.pins.stage_layers:
            least = most = stages.pace_of(self.model, pinned)
        elif chunks == 1:
            most = least
        elif self.search.least_path_share:
            most = min(most, least + 1)
        fewest = self._counts(layout, least)[0]
        for pace in range(least, most + 1):
            bound_s = self._pace_bound_s(capacity, layout.vpp, pace, fewest)
            yield Branch(bound_s, layout, partial(self._recompute_counts, capacity, layout, pace))

    def _counts(self, layout: Layout, pace: int) -> list[int]:
        """How many of a chunk's layers may be recomputed, ascending."""
        return self.space.recompute_counts(layout, pace + stages.lead(self.model))

    def _recompute_counts(self, capacity: Capacity, layout: Layout, pace: int) -> Iterator[Branch]:
        counts, vpp = self._counts(layout, pace), layout.vpp
        if not capacity.holds(vpp, pace, counts[-1]):
            return
        first = bisect.bisect_left(
            counts, True, hi=len(counts) - 1, key=partial(capacity.holds, vpp, pace)
        )
        for count in counts[first:]:
            bound_s = self._pace_bound_s(capacity, vpp, pace, count)
            yield Branch(bound_s, layout, partial(self._refined, capacity, layout, pace, count))

    def _pace_bound_s(self, capacity: Capacity, vpp: int, pace: int, count: int) -> float:
        """It never falls as the pace or the count rises, so siblings can be listed lazily."""
        timing, pace_s = capacity.timing, capacity.timing.least_run_s(pace, count)
        if vpp > 1:
            return self._bound_s(timing.interleaved(capacity.rank_s, vpp, pace_s), vpp)
        recompute_s = min(pace, count) * timing.again_s
        return self._bound_s(timing.flat(max(capacity.rank_s, pace_s), recompute_s), vpp)

    def _refined(self, capacity: Capacity, layout: Layout, pace: int, count: int) -> list[Branch]:
        """The pace also says what the two ends must hold, and how wide the windows can be."""
        timing, vpp, layers = capacity.timing, layout.vpp, self.model.layers
        chunks, lead = layout.pp * vpp, stages.lead(self.model)
        first = max(0, layers - (chunks - 1) * pace)
        last = max(0, first - lead)
        pace_s = max(
            timing.least_run_s(pace, count),
            math.ceil(self.cost.main_layers / chunks) * timing.layer_s,
        )
        first_s = timing.embedding.total_s + timing.least_run_s(first, count)
        last_s = timing.head.total_s + timing.least_run_s(last, count)
        if vpp > 1:
            rank_s = (vpp - 2) * pace_s + max(pace_s, first_s) + max(pace_s, last_s)
            path = timing.interleaved(max(capacity.rank_s, rank_s), vpp, pace_s)
        else:
            recompute_s = layers * min(1.0, count / (pace + lead)) * timing.again_s
            rank_s = max(pace_s, first_s, last_s, (timing.total_s + recompute_s) / chunks)
            path = timing.flat(max(capacity.rank_s, rank_s), recompute_s)
        most = Windows(*timing.most_run_s(pace + lead, count))
        return in_order(
            Branch(
                self.search.bound_s(self.overheads.floor(path, vpp, first, most, each.dp_overlap)),
                each,
                partial(self._splits, capacity, each, pace, count),
            )
            for each in self.space.dp_overlaps(layout)
        )

    def _splits(self, capacity: Capacity, paced: Layout, pace: int, count: int) -> list[Branch]:
        """The stages give the critical path, which is much cheaper to find than a price."""
        pinned, branches = self.space.pins.stage_layers, []
        footprint = self.cost.footprint(paced)
        for split in [pinned] if pinned else stages.splits(capacity, paced.vpp, pace, count):
            layout = self.space.staged(paced, split, count, pace + stages.lead(self.model))
            if layout is None:
                continue
            chunks = capacity.timing.blocks.chunks(layout)
            path, main_share = capacity.timing.exact(layout, chunks)
            if main_share >= self.search.least_path_share:
                most = Windows(chunks.pace.forward_s, chunks.pace.backward_s)
                floor = self.overheads.floor(path, layout.vpp, split[0], most, layout.dp_overlap)
                grow = partial(self._whole, layout, footprint, chunks)
                branches.append(Branch(self.search.bound_s(floor), layout, grow))
        return in_order(branches)

    def _whole(self, layout: Layout, footprint: Footprint, chunks: Chunks) -> list[Branch]:
        cost = self.cost
        if not footprint.fits(chunks.each, cost.limit_bytes):
            return []
        self.search.priced += 1
        workload = cost.workload(layout)
        routes = {group: cost.ideal_route(layout, group) for group in workload.transfers}
        exposed_s = cost.all_exposed_s(workload, routes)
        floor = Floor(workload.compute_s + workload.bubble_s + exposed_s, exposed_s)
        return [Branch(self.search.bound_s(floor), layout, None, workload=workload)]

    def _bound_s(self, path: Path, vpp: int | None) -> float:
        return self.search.bound_s(self.overheads.floor(path, vpp))
