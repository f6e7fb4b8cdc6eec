"""Read one word of bash: its quotes, escapes and expansions."""

import re
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from placer.importers.shell.syntax import (
    Arithmetic,
    Node,
    Parameter,
    Part,
    ScriptError,
    Substitution,
    Text,
    Word,
)

MAX_NESTING = 40
WORD_ENDS = " \t\n;&|<>()"

_PLAIN = re.compile(r"""[^\s;&|<>()\[\]{}$`'"\\]+""")
_BARE_NAME = re.compile(r"[A-Za-z_]\w*|[0-9@*#?$!-]", re.ASCII)
_BRACED_NAME = re.compile(r"([#!]?)(\w+|[@*#?$!-])", re.ASCII)
_OPERATOR = re.compile(r":?[-=+?]|##?|%%?|/[/#%]?|\^\^?|,,?|[:@*]")
_ANSI_TEXT = re.compile(r"\$'((?:[^'\\]|\\.)*+)'", re.DOTALL)
_BACKQUOTED = re.compile(r"`((?:[^`\\]|\\.)*+)`", re.DOTALL)
_OPENERS = {")": "(", "]": "["}


class WordReader(ABC):
    """A cursor in a script's text."""

    def __init__(self, text: str, first_line: int = 1, depth: int = 0) -> None:
        self.text, self.at, self.depth = text, 0, depth
        self._first_line = first_line
        self._line_ends = [end.start() for end in re.finditer("\n", text)]

    @abstractmethod
    def block(self, *closers: str) -> Node:
        """Commands, up to one of the closers or, with none, the end."""

    @property
    def line(self) -> int:
        return self._first_line + bisect_left(self._line_ends, self.at)

    def sees(self, *texts: str) -> bool:
        return self.text.startswith(texts, self.at)

    def takes(self, text: str) -> bool:
        found = self.sees(text)
        self.at += len(text) * found
        return found

    def matches(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.at):
            self.at = found.end()
        return found

    def inner(self, text: str) -> Self:
        return type(self)(text, self.line, self.depth + 1)

    @contextmanager
    def nested(self) -> Iterator[None]:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise ScriptError(f"is nested past the limit of {MAX_NESTING} levels")
        yield
        self.depth -= 1

    def word(self, ends: str = WORD_ENDS, quoted: bool = False, quotes: bool = True) -> Word:
        """The word up to one of `ends`. Without `quotes`, a quotation mark is plain text."""
        parts: list[Part] = []
        closer, open_brackets = ends if ends in _OPENERS else "", 0
        while self.at < len(self.text):
            char = self.text[self.at]
            if char in ends and not open_brackets:
                break
            if closer:
                open_brackets += (char == _OPENERS[closer]) - (char == closer)
            parts += self._parts(char, quoted, quotes)
        return _joined(parts)

    def enclosed(self, closer: str, quoted: bool = False, quotes: bool = True) -> Word:
        """The rest of something that was just opened."""
        start = self.at
        with self.nested():
            word = self.word(closer[0], quoted, quotes)
        if not self.takes(closer):
            self.at = start
            raise ScriptError(f"something opened here has no closing {closer}; add it")
        return word

    def _parts(self, char: str, quoted: bool, quotes: bool) -> Word:
        if char == "\\":
            return self._escape(quoted, quotes)
        if char == "$":
            return self._dollar(quoted)
        if char == "`":
            return (self._backquotes(quoted),)
        if char == '"' and quotes:
            self.at += 1
            return self.enclosed('"', quoted=True, quotes=False) or (Text("", True),)
        if char == "'" and not quoted:
            end = self.text.find("'", self.at + 1)
            if end < 0:
                raise ScriptError("a ' opened here is not closed; add the other")
            text, self.at = self.text[self.at + 1 : end], end + 1
            return (Text(text, True),)
        if plain := self.matches(_PLAIN):
            return (Text(plain[0], quoted),)
        self.at += 1
        return (Text(char, quoted),)

    def _escape(self, quoted: bool, quotes: bool) -> Word:
        char = self.text[self.at + 1 : self.at + 2]
        self.at += 1 + len(char)
        if char in ("\n", ""):
            return ()
        kept = quoted and char not in '$`\\"' + "}" * quotes
        return (Text("\\" * kept + char, True),)

    def _dollar(self, quoted: bool) -> Word:
        if not quoted and (ansi := self.matches(_ANSI_TEXT)):
            spelt = {"n": "\n", "t": "\t"}
            return (Text(re.sub(r"\\(.)", lambda m: spelt.get(m[1], m[1]), ansi[1]), True),)
        self.at += 1
        if self.takes("(("):
            return (Arithmetic(self.enclosed("))", quoted=True), quoted),)
        if self.takes("["):
            return (Arithmetic(self.enclosed("]", quoted=True), quoted),)
        if self.takes("("):
            return (self.substitution(quoted),)
        if self.takes("{"):
            return (self._braced(quoted),)
        if name := self.matches(_BARE_NAME):
            return (Parameter(name[0], quoted),)
        return () if self.sees('"') and not quoted else (Text("$", quoted),)

    def substitution(self, quoted: bool) -> Substitution:
        start = self.at
        body = self.block(")")
        self.at += 1
        return Substitution(body, self.text[start : self.at - 1], quoted)

    def _backquotes(self, quoted: bool) -> Substitution:
        found = self.matches(_BACKQUOTED)
        if found is None:
            raise ScriptError("a ` opened here is not closed; add the other")
        source = re.sub(r"\\([$`\\])", r"\1", found[1])
        return Substitution(self.inner(source).block(), source, quoted)

    def _braced(self, quoted: bool) -> Parameter:
        name = self.matches(_BRACED_NAME)
        # Bash refuses a bad name only on reaching it, which it may never do.
        prefix, named = name.groups() if name else ("", "?")
        index = self.enclosed("]") if self.takes("[") else None
        operator = found[0] if (found := self.matches(_OPERATOR)) else ""
        is_value = operator.lstrip(":") in ("-", "=", "+", "?")
        operand = self.enclosed("}", quoted and is_value)
        return Parameter(named, quoted, prefix, index, operator, operand)


def _joined(parts: list[Part]) -> Word:
    """A word with neighbouring text as one part."""
    joined: list[Part] = []
    pieces: list[str] = []
    for part, following in zip(parts, [*parts[1:], None], strict=False):
        if not isinstance(part, Text):
            joined.append(part)
            continue
        pieces.append(part.text)
        if not isinstance(following, Text) or following.quoted != part.quoted:
            joined.append(Text("".join(pieces), part.quoted))
            pieces = []
    return tuple(joined)
