"""Read bash: its commands, and the quotes, escapes and expansions of their words."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import groupby

from placer.importers.shell import syntax
from placer.importers.shell.syntax import Node, Part, Redirect, ScriptError, Text, Word, literal

MAX_COMMANDS = 10_000
MAX_NESTING = 40
WORD_ENDS = " \t\n;&|<>()"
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
_PLAIN = re.compile(r"""[^\s;&|<>()\[\]{}$`'"\\]+""")
_BARE_NAME = re.compile(r"[A-Za-z_]\w*|[0-9@*#?$!-]", re.ASCII)
_BRACED_NAME = re.compile(r"([#!]?)(\w+|[@*#?$!-])", re.ASCII)
_OPERATOR = re.compile(r":?[-=+?]|##?|%%?|/[/#%]?|\^\^?|,,?|[:@*]")
_ANSI_TEXT = re.compile(r"\$'((?:[^'\\]|\\.)*+)'", re.DOTALL)
_BACKQUOTED = re.compile(r"`((?:[^`\\]|\\.)*+)`", re.DOTALL)
_OPENERS = {")": "(", "]": "["}


class Parser:
    """A cursor in a script's text. After a `ScriptError`, `line` is its place."""

    def __init__(self, text: str, first_line: int = 1, depth: int = 0) -> None:
        self.text, self.at, self.depth = text, 0, depth
        self._first_line = first_line
        self._line_ends = [end.start() for end in re.finditer("\n", text)]
        self._awaited: list[tuple[Redirect, str]] = []
        self._commands = 0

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

    def inner(self, text: str) -> "Parser":
        return Parser(text, self.line, self.depth + 1)

    @contextmanager
    def nested(self) -> Iterator[None]:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise ScriptError(f"is nested past the limit of {MAX_NESTING} levels")
        yield
        self.depth -= 1

    def block(self, *closers: str) -> syntax.Block:
        """Commands, up to one of the closers or, with none, the end."""
        commands, start = [], self.at
        with self.nested():
            while self._more_lines() and self._keyword() not in closers:
                commands.append(self._chain())
                if not self.sees(";;", ";&") and self.sees(";", "&"):
                    self.at += 1
        if closers and self.at >= len(self.text):
            self.at = start
            raise ScriptError(f"what starts here has no `{closers[-1]}`; add it")
        return syntax.Block(commands)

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
        return self._more_lines() and self._keyword() == keyword and self.takes(keyword)

    def _closed_by(self, closer: str) -> syntax.Block:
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
        return syntax.Chain(first, rest) if rest else first

    def _pipeline(self) -> Node:
        negated = self._more() and self._keyword() == "!" and self.takes("!")
        commands = [self._command()]
        while self.matches(_PIPE):
            self._more_lines()
            commands.append(self._command())
        return syntax.Pipeline(commands, negated) if negated or len(commands) > 1 else commands[0]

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
        return syntax.Redirected(body, redirects) if redirects else body

    def _compound(self) -> Node | None:
        if function := self.matches(_FUNCTION):
            self._more_lines()
            return syntax.Function(function[1] or function[2], self._command())
        if self.takes("(("):
            return syntax.Arithmetic(self.enclosed("))", quoted=True))
        if self.takes("("):
            return syntax.Block(self._closed_by(")").commands, subshell=True)
        keyword = self._keyword()
        if keyword in _CLOSERS:
            raise self._unexpected()
        readers: dict[str, Callable[[], Node]] = {
            "{": lambda: self._closed_by("}"),
            "[[": self._condition,
            "if": self._if,
            "for": self._for,
            "case": self._case,
            "while": lambda: syntax.While(self._closed_by("do"), self._closed_by("done")),
            "until": lambda: syntax.While(
                syntax.Pipeline([self._closed_by("do")], negated=True), self._closed_by("done")
            ),
        }
        return readers[keyword]() if keyword in readers and self.takes(keyword) else None

    def _simple(self, redirects: list[Redirect]) -> syntax.Simple:
        simple, start, declares = syntax.Simple(self.line), self.at, False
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

    def _assignment(self) -> syntax.Assignment | None:
        found = self.matches(_ASSIGNMENT)
        if found is None:
            return None
        index = self.inner(found[2]).word(ends="") if found[2] else None
        if not self.takes("("):
            return syntax.Assignment(found[1], index, bool(found[3]), self.word())
        items = []
        while self._more_lines() and not self.sees(")"):
            items.append(self._needed_word())
        if not self.takes(")"):
            self.at = found.start()
            raise ScriptError(f"the array {found[1]} has no closing ); add it")
        return syntax.Assignment(found[1], index, bool(found[3]), items)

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

    def _if(self) -> syntax.If:
        branches: list[tuple[Node, Node]] = []
        while not branches or self._takes_keyword("elif"):
            branches.append((self._closed_by("then"), self.block("elif", "else", "fi")))
        self._takes_keyword("else")
        return syntax.If(branches, self._closed_by("fi"))

    def _for(self) -> Node:
        self._more()
        if self.takes("(("):
            start, going, step = (self.enclosed(end, quoted=True) for end in (";", ";", "))"))
            loop = syntax.While(
                syntax.Arithmetic(going), self._loop_body(), syntax.Arithmetic(step)
            )
            return syntax.Block([syntax.Arithmetic(start), loop])
        name = literal(self._needed_word()) or ""
        words: list[Word] = [(syntax.Parameter("@", quoted=True),)]
        if self._takes_keyword("in"):
            words = []
            while self._more() and not self.sees(";", "\n"):
                words.append(self._needed_word())
        return syntax.For(name, words, self._loop_body())

    def _loop_body(self) -> Node:
        if self._more():
            self.takes(";")
        if not self._takes_keyword("do"):
            raise self._unexpected()
        return self._closed_by("done")

    def _case(self) -> syntax.Case:
        case = syntax.Case(self.line, self._needed_word(), [])
        if not self._takes_keyword("in"):
            raise self._unexpected()
        while not self._takes_keyword("esac"):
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

    def _condition(self) -> syntax.Condition:
        condition = syntax.Condition(self.line, [])
        words = condition.words
        while not self._takes_keyword("]]"):
            if words and literal(words[-1]) == "=~":
                words.append(self.word(ends=" \t\n"))
            elif sign := self.matches(_SIGN):
                words.append((Text(sign[0], False),))
            else:
                words.append(self._needed_word())
        return condition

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
            return (syntax.Arithmetic(self.enclosed("))", quoted=True), quoted),)
        if self.takes("["):
            return (syntax.Arithmetic(self.enclosed("]", quoted=True), quoted),)
        if self.takes("("):
            return (self.substitution(quoted),)
        if self.takes("{"):
            return (self._braced(quoted),)
        if name := self.matches(_BARE_NAME):
            return (syntax.Parameter(name[0], quoted),)
        return () if self.sees('"') and not quoted else (Text("$", quoted),)

    def substitution(self, quoted: bool) -> syntax.Substitution:
        start = self.at
        body = self.block(")")
        self.at += 1
        return syntax.Substitution(body, self.text[start : self.at - 1], quoted)

    def _backquotes(self, quoted: bool) -> syntax.Substitution:
        found = self.matches(_BACKQUOTED)
        if found is None:
            raise ScriptError("a ` opened here is not closed; add the other")
        source = re.sub(r"\\([$`\\])", r"\1", found[1])
        return syntax.Substitution(self.inner(source).block(), source, quoted)

    def _braced(self, quoted: bool) -> syntax.Parameter:
        name = self.matches(_BRACED_NAME)
        # Bash refuses a bad name only on reaching it, which it may never do.
        prefix, named = name.groups() if name else ("", "?")
        index = self.enclosed("]") if self.takes("[") else None
        operator = found[0] if (found := self.matches(_OPERATOR)) else ""
        is_value = operator.lstrip(":") in ("-", "=", "+", "?")
        operand = self.enclosed("}", quoted and is_value)
        return syntax.Parameter(named, quoted, prefix, index, operator, operand)


def _joined(parts: list[Part]) -> Word:
    """A word with neighbouring text as one part."""
    joined: list[Part] = []
    for quoted, group in groupby(parts, lambda p: p.quoted if isinstance(p, Text) else None):
        run = list(group)
        text = "".join(part.text for part in run if isinstance(part, Text))
        joined += run if quoted is None else [Text(text, quoted)]
    return tuple(joined)
