"""The foot of the tree of layouts: whole layouts that differ only in their stage split."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from placer.cost.memory import Footprint
from placer.cost.pipeline import NEVER_S, SLACK, Stages
from placer.cost.schedule import Floats
from placer.cost.splits import Splits
from placer.cost.step_bounds import StepBound, on_ideal_routes
from placer.search.layout import listing
from placer.search.layout.branch import Branch, Scope, in_order
from placer.spec.layout import Layout
from placer.spec.ranks import Ints

MOST_SIMULATED_PASSES = 2_000_000
"""For all the splits of one branch together."""
MOST_NEIGHBOURS, PRICED_NEIGHBOURS, PRICED_PROMISING = 128, 6, 2


def neighbours(scope: Scope, layout: Layout) -> list[Branch]:
    """Whole layouts that differ from this one by a layer moved, and might be quicker."""
    cost = scope.cost
    count = layout.recomputed(cost.job.model.layers)
    schedule = cost.schedule(layout, layout.vpp)
    splits = Splits.of(cost.capacity(layout, layout), schedule, count, count)
    return Chooser(scope, splits, layout).neighbours()


class Chooser:
    """The whole layouts below one that is decided but for its split of the layers."""

    def __init__(self, scope: Scope, splits: Splits, layout: Layout) -> None:
        self.scope, self.splits, self.layout, self.cost = scope, splits, layout, scope.cost
        self._counts = dict.fromkeys((splits.fewest, splits.most))

    def promising(self) -> list[Branch]:
        """A few that fit. Each waits at a guess of its price, since its path is dear to find."""
        splits = self.splits
        only = self.scope.space.pins.stage_layers or [splits.layers][: splits.chunks == 1]
        if only:
            return in_order(filter(None, (self._whole(only, count) for count in self._counts)))
        found = self._likeliest(cuts := listing.promising(splits))
        if splits.vpp == 1:
            # Not the quickest, perhaps, but it has the least traffic on its fullest rank.
            even = self._likeliest(cuts[:, :1])
            found += [each for each in even if each not in found]
        elif found:
            lighter = self._likeliest(listing.lighter_first_rows(splits, found[0][1].stage_layers))
            found += [each for each in lighter if each not in found]
        found.sort(key=lambda each: each[0])
        later_s = (self._per_path_s * max(0.0, path_s - splits.least_path_s) for path_s, _ in found)
        return [
            Branch(0.0, layout, partial(self._alone, layout), guessed=True, more_s=more_s)
            for more_s, (_, layout) in zip(later_s, found, strict=True)
        ]

    def _likeliest(self, cuts: Ints) -> list[tuple[float, Layout]]:
        guesses: list[tuple[float, list[int], int]] = []
        for count in self._counts:
            kept, paths_s = self._screened(cuts, count, NEVER_S)
            guesses += zip(paths_s.tolist(), np.diff(kept.T).tolist(), itertools.repeat(count))
        # A count that covers every chunk gives the same layout as the most.
        distinct = (
            each for each in guesses if each[2] == self.splits.most or max(each[1]) > each[2]
        )
        fitting = (
            (path_s, x) for path_s, split, n in sorted(distinct) if (x := self._fitting(split, n))
        )
        return list(itertools.islice(fitting, PRICED_PROMISING))

    def every(self, room_s: float) -> list[Branch] | None:
        """All that could be within `room_s` of the bound, or None if they are too many to price."""
        splits = self.splits
        most_s = splits.least_path_s + (room_s / self._per_path_s if self._per_path_s else math.inf)
        most_s = min(most_s / SLACK, NEVER_S)
        if (cuts := listing.every(splits, most_s)) is None:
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
        most_s = Stages.of(splits.schedule, chunks, own).path_s * (
            1 + 1 / splits.layers / splits.pp
        )
        cuts, bounds_s = self._screened(listing.neighbours(own, splits.pp), splits.most, most_s)
        most = min(MOST_NEIGHBOURS, MOST_SIMULATED_PASSES // 4 // splits.schedule.simulated_passes)
        best = np.argsort(bounds_s, kind="stable")[:most]
        found = self._undominated(cuts[:, best], splits.most, most_s)
        return in_order(itertools.islice(found, PRICED_NEIGHBOURS))

    @property
    def _per_path_s(self) -> float:
        """The least by which the objective rises for each second of the critical path."""
        path = self.splits.paths.parted(1.0)
        return float(self.scope.bound_s(StepBound(path.total_s, path.exposed_s)))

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

    def _whole(
        self, split: Sequence[int], count: int, path_s: float | None = None
    ) -> Branch | None:
        layout = self._fitting(split, count)
        if layout is None:
            return None
        # A count that covers this split becomes all layers, and then the ends are recomputed too.
        is_priced = layout.recomputed(self.splits.layers) <= count
        return self._alone(layout, path_s if is_priced else None)[0]

    def _fitting(self, split: Sequence[int], count: int) -> Layout | None:
        layout, blocks = (
            self.scope.space.staged(self.layout, split, count),
            self.splits.paths.blocks,
        )
        fits = layout and self._footprint.fits(blocks.chunks(layout), self.cost.limit_bytes)
        return layout if fits else None

    def _alone(self, layout: Layout, path_s: float | None = None) -> list[Branch]:
        self.scope.priced += 1
        chunks = self.splits.paths.blocks.chunks(layout)
        stages = Stages.of(self.splits.schedule, chunks, layout.stage_layers, path_s)
        workload = self.cost.workload(layout, stages)
        bound_s = self.scope.bound_s(on_ideal_routes(self.cost, workload))
        return [Branch(bound_s, layout, None, workload=workload)]

    @cached_property
    def _footprint(self) -> Footprint:
        return self.cost.footprint(self.layout)
