"""The search: layouts in order of their bounds, each placed, until no bound is left standing."""

import math
from typing import NamedTuple

from placer.search.candidates import TOLERANCE, Candidate, Placed, check_bound, is_below
from placer.search.layout.frontier import Branch, Frontier
from placer.search.layout.tree import LayoutTree
from placer.search.placement.search import CLOSE_ENOUGH, PlacementSearch, close_gap
from placer.search.placement.search import Progress as Progress
from placer.spec.layout import Layout

PROGRESS_EVERY = 500
MOST_STEPS = 100_000
"""Without a time limit, the search gives up its proof after this many branches and layouts."""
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
        self.popped = self.runner_up_steps = 0
        self.cut_short = self.hasty = False

    def run(self) -> Solution | None:
        frontier, clock = Frontier(self.tree.roots()), self.placement.clock
        while frontier and frontier.bound_s <= self.cutoff_s * (1 + TOLERANCE):
            if clock.is_up() or (self.steps >= MOST_STEPS and not clock.has_limit):
                self.cut_short = True
            if self.cut_short or self.runner_up_steps >= RUNNER_UP_STEPS:
                self._finish_hastily(frontier)
                break
            self.runner_up_steps += is_below(self.best_s, frontier.bound_s)
            self._step(frontier)
        if not self.best_of:
            return None
        start = self._leaders()[0]
        best, bound_s = close_gap(self.placement, self.started, start, self.progress)
        self.best_of[degrees(best.candidate.workload.layout)] = best
        bound_s = min(frontier.bound_s, bound_s, best.value_s)
        return Solution(self._leaders(), bound_s, self.cut_short or clock.stopped)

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
            priced = self.tree.priced
            self.progress(f"searching layouts: {priced} priced, none under {branch.bound_s:.4g} s")
        if self._is_settled(branch):
            return
        if branch.grow is not None:
            frontier.add(branch.grow(), branch)
        elif branch.workload is not None:
            # A whole layout waits once more, at its bound on this cluster, before it is placed.
            candidate = self.placement.candidate(branch.workload)
            bound_s = self.placement.bound_s(candidate)
            if bound_s <= branch.bound_s * (1 + TOLERANCE):
                self._place(candidate, max(bound_s, branch.bound_s))
            elif bound_s < math.inf:
                frontier.add([branch._replace(bound_s=bound_s)], branch)

    def _is_settled(self, branch: Branch) -> bool:
        """Whether nothing below it can win, or much improve a runner-up."""
        if branch.bound_s <= self.best_s * (1 + TOLERANCE):
            return False
        known = self.best_of.get(degrees(branch.layout)) if branch.has_degrees else None
        to_beat_s = min(self.cutoff_s, known.value_s / (1 + RUNNER_UP_SHARE) if known else math.inf)
        return branch.bound_s > to_beat_s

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
