"""The rules, each applied as soon as the keys that it reads are decided or pinned."""

import itertools
from collections.abc import Collection, Sequence
from typing import Any

from placer.cost.blocks.experts import EXPERT_KEYS
from placer.spec.job import Job
from placer.spec.layout import Layout
from placer.spec.profile import Profile
from placer.spec.rules import Rule

DECISIONS: dict[str, tuple[str, ...]] = {
    "split": ("tp", "cp", "micro_batch"),
    "attention": ("sequence_parallel", "cp_comm", "tp_overlap"),
    "experts": EXPERT_KEYS,
    "grid": ("pp", "dp"),
    "sharding": ("sharding", "rank_order"),
    "recompute": ("recompute", "recompute_modules"),
    "schedule": ("vpp", "pp_overlap"),
    "dp_overlap": ("dp_overlap",),
    "stages": ("stage_layers", "recompute_layers"),
}
"""In the order in which the search makes them."""


class Legality:
    """Remembers what it refused, for when nothing is left."""

    def __init__(self, job: Job, profile: Profile, rules: Sequence[Rule]) -> None:
        self.job, self.profile, self._every_rule = job, profile, rules
        self._pinned: dict[str, Sequence[Any]] = {
            key: [values] if key in ("recompute_modules", "stage_layers") else values
            for key, values in job.layout
            if values is not None
        }
        self._furthest = 0
        self._refusals: dict[str, str] = {}
        self._rules: dict[tuple[str, ...], list[Rule]] = {}
        self._decided: dict[str, set[str]] = {}
        for decision, keys in DECISIONS.items():
            self._decided[decision] = set(keys).union(*self._decided.values())

    def allows(self, layout: Layout, decision: str) -> bool:
        """Whether this decision, after all earlier ones, leaves every rule able to hold."""
        decided = self._decided[decision]
        return self._holds(layout, self.rules(decision), decided, len(decided))

    def allows_alone(self, layout: Layout, *keys: str) -> bool:
        """Whether these keys can hold with nothing else decided. With none, it judges the pins."""
        depth = len(self._decided["split"]) + 1 if "dp" in keys else 0
        return self._holds(layout, self._ready(keys, keys, "alone"), keys, depth)

    def rules(self, decision: str) -> list[Rule]:
        return self._ready(DECISIONS[decision], self._decided[decision], "in turn")

    def _refuse(self, name: str, message: str, depth: int) -> None:
        """Refusals of layouts at a lesser `depth` are forgotten: others got past them."""
        if depth > self._furthest:
            self._furthest, self._refusals = depth, {}
        if depth == self._furthest:
            self._refusals.setdefault(name, message)

    def refuse_grid(self, name: str, message: str) -> None:
        """For a reason beyond the rules, once they have allowed the grid."""
        self._refuse(name, message, len(self._decided["grid"]) + 1)

    def reasons(self) -> list[str]:
        """What stopped the layouts that got furthest."""
        return list(self._refusals.values())

    def _ready(self, keys: tuple[str, ...], decided: Collection[str], when: str) -> list[Rule]:
        if (when, *keys) not in self._rules:
            known = {*decided, *self._pinned}
            # A rule that a pin breaks is the one to report.
            ordered = sorted(self._every_rule, key=lambda rule: rule.reads.isdisjoint(self._pinned))
            self._rules[when, *keys] = [
                rule
                for rule in ordered
                if rule.reads <= known and (not keys or rule.reads & {*keys})
            ]
        return self._rules[when, *keys]

    def _holds(
        self, layout: Layout, rules: list[Rule], decided: Collection[str], depth: int
    ) -> bool:
        for rule in rules:
            if later := self._pinned and [key for key in rule.reads if key not in decided]:
                message = self._broken_by_pins(layout, rule, sorted(later))
            else:
                message = rule.broken(self.job, layout, self.profile)
            if message:
                self._refuse(rule.name, message, depth)
                return False
        return True

    def _broken_by_pins(self, layout: Layout, rule: Rule, keys: list[str]) -> str | None:
        first = None
        for values in itertools.product(*(self._pinned[key] for key in keys)):
            pinned = layout.model_copy(update=dict(zip(keys, values, strict=True)))
            message = rule.broken(self.job, pinned, self.profile)
            if message is None:
                return None
            first = first or message
        return first
