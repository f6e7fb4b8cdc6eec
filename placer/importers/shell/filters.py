"""What the small tools that scripts compute with would print."""

import posixpath
import re
import shlex
from itertools import zip_longest

from placer.importers.shell import unknown
from placer.importers.shell.arithmetic import calculate
from placer.importers.shell.state import State
from placer.importers.shell.text_tools import filtered


def printed(name: str, words: list[str], stdin: str, state: State) -> str | None:
    """A tool's output. None for any other program, and for a use of these that is not known."""
    operands = [word for word in words if not word.startswith("-")]
    match name:
        case "echo":
            options = words[:1] if words[:1] in (["-n"], ["-e"]) else []
            return " ".join(words[len(options) :]) + "\n" * (options != ["-n"])
        case "printf":
            return formatted(words, state)
        case "cat" if not words:
            return stdin
        case "tee":
            return stdin
        case "pwd":
            return state.value("PWD")
        case "dirname" | "basename" | "readlink" | "realpath" if len(operands) == 1:
            return _path(name, operands[0], state)
        case "expr" | "bc":
            return _whole_number(" ".join(words) if name == "expr" or words else stdin, state)
        case "seq":
            return _sequence(words, state)
    if name in ("sed", "grep"):
        state.budget.spend(100)  # At worst, a pattern takes as long as so many steps.
    return filtered(name, words, stdin)


def formatted(words: list[str], state: State) -> str | None:
    """The output of `printf`, which uses its format again while any arguments are left."""
    form, *values = words[words[:1] == ["--"] :] or ["%"]
    parts = re.split("%[sdq]", form.replace("%%", "\0"))
    is_mixed = "%q" in form and form.count("%q") < len(parts) - 1
    if "%" in "".join(parts) or re.search(r"\\[^nt]", form) or is_mixed:
        return None
    if "%q" in form:
        values = [shlex.quote(value) if unknown.is_known(value) else value for value in values]
    parts = [part.replace("\0", "%").replace("\\n", "\n").replace("\\t", "\t") for part in parts]
    slots, pieces = len(parts) - 1, []
    for start in range(0, max(len(values), 1), slots) if slots else [0]:
        filled = zip_longest(parts, values[start : start + slots], fillvalue="")
        pieces.append(state.budget.spend_on("".join(part + value for part, value in filled)))
    return "".join(pieces)


def resolved(path: str, state: State) -> str:
    if not unknown.is_known(path[:1]):
        return path
    return posixpath.normpath(posixpath.join(state.value("PWD"), path))


def file_key(path: str, state: State) -> str:
    """One name for a file, whether it is written as `$ID.sh` or as `./$ID.sh`."""
    is_bare = "/" not in path and not unknown.is_wholly_unknown(path)
    return resolved(f"./{path}" if is_bare else path, state)


def _path(tool: str, path: str, state: State) -> str:
    if unknown.is_wholly_unknown(path):
        return path
    if tool == "dirname":
        return posixpath.dirname(path.rstrip("/")) or "."
    return posixpath.basename(path.rstrip("/")) if tool == "basename" else resolved(path, state)


def _whole_number(expression: str, state: State) -> str:
    if re.fullmatch(r"[-+*/%()0-9\s]+", expression):
        return calculate(expression, state)
    return unknown.derived(expression)


def _sequence(words: list[str], state: State) -> str | None:
    if not 0 < len(words) < 4 or not all(re.fullmatch("[0-9]{1,9}", word) for word in words):
        return None
    *before, last = map(int, words)
    first, step = [*before, 1, 1][:2]
    numbers = range(first, last + 1, step or 1)
    state.budget.spend(len(numbers))
    return "\n".join(map(str, numbers))
