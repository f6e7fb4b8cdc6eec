"""The rows of `table.py`, read, and held against a job's flags."""

import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

from placer.importers.shell import unknown
from placer.trainers.megatron.arguments.parser import parser
from placer.trainers.megatron.arguments.table import IMPLIED, SHORT
from placer.trainers.megatron.reading.given import Flags
from placer.trainers.megatron.reading.shape import listed
from placer.trainers.megatron.releases import Releases

Edits = dict[str, tuple[str, ...] | None]
"""Flags' new values. None removes a flag."""

_TERM = re.compile(r"([!~]?)([^!=<>%]+)(?:(!=|>=|<>|[=<>%])(.+))?")
_RELATIONS: dict[str, tuple[Callable[[float, float], object], str]] = {
    ">": (operator.gt, "above"),
    ">=": (operator.ge, "at or above"),
    "<": (operator.lt, "below"),
    "<>": (operator.ne, "unlike"),
    "%": (lambda a, b: b and a % b, "not a multiple of"),
}
_MOST_CHARACTERS_SHOWN = 60


class Term(NamedTuple):
    negated: str
    left: str
    relation: str
    right: str


class Row(NamedTuple):
    terms: tuple[Term, ...]
    fixes: tuple[str, ...]
    releases: Releases
    code: str


@cache
def rows(table: str) -> list[Row]:
    found = []
    for line in table.splitlines():
        if line and not line.startswith("# "):
            condition, fixes, span, code = [*map(str.strip, line.split(";")), "", "", ""][:4]
            since, _, until = span.partition("-") if "-" in span else (span, "", span)
            terms = tuple(Term(*_TERM.findall(term)[0]) for term in condition.split())
            releases = Releases(since or Releases().since, until or None)
            found.append(Row(terms, tuple(filter(None, fixes.split(", "))), releases, code))
    return found


def flag_of(name: str) -> str:
    name = name.lstrip("^#")
    return f"--{SHORT.get(name, name)}"


def edited(flags: Mapping[str, tuple[str, ...] | None], edits: Edits) -> Flags:
    return {flag: words for flag, words in {**flags, **edits}.items() if words is not None}


def spelled(flag: str, words: tuple[str, ...]) -> str:
    text = unknown.readable(" ".join(words))
    cut = text[:_MOST_CHARACTERS_SHOWN] + "..." * (len(text) > _MOST_CHARACTERS_SHOWN)
    return f"{flag} {cut}".strip()


