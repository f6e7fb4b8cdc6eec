"""YAML with line numbers and limits.

Every scalar but null stays text, and the field that receives it decides what it means. So YAML's
own guesses (`no` as false, `010` as 8, `4:1` as 241, `0.10` as 0.1) never happen.
"""

import os
import re
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import yaml

from placer.errors import InputError
from placer.importers.files.located import LocatedDict, LocatedList, Place, place_of
from placer.importers.files.text import PathLike, read_text, without_prompts
from placer.spec.units import MIB, shown

MAX_DEPTH = 32
MAX_VALUES = 150_000
"""Counted with every alias written out."""
MAX_CHARACTERS = 8 * MIB
"""Of all values, counted likewise."""

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TOO_DEEP = f"is nested deeper than the limit of {MAX_DEPTH}"
_NULLS = ("", "~", "null")
_TAG = re.compile(r"!|tag:yaml\.org,2002:(str|int|float|bool|null|map|seq|python/tuple)")
_CURLY_QUOTED = re.compile(
    r"(?<=[:,\[-] )[\u201c\u2018]([^\"\\\n\u2018-\u201d]{0,4096})[\u201d\u2019]"
)


def read_mapping(source: PathLike | Mapping[str, Any], example: str) -> Mapping[str, Any]:
    """The mapping in a file, or the one given. `example` is a line that the file should have."""
    if isinstance(source, Mapping):
        return source
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"expected a path or a mapping, not a {type(source).__name__}")
    data = parse_yaml(read_text(source), os.fspath(source))
    if not isinstance(data, Mapping):
        fault = "is empty" if data is None else "holds no `key: value` lines"
        raise InputError(f"{os.fspath(source)}:1: {fault}; it needs lines such as `{example}`")
    return data


def parse_yaml(text: str, name: str) -> Any:
    """Text, None, `LocatedDict` and `LocatedList`. `name` is the file's, for messages."""
    text = _tidied(text)
    try:
        return _Builder(yaml.parse(text, _LOADER), name).document()
    except yaml.MarkedYAMLError as error:
        raise InputError(_syntax_message(error, text, name)) from None
    except (yaml.YAMLError, UnicodeError):
        odd = next((c for c in text if not c.isprintable() and c not in "\n\t"), "")
        line = text.count("\n", 0, text.find(odd)) + 1
        raise InputError(f"{name}:{line}: YAML cannot hold {odd!r}; remove it") from None


def _tidied(text: str) -> str:
    """Undo what terminals, chats and word processors do to YAML."""
    text = without_prompts(text)
    if not text.isascii():
        text = _CURLY_QUOTED.sub(r'"\1"', text)
    if text.lstrip("\n").startswith((" ", "\t")) and len(text) < 2**18:
        text = textwrap.dedent(text)
    # Tabs have one reading only where no line is indented with spaces.
    if "\t" in text and not re.search(r"^ ++[^#\n]", text, re.MULTILINE):
        text = re.sub(r"^\t{1,32}", lambda tabs: "    " * len(tabs[0]), text, flags=re.MULTILINE)
    return text


def _syntax_message(error: yaml.MarkedYAMLError, text: str, name: str) -> str:
    problem = error.problem or ""
    opened = "end of stream" in problem or "expected ':'" in problem
    mark = (error.context_mark if opened else None) or error.problem_mark
    number = mark.line if mark else 0
    line = "".join(text.split("\n", number + 1)[number : number + 1])[:1000]
    if "nesting depth" in problem:  # Some builds of libyaml look ahead and stop first.
        return f"{name}:{number + 1}: {_TOO_DEEP}"
    if re.match(r" *\t", line):
        fix = "indent with spaces, not tabs"
    elif "expected ','" in problem and re.search(r"[\w.-]\[", line):
        fix = 'inside {} or [], put a hostlist in quotes, as in nodes: "gpu[001-016]"'
    elif "expected ','" in problem and error.context_mark:
        fix = f"check the commas and the bracket opened on line {error.context_mark.line + 1}"
    else:
        fix = "check the indentation, the quotes and the space after each colon, here and above"
    return f"{name}:{number + 1}: is not valid YAML ({problem}); {fix}"


class _Anchored(NamedTuple):
    value: Any
    values: int
    characters: int


class _Builder:
    """Builds from the parser's events, so that a limit stops the work as soon as it is passed."""

    def __init__(self, events: Iterator[Any], name: str) -> None:
        self._events = events
        self._name = name
        self._anchors: dict[str, _Anchored] = {}
        self._values = 0
        self._characters = 0

    def document(self) -> Any:
        data = None
        for event in self._events:
            value = self._value(event, 0) if isinstance(event, yaml.NodeEvent) else None
            if value is not None and data is not None:
                raise self._refusal(event, "a second YAML document starts here; keep one a file")
            data = data if value is None else value
        return data

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if event.tag and not _TAG.fullmatch(event.tag):
            raise self._refusal(event, f"the tag {shown(event.tag)} is not read; write the value")
        if depth > MAX_DEPTH:
            raise self._refusal(event, _TOO_DEEP)
        values, characters = self._values, self._characters
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            self._spend(event, 1, len(event.value))
            value = None if not event.style and event.value.lower() in _NULLS else event.value
        else:
            self._spend(event, 1, 0)
            is_list = isinstance(event, yaml.SequenceStartEvent)
            value = self._list(depth + 1) if is_list else self._mapping(event, depth + 1)
        if event.anchor:
            size = self._values - values, self._characters - characters
            self._anchors[event.anchor] = _Anchored(value, *size)
        return value

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise self._refusal(event, f"no anchor {shown(event.anchor)} is complete above here")
        value, values, characters = self._anchors[event.anchor]
        self._spend(event, values, characters)
        return value

    def _list(self, depth: int) -> LocatedList:
        items = LocatedList()
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.add(self._value(event, depth), self._place(event))
        return items

    def _mapping(self, start: Any, depth: int) -> LocatedDict:
        mapping = LocatedDict(self._place(start))
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key = self._value(event, depth)
            if not isinstance(key, str):
                raise self._refusal(event, "a key must be a word; is a template left unfilled?")
            if key in mapping:
                first = mapping.places[key]
                raise self._refusal(event, f"the key {shown(key)} is also at {first}; keep one")
            mapping.put(key, self._value(next(self._events), depth), self._place(event))
        if "<<" in mapping:
            _merge_in(mapping, mapping.pop("<<"))
        return mapping

    def _spend(self, event: Any, values: int, characters: int) -> None:
        self._values += values
        self._characters += characters
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            raise self._refusal(
                event,
                f"is over the limit of {MAX_VALUES:,} values or {MAX_CHARACTERS // MIB} MiB, "
                "with aliases written out; write nodes as hostlists",
            )

    def _place(self, event: Any) -> Place:
        return Place(self._name, event.start_mark.line + 1)

    def _refusal(self, event: Any, message: str) -> InputError:
        return InputError(f"{self._place(event)}: {message}")


def _merge_in(mapping: LocatedDict, sources: Any) -> None:
    """YAML's `<<`: what the mapping says itself wins, then the earlier source."""
    for source in sources if isinstance(sources, list) else [sources]:
        if not isinstance(source, Mapping):
            raise InputError(f"{mapping.places['<<']}: `<<` takes the alias of a mapping")
        for key, value in source.items():
            if key not in mapping:
                mapping.put(key, value, place_of(source, key))
