"""Choosing nodes: from the fewest switches, and each switch's in one run."""

import functools
import itertools
import random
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


SHUFFLED_RACKS = 1500
"""How many are laid in shuffled orders, for each size of the least part."""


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
    for orders in (_as_given, _shuffled):
        best = None
        while least <= most and sum(size for size in sizes if size >= least) >= rows * width:
            stops = [0, *range(least, width - least + 1)]
            row = sum(1 << stop for stop in stops)
            allowed = sum(row << width * index for index in range(rows + 1))
            tries = orders(len(sizes), stops[:largest])
            laid = (_laid(sizes, *each, least, allowed, rows * width) for each in tries)
            if (better := next(filter(None, laid), None)) is None:
                break
            best, least = better, least + 1
        found += [best] if best else []
    return found


def _as_given(racks: int, starts: list[int]) -> Iterator[tuple[Sequence[int], int]]:
    return ((range(racks), start) for start in starts[: 1 + SHUFFLED_RACKS // racks])


def _shuffled(racks: int, starts: list[int]) -> Iterator[tuple[Sequence[int], int]]:
    rng = random.Random(0)
    for start in itertools.islice(itertools.cycle(starts), SHUFFLED_RACKS // racks):
        yield rng.sample(range(racks), racks), start


def _laid(
    sizes: Sequence[int], order: Sequence[int], start: int, least: int, allowed: int, cells: int
) -> Laying | None:
    """On the fewest leading racks. A set of places to stop is the bits of an integer."""
    end, reached = start + cells, [1 << start]
    for rack in order:
        further = 0
        for take in range(least, sizes[rack] + 1):
            further |= reached[-1] << take
        reached.append(reached[-1] | further & allowed)
        if reached[-1] >> end & 1:
            break
    else:
        return None
    takes = []
    for rack, before in reversed(list(zip(order, reached[:-1], strict=False))):
        choices = (0, *range(least, min(sizes[rack], end) + 1))
        if take := next(take for take in choices if before >> end - take & 1):
            takes.append((rack, take))
            end -= take
    return Laying(takes[::-1], start)
