"""A node order as a grid: a row holds DP, CP and EP groups, and a column is a pipeline."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from placer.fabric.job_traffic import JobTraffic
from placer.search.placement.pools import Pool
from placer.spec.estimate import GroupName
from placer.spec.layout import DP_THEN_PP
from placer.spec.ranks import Ints


def grid_of(traffic: JobTraffic) -> Ints | None:
    """Positions by row and column, or None where pipeline stages begin inside nodes."""
    layout, node_gpus = traffic.layout, traffic.gpus_per_node
    positions = np.arange(traffic.positions, dtype=np.int64)
    model_ranks = layout.tp * layout.cp
    if layout.rank_order == DP_THEN_PP:
        stage = model_ranks * layout.dp
        if stage % node_gpus == 0:
            return positions.reshape(layout.pp, -1)
        return positions.reshape(-1, 1) if node_gpus % stage == 0 else None
    if model_ranks % node_gpus == 0:
        return positions.reshape(layout.dp, layout.pp, -1).swapaxes(0, 1).reshape(layout.pp, -1)
    if node_gpus % (model_ranks * layout.pp) == 0:
        return positions.reshape(1, -1)
    if node_gpus % model_ranks == 0 and model_ranks * layout.pp % node_gpus == 0:
        return positions.reshape(layout.dp, -1).T
    return None


def block_widths(traffic: JobTraffic, columns: int) -> list[int]:
    """Runs of a row that keep ever more of the TP, CP and EP groups whole."""
    layout, node_gpus, segment = traffic.layout, traffic.gpus_per_node, traffic.segment_nodes
    spans = (layout.tp, layout.tp * layout.cp, layout.etp * layout.ep)
    widths = {segment, *(np.lcm(ranks, node_gpus * segment).item() // node_gpus for ranks in spans)}
    if layout.tp > node_gpus:
        widths.discard(1)
    return sorted(width for width in widths if columns % width == 0)


def band_heights(rows: int, bands: int) -> list[int]:
    """The rows in each band, as near to equal as they go."""
    height, taller = divmod(rows, bands)
    return [height + 1] * taller + [height] * (bands - taller)


def band_counts(rows: int) -> list[int]:
    """The fewest bands that give each distinct tallest height."""
    return sorted({-(-rows // height) for height in range(1, rows + 1)})


def banded(grid: Ints, heights: list[int], width: int) -> Ints:
    """Positions band by band, and within a band column by column, `width` columns at a time."""
    bands = np.split(grid, np.cumsum(heights)[:-1])
    return np.concatenate([b.reshape(len(b), -1, width).swapaxes(0, 1).ravel() for b in bands])


def ragged(traffic: JobTraffic) -> Iterator[Ints]:
    """What `banded` gives, for each count of bands, where stages begin inside segments."""
    layout, segment = traffic.layout, traffic.segment_nodes
    if layout.rank_order != DP_THEN_PP:
        return
    cells = np.arange(traffic.positions, dtype=np.int64).reshape(-1, segment)
    middle_ranks = (cells[:, 0] + segment / 2) * traffic.gpus_per_node
    row, column = np.divmod(middle_ranks, layout.gpus // layout.pp)
    for bands in band_counts(layout.pp):
        band = np.searchsorted(np.cumsum(band_heights(layout.pp, bands)), row, side="right")
        yield cells[np.lexsort((column, band))].ravel()


TRANSPOSED_COLUMNS = 16


class Bands(NamedTuple):
    """One way to cut a grid. A cell is `width` nodes of a row."""

    grid: Ints
    heights: list[int]
    width: int
    along: tuple[GroupName, ...]
    """The groups that a cut row loads."""
    across: tuple[GroupName, ...]
    """The groups that a cut column loads."""


def band_cuts(traffic: JobTraffic, pool: Pool) -> list[Bands]:
    """The ways to cut the grid in bands, those whose tiles ask least of the uplinks first."""
    grid = grid_of(traffic)
    if grid is None or len(pool.bins) == 1 or pool.network.has_racks:
        return []
    crossing = [group for group, flows in traffic.flows.items() if len(flows.count)]
    rings: tuple[GroupName, ...] = tuple(group for group in crossing if group in ("dp", "edp"))
    sends: tuple[GroupName, ...] = ("pp",) if "pp" in crossing else ()
    largest, (rows, columns) = max(map(len, pool.bins)), grid.shape
    cuts = [
        Bands(grid, band_heights(rows, count), width, rings, sends)
        for width in block_widths(traffic, columns)
        for count in band_counts(rows)
        if width <= largest
    ]
    if 1 < columns <= TRANSPOSED_COLUMNS and rows > 1:
        cuts += [
            Bands(grid.T, band_heights(columns, n), 1, sends, rings) for n in band_counts(columns)
        ]

    def heaviest(bands: Bands) -> float:
        height = min(bands.heights[0], largest // bands.width)
        across = 0 if len(bands.heights) == 1 else largest / height
        if bands.along == sends != rings:
            return max(2 * height, across)
        return max(height, 2 * across)

    return sorted(cuts, key=heaviest)
