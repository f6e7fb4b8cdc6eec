"""Placements built directly: walk the grid along a curve, and fill switch after switch."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from placer.fabric.job_traffic import JobTraffic
from placer.search.placement.grid import (
    band_counts,
    band_heights,
    banded,
    block_widths,
    grid_of,
    ragged,
)
from placer.search.placement.heuristics.packing import Packer, Portions, layings
from placer.search.placement.pools import Pool
from placer.spec.ranks import Ints

WIDEST_STRIP = 16


class _Tiling(NamedTuple):
    curve: Ints
    """The positions, in the order in which they take nodes."""
    portions: Portions
    pod_curve: Ints | None = None
    """If given, pods take their positions along this, and only their leaves along `curve`."""


def tilings(traffic: JobTraffic, pool: Pool) -> Iterator[Ints]:
    """Node orders that keep segments whole, from plain packing to tiles of every shape."""
    count, network = traffic.positions, pool.network
    packer = Packer(network, pool.racks if network.has_racks else pool.bins, count)
    plain = [packer.packed(Portions(traffic.segment_nodes)), pool.nodes[:count]]
    if not pool.racks_within_leaves:
        plain.append(Packer(network, pool.bins, count).packed(Portions(traffic.segment_nodes)))
    yield from (nodes for nodes in plain if nodes is not None and traffic.keeps_segments(nodes))
    seen = set()
    shaped = [_packed(traffic, pool, packer), _without_scraps(traffic, pool, pool.racks)]
    if not pool.racks_within_leaves:
        # A rack's flows leave by the uplinks of every leaf in which it has nodes.
        shaped.append(_packed(traffic, pool, Packer(network, pool.spread_racks, count)))
        shaped.append(_without_scraps(traffic, pool, pool.spread_racks))
    for placed in itertools.chain(*shaped):
        if (key := placed.tobytes()) not in seen and traffic.keeps_segments(placed):
            seen.add(key)
            yield placed


def _packed(traffic: JobTraffic, pool: Pool, packer: Packer) -> Iterator[Ints]:
    network = pool.network
    for curve, portions, pod_curve in _shapes(traffic, pool):
        if (nodes := packer.packed(portions)) is None:
            continue
        if pod_curve is not None:
            pods = np.array(network.parent)[network.leaf[nodes]]
            runs = np.cumsum(np.diff(pods, prepend=pods[0]) != 0)
            curve = pod_curve[np.lexsort((np.argsort(curve)[pod_curve], runs))]
        placed = np.empty_like(nodes)
        placed[curve] = nodes
        yield placed


def _without_scraps(traffic: JobTraffic, pool: Pool, racks: list[Ints]) -> Iterator[Ints]:
    """Bands of equal height, each laid over the racks as one row."""
    grid = grid_of(traffic)
    if grid is None or not pool.network.has_racks:
        return
    (rows, columns), racks = grid.shape, pool.by_switch(racks)
    for width, height in itertools.product(block_widths(traffic, columns), range(1, rows + 1)):
        tile = height * width
        sizes = tuple(len(rack) // tile for rack in racks)
        if rows % height or max(sizes) < 2:
            continue
        for takes, start in layings(sizes, rows // height, columns // width):
            nodes = np.concatenate([racks[rack][: cells * tile] for rack, cells in takes])
            placed = np.empty_like(nodes)
            placed[banded(grid, [height] * (rows // height), width)] = np.roll(nodes, start * tile)
            yield placed


def _shapes(traffic: JobTraffic, pool: Pool) -> Iterator[_Tiling]:
    grid, segment = grid_of(traffic), traffic.segment_nodes
    if grid is None or not block_widths(traffic, grid.shape[1]):
        yield from (_Tiling(curve, Portions(segment)) for curve in ragged(traffic))
        grid = np.arange(traffic.positions, dtype=np.int64).reshape(1, -1)
    rows, columns = grid.shape
    largest = max(map(len, pool.racks if pool.network.has_racks else pool.bins))
    widths = block_widths(traffic, columns)
    # Rows under one switch, in equal parts where they must be cut.
    for part in range(min(columns, largest), 0, -1):
        if columns % part == 0 and part % segment == 0:
            yield _Tiling(grid.ravel(), Portions(part))
    for width in widths:
        yield from _tiles(grid, width, largest, pool.spans_pods)
        # A ring has the NICs of the rack that holds least of it, so no rack should get a scrap.
        column, curve = rows * width, banded(grid, [rows], width)
        for least in range(2 * column, largest + 1, column) if pool.network.has_racks else ():
            yield _Tiling(curve, Portions(column, least=least))
    for width in range(segment, min(columns, WIDEST_STRIP) + 1, segment):
        if columns % width == 0 and width not in widths:
            curve = banded(grid, [rows], width)
            yield from (_Tiling(curve, Portions(multiple)) for multiple in (segment, width))


def _tiles(grid: Ints, width: int, largest: int, spans_pods: bool) -> Iterator[_Tiling]:
    """Bands of every height. Where there are pods, those may take taller tiles than leaves do."""
    rows = len(grid)
    for bands in band_counts(rows):
        heights = band_heights(rows, bands)
        tile, curve = heights[0] * width, banded(grid, heights, width)
        if tile > largest and bands > 1:
            continue
        full = range(largest // tile * tile, 0, -tile)[:2]
        for portions in [Portions(width), *(Portions(tile, most) for most in full)]:
            yield _Tiling(curve, portions)
            for pod_bands in (1, 2) if spans_pods else ():
                if bands > pod_bands and bands % pod_bands == 0:
                    pod_heights = np.reshape(heights, (pod_bands, -1)).sum(axis=1).tolist()
                    pod_curve = banded(grid, pod_heights, width)
                    whole = portions._replace(pod_multiple=pod_heights[0] * width)
                    yield from (_Tiling(curve, each, pod_curve) for each in (whole, portions))
