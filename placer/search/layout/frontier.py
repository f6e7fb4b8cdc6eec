"""The branches of the tree of layouts that are still open, least bound first."""

import heapq
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from placer.search.layout.branch import Branch


class _Entry(NamedTuple):
    priority: float
    order: int
    branch: Branch
    siblings: Iterator[Branch]
    depth: int
    all_guessed: bool
    lag_s: float = 0.0


class Frontier:
    """Of the branches that grew together, only the least is held; the rest wait their turn."""

    def __init__(self, roots: Iterable[Branch]) -> None:
        self._heap: list[_Entry] = []
        self._order = itertools.count()
        self._depth, self._discount = 0, 1.0
        self._lag_s: Callable[[Branch], float] = lambda _: 0.0
        self._push(iter(roots), 0, False)

    def __bool__(self) -> bool:
        return bool(self._heap)

    @property
    def bound_s(self) -> float:
        """The least that any branch which has not been handed out claims."""
        waiting = self._heap[:1] if self._discount == 1 else self._heap
        return min((entry.branch.bound_s for entry in waiting), default=math.inf)

    @property
    def proved_s(self) -> float:
        """The same without guesses. One that heads siblings which are no guesses bounds those."""
        proved = (entry.branch.bound_s for entry in self._heap if not entry.all_guessed)
        return min(proved, default=math.inf)

    def pop(self) -> Branch:
        while True:
            entry = heapq.heappop(self._heap)
            self._push(entry.siblings, entry.depth, entry.all_guessed)
            if (lag_s := self._lag_s(entry.branch)) <= entry.lag_s:
                self._depth = entry.depth
                return entry.branch
            later = entry._replace(priority=entry.priority + lag_s - entry.lag_s, lag_s=lag_s)
            heapq.heappush(self._heap, later._replace(siblings=iter(())))

    def add(self, branches: Iterable[Branch], parent: Branch) -> None:
        """`parent` is the branch last popped."""
        self._push((_below(parent, each) for each in branches), self._depth + 1, parent.guessed)

    def hurry(self, discount: float, lag_s: Callable[[Branch], float]) -> None:
        """From now on favour depth, by this factor on the bound for each level, and put off a
        branch by the time that it is expected to lag behind its bound."""
        self._discount, self._lag_s = discount, lag_s
        self._heap = [
            entry._replace(priority=entry.branch.bound_s * discount**entry.depth)
            for entry in self._heap
        ]
        heapq.heapify(self._heap)

    def _push(self, siblings: Iterator[Branch], depth: int, all_guessed: bool) -> None:
        if branch := next(siblings, None):
            depth *= branch.has_degrees
            priority = branch.bound_s * self._discount**depth
            # The newest of equals comes first, so that ties are followed down to a whole layout.
            entry = _Entry(priority, -next(self._order), branch, siblings, depth, all_guessed)
            heapq.heappush(self._heap, entry)


def _below(parent: Branch, branch: Branch) -> Branch:
    """Of two bounds on the same layouts, the higher holds."""
    if branch.more_s is not None:
        return branch._replace(bound_s=parent.bound_s + branch.more_s, more_s=None)
    if parent.guessed:
        return branch._replace(guessed=True)
    return branch._replace(bound_s=parent.bound_s) if branch.bound_s < parent.bound_s else branch


def depth_first(branches: Iterable[Branch]) -> Iterator[Branch]:
    """Whole layouts, following the least bound down: quick to the first, which is seldom best."""
    for branch in branches:
        if branch.grow is None:
            yield branch
        elif branch.has_degrees or not branch.guessed:
            yield from depth_first(branch.grow())
            yield from (branch.rest and branch.rest(math.inf)) or ()
