"""Choosing nodes: from the fewest switches, and each switch's in one run."""

import functools
import itertools
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from placer.fabric.network import Network
from placer.spec.ranks import Ints


class Portions(NamedTuple):
    """How many nodes a bin gives, and a pod."""

    multiple: int
    most: int = sys.maxsize
    pod_multiple: int = 1
    least: int = 0
    """A bin that gives any nodes gives this many, where the others can spare them."""


class Packer:
    """Takes `count` nodes from bins, each of which counts as under its first node's leaf."""

    def __init__(self, network: Network, bins: list[Ints], count: int) -> None:
        self._network, self._count = network, count
        self._bins: list[list[Ints]] = [[] for _ in network.switches]
        for nodes in bins:
            self._bins[network.leaf[nodes[0]]].append(nodes)
        self._packed: dict[Portions, Ints | None] = {}

    def packed(self, portions: Portions) -> Ints | None:
        """None if the bins hold too few in such portions."""
        if portions not in self._packed:
            self._packed[portions] = self._pack(portions)
        return self._packed[portions]

    def _pack(self, portions: Portions) -> Ints | None:
        network, (multiple, most, pod_multiple, least) = self._network, portions
        tiers = network.tier.tolist()
        offers = [
            [min(size, most) // multiple * multiple * (size >= least) for size in map(len, bins)]
            for bins in self._bins
        ]
        room = list(map(sum, offers))
        for switch in range(len(room) - 1, 0, -1):
            room[switch] -= room[switch] % pod_multiple if tiers[switch] == 1 else 0
            room[network.parent[switch]] += room[switch]
        if room[0] < self._count:
            return None
        # The lowest switch that holds the job, and of those the tightest: large ones stay free.
        _, _, top = min((tiers[s], free, s) for s, free in enumerate(room) if free >= self._count)

        def take(switch: int, need: int) -> Iterator[tuple[Ints, int]]:
            children = network.children[switch]
            for pick, share in _fewest([room[c] for c in children] or offers[switch], need):
                if children:
                    yield from take(children[pick], share)
                else:
                    yield self._bins[switch][pick], share

        bins, shares = zip(*take(top, self._count), strict=True)
        evened = _evened(list(shares), least)
        return np.concatenate([nodes[:share] for nodes, share in zip(bins, evened, strict=True)])


def _evened(shares: list[int], least: int) -> list[int]:
    """The last share is the remainder, which those before it top up."""
    for index in reversed(range(len(shares) - 1)):
        if (given := min(least - shares[-1], shares[index] - least)) > 0:
            shares[index] -= given
            shares[-1] += given
    return shares


def _fewest(sizes: list[int], need: int) -> Iterator[tuple[int, int]]:
    """(index, share): the largest first, and for the remainder the smallest that holds it."""
    order = sorted(range(len(sizes)), key=lambda index: -sizes[index])
    for turn, index in enumerate(order):
        if sizes[index] >= need:
            yield min((i for i in order[turn:] if sizes[i] >= need), key=sizes.__getitem__), need
            return
        yield index, sizes[index]
        need -= sizes[index]


MOST_LAID = 1500
"""How many racks are tried, for each size of the least part and each way to order them."""


class Laying(NamedTuple):
    takes: list[tuple[int, int]]
    """(rack, cells), in turn."""
    start: int
    """The cell of the first row at which they begin. The last takes wrap round to fill that row."""


@functools.lru_cache(maxsize=256)
def layings(sizes: tuple[int, ...], rows: int, width: int) -> list[Laying]:
    """For racks with these numbers of cells, the laying with the largest least part in the order
    given, which keeps neighbours together, and then any with a larger one in another order."""
    largest = max(sizes)
    most = min(largest, width // max(2, -(-width // largest)))
    found: list[Laying] = []
    least = 2
    for lay in (_as_given, _reordered):
        best = None
        while least <= most and sum(size for size in sizes if size >= least) >= rows * width:
            if (better := lay(sizes, least, rows, width)) is None:
                break
            best, least = better, least + 1
        found += [best] if best else []
    return found


def _as_given(sizes: tuple[int, ...], least: int, rows: int, width: int) -> Laying | None:
    stops = [0, *range(least, width - least + 1)]
    row = sum(1 << stop for stop in stops)
    allowed = sum(row << width * index for index in range(rows + 1))
    starts = stops[: min(max(sizes), 1 + MOST_LAID // len(sizes))]
    laid = (_laid(sizes, start, least, allowed, rows * width) for start in starts)
    return next(filter(None, laid), None)


def _reordered(sizes: tuple[int, ...], least: int, rows: int, width: int) -> Laying | None:
    """A depth-first search over which size of rack comes next. It tries full racks first, and
    small ones before large, which are the easier to fit at the end."""
    kinds = sorted({size for size in sizes if size >= least})
    counts, end = tuple(map(sizes.count, kinds)), rows * width
    spare = sum(size for size in sizes if size >= least) - end
    stack = [(0, spare, counts, list[tuple[int, int]]())]
    seen: set[tuple[int, tuple[int, ...]]] = set()
    while stack and len(seen) < MOST_LAID:
        at, spare, counts, takes = stack.pop()
        if at == end:
            racks = {kind: iter(np.flatnonzero(np.equal(sizes, kind)).tolist()) for kind in kinds}
            return Laying([(next(racks[size]), take) for size, take in takes], 0)
        if (at, counts) in seen:
            continue
        seen.add((at, counts))
        room = width - at % width
        wastes = range(min(spare, kinds[-1] - least), -1, -1)
        for waste, kind in itertools.product(wastes, reversed(range(len(kinds)))):
            take = kinds[kind] - waste
            fits = take == room or abs(take - room) >= least
            if counts[kind] and least <= take <= end - at and fits:
                left = (*counts[:kind], counts[kind] - 1, *counts[kind + 1 :])
                stack.append((at + take, spare - waste, left, [*takes, (kinds[kind], take)]))
    return None


def _laid(sizes: Sequence[int], start: int, least: int, allowed: int, cells: int) -> Laying | None:
    """On the fewest leading racks. A set of places to stop is the bits of an integer."""
    end, reached = start + cells, [1 << start]
    for size in sizes:
        further = 0
        for take in range(least, size + 1):
            further |= reached[-1] << take
        reached.append(reached[-1] | further & allowed)
        if reached[-1] >> end & 1:
            break
    else:
        return None
    takes = []
    for rack, before in reversed(list(enumerate(reached[:-1]))):
        choices = (0, *range(least, min(sizes[rack], end) + 1))
        if take := next(take for take in choices if before >> end - take & 1):
            takes.append((rack, take))
            end -= take
    return Laying(takes[::-1], start)
