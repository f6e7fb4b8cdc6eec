"""The tree of layouts. A branch makes one more decision, and bounds every layout below it."""

import bisect
import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from placer.cost.chunks import Chunks
from placer.cost.layer_bounds import Floats, Grids, LayerBounds, MicrobatchBound, with_experts
from placer.cost.memory import Capacity, Footprint
from placer.cost.model import CostModel
from placer.cost.pipeline import SLACK, PathBound, PathBounds, Windows
from placer.cost.step_bounds import StepBound, StepBounds, on_ideal_routes
from placer.search.layout import stages
from placer.search.layout.frontier import Branch, in_order
from placer.search.layout.space import Modules, Recomputing, Space
from placer.spec.layout import Layout
from placer.spec.plan import Objective

SHORT_MODEL_LAYERS = 8
LEAST_PATH_SHARE = 0.5


class LayoutTree:
    """The top of the tree, down to the sharding. Branches are grown only on demand, so most of the
    space is never listed."""

    def __init__(self, cost: CostModel, space: Space, objective: Objective) -> None:
        self.cost, self.space, self._by_time = cost, space, objective == "step-time"
        self.priced = 0
        free = space.pins.stage_layers or cost.job.model.layers <= SHORT_MODEL_LAYERS
        self.least_path_share = 0.0 if self._by_time or free else LEAST_PATH_SHARE
        """One slow stage would hide the others' traffic in the bubble that it makes. So the
        exposed-comm objective keeps stages near even, and keeps this much of an even share of the
        main layers on the critical path. Zero where there is no such limit."""
        self._layers = LayerBounds(cost, space.expert_choices)

    def bound_s(self, bound: StepBound) -> float:
        return SLACK * (bound.step_s if self._by_time else bound.exposed_s)

    def roots(self) -> list[Branch]:
        branches = []
        for layout in self.space.splits():
            grids = self.space.grids(layout)
            if len(grids.pp):
                bounds_s = self._bounds_s(layout, grids, self._layers.by_flops(layout))
                grow = partial(self._attentions, layout, grids)
                branches.append(Branch(float(bounds_s.min()), layout, grow, has_degrees=False))
        return in_order(branches)

    def _attentions(self, split: Layout, grids: Grids) -> list[Branch]:
        layers, branches = self._layers, []
        divides = layers.divides(split, grids)
        if not divides.any():
            # Asked only so that the refusal is on record.
            experts = with_experts(split, self.space.expert_choices[0])
            self.space.allows_grid(grids.applied(int(grids.dp.argmax()), experts))
        state_bytes = layers.state_bytes(split, grids)
        if not (divides & layers.has_room(split, grids, state_bytes)).any():
            return []
        for layout in self.space.attentions(split):
            each = layers.by_sublayers(layout)
            possible = divides & layers.has_room(layout, grids, state_bytes, each.saved_bytes)
            bounds_s = np.where(possible, self._bounds_s(layout, grids, each), np.inf)
            grow = partial(self._experts, layout, grids, bounds_s, np.ravel(each.exposed_s))
            branches.append(Branch(float(bounds_s.min()), layout, grow, has_degrees=False))
        return in_order(branches)

    def _experts(
        self, attention: Layout, grids: Grids, bounds_s: Floats, exposed_s: Floats
    ) -> Iterator[Branch]:
        for row, bound_s in _ascending(bounds_s.min(axis=1)):
            layout = with_experts(attention, self.space.expert_choices[row])
            if self.space.legality.allows(layout, "experts"):
                possible = bounds_s[row] < np.inf
                kept = Grids(grids.pp[possible], grids.dp[possible])
                grow = partial(self._grids, layout, kept, float(exposed_s[row]))
                yield Branch(bound_s, layout, grow, has_degrees=False)

    def _grids(self, layer: Layout, grids: Grids, exposed_s: float) -> Iterator[Branch]:
        each = self._layers.by_blocks(layer, exposed_s)
        inside_s = self._layers.exposed_s(layer, grids, each, self.least_path_share)
        for pick, bound_s in _ascending(self._bounds_s(layer, grids, each)):
            layout = grids.applied(pick, layer)
            yield Branch(bound_s, layout, partial(self._shardings, layout, float(inside_s[pick])))

    def _shardings(self, grid: Layout, inside_s: float) -> list[Branch]:
        if not self.space.allows_grid(grid):
            return []
        cost, paths = self.cost, self.cost.path_bounds(grid)
        return in_order(
            _Pipelines(self, StepBounds(cost, layout, paths, inside_s)).root(paths)
            for layout in self.space.shardings(grid)
            if cost.footprint(layout).holds_state(cost.limit_bytes)
        )

    def _bounds_s(self, layout: Layout, grids: Grids, each: MicrobatchBound) -> Floats:
        if self._by_time:
            return self._layers.step_s(layout, grids, each)
        return self._layers.exposed_s(layout, grids, each, self.least_path_share)


