"""The middle of the tree of layouts: sharding, recompute and the schedule."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from placer.cost.blocks.typical import Typical
from placer.cost.memory import Capacity
from placer.cost.pipeline import Family, PathBound, PathBounds
from placer.cost.splits import Splits
from placer.cost.step_bounds import StepBounds, on_ideal_routes
from placer.fabric.routes import Routes
from placer.search.layout.branch import Branch, Scope, in_order
from placer.search.layout.listing import as_cuts
from placer.search.layout.space import Modules, Recomputing
from placer.search.layout.stages import Chooser
from placer.spec.layout import Layout

LIKELY_FIRST_ROW = 0.5
"""The first chunks' gradients come too late to hide. Guesses take them at this share of even."""


def sharded(
    scope: Scope, grid: Layout, family: Family, typical: Typical, fsdp: bool, inside_s: float
) -> list[Branch]:
    """The branches below a layout decided up to its grid, with FSDP or without."""
    cost, space, flat = scope.cost, scope.space, family == "flat"
    vpps = [vpp for vpp in space.vpps(grid) if (vpp == 1) == flat]
    if family == "likely" and not space.pins.vpp:
        vpps = _worth_trying(vpps, cost.job.model.layers / typical.grain / grid.pp)
    layouts = [
        layout
        for layout in (space.shardings(grid) if vpps else ())
        if (layout.sharding == "fsdp") == fsdp
        and cost.footprint(layout).holds_state(cost.limit_bytes)
    ]
    if not layouts:
        return []
    paths = cost.path_bounds(grid, typical)
    return in_order(
        _Pipelines(scope, StepBounds(cost, layout, paths, inside_s), family, typical, vpps).root(
            paths
        )
        for layout in layouts
    )


def _worth_trying(vpps: list[int], rank_layers: float) -> list[int]:
    """For each size of chunk, the fewest chunks that hold a rank's layers, and one more."""
    fewest = {math.ceil(rank_layers / size) for size in range(1, math.ceil(rank_layers) + 1)}
    return [vpp for vpp in vpps if vpp in fewest or vpp - 1 in fewest]


