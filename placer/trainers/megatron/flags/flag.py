"""What a row of the flag table is, and what it is read from."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from placer.spec.job import MegatronRelease
from placer.spec.layout import Layout
from placer.spec.model import Model
from placer.spec.training import Training
from placer.trainers.megatron.arguments.parser import parser

Value = bool | int | float | str | tuple[str, ...] | None


class Run(NamedTuple):
    """Everything that a flag may depend on."""

    model: Model
    training: Training
    layout: Layout
    release: MegatronRelease
    sharp: bool
    own: Mapping[str, list[str]] = {}
    """The user's own flags, with their values."""


class Flag(NamedTuple):
    """One setting, as Megatron-LM's command line and Megatron-Bridge's config each spell it.

    A row whose `source` is a path can be read backwards: the flag's value, through `spelled`
    and `negated`, is the value of that key, and a flag that is absent stands for `default`.
    """

    name: str | None
    """None where Megatron-LM has no flag."""
    source: str | Callable[[Run], Value]
    """A dotted path into the `Run`, such as `layout.tp`, or a function of it."""
    fields: str = ""
    """Config fields, as `section.field`, apart by spaces."""
    spelled: Mapping[Any, Value] | None = None
    """Megatron's word for each of our values. One that is not listed leaves the flag out."""
    negated: bool = False
    """The flag is a switch that is given when the value is false."""
    default: Value = None
    """What every release takes when the flag is left out, so that it can be."""
    when: Callable[[Run], object] | None = None
    """Where this is false the setting has no effect, and is neither written nor guarded."""
    field_value: Callable[[Run], object] | None = None
    """What the fields hold, where that is not the flag's value."""
    harmless: Callable[[Run, list[str]], bool] | None = None
    """Whether a user's own value for the flag, unlike the plan's, leaves the estimate true."""
    instead: Callable[[Run], Value] | None = None
    """Where it is not None, this replaces the value, for a case that the source cannot tell."""
    replaceable: bool = False
    """The value is only a default, which is left out if the user gives the flag."""

    def applies(self, run: Run) -> bool:
        """Not in a release whose parser lacks the flag; arguments/flags.csv says which do."""
        is_parsed = self.name is None or self.name in parser(run.release)
        return is_parsed and (self.when is None or bool(self.when(run)))

    def value(self, run: Run) -> Value:
        if self.instead is not None and (special := self.instead(run)) is not None:
            return special
        ours = follow(run, self.source) if isinstance(self.source, str) else self.source(run)
        return ours if self.spelled is None else self.spelled.get(ours, self.default)

    def words(self, run: Run) -> list[str] | None:
        """What follows the flag's name when it states the plan's value; None if it cannot."""
        value = self.value(run)
        if isinstance(value, bool):
            return [] if value != self.negated else None
        if value is None or value == ():
            return None
        return list(value) if isinstance(value, tuple) else [str(value)]


def always(value: Value) -> Callable[[Run], Value]:
    return lambda run: value


ON, OFF, UNSET = always(True), always(False), always(None)


def follow(run: Run, path: str) -> Any:
    """None where a section on the way is absent, as `moe` is in a dense model."""
    found: Any = run
    for key in path.split("."):
        found = None if found is None else getattr(found, key)
    return found
