"""The splits of layers over chunks that are searched.

A step's time is set by the most layers in any chunk, and by the two end chunks. So splits are
listed by those, and the layers that are then spare come off where memory is shortest. Where there
are few splits, all are listed.
"""

import functools
import heapq
import itertools
import math
from collections.abc import Iterator, Sequence

from placer.cost.blocks.stack import Stack
from placer.cost.memory import Capacity
from placer.spec.layout import even_stages

MOST_LISTED = 128
"""Up to this many splits, all are searched."""


def max_chunk_layers(stack: Stack, split: Sequence[int]) -> int:
    """The first chunk may hold the leading layers, which are lighter, beyond this."""
    return max((split[0] - stack.leading_layers, *split[1:]))


def splits(capacity: Capacity, vpp: int, size: int, recomputed: int) -> list[tuple[int, ...]]:
    """The splits whose fullest chunk has `size` layers, when a chunk's first `recomputed` are."""
    stack, chunks = capacity.paths.stack, capacity.paths.pp * vpp
    found = _every_split(len(stack.kinds), chunks) or dict.fromkeys(
        (tuple(even_stages(len(stack.kinds), chunks)), *_balanced(capacity, vpp, size, recomputed))
    )
    return [split for split in found if max_chunk_layers(stack, split) == size]


@functools.lru_cache(maxsize=256)
def _every_split(layers: int, chunks: int) -> list[tuple[int, ...]]:
    """Every split; if too many, each in which only the ends may be empty; failing that, none."""
    cuts: Iterator[tuple[int, ...]] = iter(())
    if math.comb(layers + chunks - 1, chunks - 1) <= MOST_LISTED:
        cuts = itertools.combinations_with_replacement(range(layers + 1), chunks - 1)
    elif math.comb(layers + 1, chunks - 1) <= MOST_LISTED:
        cuts = itertools.combinations(range(layers + 1), chunks - 1)
    return [tuple(b - a for a, b in itertools.pairwise((0, *cut, layers))) for cut in cuts]


def _balanced(
    capacity: Capacity, vpp: int, size: int, recomputed: int
) -> Iterator[tuple[int, ...]]:
    """Splits with full chunks but for the ends, trimmed to the model's depth."""
    paths = capacity.paths
    stack, middle = paths.stack, [size] * (paths.pp * vpp - 2)
    # The first chunk is full, or holds one layer fewer for the embedding's sake, or takes in
    # the leading layers. Interleaving exposes its gradients, so there it may also be drained.
    firsts = range(size - 1, size + stack.leading_layers + 1)
    for last in range(max(0, size - paths.head_layers), size + 1):
        drained = max(0, len(stack.kinds) - sum(middle) - last)
        for first in (*firsts, drained) if vpp > 1 and drained < firsts[0] else firsts:
            if trimmed := _trimmed(capacity, [first, *middle, last], recomputed):
                yield trimmed


def _trimmed(capacity: Capacity, stages: list[int], recomputed: int) -> tuple[int, ...] | None:
    """Take each spare layer from the rank with the least room. Only the ends may be left empty."""
    paths = capacity.paths
    pp, vpp, spare = paths.pp, len(stages) // paths.pp, sum(stages) - len(paths.stack.kinds)
    if spare <= 0:
        return None if spare else tuple(stages)
    schedule = paths.schedule(vpp)
    waiting = [
        [count for count, chunks in schedule.in_flight_by_chunk(rank) for _ in range(chunks)]
        for rank in range(pp)
    ]

    def held_bytes(chunk: int) -> float:
        layers = stages[chunk]
        main = layers - (0 if chunk else min(layers, paths.stack.leading_layers))
        return capacity.chunk_bytes(layers, main, recomputed, waiting[chunk % pp][chunk // pp])

    fullest = [
        (room_bytes - sum(map(held_bytes, range(rank, len(stages), pp))), rank)
        for rank, room_bytes in enumerate(capacity.room_bytes)
    ]
    heapq.heapify(fullest)
    while spare and fullest:
        free_bytes, rank = heapq.heappop(fullest)
        own = range(rank, len(stages), pp)
        chunk = max(own, key=lambda c: (stages[c] > (0 < c < len(stages) - 1), stages[c]))
        if stages[chunk] > (0 < chunk < len(stages) - 1):
            free_bytes += held_bytes(chunk)
            stages[chunk], spare = stages[chunk] - 1, spare - 1
            heapq.heappush(fullest, (free_bytes - held_bytes(chunk), rank))
    return None if spare else tuple(stages)