class _Pipelines:
    """The branches below one layout that is decided up to its sharding."""

    def __init__(
        self, scope: Scope, steps: StepBounds, family: Family, typical: Typical, vpps: list[int]
    ) -> None:
        self._typical, self._guessed = typical, typical.is_mean or family == "likely"
        self.scope, self.cost, self.space, self.stack = (
            scope,
            scope.cost,
            scope.space,
            scope.cost.stack,
        )
        self.layout, self.steps, self._front = steps.layout, steps, list[Routes]()
        self._vpps, self._family, self._likely = vpps, family, family == "likely"
        self._interleaved = self.layout.model_copy(update={"vpp": vpps[0]})
        """The layout as its flows need it."""
        self._likeliest_vpp: int | None = None

    def root(self, plain: PathBounds) -> Branch:
        self._learn_routes()
        return self._branch(partial(self._open, plain, 0.0, True), self.layout, self._recomputes)

    def _branch(
        self, bound_s: Callable[[], float], layout: Layout, grow: Callable[[], Iterable[Branch]]
    ) -> Branch:
        """If more is known of the cluster's routes by the time that it is to grow, it first waits
        again, at the higher bound."""
        front = self._front

        def on_routes() -> Iterable[Branch]:
            self._learn_routes()
            return (
                grow() if self._front is front else in_order([self._branch(bound_s, layout, grow)])
            )

        return Branch(bound_s(), layout, on_routes)

    def _learn_routes(self) -> None:
        routes = self.scope.routes
        if routes and (known := routes.front(self._interleaved)) is not self._front:
            self._front, self.steps, self._likeliest_vpp = known, self.steps.on(known), None

    def _open(self, paths: PathBounds, rank_s: float, any_recompute: bool) -> float:
        """The bound while vpp is open. A guess takes the vpp that was best when first asked."""

        def under(vpp: int | None) -> float:
            path = paths.of_schedule(rank_s, vpp, self._likely)
            return self._bound_s(
                path.with_any_recompute() if any_recompute and not self._guessed else path, vpp
            )

        if rank_s == math.inf:
            return math.inf
        if self._likely:
            self._likeliest_vpp = self._likeliest_vpp or min(self._vpps, key=under)
        return under(1 if self._family == "flat" else self._likeliest_vpp)

    def _bound_s(self, path: PathBound, vpp: int | None) -> float:
        late_share = LIKELY_FIRST_ROW / vpp if self._likely and vpp else 0.0
        return float(self.scope.bound_s(self.steps.of_path(path, vpp, late_share)))

    def _recomputes(self) -> list[Branch]:
        choices = self.space.recomputes(self.layout)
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
            Recomputing("selective", each).applied(self.layout) for each in (shared, union)
        )
        capacity = self.cost.capacity(quickest, leanest, self._family, self._typical)
        dearest = next(m for m in self.stack.modules if m in union and m not in shared)
        halves = [s for s in sets if dearest not in s], [s for s in sets if dearest in s]
        bound_s = partial(self._open, capacity.paths, capacity.rank_s, True)
        return self._branch(bound_s, self.layout, lambda: in_order(map(self._selective, halves)))

    def _recomputed(self, choice: Recomputing) -> Branch:
        layout = choice.applied(self.layout)
        capacity = self.cost.capacity(layout, layout, self._family, self._typical)
        bound_s = partial(self._open, capacity.paths, capacity.rank_s, False)
        return self._branch(bound_s, layout, partial(self._schedules, capacity, layout))

    def _schedules(self, capacity: Capacity, layout: Layout) -> Iterator[Branch]:
        if self._family == "flat":
            schedules = self.space.schedules(layout, 1)
            yield from in_order(b for each in schedules for b in self._any_count(capacity, each))
            return
        path = partial(capacity.paths.of_schedule, capacity.rank_s, likely=self._likely)
        for bound_s, vpp in sorted((self._bound_s(path(n), n), n) for n in self._vpps):
            for schedule in self.space.schedules(layout, vpp):
                yield Branch(bound_s, schedule, partial(self._any_count, capacity, schedule))

    def _any_count(self, capacity: Capacity, layout: Layout) -> list[Branch]:
        return in_order([self._counts(capacity, layout, self.space.recompute_counts(layout))])

    def _counts(self, capacity: Capacity, layout: Layout, counts: list[range]) -> Branch:
        """For several counts of recomputed layers, which are halved until one is left."""
        fewest, most = counts[0].start, counts[-1].stop - 1
        schedule = self.cost.schedule(layout, layout.vpp)
        splits = Splits.of(capacity, schedule, fewest, most, self._likely)
        if pinned := self.space.pins.stage_layers:
            path_s = _pinned_path_s(splits, pinned)
        else:
            path_s = splits.least_path_s
        if path_s == math.inf:
            return Branch(math.inf, layout, None)
        bound_s = partial(self._bound_s, capacity.paths.parted(path_s), layout.vpp)
        if len(counts) == 1:
            return self._branch(bound_s, layout, partial(self._dp_overlaps, splits, layout))
        halves = counts[: len(counts) // 2], counts[len(counts) // 2 :]
        return self._branch(
            bound_s, layout, lambda: in_order(self._counts(capacity, layout, h) for h in halves)
        )

    def _dp_overlaps(self, splits: Splits, layout: Layout) -> list[Branch]:
        """Each is bounded by the price of stages with the least of everything."""
        scope, stages, branches = self.scope, splits.least_stages, []
        counted = layout.model_copy(update={"recompute_layers": splits.fewest or None})
        is_open = splits.chunks > 1 and not (self.space.pins.stage_layers or self._guessed)
        for each in self.space.dp_overlaps(counted):
            chooser, least = Chooser(scope, splits, each), self.cost.workload(each, stages)
            bound_s = scope.bound_s(on_ideal_routes(self.cost, least))
            rest = chooser.every if is_open else None
            branches.append(Branch(bound_s, each, chooser.promising, workload=least, rest=rest))
        return in_order(branches)


def _pinned_path_s(splits: Splits, split: Sequence[int]) -> float:
    if len(split) != splits.chunks or sum(split) != splits.layers:
        return splits.least_path_s  # The rules will say what is wrong with it.
    cuts = as_cuts([split])
    if not splits.weigh(cuts, splits.most).may_fit[0]:
        return math.inf
    quickest = splits.weigh(cuts, splits.fewest)
    return float(splits.schedule.split_bound_s(quickest.forward_s + quickest.backward_s)[0])
