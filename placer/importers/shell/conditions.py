"""`[ ... ]` and `[[ ... ]]`. Where the script does not hold the answer, the likelier one is given,
with the doubt: a variable that was never set is empty, and a file is there."""

import operator
import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import NamedTuple

from placer.importers.shell import unknown
from placer.importers.shell.arithmetic import calculate
from placer.importers.shell.state import State

MAX_WORDS = 200

_NUMERIC = {f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_BINARY = ("=", "==", "!=", "=~", "<", ">", "-nt", "-ot", "-ef", *_NUMERIC)
# Anything with more repetition in it could take Python's matcher years.
_SAFE_REGEX = re.compile(r"[^*+?{]*(?:(?<!\))[*+?][^*+?{]*){0,2}")


class Answer(NamedTuple):
    holds: bool
    doubt: str = ""
    """The marks of the unknown values that it rests on."""


class Tester:
    """Answers a test. `patterns` is for `[[`, where the word after `==` is one."""

    def __init__(self, state: State, is_here: Callable[[str], bool], patterns: bool) -> None:
        self.state, self.is_here, self.patterns = state, is_here, patterns
        self.words: list[str] = []

    def answer(self, words: list[str]) -> Answer:
        if len(words) > MAX_WORDS:
            return Answer(False, unknown.mark("output"))
        self.state.budget.spend(len(words) // 4)
        self.words = words[::-1]
        answer = self._either()
        return Answer(False, answer.doubt) if self.words else answer

    def _takes(self, *signs: str) -> bool:
        return bool(self.words and self.words[-1] in signs and self.words.pop())

    def _either(self) -> Answer:
        answers = [self._both()]
        while self._takes("||", "-o"):
            answers.append(self._both())
        return _decided_by(True, answers)

    def _both(self) -> Answer:
        answers = [self._primary()]
        while self._takes("&&", "-a"):
            answers.append(self._primary())
        return _decided_by(False, answers)

    def _primary(self) -> Answer:
        words = self.words
        if len(words) > 2 and words[-2] in _BINARY:
            return self._compared(words.pop(), words.pop(), words.pop())
        if self._takes("!"):
            holds, doubt = self._primary()
            return Answer(not holds, doubt)
        if self._takes("("):
            answer = self._either()
            self._takes(")")
            return answer
        if len(words) > 1 and re.fullmatch("-[a-zA-Z]", words[-1]):
            return self._asked(words.pop(), words.pop())
        return self._asked("-n", words.pop() if words else "")

    def _asked(self, sign: str, text: str) -> Answer:
        if sign == "-v":
            is_set = self.state.items(text) is not None
            return Answer(is_set, "" if is_set else self.state.absent(text))
        if sign in ("-z", "-n"):
            doubt = unknown.derived(text) if unknown.is_wholly_unknown(text) else ""
            return Answer(bool(unknown.without_unset(text)) == (sign == "-n"), doubt)
        if self.is_here(text):
            return Answer(True)
        return Answer(bool(unknown.without_unset(text)), unknown.derived(text) if text else "")

    def _compared(self, left: str, sign: str, right: str) -> Answer:
        if sign in _NUMERIC:
            left, right = (calculate(side, self.state) for side in (left, right))
            if unknown.is_known(left + right):
                return Answer(_NUMERIC[sign](int(left), int(right)))
            return Answer(sign == "-ne", unknown.derived(left + right))
        doubt = "" if unknown.is_known(left + right) else unknown.derived(left + right)
        left, right = unknown.without_unset(left), unknown.without_unset(right)
        self.state.budget.spend(len(left) * len(right) // 2000)
        if sign in ("=", "==", "!="):
            same = fnmatchcase(left, right) if self.patterns else left == right
            return Answer(same != (sign == "!="), doubt)
        if sign in ("<", ">"):
            return Answer(left < right if sign == "<" else left > right, doubt)
        found = self._searched(left, right) if sign == "=~" else None
        return Answer(bool(found), doubt if found is not None else unknown.derived(doubt))

    def _searched(self, text: str, regex: str) -> bool | None:
        """Whether `=~` matches, or None for an expression that is not tried."""
        self.state.scope.variables.pop("BASH_REMATCH", None)
        if len(text + regex) > 200 or regex.count("(") > 4 or re.search(r"\[\[|\(\?|--", regex):
            return None
        if not _SAFE_REGEX.fullmatch(regex):
            return None
        self.state.budget.spend(len(text) ** 3 // 10_000)
        try:
            found = re.search(regex, text)
        except re.error:
            return None
        if found:
            groups = [found[0], *found.groups("")]
            self.state.store("BASH_REMATCH", {str(i): each for i, each in enumerate(groups)})
        return bool(found)


def _decided_by(decisive: bool, answers: list[Answer]) -> Answer:
    if Answer(decisive) in answers:
        return Answer(decisive)
    found = any(answer.holds == decisive for answer in answers)
    return Answer(found == decisive, "".join(answer.doubt for answer in answers))
