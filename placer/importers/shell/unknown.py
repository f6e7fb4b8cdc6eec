"""Values that only a real run would know.

Each is a mark in the text, so that it passes through words, arrays and `bash -c` as a value would,
and can be named if it reaches something that matters. No file that we read holds these characters.
"""

import re
from typing import Literal

Kind = Literal["unset", "output", "task"]
"""Never set, and so empty unless the caller sets it; printed by a program; or set for each task."""

FIRST_LISTED_NODE = "FIRST_LISTED_NODE"
"""The name of the unknown that is Slurm's own list of the job's nodes, or its head."""

_MARK = re.compile("\x01([a-z]+)\\.([\\w.]*)\x02")


def mark(kind: Kind, name: str = "") -> str:
    return f"\x01{kind}.{name}\x02"


def names(text: str, kind: Kind | None = None) -> list[str]:
    return list(dict.fromkeys(name for of, name in _MARK.findall(text) if kind in (None, of)))


def marks(text: str) -> list[str]:
    return list(dict.fromkeys(found[0] for found in _MARK.finditer(text)))


def is_known(text: str) -> bool:
    return "\x01" not in text and "\x02" not in text


def is_wholly_unknown(text: str) -> bool:
    return bool(text) and not _MARK.sub("", text)


def without_unset(text: str) -> str:
    """The text if the caller sets nothing."""
    return _MARK.sub(lambda found: "" if found[1] == "unset" else found[0], text)


def derived(text: str) -> str:
    """What stands for any function of this text."""
    return "".join(marks(text)) or mark("output")


def held_by(name: str, text: str) -> str:
    """A program's output and a script's argument are best named by the variable that takes them."""
    found = _MARK.fullmatch(text)
    if found and found[2].isdigit():
        return mark("unset", f"{name}.{found[2]}")
    return text if " " in text else text.replace(mark("output"), mark("output", name))


def described(name: str) -> str:
    variable, _, position = name.partition(".")
    if name.isdigit():
        return f"argument {name}"
    if position:
        return f"{variable} (argument {position})"
    return name or "a command's output"


def readable_words(words: tuple[str, ...] | None) -> list[str] | None:
    """None stands for a flag that is absent."""
    return None if words is None else list(map(readable, words))


def readable(text: str) -> str:
    """The text with each mark as the script might have written it."""
    return _MARK.sub(lambda found: f"${found[2].partition('.')[0] or '(...)'}", text)
