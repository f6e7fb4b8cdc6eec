"""The tree of layouts. A branch makes one more decision, and bounds every layout below it."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from placer.cost.layer_bounds import Grids, LayerBounds, MicrobatchBound, with_experts
from placer.cost.memory import Capacity, Footprint
from placer.cost.model import CostModel
from placer.cost.pipeline import SLACK, PathBound, PathBounds, Stages
from placer.cost.schedule import Floats
from placer.cost.splits import Splits
from placer.cost.step_bounds import StepBound, StepBounds, on_ideal_routes
from placer.search.layout import stages
from placer.search.layout.frontier import Branch, in_order
from placer.search.layout.space import Modules, Recomputing, Space
from placer.spec.layout import Layout
from placer.spec.plan import Objective
from placer.spec.ranks import Ints

MOST_SIMULATED_PASSES = 4_000_000
"""For all the splits of one branch together."""
MOST_NEIGHBOURS = 128
FOREVER_S = 1e30
"""Longer than any path, and less than the bound of a split that does not fit."""


class LayoutTree:
    """The top of the tree, down to the sharding. Branches are grown only on demand, so most of the
    space is never listed."""

    def __init__(self, cost: CostModel, space: Space, objective: Objective) -> None:
        self.cost, self.space, self._by_time = cost, space, objective == "step-time"
        self.priced = 0
        self._layers = LayerBounds(cost, space.expert_choices)

    def bound_s(self, bound: StepBound) -> float:
        return SLACK * (bound.step_s if self._by_time else bound.exposed_s)

    def neighbours(self, layout: Layout) -> list[Branch]:
        """Whole layouts that differ from this one by a layer moved, and might be quicker."""
        count = (layout.recompute_layers or self.cost.job.model.layers) * (
            layout.recompute == "full"
        )
        schedule = self.cost.schedule(layout, layout.vpp)
        splits = Splits.of(self.cost.capacity(layout, layout), schedule, count, count)
        return _Chooser(self, splits, layout).neighbours()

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
        inside_s = self._layers.exposed_s(layer, grids, each)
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
        return self._layers.exposed_s(layout, grids, each)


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
                yield Branch(bound_s, schedule, partial(self._any_count, capacity, schedule))

    def _any_count(self, capacity: Capacity, layout: Layout) -> list[Branch]:
        return in_order([self._counts(capacity, layout, self.space.recompute_counts(layout))])

    def _counts(self, capacity: Capacity, layout: Layout, counts: list[range]) -> Branch:
        """For several counts of recomputed layers, which are halved until one is left."""
        fewest, most = counts[0].start, counts[-1].stop - 1
        splits = Splits.of(capacity, self.cost.schedule(layout, layout.vpp), fewest, most)
        if pinned := self.space.pins.stage_layers:
            path_s = _pinned_path_s(splits, pinned)
        else:
            path_s = splits.least_path_s
        if path_s == math.inf:
            return Branch(math.inf, layout, None)
        bound_s = self._bound_s(capacity.paths.parted(path_s), layout.vpp)
        if len(counts) == 1:
            return Branch(bound_s, layout, partial(self._dp_overlaps, splits, layout))
        halves = counts[: len(counts) // 2], counts[len(counts) // 2 :]
        return Branch(
            bound_s, layout, lambda: in_order(self._counts(capacity, layout, h) for h in halves)
        )

    def _dp_overlaps(self, splits: Splits, layout: Layout) -> list[Branch]:
        """Each is bounded by the price of stages with the least of everything."""
        tree, stages = self.tree, splits.least_stages
        counted = layout.model_copy(update={"recompute_layers": splits.fewest or None})
        branches = []
        for each in self.space.dp_overlaps(counted):
            chooser, least = _Chooser(tree, splits, each), self.cost.workload(each, stages)
            bound_s = tree.bound_s(on_ideal_routes(self.cost, least))
            rest = chooser.every if splits.chunks > 1 and not self.space.pins.stage_layers else None
            grow = partial(chooser.promising, bound_s)
            branches.append(Branch(bound_s, each, grow, workload=least, rest=rest))
        return in_order(branches)

    def _bound_s(self, path: PathBound, vpp: int | None) -> float:
        return self.tree.bound_s(self.steps.of_path(path, vpp))


def _pinned_path_s(splits: Splits, split: Sequence[int]) -> float:
    if len(split) != splits.chunks or sum(split) != splits.layers:
        return splits.least_path_s  # The rules will say what is wrong with it.
    cuts = stages.as_cuts([split])
    if not splits.weigh(cuts, splits.most).may_fit[0]:
        return math.inf
    quickest = splits.weigh(cuts, splits.fewest)
    return float(splits.schedule.split_bound_s(quickest.forward_s + quickest.backward_s)[0])


class _Chooser:
    """The whole layouts below one that is decided but for its split of the layers."""

    def __init__(self, tree: LayoutTree, splits: Splits, layout: Layout) -> None:
        self.tree, self.splits, self.layout, self.cost = tree, splits, layout, tree.cost

    def promising(self, bound_s: float) -> list[Branch]:
        """Each waits at a guess of its price, since its critical path is dear to find."""
        splits, counts = self.splits, dict.fromkeys((self.splits.fewest, self.splits.most))
        only = self.tree.space.pins.stage_layers or [splits.layers][: splits.chunks == 1]
        if only:
            return in_order(filter(None, (self._whole(only, count) for count in counts)))
        cuts, branches = stages.promising(splits), []
        for count in counts:
            weighed = splits.weigh(cuts, count)
            likely_s = splits.likely_path_s(weighed.forward_s + weighed.backward_s)
            for column in np.flatnonzero(weighed.may_fit).tolist():
                later_s = self._per_path_s * max(0.0, likely_s[column] - splits.least_path_s)
                grow = partial(self._wholes, np.diff(cuts[:, column]).tolist(), count)
                branches.append(Branch(bound_s, self.layout, grow, likely_more_s=later_s))
        return in_order(branches)

    def every(self, room_s: float) -> list[Branch] | None:
        """All that could be within `room_s` of the bound, or None if they are too many to price."""
        splits = self.splits
        most_s = splits.least_path_s + (room_s / self._per_path_s if self._per_path_s else math.inf)
        most_s = min(most_s / SLACK, FOREVER_S)
        if (cuts := stages.every(splits, most_s)) is None:
            return None
        largest = np.diff(cuts, axis=0).max(axis=0)
        branches: list[Branch] = []
        partly = range(splits.fewest, min(splits.most, int(largest.max(initial=0))))
        for count in (*partly, splits.most):
            chosen = cuts if count == splits.most else cuts[:, largest > count]
            chosen, bounds_s = self._screened(chosen, count, most_s)
            if len(bounds_s) * splits.schedule.simulated_passes > MOST_SIMULATED_PASSES:
                return None
            branches += self._undominated(chosen, count, most_s)
        return in_order(branches)

    def neighbours(self) -> list[Branch]:
        splits, own = self.splits, self.layout.stage_layers
        chunks = self.cost.blocks(self.layout).chunks(self.layout)
        most_s = Stages.of(splits.schedule, chunks).path_s * (1 + 1 / splits.layers / splits.pp)
        cuts, bounds_s = self._screened(stages.neighbours(own), splits.most, most_s)
        most = min(MOST_NEIGHBOURS, MOST_SIMULATED_PASSES // splits.schedule.simulated_passes)
        best = np.argsort(bounds_s, kind="stable")[:most]
        return in_order(self._undominated(cuts[:, best], splits.most, most_s))

    @property
    def _per_path_s(self) -> float:
        """The least by which the objective rises for each second of the critical path."""
        path = self.splits.paths.parted(1.0)
        return self.tree.bound_s(StepBound(path.total_s, path.exposed_s))

    def _screened(self, cuts: Ints, count: int, most_s: float) -> tuple[Ints, Floats]:
        """The splits that may fit and may be within `most_s`, each with a guess at its path."""
        if not cuts.size:
            return cuts, np.zeros(0)
        weighed = self.splits.weigh(cuts, count)
        chunk_s = weighed.forward_s + weighed.backward_s
        kept = weighed.may_fit & (self.splits.schedule.split_bound_s(chunk_s) <= most_s)
        return cuts[:, kept], self.splits.likely_path_s(chunk_s)[kept]

    def _undominated(self, cuts: Ints, count: int, most_s: float) -> Iterator[Branch]:
        """A split is left out if one that fits has no more of anything that a price depends on."""
        if not cuts.size:
            return
        weighed = self.splits.weigh(cuts, count)
        paths_s = self.splits.schedule.critical_path_s(weighed.forward_s, weighed.backward_s)
        figures, is_open = np.vstack([paths_s, weighed.parameters]), paths_s <= most_s
        for column in np.lexsort(figures[::-1]).tolist():
            split = np.diff(cuts[:, column]).tolist() if is_open[column] else None
            if split and (branch := self._whole(split, count, float(paths_s[column]))):
                yield branch
                is_open &= (figures < figures[:, [column]] * SLACK).any(axis=0)

    def _wholes(self, split: Sequence[int], count: int) -> list[Branch]:
        return [branch] if (branch := self._whole(split, count)) else []

    def _whole(
        self, split: Sequence[int], count: int, path_s: float | None = None
    ) -> Branch | None:
        cost, layout = self.cost, self.tree.space.staged(self.layout, split, count)
        if layout is None:
            return None
        chunks = self.splits.paths.blocks.chunks(layout)
        if not self._footprint.fits(chunks, cost.limit_bytes):
            return None
        self.tree.priced += 1
        workload = cost.workload(layout, Stages.of(self.splits.schedule, chunks, path_s))
        bound_s = self.tree.bound_s(on_ideal_routes(cost, workload))
        return Branch(bound_s, layout, None, workload=workload)

    @cached_property
    def _footprint(self) -> Footprint:
        return self.cost.footprint(self.layout)
