"""Bash's integer arithmetic."""

import operator
import re
from collections.abc import Callable

from placer.importers.shell import unknown
from placer.importers.shell.state import State

MAX_DEPTH = 24

_TOKEN = re.compile(r"[\w#]+|\*\*|\+\+|--|&&|\|\||<<|>>|[-+*/%<>=!]=|\S", re.ASCII)


def _quotient(left: int, right: int) -> int:
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


# fmt: off
_BINARY: dict[str, tuple[int, Callable[[int, int], int]]] = {
    "||": (1, lambda a, b: bool(a or b)), "&&": (2, lambda a, b: bool(a and b)),
    "|": (3, operator.or_), "^": (4, operator.xor), "&": (5, operator.and_),
    "==": (6, operator.eq), "!=": (6, operator.ne),
    "<": (7, operator.lt), "<=": (7, operator.le), ">": (7, operator.gt), ">=": (7, operator.ge),
    "<<": (8, lambda a, b: a << b % 64), ">>": (8, lambda a, b: a >> b % 64),
    "+": (9, operator.add), "-": (9, operator.sub),
    "*": (10, operator.mul), "/": (10, _quotient), "%": (10, lambda a, b: a - b * _quotient(a, b)),
    "**": (11, lambda a, b: pow(a, b, 2**64)),
}
_UNARY: dict[str, Callable[[int], int]] = {
    "-": operator.neg, "+": operator.pos, "~": operator.invert, "!": operator.not_,
}
# fmt: on


def calculate(expression: str, state: State, depth: int = 0) -> str:
    """The value, or the mark of what it waits for."""
    if not unknown.is_known(expression):
        return unknown.derived(expression)
    calculation = _Calculation(expression, state, depth)
    try:
        value = calculation.whole()
    except (ValueError, ZeroDivisionError):
        return unknown.derived(calculation.waits_for)
    return calculation.waits_for or str(value)


class _Calculation:
    def __init__(self, expression: str, state: State, depth: int) -> None:
        self.tokens = ["", *reversed(_TOKEN.findall(expression))]
        self.state, self.depth, self.waits_for = state, depth, ""
        state.budget.spend(1 + len(self.tokens) // 4)

    def whole(self) -> int:
        value = self._expression() if self.tokens[-1] else 0
        while self._takes(","):
            value = self._expression()
        self._needs("")
        return value

    def _takes(self, token: str) -> bool:
        found = self.tokens[-1] == token
        if found and token:
            self.tokens.pop()
        return found

    def _needs(self, token: str) -> None:
        if not self._takes(token):
            raise ValueError(token)

    def _expression(self, tighter_than: int = 0) -> int:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise ValueError("too deep")
        value = self._operand()
        while (sign := self.tokens[-1]) in _BINARY and _BINARY[sign][0] > tighter_than:
            level, apply = _BINARY[self.tokens.pop()]
            value = _wrapped(apply(value, self._expression(level - (sign == "**"))))
        if not tighter_than and self._takes("?"):
            then = self._expression()
            self._needs(":")
            value = (self._expression(), then)[bool(value)]
        self.depth -= 1
        return value

    def _operand(self) -> int:
        token = self.tokens.pop() if self.tokens[-1] else ""
        if token == "(":
            value = self._expression()
            self._needs(")")
            return value
        if token in _UNARY:
            return _wrapped(_UNARY[token](self._expression(tighter_than=11)))
        if token in ("++", "--") and self.tokens[-1].isidentifier():
            name = self.tokens.pop()
            return self._store(name, self._variable(name) + int(f"{token[0]}1"))
        return self._named(token) if token.isidentifier() else _number(token)

    def _named(self, name: str) -> int:
        if self._takes("["):
            key = str(self._expression())
            self._needs("]")
            return self._variable(name, key)
        if self._takes("="):
            return self._store(name, self._expression())
        value, sign = self._variable(name), self.tokens[-1]
        if sign in ("++", "--"):
            self._store(name, value + int(f"{self.tokens.pop()[0]}1"))
        elif sign in ("+=", "-=", "*=", "/=", "%="):
            apply = _BINARY[self.tokens.pop()[0]][1]
            return self._store(name, _wrapped(apply(value, self._expression())))
        return value

    def _variable(self, name: str, key: str = "0") -> int:
        text = (self.state.items(name) or {}).get(key, self.state.absent(name))
        value = calculate(text, self.state, self.depth + 1)
        if unknown.is_known(value):
            return int(value)
        self.waits_for = unknown.derived(self.waits_for + unknown.held_by(name, value))
        return 1

    def _store(self, name: str, value: int) -> int:
        self.state.assign_unless_pinned(name, self.waits_for or str(value))
        return value


def _number(token: str) -> int:
    base, based, digits = token[:80].rpartition("#")
    if "_" in token:
        raise ValueError(token)
    prefixed = 16 if digits[1:2] in ("x", "X") else 8 if digits[:1] == "0" else 10
    return _wrapped(int(digits, int(base) if based else prefixed))


def _wrapped(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63
