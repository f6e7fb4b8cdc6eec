"""The search: layouts in order of their bounds, each placed, until no bound is left standing."""

import heapq
import math
from collections.abc import Callable
from decimal import ROUND_FLOOR, Context
from typing import NamedTuple

from placer.cost.pipeline import SLACK
from placer.search.candidates import TOLERANCE, Candidate, Placed, check_bound, is_below
from placer.search.layout.frontier import Branch, Frontier
from placer.search.layout.tree import LayoutTree
from placer.search.placement.search import CLOSE_ENOUGH, PlacementSearch, close_gap
from placer.search.placement.search import Progress as Progress
from placer.spec.layout import Layout

PROGRESS_EVERY = 500
MOST_STEPS, STEPS_UNDER_A_LIMIT = 100_000, 2
"""The search gives up its proof after this many branches and layouts, or so many times more under
a time limit. That keeps its memory bounded."""
MOST_LISTINGS, MOST_MISSES, MOST_MOVES = 400, 3, 6
"""How often every split of a branch is listed, how often that may fail, and how many layers are
then moved one at a time."""
RUNNER_UP_SHARE = 0.005
"""Degrees that cannot win are searched until their best is known within this share."""
RUNNER_UP_STEPS = 6000
"""The most steps spent on branches that cannot win."""
HASTY_STEPS, HASTY_DISCOUNT = 600, 0.95
"""A search that is cut short takes these last steps, favouring depth, to reach whole layouts."""
QUICK_STEPS, QUICK_SHARE = 3000, 0.001
"""A quick search is cut short after these steps, and seeks no gain under this share."""


class Solution(NamedTuple):
    plans: list[Placed]
    """The best first, then the best found for other degrees."""
    bound_s: float
    cut_short: bool = False
    """Whether a limit or Ctrl-C ended the search."""

    @property
    def gap(self) -> float:
        best_s = self.plans[0].value_s
        return 1 - self.bound_s / best_s if is_below(self.bound_s, best_s) else 0.0


def degrees(layout: Layout) -> tuple[int, ...]:
    return layout.tp, layout.pp, layout.cp, layout.dp, layout.ep


def search(
    tree: LayoutTree, placement: PlacementSearch, top: int, progress: Progress
) -> Solution | None:
    """None if no layout is legal, fits in memory and can be placed."""
    return _Search(tree, placement, top, progress).run()


def quick_search(tree: LayoutTree, placement: PlacementSearch, below_s: float) -> Placed | None:
    """A plan under `below_s`, near the best, with no proof. It answers what-if questions."""
    return _Search(tree, placement, 1, lambda _: None).run_quickly(below_s)


