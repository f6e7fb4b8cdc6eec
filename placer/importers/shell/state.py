"""A shell's variables, and what is noted while a script is followed."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from placer.importers.files.located import Place
from placer.importers.shell import unknown
from placer.importers.shell.syntax import Node, ScriptError

MAX_STEPS = 50_000
CHARACTERS_A_STEP = 100

Array = dict[str, str]
"""By index or key. A plain variable is item "0". Arrays are replaced, never changed."""


class Guess(NamedTuple):
    """A test whose answer the script does not hold."""

    place: Place
    doubts: tuple[str, ...]
    """The names of the unknown values that it reads; none if it asks about files or programs."""


class Budget:
    """Loops, calls and doubling strings all end here."""

    def __init__(self) -> None:
        self.steps = 0
        self.parsed: dict[tuple[str, Place], Node] = {}
        """Paid for once, though a script is followed again for each guess."""

    def spend(self, steps: int = 1) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise ScriptError(
                f"following the script passes the limit of {MAX_STEPS:,} steps; "
                "give a script that only starts the job, or the job's log"
            )

    def spend_on(self, text: str) -> str:
        self.spend(len(text) // CHARACTERS_A_STEP)
        return text


@dataclass
class Scope:
    """What a subshell copies."""

    arguments: list[str]
    """`$0` and onward."""
    variables: dict[str, Array] = field(default_factory=dict)
    exported: set[str] = field(default_factory=set)
    associative: set[str] = field(default_factory=set)
    functions: dict[str, Node] = field(default_factory=dict)
    exports_all: bool = False

    def copy(self) -> "Scope":
        return replace(
            self,
            variables=dict(self.variables),
            exported=set(self.exported),
            associative=set(self.associative),
            functions=dict(self.functions),
        )

    def environment(self) -> dict[str, str]:
        values = ((name, self.variables.get(name, {}).get("0")) for name in sorted(self.exported))
        return {name: value for name, value in values if value is not None}

    def export(self, values: Mapping[str, str]) -> None:
        self.variables.update({name: {"0": value} for name, value in values.items()})
        self.exported.update(values)


class State:
    """The variables of the shell being followed."""

    def __init__(self, scope: Scope, pinned: Mapping[str, str], budget: Budget) -> None:
        self.scope, self.pinned, self.budget = scope, pinned, budget
        self.place = Place(scope.arguments[0], 1)
        self.status = 0
        self.read: set[str] = set()
        self.set_in_skipped: dict[str, str] = {}
        """For a variable that only a branch not taken sets, the unknown that decided it."""
        scope.export(pinned)

    def items(self, name: str) -> Array | None:
        """A variable's items, or None if it is not set."""
        self.read.add(name)
        arguments = self.scope.arguments
        if name.isdigit():
            position = int(name[:9])
            return {"0": arguments[position]} if position < len(arguments) else None
        if name in ("@", "*"):
            return {str(index): value for index, value in enumerate(arguments[1:])}
        if name in ("#", "?"):
            return {"0": str(len(arguments) - 1 if name == "#" else self.status)}
        return self.scope.variables.get(name)

    def value(self, name: str) -> str:
        found = (self.items(name) or {}).get("0")
        return self.absent(name) if found is None else found

    def blanks(self) -> str:
        """The characters at which words are split."""
        return self.scope.variables.get("IFS", {}).get("0", "")[:20] or " \t\n"

    def absent(self, name: str) -> str:
        if not name.isalnum() and not name.isidentifier():
            return unknown.mark("output")
        return self.set_in_skipped.get(name) or unknown.mark("unset", name)

    def assign(self, name: str, value: str, key: str = "0") -> None:
        held = self.scope.variables.get(name, {})
        self.store(name, {**held, key: unknown.held_by(name, self.budget.spend_on(value))})

    def assign_unless_pinned(self, name: str, value: str) -> None:
        """Set a variable, unless the command line gave it a value."""
        self.assign(name, self.pinned.get(name, value))

    def store(self, name: str, items: Array) -> None:
        self.budget.spend(len(items) // 10)
        self.scope.variables[name] = items
        if self.scope.exports_all:
            self.scope.exported.add(name)