def _ascending(bounds_s: Floats) -> Iterator[tuple[int, float]]:
    for index in np.argsort(bounds_s, kind="stable").tolist():
        if bounds_s[index] < math.inf:
            yield index, float(bounds_s[index])


class _Pipelines:
    """The branches below one layout that is decided up to its sharding."""

    def __init__(self, tree: LayoutTree, steps: StepBounds) -> None:
        self.tree, self.steps, self.cost, self.space = tree, steps, tree.cost, tree.space
        self.stack = tree.cost.stack

    def root(self, plain: PathBounds) -> Branch:
        paths = plain.of_any_schedule(0.0)
        bound_s = min(self._bound_s(path.with_any_recompute(), vpp) for path, vpp in paths)
        return Branch(bound_s, self.steps.layout, self._recomputes)

    def _recomputes(self) -> list[Branch]:
        choices = self.space.recomputes(self.steps.layout)
        branches = [self._recomputed(each) for each in choices if each.kind != "selective"]
        sets = [each.modules for each in choices if each.kind == "selective"]
        return in_order([*branches, self._selective(sets)] if sets else branches)

    def _selective(self, sets: list[Modules]) -> Branch:
        """Each set needs blocks of its own, so they are told apart one module at a time. What they
        share takes no more time than any of them, and their union saves no more bytes."""
        if len(sets) == 1:
            return self._recomputed(Recomputing("selective", sets[0]))
        shared = tuple(module for module in sets[0] if all(module in each for each in sets))
        union = tuple(sorted({module for each in sets for module in each}))
        quickest, leanest = (
            Recomputing("selective", each).applied(self.steps.layout) for each in (shared, union)
        )
        bound_s = self._open_s(self.cost.capacity(quickest, leanest), PathBound.with_any_recompute)
        dearest = next(m for m in self.stack.modules if m in union and m not in shared)
        halves = [s for s in sets if dearest not in s], [s for s in sets if dearest in s]
        return Branch(bound_s, self.steps.layout, lambda: in_order(map(self._selective, halves)))

    def _recomputed(self, choice: Recomputing) -> Branch:
        layout = choice.applied(self.steps.layout)
        capacity = self.cost.capacity(layout, layout)
        bound_s = self._open_s(capacity, lambda path: path)
        return Branch(bound_s, layout, partial(self._schedules, capacity, layout))

    def _open_s(self, capacity: Capacity, loosened: Callable[[PathBound], PathBound]) -> float:
        if capacity.rank_s == math.inf:
            return math.inf
        paths = capacity.paths.of_any_schedule(capacity.rank_s)
        return min(self._bound_s(loosened(path), vpp) for path, vpp in paths)

    def _schedules(self, capacity: Capacity, layout: Layout) -> Iterator[Branch]:
        path = partial(capacity.paths.of_schedule, capacity.rank_s)
        for bound_s, vpp in sorted((self._bound_s(path(n), n), n) for n in self.space.vpps(layout)):
            for schedule in self.space.schedules(layout, vpp):
                yield Branch(bound_s, schedule, partial(self._chunk_sizes, capacity, schedule))

    def _chunk_sizes(self, capacity: Capacity, layout: Layout) -> Iterator[Branch]:
        """One branch for each number of layers in the fullest chunk."""
        chunks, stack = layout.pp * layout.vpp, self.stack
        least = math.ceil((len(stack.kinds) - stack.leading_layers) / chunks)
        most = len(stack.kinds) - max(0, stack.main_layers - capacity.most_layers)
        if pinned := self.space.pins.stage_layers:
            least = most = stages.max_chunk_layers(stack, pinned)
        elif chunks == 1:
            most = least
        elif self.tree.least_path_share:
            most = min(most, least + 1)
        fewest = self._counts(layout, least)[0]
        for size in range(least, most + 1):
            bound_s = self._size_bound_s(capacity, layout.vpp, size, fewest)
            yield Branch(bound_s, layout, partial(self._recompute_counts, capacity, layout, size))

    def _counts(self, layout: Layout, size: int) -> list[int]:
        """How many of a chunk's layers may be recomputed, ascending."""
        return self.space.recompute_counts(layout, size + self.stack.leading_layers)

    def _recompute_counts(self, capacity: Capacity, layout: Layout, size: int) -> Iterator[Branch]:
        counts, holds = self._counts(layout, size), partial(capacity.holds, layout.vpp, size)
        if not holds(counts[-1]):
            return
        for count in counts[bisect.bisect_left(counts, True, hi=len(counts) - 1, key=holds) :]:
            bound_s = self._size_bound_s(capacity, layout.vpp, size, count)
            yield Branch(bound_s, layout, partial(self._dp_overlaps, capacity, layout, size, count))

    def _size_bound_s(self, capacity: Capacity, vpp: int, size: int, count: int) -> float:
        return self._bound_s(capacity.paths.of_chunk_size(capacity.rank_s, vpp, size, count), vpp)

    def _dp_overlaps(
        self, capacity: Capacity, layout: Layout, size: int, count: int
    ) -> list[Branch]:
        vpp, rank_s = layout.vpp, capacity.rank_s
        path, first, windows = capacity.paths.of_chunk_size_and_ends(rank_s, vpp, size, count)
        return in_order(
            Branch(
                self.tree.bound_s(self.steps.of_path(path, vpp, first, windows, each.dp_overlap)),
                each,
                partial(self._splits, capacity, each, size, count),
            )
            for each in self.space.dp_overlaps(layout)
        )

    def _splits(self, capacity: Capacity, sized: Layout, size: int, count: int) -> list[Branch]:
        """The stages give the critical path, which is much cheaper to find than a price."""
        pinned, branches = self.space.pins.stage_layers, []
        footprint = self.cost.footprint(sized)
        for split in [pinned] if pinned else stages.splits(capacity, sized.vpp, size, count):
            layout = self.space.staged(sized, split, count, size + self.stack.leading_layers)
            if layout is None:
                continue
            chunks = capacity.paths.blocks.chunks(layout)
            path, main_share = capacity.paths.of_split(layout.vpp, chunks)
            if main_share >= self.tree.least_path_share:
                slowest = chunks.slowest_layers
                windows = Windows(slowest.forward_s, slowest.backward_s)
                bound = self.steps.of_path(path, layout.vpp, split[0], windows, layout.dp_overlap)
                grow = partial(self._whole, layout, footprint, chunks)
                branches.append(Branch(self.tree.bound_s(bound), layout, grow))
        return in_order(branches)

    def _whole(self, layout: Layout, footprint: Footprint, chunks: Chunks) -> list[Branch]:
        if not footprint.fits(chunks.each, self.cost.limit_bytes):
            return []
        self.tree.priced += 1
        workload = self.cost.workload(layout)
        bound_s = self.tree.bound_s(on_ideal_routes(self.cost, workload))
        return [Branch(bound_s, layout, None, workload=workload)]

    def _bound_s(self, path: PathBound, vpp: int | None) -> float:
        return self.tree.bound_s(self.steps.of_path(path, vpp))
