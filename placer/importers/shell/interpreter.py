"""Follow a script's simple commands: assignments, builtins, functions and other scripts."""

import posixpath
import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from placer.importers.files.located import Place
from placer.importers.shell import filters, unknown
from placer.importers.shell.arithmetic import calculate
from placer.importers.shell.conditions import Answer, Tester
from placer.importers.shell.flow import Flow, JumpError
from placer.importers.shell.parser import DECLARERS, Parser
from placer.importers.shell.state import Guess, State
from placer.importers.shell.syntax import Assignment, Node, Simple, Word, literal

_KEYED = re.compile(r"\[([^\]]+)\]=(.*)", re.DOTALL)


class Interpreter(Flow):
    """Runs bash's own commands, and hands any other to `program`."""

    def __init__(self, state: State, reversed_guess: Guess | None) -> None:
        super().__init__(state, reversed_guess)
        self.exits: list[Place] = []
        """Where the script would surely stop with an error. It is followed past them."""
        self._locals: list[dict[str, dict[str, str] | None]] = []
        self._builtins: dict[str, Callable[[list[str]], None]] = {
            **dict.fromkeys((":", "true", "trap", "shopt"), lambda _: None),
            "false": lambda _: self.conclude(Answer(False)),
            "[": lambda words: self._test(words[:-1]),
            "test": self._test,
            "cd": self._cd,
            "eval": lambda words: self.run_text(" ".join(words)),
            "exit": self._exit,
            "let": self._let,
            "read": self._read,
            **dict.fromkeys(("mapfile", "readarray"), self._mapfile),
            "getopts": self._getopts,
            "set": self._set,
            "shift": self._shift,
            "unset": self._unset,
        }

    @abstractmethod
    def program(self, words: list[str]) -> None: ...

    @abstractmethod
    def has_started(self) -> bool: ...

    def run_text(self, text: str, file: str | None = None) -> None:
        """Text with no file of its own takes the place of the command that holds it."""
        outer = self.state.place
        place = Place(file, 1) if file else outer
        budget = self.state.budget
        if (text, place) not in budget.parsed:
            budget.spend(len(text) // 4)
            parser = Parser(text, place.line)
            try:
                budget.parsed[text, place] = parser.block()
            finally:
                self.state.place = place._replace(line=parser.line)
        self.state.place = place
        self.run(budget.parsed[text, place])
        self.state.place = outer

    def _simple(self, command: Simple) -> None:
        first = command.words[0] if command.words else ()
        if isinstance(first, tuple) and (declarer := literal(first)) in DECLARERS:
            self._declare(str(declarer), command.words[1:])
            return
        words = self.expander.fields(word for word in command.words if isinstance(word, tuple))
        self.conclude(Answer(True))
        if not words:
            for assignment in command.assignments:
                self._assign(assignment)
            return
        values = {
            each.name: self.state.pinned.get(each.name, self.expander.text(each.value))
            for each in command.assignments
            if isinstance(each.value, tuple)
        }
        with self.exporting(values):
            self._command(words)

    @contextmanager
    def exporting(self, values: Mapping[str, str]) -> Iterator[None]:
        """Export variables for one command only."""
        scope = self.state.scope
        before = {name: scope.variables.get(name) for name in values}
        private = values.keys() - scope.exported
        scope.export(values)
        try:
            yield
        finally:
            self._restore(before)
            scope.exported -= private

    def _restore(self, before: Mapping[str, dict[str, str] | None]) -> None:
        for name, items in before.items():
            if items is None:
                self.state.scope.variables.pop(name, None)
            else:
                self.state.scope.variables[name] = items

    def _command(self, words: list[str]) -> None:
        name, rest = words[0], words[1:]
        if name in self.state.scope.functions:
            self._call(self.state.scope.functions[name], rest)
        elif name in self._builtins:
            self._builtins[name](rest)
        elif name in ("break", "continue", "return"):
            self.state.status = int(name == "return" and rest[:1] not in ([], ["0"]))
            self.doubt = unknown.mark("output") if self.guessing else ""
            raise JumpError(name)
        elif words[:2] == ["printf", "-v"] and rest[1:]:
            text = filters.formatted(rest[2:], self.state)
            value = unknown.mark("output") if text is None else text
            self.state.assign_unless_pinned(rest[1], value)
        elif text := filters.printed(posixpath.basename(name), rest, self.stdin, self.state):
            self.stdout.append(text)
        else:
            self.program(words)

    def _call(self, body: Node, arguments: list[str]) -> None:
        scope = self.state.scope
        outer, scope.arguments = scope.arguments, [scope.arguments[0], *arguments]
        self._locals.append({})
        try:
            with self.until("return"):
                self.run(body)
        finally:
            scope.arguments = outer
            self._restore(self._locals.pop())

    def _assign(self, assignment: Assignment) -> None:
        name, state = assignment.name, self.state
        if isinstance(assignment.value, list):
            self._assign_array(name, assignment.value, assignment.append)
            return
        state.read.discard(name)
        value = self.expander.text(assignment.value)
        # A value from the command line holds, but the script may still build on it.
        if name in state.pinned and name not in state.read and not assignment.append:
            value = state.pinned[name]
        state.read.add(name)
        key = "0" if assignment.index is None else self.expander.key(name, assignment.index)
        before = (state.items(name) or {}).get(key, "") if assignment.append else ""
        state.assign(name, before + value, key)

    def _assign_array(self, name: str, words: list[Word], append: bool) -> None:
        items = dict(self.state.items(name) or {}) if append else {}
        for value in self.expander.fields(words):
            if name in self.state.scope.associative and (keyed := _KEYED.fullmatch(value)):
                items[keyed[1]] = keyed[2]
            else:
                items[str(len(items))] = unknown.held_by(name, value)
        self.state.store(name, items)

    def _declare(self, declarer: str, items: list[Word | Assignment]) -> None:
        options = ""
        for item in items:
            for each in [item] if isinstance(item, Assignment) else self.expander.fields([item]):
                if isinstance(each, str) and each.startswith("-"):
                    options += each
                else:
                    self._declare_one(declarer, options, each)
        self.conclude(Answer(True))

    def _declare_one(self, declarer: str, options: str, item: str | Assignment) -> None:
        scope = self.state.scope
        name, equals, value = item.partition("=") if isinstance(item, str) else (item.name, "", "")
        if self._locals and declarer in ("local", "declare", "typeset") and "g" not in options:
            self._locals[-1].setdefault(name, scope.variables.get(name))
        if "A" in options:
            scope.associative.add(name)
        if isinstance(item, Assignment):
            self._assign(item)
        elif equals or declarer == "local":
            self.state.assign_unless_pinned(name, value)
        if "i" in options:
            self.state.assign(name, calculate(self.state.value(name), self.state))
        if declarer == "export" and "n" in options:
            scope.exported.discard(name)
        elif declarer == "export" or "x" in options:
            scope.exported.add(name)

    def _test(self, words: list[str]) -> None:
        self.conclude(Tester(self.state, self.is_here, patterns=False).answer(words))

    def _cd(self, words: list[str]) -> None:
        self.state.assign("PWD", filters.resolved(words[-1] if words else "/", self.state))

    def _exit(self, words: list[str]) -> None:
        """Most exits are guards, about files and arguments that are on the cluster and not here."""
        if not self.guessing:
            if words[:1] in ([], ["0"]) or self.has_started():
                raise JumpError("exit")
            self.exits.append(self.state.place)
        if self.loops:
            raise JumpError("break")

    def _let(self, words: list[str]) -> None:
        for word in words:
            calculate(word, self.state)

    def _mapfile(self, words: list[str]) -> None:
        for name in filter(str.isidentifier, words[-1:]):
            lines = self.state.pinned.get(name, self.stdin).splitlines()
            self.state.store(name, {str(n): unknown.held_by(name, x) for n, x in enumerate(lines)})

    def _read(self, words: list[str]) -> None:
        names, text = [word for word in words if word.isidentifier()], self.stdin
        options = "".join(word for word in words if word.startswith("-"))
        if not unknown.is_known(text) or not names or self.loops:
            for name in names:
                value = self.state.pinned.get(name, unknown.mark("output", name))
                self.state.store(name, {"0": value})
            self.conclude(Answer(False, unknown.mark("output")))
            return
        line = (text if "d" in options else text.partition("\n")[0]).strip()
        blanks = f"[{re.escape(self.state.blanks())}]+"
        if "a" in options:
            values = re.split(blanks, line)
            self.state.store(names[0], {str(index): each for index, each in enumerate(values)})
            return
        values = re.split(blanks, line, maxsplit=len(names) - 1) if names[1:] else [line]
        for name, value in zip(names, values + [""] * len(names), strict=False):
            self.state.assign_unless_pinned(name, value)

    def _getopts(self, words: list[str]) -> None:
        position = calculate(unknown.without_unset(self.state.value("OPTIND")) or "1", self.state)
        rest = self.state.scope.arguments[int(position) :] if position.isdigit() else []
        if len(words) < 2 or not rest or not re.match("-[A-Za-z]", rest[0]):
            self.state.assign("OPTIND", position)
            self.conclude(Answer(False))
            return
        letter, joined = rest[0][1], rest[0][2:]
        apart = f"{letter}:" in words[0] and not joined
        self.state.assign(words[1], letter if letter in words[0] else "?")
        self.state.assign("OPTARG", "".join(rest[1:2]) if apart else joined)
        self.state.assign("OPTIND", str(int(position) + 1 + apart))

    def _set(self, words: list[str]) -> None:
        scope = self.state.scope
        if "--" in words:
            scope.arguments = [scope.arguments[0], *words[words.index("--") + 1 :]]
        elif words and ("allexport" in words or re.fullmatch(r"[-+][a-z]{0,9}a[a-z]*", words[0])):
            scope.exports_all = words[0].startswith("-")

    def _shift(self, words: list[str]) -> None:
        count, scope = calculate("".join(words[:1]) or "1", self.state), self.state.scope
        if count.isdigit():
            scope.arguments = [scope.arguments[0], *scope.arguments[1 + int(count) :]]

    def _unset(self, names: list[str]) -> None:
        for name in names:
            self.state.scope.variables.pop(name, None)
            self.state.scope.exported.discard(name)
