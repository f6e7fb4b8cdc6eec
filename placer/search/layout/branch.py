"""A branch of the tree of layouts, and what all the branches of one tree share."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from placer.cost.model import CostModel, Workload
from placer.cost.pipeline import SLACK
from placer.cost.step_bounds import StepBound
from placer.fabric.routes import Leaves, Routes
from placer.search.layout.space import Space
from placer.spec.layout import Layout
from placer.spec.plan import Objective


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
    seconds of `workload`'s price, or None if they are too many."""
    guessed: bool = False
    """Whether `bound_s`, here and below, is a guess. Another branch bounds the same layouts."""
    more_s: float | None = None
    """A guess may be given as this much above its parent's bound on the cluster's routes."""
    for_proof: bool = False
    """Whether it can wait until the best plan is known, since a guessed branch stands in for it."""


def in_order(branches: Iterable[Branch]) -> list[Branch]:
    """Least bound first, without those that cannot fit."""
    return sorted((b for b in branches if b.bound_s < math.inf), key=lambda b: b.bound_s)


class KnownRoutes(Protocol):
    """What is known of the routes that a cluster's nodes can give."""

    @property
    def leaves(self) -> Leaves | None: ...

    def front(self, layout: Layout) -> list[Routes]: ...

    def outer_front(self, layout: Layout) -> list[Routes]: ...


@dataclass
class Scope:
    cost: CostModel
    space: Space
    objective: Objective
    routes: KnownRoutes | None = None
    priced: int = 0
    """Whole layouts so far."""

    def bound_s(self, bound: StepBound) -> Any:
        return SLACK * (bound.step_s if self.objective == "step-time" else bound.exposed_s)