class _Search:
    def __init__(
        self, tree: LayoutTree, placement: PlacementSearch, top: int, progress: Progress
    ) -> None:
        self.tree, self.placement, self.top, self.progress = tree, placement, top, progress
        self.best_of: dict[tuple[int, ...], Placed] = {}
        self.started: list[tuple[float, Placed]] = []
        """Each layout that has a placement, with its bound."""
        self.cutoff_s = math.inf
        """The value of the last of the top plans."""
        self.best_s = math.inf
        self.unproved: list[tuple[float, int, Callable[[float], list[Branch] | None]]] = []
        """The branches of which only promising splits were priced, as a heap by their bounds."""
        self.popped = self.runner_up_steps = self.listings = 0
        self.cut_short = self.hasty = False

    def run(self) -> Solution | None:
        frontier, clock = Frontier(self.tree.roots()), self.placement.clock
        self._explore(frontier)
        split_bound_s = self._try_every_split()
        if not self.best_of:
            return None
        if is_below(split_bound_s, self.best_s):
            self._try_neighbours()
        start = self._leaders()[0]
        best, bound_s = close_gap(self.placement, self.started, start, self.progress)
        self.best_of[degrees(best.candidate.workload.layout)] = best
        bound_s = min(frontier.bound_s, split_bound_s, bound_s, best.value_s)
        is_cut = (self.cut_short or clock.stopped) and is_below(bound_s, best.value_s)
        return Solution(self._leaders(), bound_s, is_cut)

    def _explore(self, frontier: Frontier) -> None:
        clock = self.placement.clock
        while frontier and frontier.bound_s <= self.cutoff_s * (1 + TOLERANCE):
            could_win = not is_below(self.best_s, frontier.bound_s)
            most_steps = MOST_STEPS * (STEPS_UNDER_A_LIMIT if clock.has_limit else 1)
            if clock.is_up() or (could_win and self.steps >= most_steps):
                self.cut_short = True
            if self.cut_short or (self.runner_up_steps >= RUNNER_UP_STEPS and not could_win):
                if not self.hasty:
                    self._finish_hastily(frontier)
                return
            self.runner_up_steps += not could_win
            self._step(frontier)

    def _try_every_split(self) -> float:
        """Price every split that could win, where they are few enough. Returns the bound on the
        rest. Past the first branch that has too many, others could not raise that bound."""
        bound_s, misses = math.inf, 0
        while self.unproved and is_below(self.unproved[0][0], self.best_s):
            least_s, _, rest = heapq.heappop(self.unproved)
            is_spent = self.cut_short or misses >= MOST_MISSES or self.listings >= MOST_LISTINGS
            if self.best_of and is_spent:
                return min(bound_s, least_s)
            self.listings += 1
            if (found := rest(self.best_s - least_s)) is None:
                bound_s, misses = min(bound_s, least_s), misses + 1
            else:
                self._take(found)
        return bound_s

    def _try_neighbours(self) -> None:
        """Move single layers of the best plan's split for as long as that helps."""
        for _ in range(MOST_MOVES):
            best_s, layout = self.best_s, self._leaders()[0].candidate.workload.layout
            if self.cut_short or self.tree.space.pins.stage_layers or layout.pp == 1:
                return
            self._take(self.tree.neighbours(layout))
            if not is_below(self.best_s, best_s):
                return

    def _take(self, wholes: list[Branch]) -> None:
        """Place those of these whole layouts that could win."""
        for branch in wholes:
            if branch.workload and is_below(branch.bound_s, self.best_s):
                candidate = self.placement.candidate(branch.workload)
                if is_below(bound_s := self.placement.bound_s(candidate), self.best_s):
                    self._place(candidate, max(bound_s, branch.bound_s))
        self.cut_short = self.cut_short or self.placement.clock.is_up()

    def run_quickly(self, below_s: float) -> Placed | None:
        frontier, self.cutoff_s, self.best_s = Frontier(self.tree.roots()), below_s, below_s
        while frontier and frontier.bound_s * (1 + QUICK_SHARE) < self.best_s:
            if self.placement.clock.is_up() or self.steps >= QUICK_STEPS + HASTY_STEPS:
                break
            if self.steps >= QUICK_STEPS and not self.hasty:
                self.hasty = True
                frontier.hurry(HASTY_DISCOUNT)
            self._step(frontier)
        return next((best for best in self._leaders() if is_below(best.value_s, below_s)), None)

    @property
    def steps(self) -> int:
        return self.popped + self.tree.priced

    def _finish_hastily(self, frontier: Frontier) -> None:
        self.hasty, last = True, self.steps + HASTY_STEPS
        frontier.hurry(HASTY_DISCOUNT)
        while frontier and (self.steps < last or not self.best_of):
            self._step(frontier)

    def _step(self, frontier: Frontier) -> None:
        branch = frontier.pop()
        self.popped += 1
        if self.popped % PROGRESS_EVERY == 0 and not self.hasty:
            self.progress(f"searching layouts: {self.tree.priced} priced{self._shown(branch)}")
        if self._is_settled(branch):
            return
        candidate = branch.workload and self.placement.candidate(branch.workload)
        # It waits once more, at its bound on this cluster's routes.
        bound_s = self.placement.bound_s(candidate) * SLACK if candidate else 0.0
        if bound_s > branch.bound_s * (1 + TOLERANCE):
            if bound_s < math.inf:
                more_s = branch.routes_more_s + bound_s - branch.bound_s
                frontier.add([branch._replace(bound_s=bound_s, routes_more_s=more_s)], branch)
        elif branch.grow is not None:
            frontier.add(branch.grow(), branch)
            if branch.rest:
                heapq.heappush(self.unproved, (branch.bound_s, self.popped, branch.rest))
        elif candidate:
            self._place(candidate, max(bound_s / SLACK, branch.bound_s))

    def _shown(self, branch: Branch) -> str:
        """The bound so far, rounded down. No later work can lower it."""
        others_s = [each[0] for each in self.unproved[:1]] + [each[0] for each in self.started]
        floor = Context(4, ROUND_FLOOR).create_decimal(min([branch.bound_s, *others_s]))
        return f", none under {floor:f} s"

    def _is_settled(self, branch: Branch) -> bool:
        """Whether nothing below it can win, or much improve a runner-up."""
        if branch.likely_s <= self.best_s * (1 + TOLERANCE):
            return False
        known = self.best_of.get(degrees(branch.layout)) if branch.has_degrees else None
        to_beat_s = min(self.cutoff_s, known.value_s / (1 + RUNNER_UP_SHARE) if known else math.inf)
        return branch.likely_s > to_beat_s

    def _place(self, candidate: Candidate, bound_s: float) -> None:
        # A layout that cannot win needs only a placement that is good enough to rank it.
        leading = bound_s < self.best_s
        placed = self.placement.start(candidate, bound_s * (1 if leading else 1 + CLOSE_ENOUGH))
        check_bound(bound_s, placed.value_s, candidate.workload.layout)
        self.started.append((bound_s, placed))
        key = degrees(candidate.workload.layout)
        if placed.beats(self.best_of.get(key)):
            self.best_of[key], self.best_s = placed, min(self.best_s, placed.value_s)
            if len(self.best_of) >= self.top:
                self.cutoff_s = self._leaders()[-1].value_s

    def _leaders(self) -> list[Placed]:
        ranked = sorted(self.best_of.values(), key=lambda placed: placed.value_s)
        for index, placed in enumerate(ranked):
            if index and placed.beats(ranked[0]):
                ranked.insert(0, ranked.pop(index))
        return ranked[: self.top]
