"""Read bash's commands."""

import re
from collections.abc import Callable

from placer.importers.shell.syntax import (
    Arithmetic,
    Assignment,
    Block,
    Case,
    Chain,
    Condition,
    For,
    Function,
    If,
    Node,
    Parameter,
    Pipeline,
    Redirect,
    Redirected,
    ScriptError,
    Simple,
    Text,
    While,
    Word,
    literal,
)
from placer.importers.shell.words import WORD_ENDS, WordReader

MAX_COMMANDS = 10_000
DECLARERS = ("export", "declare", "typeset", "local", "readonly")

_BLANKS = re.compile(r"(?:[ \t]|\\\n)*+(?:#[^\n]*)?")
_KEYWORD = re.compile(r"(?:[a-z]{2,8}|\[\[|\]\]|[{}!])(?![^\s;&|<>()])|;;&?|;&|\)")
_CLOSERS = ("then", "elif", "else", "fi", "do", "done", "esac", "}", ")", ";;", ";&", ";;&")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*+)(?:\[([^\]\n]{1,200})\])?(\+?)=", re.ASCII)
_REDIRECT = re.compile(r"(?:[0-9]?(?:<<<|<<-?|>>|[<>]&|<>|>\||[<>])|&>>?)(?!\()")
_FUNCTION = re.compile(
    r"function[ \t]+([\w:.-]++)(?:[ \t]*\([ \t]*\))?|([\w:.-]++)[ \t]*\([ \t]*\)"
)
_SIGN = re.compile(r"&&|\|\||[()<>]")
_JOINER = re.compile(r"&&|\|\|")
_PIPE = re.compile(r"\|(?!\|)&?")


