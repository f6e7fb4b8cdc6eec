"""The blocks that reports are made of. They take plain strings, and never read them as markup."""

import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TextIO

from rich.console import Console
from rich.table import Table
from rich.text import Text

from placer.report.terminal.text import printable

WIDEST = 100
NARROWEST = 60
ALARM = "bold red"

Block = Table | Text
"""A `Text` is never wrapped, so that a command can be copied."""


class Fact(NamedTuple):
    label: str
    text: str
    style: str = ""


def line(text: str, style: str = "") -> Text:
    return Text(printable(text), style=style)


def facts(rows: Iterable[Fact]) -> Table:
    """Labels, with text that wraps beside them. A label that repeats is shown once."""
    grid = Table.grid(padding=(0, 1))
    grid.add_column(style="bold", min_width=8, no_wrap=True)
    grid.add_column(overflow="fold")
    above = None
    for label, text, style in rows:
        grid.add_row(line("" if label == above else label, style), line(text, style))
        above = label
    return grid


def listed(label: str, texts: Iterable[str]) -> Table:
    return facts(Fact(label, text) for text in texts)


def sections(*parts: Iterable[Block]) -> Iterator[Block]:
    """The parts that are not empty, with a blank line between them."""
    for number, blocks in enumerate(filter(None, map(list, parts))):
        if number:
            yield line("")
        yield from blocks


def table(heads: Sequence[str], rows: Iterable[Sequence[str]], words: Collection[str]) -> Table:
    """The columns named in `words` are set left, and may wrap. The rest hold figures."""
    grid = Table(box=None, pad_edge=False, padding=(0, 1))
    for head in heads:
        grid.add_column(line(head), justify="left" if head in words else "right", overflow="fold")
    for row in rows:
        grid.add_row(*map(line, row))
    return grid


def records(rows: Sequence[Mapping[str, str]], words: Collection[str] = ()) -> Table:
    """A table of one or more rows, each with its cells by their heads."""
    return table(list(rows[0]), (list(row.values()) for row in rows), words)


def render(blocks: Iterable[Block], stream: TextIO) -> str:
    """The text for `stream`: styled and fitted if it is a terminal, and else always the same."""
    columns = shutil.get_terminal_size().columns if stream.isatty() else WIDEST
    console = Console(
        force_terminal=stream.isatty(), width=max(NARROWEST, min(columns, WIDEST)), height=25
    )
    with console.capture() as captured:
        for block in blocks:
            console.print(block, soft_wrap=isinstance(block, Text))
    return "".join(f"{row.rstrip()}\n" for row in captured.get().splitlines())
