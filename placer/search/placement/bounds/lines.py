"""Groups as lines of cells, which is all that the bounds need to know of them.

A cell is a segment: one node, or the run of nodes that must share a rack. Lines are read off the
flows themselves, so nothing is assumed of the degrees or the rank order.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from placer.fabric.flows import Flows
from placer.fabric.job_traffic import JobTraffic
from placer.spec.estimate import GroupName
from placer.spec.ranks import Ints

Pair = tuple[GroupName, GroupName]


class Lines(NamedTuple):
    """`number` disjoint sets of `span` cells, each joined by groups of one kind."""

    span: int
    number: int
    cell_ranks: int
    """The most ranks that one group has in one cell."""
    cut_flows: int
    """The fewest flows that leave a switch which holds only part of a line."""
    line_of: Ints | None
    """For each cell, the first cell of its line. None where groups overlap or miss some cells;
    the longest group is then the only line."""

    @property
    def cells(self) -> int:
        return self.span * self.number


@functools.lru_cache(maxsize=256)
def lines_of(flows: Flows, positions: int, segment_nodes: int) -> Lines:
    cells, cell = positions // segment_nodes, flows.visit_position // segment_nodes
    starts = np.flatnonzero(np.diff(flows.visit_group * cells + cell, prepend=-1))
    group, cell = flows.visit_group[starts], cell[starts]
    spans = np.bincount(group)
    span, first = int(spans.max()), cell[np.cumsum(spans) - spans][group]
    line_of = np.full(cells, cells, dtype=np.int64)
    line_of[cell] = first
    regular = (spans == span).all() and (line_of[cell] == first).all()
    regular = regular and line_of.max() < cells and np.bincount(line_of).max() == span
    return Lines(
        span,
        cells // span if regular else 1,
        int(np.add.reduceat(flows.visit_ranks, starts).max()),
        _cut_flows(flows, cells, segment_nodes, span),
        line_of if regular else None,
    )


def _cut_flows(flows: Flows, cells: int, segment_nodes: int, span: int) -> int:
    source, target = flows.source // segment_nodes, flows.target // segment_nodes
    apart = source != target
    if not apart.any():
        return 0
    _, edge = np.unique((source * cells + target)[apart], return_inverse=True)
    edges = {"pairs": span - 1, "loop": min(2, span - 1)}.get(flows.pattern, 1)
    return edges * int(np.bincount(edge, flows.count[apart]).min())


def form_grids(rows: Lines, columns: Lines) -> bool:
    """Whether the cells fall into grids, with these lines as their rows and columns."""
    if rows.line_of is None or columns.line_of is None or 1 in (rows.span, columns.span):
        return False
    row, column = rows.line_of, columns.line_of
    corner = column[row]
    return bool(
        (corner == row[column]).all()
        and np.bincount(corner).max() == rows.span * columns.span
        and len(np.unique(row * len(row) + column)) == len(row)
    )


class GroupLines(NamedTuple):
    """The lines of each kind of group that spans cells, and the kinds that cross as grids."""

    lines: dict[GroupName, Lines]
    grids: list[Pair]

    @classmethod
    def of(cls, traffic: JobTraffic) -> "GroupLines":
        # Pipelines and EP groups cross the most others, so `best_levels` has the least to list.
        groups = sorted(traffic.flows, key=lambda group: (group != "pp", group != "ep"))
        lines = {
            group: lines_of(traffic.flows[group], traffic.positions, traffic.segment_nodes)
            for group in groups
            if len(traffic.flows[group].count)
        }
        lines = {group: each for group, each in lines.items() if each.span > 1}
        pairs = itertools.combinations(lines, 2)
        return cls(lines, [(a, b) for a, b in pairs if form_grids(lines[a], lines[b])])


Levels = dict[GroupName, int]
Bools = NDArray[np.bool_]


def staircase(firsts: int, seconds: int, holds: Callable[[Ints, Ints], Bools]) -> Ints:
    """For each level of one group, the best of another's that `holds` beside it, or `seconds` if
    none does. What holds at some levels must hold at worse ones."""
    first = np.arange(firsts, dtype=np.int64)
    low, high = np.zeros_like(first), np.full_like(first, seconds)
    while (searching := low < high).any():
        middle = (low + high) // 2
        held = holds(first, np.minimum(middle, seconds - 1))
        high = np.where(searching & held, middle, high)
        low = np.where(searching & ~held, middle + 1, low)
    return low


def best_levels(ladders: dict[GroupName, range], stairs: dict[Pair, Ints]) -> Iterator[Levels]:
    """Any levels that every staircase allows are no better, group by group, than one of these.
    The groups of each pair come in the order of `ladders`."""
    if not ladders:
        yield {}
        return
    group, *rest = ladders
    partners = {other: stairs[group, other] for other in rest if (group, other) in stairs}
    before = None
    for level in ladders[group] if partners else ladders[group][:1]:
        left = {other: ladders[other] for other in rest}
        for other, needs in partners.items():
            left[other] = range(max(left[other].start, needs[level]), left[other].stop)
        # A worse level is worth listing only if it lets another group do better.
        if left != before and all(left.values()):
            yield from ({group: level} | levels for levels in best_levels(left, stairs))
            before = left
