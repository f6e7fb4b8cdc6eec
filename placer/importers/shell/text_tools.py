"""What cut, sed, awk, grep and tr print, in plain uses that take a number from a short line."""

import re

from placer.importers.shell import unknown

MOST_CHARACTERS = 80
MOST_REPEATS = 3
"""With these two limits, and no repeated group, a script's own pattern is quick to match."""


def filtered(name: str, words: list[str], stdin: str) -> str | None:
    """None for any other tool or use."""
    line, command = stdin.removesuffix("\n"), "\0".join(words)
    if not unknown.is_known(line + command) or "\n" in line:
        return None
    if max(len(line), len(command)) > MOST_CHARACTERS:
        return None
    tool = {"cut": _cut, "awk": _awk, "sed": _sed, "grep": _grep, "tr": _tr, "head": _head}.get(
        name
    )
    try:
        text = tool(command, line) if tool else None
    except (re.error, IndexError):
        return None
    return None if text is None else f"{text}\n"


def _cut(command: str, line: str) -> str | None:
    mark = re.search(r"(?:^|\0)(?:-d\0?|--delimiter=)([^\0])(?:\0|$)", command)
    field = re.search(r"(?:^|\0)(?:-f\0?|--fields=)([1-9])(?:\0|$)", command)
    if not mark or not field or command.count("\0-") != 1:
        return None
    return _field(line.split(mark[1]), field[1]) if mark[1] in line else line


def _awk(command: str, line: str) -> str | None:
    found = re.fullmatch(r"(?:-F\0?([^\0 ]|\[[^]\0]+\])\0)? *\{ *print \$([1-9]|NF) *\} *", command)
    if found is None:
        return None
    marks = found[1] and (found[1][1:-1] or found[1])
    parts = re.split(f"[{re.escape(marks)}]", line) if marks else line.split()
    return _field(parts, found[2])


def _field(parts: list[str], number: str) -> str:
    return "".join(parts[-1:] if number == "NF" else parts[int(number) - 1 : int(number)])


def _sed(command: str, line: str) -> str | None:
    found = re.fullmatch(r"(-[Er]\0)?(?:-e\0)?s/([^/\0]+)/((?:\\[1-9]|[\w ,])*)/(g?)", command)
    pattern = found and _pattern(found[2], is_extended=bool(found[1]))
    return pattern.sub(found[3], line, count=0 if found[4] else 1) if found and pattern else None


def _grep(command: str, line: str) -> str | None:
    found = re.fullmatch(r"(-o[EP]?|-[EP]o|-o\0-[EP]|-[EP]\0-o)\0([^\0]+)", command)
    pattern = found and _pattern(found[2], is_extended=found[1] != "-o")
    matches = [each[0] for each in pattern.finditer(line) if each[0]] if pattern else []
    # Without a match grep fails, which is left open.
    return "\n".join(matches) or None


def _tr(command: str, line: str) -> str | None:
    found = re.fullmatch(r"-d\0([^-\0\[\\]+)", command)
    return line.translate(dict.fromkeys(map(ord, found[1]))) if found else None


def _head(command: str, line: str) -> str | None:
    return line if re.fullmatch(r"-(n\0?)?[1-9]", command) else None


def _pattern(text: str, is_extended: bool) -> re.Pattern[str] | None:
    """POSIX's basic syntax has a backslash before ( ) + and ? where the others have none."""
    if not is_extended:
        text = re.sub(r"(\\?)([()+?])", lambda found: "\\" * (not found[1]) + found[2], text)
    is_odd = re.search(r"[{|]|\[\[|\[:|--|&&|~~|\(\?|(?<!\\)\)[*+?]|\\[^()+?.d]", text)
    is_slow = len(re.findall(r"(?<!\\)[*+?]", text)) > MOST_REPEATS or "\\\\" in text
    return None if is_odd or is_slow else re.compile(text)
