"""Words to text: variables, arithmetic, substitutions, and splitting at blanks."""

import glob
import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase

from placer.importers.shell import unknown
from placer.importers.shell.arithmetic import calculate
from placer.importers.shell.state import State
from placer.importers.shell.syntax import Arithmetic, Parameter, Substitution, Text, Word, literal

Piece = tuple[str, str]
"""Text, and how it came to be."""
_QUOTED, _WRITTEN, _EXPANDED, _NEXT_ITEM = "quoted", "written", "expanded", "next item"
_RANGE = re.compile(r"\{([0-9]{1,9})\.\.([0-9]{1,9})\}")


class Expander:
    def __init__(self, state: State, substitute: Callable[[Substitution], str]) -> None:
        self.state, self._substitute = state, substitute

    def text(self, word: Word) -> str:
        return "".join(text for text, _ in self._pieces(word))

    def pattern(self, word: Word) -> str:
        return _pattern(self._pieces(word))

    def number(self, word: Word) -> str:
        return calculate(self.text(word), self.state)

    def key(self, name: str, index: Word) -> str:
        return self.text(index) if name in self.state.scope.associative else self.number(index)

    def fields(self, words: Iterable[Word]) -> list[str]:
        """A command's words. File names are not matched: the cluster's files are not here."""
        return [field for word in words for field in self._fields(word)]

    def _fields(self, word: Word) -> list[str]:
        if ends := _RANGE.fullmatch(literal(word) or ""):
            numbers = range(int(ends[1]), int(ends[2]) + 1)
            self.state.budget.spend(len(numbers))
            return list(map(str, numbers))
        fields: list[list[str]] = [[]]
        blanks = self.state.blanks()
        for text, origin in self._pieces(word):
            if origin == _NEXT_ITEM:
                fields.append([])
            elif origin == _EXPANDED:
                first, *rest = re.split(f"[{re.escape(blanks)}]+", text)
                fields[-1] += filter(None, [first])
                fields += [[each] if each else [] for each in rest]
            else:
                fields[-1].append(text)
        self.state.budget.spend(len(fields) // 10)
        return ["".join(field) for field in fields if field]

    def _pieces(self, word: Word) -> list[Piece]:
        pieces: list[Piece] = []
        self.state.budget.spend(len(word) // 4)
        for part in word:
            origin = _QUOTED if part.quoted else _EXPANDED
            if isinstance(part, Text):
                added = [(part.text, _QUOTED if part.quoted else _WRITTEN)]
            elif isinstance(part, Arithmetic):
                added = [(self.number(part.expression), origin)]
            elif isinstance(part, Substitution):
                added = [(self._substitute(part).rstrip("\n"), origin)]
            else:
                added = self._parameter(part, origin)
            self.state.budget.spend_on("".join(text for text, _ in added))
            self.state.budget.spend(len(added) // 10)
            pieces += added
        return pieces

    def _parameter(self, part: Parameter, origin: str) -> list[Piece]:
        name, values, every = self._looked_up(part)
        operator = part.operator
        if operator.lstrip(":") in ("-", "=", "+"):
            content = unknown.without_unset("".join(values or []))
            is_set = bool(content) if operator[0] == ":" else bool(values)
            if is_set == (operator[-1] == "+"):
                if operator[-1] == "=":
                    self.state.assign(name, self.text(part.operand))
                pieces = self._pieces(part.operand)
                return [
                    (t, origin if was == _WRITTEN else was) for t, was in pieces or [("", origin)]
                ]
            values = [""] if operator[-1] == "+" else values
        elif part.prefix == "#" and every:
            values = [self._count(values or [])]
        elif part.prefix == "#":
            whole = self.state.absent(name) if values is None else "".join(values)
            values = [str(len(whole)) if unknown.is_known(whole) else unknown.derived(whole)]
        elif values is not None and operator not in ("", "?", ":?"):
            values = self._edited(part, values, bool(every))
        if values is None:
            return [(self.state.absent(name), origin)]
        if every == "*" and part.quoted:
            blank = (self.state.scope.variables.get("IFS") or {}).get("0", " ")[:1]
            return [(blank.join(values), origin)]
        return [piece for value in values for piece in ((" ", _NEXT_ITEM), (value, origin))][1:]

    def _count(self, items: list[str]) -> str:
        """A program's output is held as one item, but may be any number of them."""
        if items == [unknown.mark("output", unknown.FIRST_LISTED_NODE)]:
            return self.state.value("SLURM_NNODES")
        if len(items) == 1 and unknown.is_wholly_unknown(items[0]):
            return unknown.derived(items[0])
        return str(len(items))

    def _looked_up(self, part: Parameter) -> tuple[str, list[str] | None, str]:
        """The name, its values or None if unset, and `@` or `*` if it is a whole array."""
        name, index = part.name, part.index
        every = name if index is None else literal(index)
        every = every if every in ("@", "*") else ""
        if part.prefix == "!" and not every:
            name = self.state.value(name)
            if not unknown.is_known(name):
                return part.name, [unknown.derived(name)], ""
            if name.endswith(("[@]", "[*]")):
                name, every = name[:-3], name[-2]
        items = self.state.items(name)
        if items is None:
            return name, None, every
        if every:
            return name, list(items if part.prefix == "!" and index else items.values()), every
        key = "0" if index is None else self.key(name, index)
        if not unknown.is_known(key):
            return name, [unknown.derived(key)], ""
        if key == "-1" and items:
            key = list(items)[-1]
        return name, [items[key]] if key in items else None, ""

    def _edited(self, part: Parameter, values: list[str], every: bool) -> list[str]:
        if part.operator != ":":
            pieces = self._pieces(part.operand)
            return [self._rewritten(value, part.operator, pieces) for value in values]
        bounds = [calculate(each, self.state) for each in self.text(part.operand).split(":")[:2]]
        doubtful = "".join(bounds if every else [*bounds, *values])
        if not unknown.is_known(doubtful):
            return [unknown.derived(doubtful)]
        start, length = int(bounds[0]), int(bounds[1]) if len(bounds) > 1 else None
        if part.name in ("@", "*"):
            values = self.state.scope.arguments
        return values[start:][:length] if every else [values[0][start:][:length]]

    def _rewritten(self, value: str, operator: str, operand: list[Piece]) -> str:
        if operator[0] == "/":
            return self._replaced(value, operator, operand)
        if not unknown.is_known(value) or operator[0] not in "#%^,":
            return unknown.derived(value)
        if operator[0] in "^,":
            cased = value.upper() if operator[0] == "^" else value.lower()
            return cased if len(operator) == 2 else cased[:1] + value[1:]
        cuts, pattern = range(len(value) + 1), _pattern(operand)
        self.state.budget.spend(len(value) * len(value + pattern) // 2000)
        for cut in cuts if operator in ("#", "%%") else reversed(cuts):
            head, tail = value[:cut], value[cut:]
            if fnmatchcase(head if operator[0] == "#" else tail, pattern):
                return tail if operator[0] == "#" else head
        return value

    def _replaced(self, value: str, operator: str, operand: list[Piece]) -> str:
        """`${name/old/new}` for plain text. With a wildcard the result is unknown."""
        joined = "".join(
            text.replace("/", "\0") if how == _WRITTEN else text for text, how in operand
        )
        old, _, new = joined.partition("\0")
        if operator not in ("/", "//") or not old or re.search(r"[*?\[]", old):
            return unknown.derived(value)
        if any(old in each for each in unknown.marks(value)):
            return unknown.derived(value)
        self.state.budget.spend(value.count(old) * len(new) // 100)
        return value.replace(old, new.replace("\0", "/"), 1 if operator == "/" else -1)


def _pattern(pieces: list[Piece]) -> str:
    return "".join(glob.escape(text) if origin == _QUOTED else text for text, origin in pieces)
