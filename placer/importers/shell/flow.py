"""Follow a script's branches, loops and pipes. Its simple commands are left to `interpreter`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase

from placer.importers.shell import filters, syntax, unknown
from placer.importers.shell.conditions import Answer, Tester
from placer.importers.shell.expansion import Expander
from placer.importers.shell.state import Guess, Scope, State
from placer.importers.shell.syntax import Node, ScriptError, Substitution

MAX_DEPTH = 100


class JumpError(Exception):
    """`break`, `continue`, `return` or `exit`, on its way out."""


class Flow(ABC):
    """Bash's control flow. `reversed_guess` is made the other way, to see whether it matters."""

    def __init__(self, state: State, reversed_guess: Guess | None) -> None:
        self.state, self.expander = state, Expander(state, self.substitute)
        self.guesses: dict[Guess, None] = {}
        self.reversed_guess = reversed_guess
        self.guessing = False
        """Whether a guess led to the command in hand."""
        self.doubt = ""
        """What the last status rests on, if it is a guess."""
        self.stdin, self.stdout = unknown.mark("output"), list[str]()
        self.written: dict[str, str] = {}
        """The files that the script would have made, by their whole paths."""
        self.loops = self._depth = 0

    @abstractmethod
    def _simple(self, command: syntax.Simple) -> None: ...

    @abstractmethod
    def is_here(self, path: str) -> bool: ...

    def run(self, node: Node) -> None:
        self.state.budget.spend()
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise ScriptError(f"calls are nested past the limit of {MAX_DEPTH} levels")
        if isinstance(node, syntax.Simple | syntax.Condition | syntax.Case):
            self.state.place = self.state.place._replace(line=node.line)
        try:
            getattr(self, f"_{type(node).__name__.lower()}")(node)
        finally:
            self._depth -= 1

    def conclude(self, answer: Answer) -> None:
        self.state.status, self.doubt = int(not answer.holds), answer.doubt

    @contextmanager
    def until(self, *jumps: str) -> Iterator[None]:
        try:
            yield
        except JumpError as jump:
            if jump.args[0] not in jumps:
                raise

    @contextmanager
    def subshell(self, scope: Scope | None = None) -> Iterator[None]:
        outer, loops = self.state.scope, self.loops
        self.state.budget.spend(len(outer.variables) // 50)
        self.state.scope, self.loops = scope or outer.copy(), 0
        try:
            with suppress(JumpError):
                yield
        finally:
            self.state.scope, self.loops = outer, loops

    def substitute(self, substitution: Substitution) -> str:
        place = self.state.place
        with self._piped(self.stdin) as output, self.subshell():
            self.run(substitution.body)
        self.state.place = place
        return "".join(output)

    @contextmanager
    def _piped(self, stdin: str) -> Iterator[list[str]]:
        outer = self.stdin, self.stdout
        self.stdin, self.stdout = stdin, []
        try:
            yield self.stdout
        finally:
            self.stdin, self.stdout = outer

    def _function(self, node: syntax.Function) -> None:
        self.state.scope.functions[node.name] = node.body

    def _arithmetic(self, node: syntax.Arithmetic) -> None:
        value = self.expander.number(node.expression)
        self.conclude(Answer(value != "0") if unknown.is_known(value) else Answer(False, value))

    def _condition(self, node: syntax.Condition) -> None:
        words: list[str] = []
        for word in node.words:
            is_pattern = words[-1:] in (["=="], ["="], ["!="])
            words.append(self.expander.pattern(word) if is_pattern else self.expander.text(word))
        self.conclude(Tester(self.state, self.is_here, patterns=True).answer(words))

    def _block(self, node: syntax.Block) -> None:
        if node.subshell:
            with self.subshell():
                self.run(syntax.Block(node.commands))
        else:
            for command in node.commands:
                self.run(command)

    def _redirected(self, node: syntax.Redirected) -> None:
        stdin, target, appends = self.stdin, None, False
        for redirect in node.redirects:
            text = self.expander.text(redirect.target)
            if redirect.operator.startswith("<"):
                stdin = text if redirect.operator.startswith("<<") else unknown.mark("output")
            elif not redirect.operator.startswith("2"):
                target = filters.file_key(text, self.state)
                appends = redirect.operator.endswith(">>")
        with self._piped(stdin) as output:
            self.run(node.body)
        if target is None:
            self.stdout += output
        else:
            before = self.written.get(target, "") if appends else ""
            self.written[target] = self.state.budget.spend_on(before + "".join(output))

    def _pipeline(self, node: syntax.Pipeline) -> None:
        if len(node.commands) == 1:
            self.run(node.commands[0])
        else:
            text = self.stdin
            for command in node.commands:
                with self._piped(text) as output, self.subshell():
                    self.run(command)
                text = "".join(output)
            self.stdout.append(text)
        if node.negated:
            self.state.status = int(not self.state.status)

    def _succeeded(self) -> Answer:
        """The last status, noted as a guess if it is one."""
        holds, doubt = self.state.status == 0, self.doubt
        if doubt:
            guess = Guess(self.state.place, tuple(filter(None, unknown.names(doubt))))
            self.guesses[guess] = None
            holds = holds != (guess == self.reversed_guess)
        return Answer(holds, doubt)

    def _branch(self, body: Node, doubt: str) -> None:
        outer, self.guessing = self.guessing, self.guessing or bool(doubt)
        try:
            self.run(body)
        finally:
            self.guessing = outer

    def _skip(self, body: Node, doubt: str) -> None:
        """Pass over a branch. If a variable that it sets is missed, the doubt is the cause."""
        if causes := unknown.names(doubt, "unset"):
            for name in syntax.assigned_names(body):
                self.state.budget.spend()
                self.state.set_in_skipped.setdefault(name, unknown.mark("unset", causes[0]))

    def _chain(self, node: syntax.Chain) -> None:
        self.run(node.first)
        for joiner, command in node.rest:
            holds, doubt = self._succeeded()
            if holds == (joiner == "&&"):
                self._branch(command, doubt)
                self.doubt = self.doubt or doubt
            else:
                self._skip(command, doubt)

    def _if(self, node: syntax.If) -> None:
        doubts = ""
        for condition, body in node.branches:
            self.run(condition)
            holds, doubt = self._succeeded()
            doubts = doubts or doubt
            self.conclude(Answer(True))
            if holds:
                self._branch(body, doubts)
                return
            self._skip(body, doubt)
        self._branch(node.otherwise, doubts)

    def _case(self, node: syntax.Case) -> None:
        subject = self.expander.text(node.subject)
        doubt = "" if unknown.is_known(subject) else unknown.derived(subject)
        likely = unknown.without_unset(subject)
        for words, body in node.arms:
            patterns = [self.expander.pattern(word) for word in words]
            self.state.budget.spend(len(patterns) + len(likely) * len("".join(patterns)) // 2000)
            fits = any(fnmatchcase(likely, pattern) for pattern in patterns)
            self.conclude(Answer(fits, "" if "*" in patterns else doubt))
            if self._succeeded().holds:
                self._branch(body, doubt)
                return
            self._skip(body, doubt)

    def _for(self, node: syntax.For) -> None:
        def turns() -> Iterator[None]:
            for value in self.expander.fields(node.words):
                self.state.assign_unless_pinned(node.name, value)
                yield

        self._loop(turns(), node.body)

    def _while(self, node: syntax.While) -> None:
        def turns() -> Iterator[None]:
            doubt = ""
            # Nothing that is followed here would ever change a guess, so it gets one turn.
            while not doubt:
                self.run(node.condition)
                holds, doubt = self._succeeded()
                if not holds:
                    return
                yield
                if node.step is not None:
                    self.run(node.step)

        self._loop(turns(), node.body)

    def _loop(self, turns: Iterable[None], body: Node) -> None:
        self.loops += 1
        try:
            with self.until("break"):
                for _ in turns:
                    with self.until("continue"):
                        self.run(body)
        finally:
            self.loops -= 1
