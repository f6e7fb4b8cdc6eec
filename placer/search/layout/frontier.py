"""The branches of the tree of layouts that are still open, least bound first."""

import heapq
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from placer.cost.model import Workload
from placer.search.candidates import check_bound
from placer.spec.layout import Layout


class Branch(NamedTuple):
    """All layouts that agree with `layout` in the decisions made so far."""

    bound_s: float
    layout: Layout
    grow: Callable[[], Iterable["Branch"]] | None
    """Its sub-branches, least bound first. None for a whole layout, which fits in memory."""
    has_degrees: bool = True
    workload: Workload | None = None
    """A whole layout's, or one that costs no more than any below, on any routes."""
    rest: Callable[[float], list["Branch"] | None] | None = None
    """If `grow` gives only the promising layouts, this gives all that could be within so many
    seconds of the bound, or None if they are too many."""
    likely_more_s: float = 0.0
    """A guess at how far above the bound it lies. Only what a parent's `rest` covers has one."""
    routes_more_s: float = 0.0
    """The part of the bound that this cluster's routes add to ideal ones."""

    @property
    def likely_s(self) -> float:
        return self.bound_s + self.likely_more_s


def in_order(branches: Iterable[Branch]) -> list[Branch]:
    """Least bound first, without those that cannot fit."""
    return sorted((b for b in branches if b.bound_s < math.inf), key=lambda b: b.likely_s)


class _Entry(NamedTuple):
    priority: float
    order: int
    branch: Branch
    siblings: Iterator[Branch]
    depth: int


class Frontier:
    """Of the branches that grew together, only the least is held; the rest wait their turn."""

    def __init__(self, roots: Iterable[Branch]) -> None:
        self._heap: list[_Entry] = []
        self._order = itertools.count()
        self._depth, self._discount = 0, 1.0
        self._push(iter(roots), None, 0)

    def __bool__(self) -> bool:
        return bool(self._heap)

    @property
    def bound_s(self) -> float:
        """A bound on every layout that has not been handed out, and that no `rest` covers."""
        waiting = self._heap[:1] if self._discount == 1 else self._heap
        return min((entry.branch.likely_s for entry in waiting), default=math.inf)

    def pop(self) -> Branch:
        _, _, branch, siblings, self._depth = heapq.heappop(self._heap)
        self._push(siblings, branch, self._depth)
        return branch

    def add(self, branches: Iterable[Branch], parent: Branch) -> None:
        """`parent` is the branch last popped."""
        self._push(iter(branches), parent, self._depth + 1)

    def hurry(self, discount: float) -> None:
        """From now on favour depth, by this factor on the bound for each level."""
        self._discount = discount
        self._heap = [
            entry._replace(priority=entry.branch.likely_s * discount**entry.depth)
            for entry in self._heap
        ]
        heapq.heapify(self._heap)

    def _push(self, siblings: Iterator[Branch], claim: Branch | None, depth: int) -> None:
        """`claim` has stood for these siblings so far: their parent, or an elder."""
        if branch := next(siblings, None):
            if claim and branch.bound_s < claim.bound_s:
                ideal_s = claim.bound_s - claim.routes_more_s
                if branch.grow is None:
                    check_bound(ideal_s, branch.bound_s, branch.layout)
                # Of two bounds on the same layouts, the higher holds.
                more_s = min(claim.routes_more_s, claim.bound_s - branch.bound_s)
                branch = branch._replace(bound_s=claim.bound_s, routes_more_s=more_s)
            priority = branch.likely_s * self._discount**depth
            # The newest of equals comes first, so that ties are followed down to a whole layout.
            entry = _Entry(priority, -next(self._order), branch, siblings, depth)
            heapq.heappush(self._heap, entry)


def depth_first(branches: Iterable[Branch]) -> Iterator[Branch]:
    """Whole layouts, following the least bound down: quick to the first, which is seldom best."""
    for branch in branches:
        if branch.grow is None:
            yield branch
        else:
            yield from depth_first(branch.grow())
            yield from (branch.rest and branch.rest(math.inf)) or ()
