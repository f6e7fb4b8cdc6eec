"""A CSV table, however a spreadsheet saved it."""

import csv
import difflib
import io
import re
from collections.abc import Collection
from itertools import chain, repeat
from typing import NamedTuple

from placer.errors import InputError
from placer.importers.files.text import (
    INVISIBLE,
    PathLike,
    name_of,
    plain_spaces,
    read_uncoloured,
    without_prompts,
)

MAX_ROWS = 20_000
DELIMITERS = ",;\t|"
TITLE_LINES = 20
"""How far down the header may be."""


class Row(NamedTuple):
    place: str
    """file:line"""
    cells: dict[str, str]
    """The cells that are not empty, by column name in lower case."""
    decimal_comma: bool
    """Whether a comma in this table's numbers can be a decimal mark."""


def read_table(
    path: PathLike, required: Collection[str], optional: Collection[str] = ()
) -> list[Row]:
    """The rows under the first line that names the required columns. Other columns may be there,
    but none that looks like a missing `optional` one, which would silently take its default."""
    name, text = name_of(path), without_prompts(read_uncoloured(path))
    lines = text.split("\n")
    start, delimiter, header = _find_header(lines, required, name)
    if twice := sorted({column for column in header if column and header.count(column) > 1}):
        raise InputError(f"{name}:{start + 1}: the column {twice[0]} is there twice; keep one")
    absent = {_plain(column): column for column in optional if column not in header}
    for column in (column for column in header[:1000] if column not in optional):
        if near := difflib.get_close_matches(_plain(column[:80]), absent, n=1, cutoff=0.92):
            message = f"the column {column} is not read; if it is {absent[near[0]]}, call it that"
            raise InputError(f"{name}:{start + 1}: {message}, and if not, remove it")
    if sum(1 for line in lines[start + 1 :] if line.strip(f'{delimiter}" ')) > MAX_ROWS:
        raise InputError(f"{name}: is over the limit of {MAX_ROWS:,} rows; split it")
    reader = csv.reader(io.StringIO("\n".join(lines[start + 1 :])), delimiter=delimiter)
    rows, known = [], {*required, *optional}
    try:
        for cells in reader:
            place = f"{name}:{start + 1 + reader.line_num}"
            # A cell of any other column is a label, and stays as it was saved.
            cells = [
                (cell if column and column not in known else plain_spaces(cell))
                .strip(INVISIBLE)
                .strip()
                for cell, column in zip(cells, chain(header, repeat("")), strict=False)
            ]
            if any(cells[len(header) :]):
                raise InputError(
                    f"{place}: has {len(cells)} cells under {len(header)} columns; "
                    f"put quotes around any cell that holds {delimiter!r}"
                )
            filled = {column: cell for column, cell in zip(header, cells, strict=False) if cell}
            is_comment = filled and plain_spaces(cells[0]).startswith("#")
            if filled and not is_comment and list(map(_column, cells)) != header:
                rows.append(Row(place, filled, decimal_comma=delimiter != ","))
    except csv.Error as error:
        place = f"{name}:{start + 1 + reader.line_num}"
        raise InputError(f"{place}: {error}; check its quotes") from None
    if not rows:
        raise InputError(f"{name}: has a header and no rows; add one for each run")
    return rows


def _find_header(
    lines: list[str], required: Collection[str], name: str
) -> tuple[int, str, list[str]]:
    nearest: tuple[int, list[str]] = (0, list(required))
    for number, line in enumerate(lines[:TITLE_LINES]):
        for delimiter in DELIMITERS:
            header = [_column(cell) for cell in line.split(delimiter)]
            missing = [column for column in required if column not in header]
            if not missing:
                return number, delimiter, header
            if len(missing) < len(nearest[1]):
                nearest = (number, missing)
    raise InputError(
        f"{name}:{nearest[0] + 1}: the header lacks {', '.join(nearest[1])}; add those columns"
    )


def _column(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", plain_spaces(cell).strip().strip('"').strip().lower())


def _plain(column: str) -> str:
    """One spelling for micro_batch_size, microbatch and mbs, and for tensor_parallel and tp."""
    letters = re.sub("[^a-z0-9]", "", column).removesuffix("size")
    degree = re.fullmatch("(tensor|pipeline|context|expert)(?:model)?parallel(?:ism)?", letters)
    return f"{letters[0]}p" if degree else "microbatch" if letters == "mbs" else letters
