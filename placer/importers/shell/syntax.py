"""The parts of a bash script."""

from __future__ import annotations

from dataclasses import dataclass, field


class ScriptError(Exception):
    """A script is not bash, or is past a limit. The caller adds the place."""


class Node:
    """A command, simple or compound."""


@dataclass(slots=True)
class Text:
    text: str
    quoted: bool


@dataclass(slots=True)
class Parameter:
    """`${<prefix>name[index]<operator>operand}`."""

    name: str
    quoted: bool
    prefix: str = ""
    index: Word | None = None
    operator: str = ""
    operand: Word = ()


@dataclass(slots=True)
class Substitution:
    body: Node
    source: str
    quoted: bool


@dataclass(slots=True)
class Arithmetic(Node):
    """`$((...))` in a word, and `((...))` as a command."""

    expression: Word
    quoted: bool = True


Part = Text | Parameter | Substitution | Arithmetic
Word = tuple[Part, ...]


@dataclass(slots=True)
class Assignment:
    name: str
    index: Word | None
    append: bool
    value: Word | list[Word]


@dataclass(slots=True)
class Redirect:
    operator: str
    target: Word
    """The file's name, or a here-document's text."""


@dataclass(slots=True)
class Simple(Node):
    line: int
    assignments: list[Assignment] = field(default_factory=list)
    words: list[Word | Assignment] = field(default_factory=list)
    """An assignment among them is an argument of `export` or the like."""


@dataclass(slots=True)
class Redirected(Node):
    body: Node
    redirects: list[Redirect]


@dataclass(slots=True)
class Pipeline(Node):
    commands: list[Node]
    negated: bool


@dataclass(slots=True)
class Chain(Node):
    """Commands joined by `&&` and `||`."""

    first: Node
    rest: list[tuple[str, Node]]


@dataclass(slots=True)
class Block(Node):
    commands: list[Node]
    subshell: bool = False


@dataclass(slots=True)
class If(Node):
    branches: list[tuple[Node, Node]]
    otherwise: Node


@dataclass(slots=True)
class For(Node):
    name: str
    words: list[Word]
    body: Node


@dataclass(slots=True)
class While(Node):
    condition: Node
    body: Node
    step: Node | None = None


@dataclass(slots=True)
class Case(Node):
    line: int
    subject: Word
    arms: list[tuple[list[Word], Node]]


@dataclass(slots=True)
class Function(Node):
    name: str
    body: Node


@dataclass(slots=True)
class Condition(Node):
    """`[[ ... ]]`."""

    line: int
    words: list[Word]


def literal(word: Word) -> str | None:
    """The text of a word that has neither quotes nor expansions."""
    if len(word) == 1 and isinstance(word[0], Text) and not word[0].quoted:
        return word[0].text
    return None


def assigned_names(node: Node) -> list[str]:
    """The variables that a branch sets, outside loops and functions."""
    match node:
        case Simple():
            items = [*node.assignments, *node.words]
            parts = [part for item in items if isinstance(item, tuple) for part in item]
            defaulted = [p.name for p in parts if isinstance(p, Parameter) and "=" in p.operator]
            return [item.name for item in items if isinstance(item, Assignment)] + defaulted
        case Block():
            inner = node.commands
        case If():
            inner = [*(body for _, body in node.branches), node.otherwise]
        case Case():
            inner = [body for _, body in node.arms]
        case _:
            inner = []
    return [name for each in inner for name in assigned_names(each)]