class Arguments:
    """Flags as Megatron's checks see them, beside `facts`: numbers that follow from the layout."""

    def __init__(self, flags: Flags, release: str, facts: Mapping[str, int]) -> None:
        self.release, self.facts, self.parser = release, facts, parser(release)
        self.typed = {flag: words for flag, words in flags.items() if flag in self.parser}
        self.flags = dict(self.typed)
        self.causes: dict[str, str] = {}
        """The typed flag from which Megatron set each other one."""
        for row in self.holding(IMPLIED):
            flag, words = self._change(row.fixes[0])
            self.flags = edited(self.flags, {flag: words})
            if words is not None and (cause := self._typed_flag(self.culprit(row))) in self.typed:
                self.causes[flag] = cause

    def holding(self, table: str) -> Iterator[Row]:
        for row in rows(table):
            if all(map(self._holds, row.terms)) and self.release in row.releases:
                yield row

    def culprit(self, row: Row) -> str:
        names = row.terms[0].left.split("*")[0].split(",")
        return next((name for name in names if flag_of(name) in self.flags), names[0])

    def rests_on_absence(self, row: Row) -> bool:
        """Whether one more flag could lift the row: a missing one, or one at its default."""
        names = [name for term in row.terms if term.relation for name in (term.left, term.right)]
        is_left_out = any(flag_of(n) in self.parser and self._given(n) is None for n in names)
        return is_left_out or any(term.negated == "!" for term in row.terms)

    def _typed_flag(self, name: str) -> str:
        return flag_of(name) if name[0] == "^" else self.causes.get(flag_of(name), flag_of(name))

    def _given(self, name: str) -> tuple[str, ...] | None:
        return (self.typed if name[0] == "^" else self.flags).get(flag_of(name))

    def _words(self, name: str) -> tuple[str, ...]:
        given, form = self._given(name), self.parser.get(flag_of(name))
        return given if given is not None else (form.default,) if form and form.default else ()

    def _number(self, text: str) -> float | None:
        """The product of a flag's values, or of several flags."""
        factors: list[str | int] = []
        for name in text.split("*"):
            if name in self.facts or name.isdigit():
                factors.append(self.facts.get(name, name))
            elif name[0] == "#":
                factors.append(len(listed("".join(self._words(name))) or self._words(name)))
            else:
                factors += self._words(name) or [""]
        try:
            product = math.prod(map(float, factors))
        except ValueError:
            return None
        return product if math.isfinite(product) else None

    def _holds(self, term: Term) -> bool:
        """Nothing holds of a value that the script leaves open."""
        if not term.relation:
            return any(self._given(n) is not None for n in term.left.split(",")) != bool(
                term.negated
            )
        names = [name for name in term.left.split("*") if name not in self.facts]
        if not all(unknown.is_known(word) for name in names for word in self._words(name)):
            return False
        if term.relation in ("=", "!="):
            return bool(self._matching(term)) != bool(term.negated)
        left, right = self._number(term.left), self._number(term.right)
        relation = _RELATIONS[term.relation][0]
        is_true = left is not None and right is not None and relation(left, right)
        return bool(is_true) != bool(term.negated)

    def _matching(self, term: Term) -> list[str]:
        values, wanted = term.right.split("|"), term.relation == "="
        return [word for word in self._words(term.left) if (word in values) == wanted]

    def _change(self, fix: str) -> tuple[str, tuple[str, ...] | None]:
        name, _, value = fix[1:].partition("=")
        if fix[0] == "-":
            kept = tuple(word for word in self._words(name) if word not in value.split("|"))
            return flag_of(name), (kept or None) if value else None
        if "*" in value:
            return flag_of(name), (f"{self._number(value[1:]) or 0:.0f}",)
        return flag_of(name), self._words(value[1:]) if value[:1] == "@" else tuple(value.split())

    def fixes(self, row: Row) -> list[Edits]:
        """The row's fixes, as edits of the typed flags."""
        first, culprit = row.terms[0], self.culprit(row)
        lacking = next((term.left.split(",")[0] for term in row.terms if term.negated == "!"), "")
        values = "|".join(self._matching(first)) if first.relation in ("=", "!=") else ""
        resort = [] if row.code in ("flag-required", "flag-missing") else [f"-{culprit}={values}"]
        found: list[Edits] = []
        for fix in (*row.fixes, *resort):
            edits: Edits = {}
            for edit in (f"+{lacking}" if fix == "+" else fix).split():
                flag, words = self._change(edit)
                cause = self._typed_flag(edit[1:].partition("=")[0])
                is_synonym = self.typed.get(cause) == self.flags.get(flag) != ()
                edits |= {cause: words} if is_synonym else {cause: None, flag: words}
            edits = {flag: words for flag, words in edits.items() if self.typed.get(flag) != words}
            if edits and edits.keys() <= self.parser.keys() and edits not in found:
                found.append(edits)
        return found

    def described(self, row: Row) -> str:
        """As in `--a 2 with --b, without --c`."""
        having = [self._described(term) for term in row.terms if not term.negated]
        having = [a for a in dict.fromkeys(having) if not any(a != b and a in b for b in having)]
        lacking = next((self._lacking(term) for term in row.terms if term.negated == "!"), "")
        text = " with ".join(filter(None, [*having[:1], " and ".join(having[1:])])) or "a job"
        return text + f"{',' * (len(having) > 1)} without {lacking}" * bool(lacking)

    def _described(self, term: Term) -> str:
        name = next((n for n in term.left.split(",") if self._given(n) is not None), term.left)
        if term.relation in _RELATIONS and not term.right.isdigit():
            return f"{self._shown(name)} {_RELATIONS[term.relation][1]} {self._shown(term.right)}"
        if term.relation in ("=", "!=") and len(self._words(name)) > 1:
            return f"{' '.join(self._matching(term)[:3])} in {self._typed_flag(name)}"
        return self._shown(name)

    def _shown(self, name: str) -> str:
        if "*" in name:
            return " x ".join(map(self._shown, name.split("*")))
        if name in self.facts or name[0] == "#":
            what = f"the length of {flag_of(name)}," if name[0] == "#" else name.replace("-", " ")
            return f"{what} {self._number(name):.0f}"
        if (flag := self._typed_flag(name)) in self.typed:
            is_same = flag == flag_of(name) or self.typed[flag] == self._words(name)
            implied = f" (so {spelled(flag_of(name), self._words(name))})" * (not is_same)
            return spelled(flag, self.typed[flag]) + implied
        return f"{spelled(flag, self._words(name))} (the default)"

    def _lacking(self, term: Term) -> str:
        flags = [flag for flag in map(flag_of, term.left.split(",")) if flag in self.parser]
        relation = _RELATIONS.get(term.relation, (None, ""))[1]
        parts = [" or ".join(flags or [flag_of(term.left)]), relation, term.right]
        return " ".join(filter(None, parts)).replace("|", " or ")