class Parser(WordReader):
    """Parses bash's commands. After a `ScriptError`, `line` is its place."""

    def __init__(self, text: str, first_line: int = 1, depth: int = 0) -> None:
        super().__init__(text, first_line, depth)
        self._awaited: list[tuple[Redirect, str]] = []
        self._commands = 0

    def block(self, *closers: str) -> Block:
        commands, start = [], self.at
        with self.nested():
            while self._more_lines() and self._keyword() not in closers:
                commands.append(self._chain())
                if not self.sees(";;", ";&") and self.sees(";", "&"):
                    self.at += 1
        if closers and self.at >= len(self.text):
            self.at = start
            raise ScriptError(f"what starts here has no `{closers[-1]}`; add it")
        return Block(commands)

    def _more(self) -> bool:
        self.matches(_BLANKS)
        return self.at < len(self.text)

    def _more_lines(self) -> bool:
        while self._more() and self.takes("\n"):
            awaited, self._awaited = self._awaited, []
            for redirect, delimiter in awaited:
                redirect.target = self._here_document(redirect.operator, delimiter)
        return self.at < len(self.text)

    def _keyword(self) -> str:
        found = _KEYWORD.match(self.text, self.at)
        return found[0] if found else ""

    def _takes_keyword(self, keyword: str) -> bool:
        return self._more() and self._keyword() == keyword and self.takes(keyword)

    def _closed_by(self, closer: str) -> Block:
        body = self.block(closer)
        self.takes(closer)
        return body

    def _unexpected(self) -> ScriptError:
        seen = self.text[self.at : self.at + 20].partition("\n")[0]
        what = f"`{seen}`" if seen else "the end of the line"
        return ScriptError(f"bash would not expect {what} here; check the script with `bash -n`")

    def _chain(self) -> Node:
        first, rest = self._pipeline(), []
        while joiner := self.matches(_JOINER):
            self._more_lines()
            rest.append((joiner[0], self._pipeline()))
        return Chain(first, rest) if rest else first

    def _pipeline(self) -> Node:
        negated = self._takes_keyword("!")
        commands = [self._command()]
        while self.matches(_PIPE):
            self._more_lines()
            commands.append(self._command())
        return Pipeline(commands, negated) if negated or len(commands) > 1 else commands[0]

    def _command(self) -> Node:
        self._more()
        self._commands += 1
        if self._commands > MAX_COMMANDS:
            raise ScriptError(f"the script is over the limit of {MAX_COMMANDS:,} commands")
        redirects: list[Redirect] = []
        with self.nested():
            body = self._compound() or self._simple(redirects)
        while self._more() and self._redirect(redirects):
            pass
        return Redirected(body, redirects) if redirects else body

    def _compound(self) -> Node | None:
        if function := self.matches(_FUNCTION):
            self._more_lines()
            return Function(function[1] or function[2], self._command())
        if self.takes("(("):
            return Arithmetic(self.enclosed("))", quoted=True))
        if self.takes("("):
            return Block(self._closed_by(")").commands, subshell=True)
        keyword = self._keyword()
        if keyword in _CLOSERS:
            raise self._unexpected()
        readers: dict[str, Callable[[], Node]] = {
            "{": lambda: self._closed_by("}"),
            "[[": self._condition,
            "if": self._if,
            "for": self._for,
            "case": self._case,
            "while": lambda: While(self._closed_by("do"), self._closed_by("done")),
            "until": lambda: While(
                Pipeline([self._closed_by("do")], negated=True), self._closed_by("done")
            ),
        }
        return readers[keyword]() if keyword in readers and self.takes(keyword) else None

    def _simple(self, redirects: list[Redirect]) -> Simple:
        simple, start, declares = Simple(self.line), self.at, False
        while self._more():
            if self._redirect(redirects):
                continue
            if self.takes("<(") or self.takes(">("):
                self.substitution(quoted=True)
                simple.words.append((Text("/dev/fd/63", True),))
            elif self.text[self.at] in WORD_ENDS:
                break
            elif (declares or not simple.words) and (assignment := self._assignment()):
                (simple.words if declares else simple.assignments).append(assignment)
            else:
                word = self.word()
                declares = declares or (not simple.words and literal(word) in DECLARERS)
                simple.words.append(word)
        if self.at == start or self.sees("("):
            raise self._unexpected()
        return simple

    def _assignment(self) -> Assignment | None:
        found = self.matches(_ASSIGNMENT)
        if found is None:
            return None
        index = self.inner(found[2]).word(ends="") if found[2] else None
        if not self.takes("("):
            return Assignment(found[1], index, bool(found[3]), self.word())
        items = []
        while self._more_lines() and not self.sees(")"):
            items.append(self._needed_word())
        if not self.takes(")"):
            self.at = found.start()
            raise ScriptError(f"the array {found[1]} has no closing ); add it")
        return Assignment(found[1], index, bool(found[3]), items)

    def _needed_word(self) -> Word:
        if not self._more() or self.text[self.at] in WORD_ENDS:
            raise self._unexpected()
        return self.word()

    def _redirect(self, redirects: list[Redirect]) -> bool:
        found = self.matches(_REDIRECT)
        if found is None:
            return False
        self._more()
        start = self.at
        if self.takes("<(") or self.takes(">("):
            redirect = Redirect(found[0], (self.substitution(quoted=True),))
        else:
            redirect = Redirect(found[0], self._needed_word())
        if found[0] in ("<<", "<<-"):
            self._awaited.append((redirect, self.text[start : self.at]))
        redirects.append(redirect)
        return True

    def _here_document(self, operator: str, delimiter: str) -> Word:
        bare, lines = re.sub(r"""['"\\]""", "", delimiter), []
        while self.at < len(self.text):
            end = self.text.find("\n", self.at) + 1 or len(self.text)
            line, self.at = self.text[self.at : end], end
            line = line.lstrip("\t") if operator == "<<-" else line
            if line.rstrip() == bare:
                break
            lines.append(line)
        if bare != delimiter:
            return (Text("".join(lines), True),)
        return self.inner("".join(lines)).word(ends="", quoted=True, quotes=False)

    def _if(self) -> If:
        branches: list[tuple[Node, Node]] = []
        while not branches or self._takes_keyword("elif"):
            branches.append((self._closed_by("then"), self.block("elif", "else", "fi")))
        self._takes_keyword("else")
        return If(branches, self._closed_by("fi"))

    def _for(self) -> Node:
        self._more()
        if self.takes("(("):
            start, going, step = (self.enclosed(end, quoted=True) for end in (";", ";", "))"))
            loop = While(Arithmetic(going), self._loop_body(), Arithmetic(step))
            return Block([Arithmetic(start), loop])
        name = literal(self._needed_word()) or ""
        self._more_lines()
        words: list[Word] = [(Parameter("@", quoted=True),)]
        if self._takes_keyword("in"):
            words = []
            while self._more() and not self.sees(";", "\n"):
                words.append(self._needed_word())
        return For(name, words, self._loop_body())

    def _loop_body(self) -> Node:
        if self._more():
            self.takes(";")
        if not (self._more_lines() and self._takes_keyword("do")):
            raise self._unexpected()
        return self._closed_by("done")

    def _case(self) -> Case:
        case = Case(self.line, self._needed_word(), [])
        if not (self._more_lines() and self._takes_keyword("in")):
            raise self._unexpected()
        while not (self._more_lines() and self._takes_keyword("esac")):
            self.takes("(")
            patterns = [self._needed_word()]
            while self._more() and self.takes("|"):
                patterns.append(self._needed_word())
            if not self.takes(")"):
                raise self._unexpected()
            case.arms.append((patterns, self.block(";;", ";&", ";;&", "esac")))
            if self._keyword() in (";&", ";;&"):
                raise ScriptError("a case that falls through is not followed; end the arm with ;;")
            self.takes(";;")
        return case

    def _condition(self) -> Condition:
        condition = Condition(self.line, [])
        words = condition.words
        while not (self._more_lines() and self._takes_keyword("]]")):
            if words and literal(words[-1]) == "=~":
                words.append(self.word(ends=" \t\n"))
            elif sign := self.matches(_SIGN):
                words.append((Text(sign[0], False),))
            else:
                words.append(self._needed_word())
        return condition
