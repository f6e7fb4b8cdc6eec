"""The splits of layers over chunks that are searched.

A step's time is set by its pace, which is the most layers in any chunk, and by the two end chunks.
So splits are listed by those, and the layers that are then spare come off where memory is shortest.
Where there are few splits, all are listed.
"""

import functools
import heapq
import itertools
import math
from collections.abc import Iterator, Sequence

from placer.search.capacity import Capacity
from placer.spec.layout import even_stages
from placer.spec.model import Model

MOST_LISTED = 128
"""Up to this many splits, all are searched."""


def lead(model: Model) -> int:
    """The dense layers before the first experts. The first chunk may hold them beyond the pace."""
    return model.moe.dense_layers if model.moe else 0


def pace_of(model: Model, split: Sequence[int]) -> int:
    return max((split[0] - lead(model), *split[1:]))


def least_pace(model: Model, chunks: int) -> int:
    return math.ceil((model.layers - lead(model)) / chunks)


def splits(capacity: Capacity, vpp: int, pace: int, recomputed: int) -> list[tuple[int, ...]]:
    """Those with this pace, when a chunk's first `recomputed` layers are."""
    model, chunks = capacity.timing.cost.job.model, capacity.timing.pp * vpp
    found = _every_split(model.layers, chunks) or dict.fromkeys(
        (tuple(even_stages(model.layers, chunks)), *_balanced(capacity, vpp, pace, recomputed))
    )
    return [split for split in found if pace_of(model, split) == pace]


@functools.lru_cache(maxsize=256)
def _every_split(layers: int, chunks: int) -> list[tuple[int, ...]]:
    """Failing that, each in which only the ends may be empty; and none if those are too many."""
    cuts: Iterator[tuple[int, ...]] = iter(())
    if math.comb(layers + chunks - 1, chunks - 1) <= MOST_LISTED:
        cuts = itertools.combinations_with_replacement(range(layers + 1), chunks - 1)
    elif math.comb(layers + 1, chunks - 1) <= MOST_LISTED:
        cuts = itertools.combinations(range(layers + 1), chunks - 1)
    return [tuple(b - a for a, b in itertools.pairwise((0, *cut, layers))) for cut in cuts]


def _balanced(
    capacity: Capacity, vpp: int, pace: int, recomputed: int
) -> Iterator[tuple[int, ...]]:
    """Full chunks but for the ends, trimmed to the model's depth."""
    timing = capacity.timing
    model, middle = timing.cost.job.model, [pace] * (timing.pp * vpp - 2)
    head_layers = math.ceil(timing.head.total_s / timing.layer_s)
    # The first chunk keeps pace, or holds one layer fewer for the embedding's sake, or takes in
    # leading dense layers. Interleaving exposes its gradients, so there it may also be drained.
    firsts = range(pace - 1, pace + lead(model) + 1)
    for last in range(max(0, pace - head_layers), pace + 1):
        drained = max(0, model.layers - sum(middle) - last)
        for first in (*firsts, drained) if vpp > 1 and drained < firsts[0] else firsts:
            if trimmed := _trimmed(capacity, [first, *middle, last], recomputed):
                yield trimmed


def _trimmed(capacity: Capacity, stages: list[int], recomputed: int) -> tuple[int, ...] | None:
    """Take each spare layer from the rank with the least room. Only the ends may be left empty."""
    timing = capacity.timing
    pp, vpp, spare = timing.pp, len(stages) // timing.pp, sum(stages) - len(timing.cost.kinds)
    if spare <= 0:
        return None if spare else tuple(stages)
    waiting = [
        [count for count, chunks in capacity.waiting(vpp, rank) for _ in range(chunks)]
        for rank in range(pp)
    ]

    def held_bytes(chunk: int) -> float:
        layers, again = stages[chunk], min(stages[chunk], recomputed)
        saved_bytes = again * capacity.kept_bytes + (layers - again) * capacity.saved_bytes
        main = layers - (0 if chunk else min(layers, lead(timing.cost.job.model)))
        return main * capacity.state_bytes + waiting[chunk % pp][chunk // pp] * saved_bytes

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
