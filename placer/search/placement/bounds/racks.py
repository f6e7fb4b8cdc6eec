"""How many of each group's ranks could share an NVLink rack. docs/placement.md has the argument."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from placer.fabric.job_traffic import JobTraffic
from placer.search.placement.bounds.lines import GroupLines, Lines, best_levels
from placer.search.placement.pools import Pool
from placer.spec.estimate import GroupName


def local_front(
    traffic: JobTraffic, group_lines: GroupLines, pool: Pool
) -> Iterator[dict[GroupName, int]]:
    """No placement has more `local_ranks`, group by group, than one of these."""
    if not pool.network.has_racks:
        yield {group: int(flows.visit_ranks.min()) for group, flows in traffic.flows.items()}
        return
    racks = Counter(len(rack) // traffic.segment_nodes for rack in pool.racks)
    parts = {group: _parts(lines, racks) for group, lines in group_lines.lines.items()}
    stairs = {}
    for first, second in group_lines.grids:
        rows, columns = group_lines.lines[first], group_lines.lines[second]
        stairs[first, second] = np.array(
            [
                sum(_room(racks, [(rows, x), (columns, y)]) < rows.cells for y in parts[second])
                for x in parts[first]
            ]
        )
    for levels in best_levels({group: range(len(each)) for group, each in parts.items()}, stairs):
        local = {group: flows.ranks for group, flows in traffic.flows.items()}
        for group, level in levels.items():
            lines, part = group_lines.lines[group], parts[group][level]
            if part < lines.span:
                local[group] = min(part * lines.cell_ranks, local[group] // 2)
        yield local


def _parts(lines: Lines, racks: Counter[int]) -> list[int]:
    """The sizes, largest first, that the smallest part of any line in any rack could have."""
    largest = max(racks)
    fewest_parts = max(2, -(-lines.span // largest))
    sizes = [lines.span, *range(min(largest, lines.span // fewest_parts), 0, -1)]
    return [
        part
        for part in sizes
        if _room(racks, [(lines, part)]) >= lines.cells and _parts_add_up(racks, lines, part)
    ]


def _parts_add_up(racks: Counter[int], lines: Lines, part: int) -> bool:
    """A line needs enough parts to span it, and has too few to enter every rack."""
    places = sum(n * (cells // part) for cells, n in racks.items())
    entered = sorted(racks.elements(), reverse=True)[: lines.number * (lines.span // part)]
    return places >= lines.number * -(-lines.span // max(racks)) and sum(entered) >= lines.cells


def _room(racks: Counter[int], parts: list[tuple[Lines, int]]) -> int:
    """The cells that the racks hold, if each line that enters a rack has that part of itself there.
    Where rows and columns both do, the rack holds at least their product."""
    least = multiple = 1
    for lines, part in parts:
        least *= part
        multiple *= part if part == lines.span else 1
    return sum(n * (cells // multiple * multiple) for cells, n in racks.items() if cells >= least)
