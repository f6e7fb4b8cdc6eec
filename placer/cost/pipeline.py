"""A pipeline's critical path through the model's chunks, and lower bounds on it."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from placer.cost.chunks import Block, Blocks, Chunk, Chunks
from placer.cost.schedule import Schedule
from placer.spec.layout import Layout

SLACK = 1 - 1e-9
"""Keeps rounding from lifting a bound over the value that it bounds."""

ChunkPasses = list[tuple[float, Chunk]]


def critical_path(schedule: Schedule, chunks: Chunks) -> tuple[ChunkPasses, ChunkPasses]:
    """The passes that the busiest rank runs, and those that it waits for."""
    each, slowest = chunks
    path = schedule.critical_path([chunk.total_s for chunk in each], slowest.total_s)
    busy, idle = ([(n, slowest if i is None else each[i]) for n, i in part] for part in path)
    return busy, idle


class PathBound(NamedTuple):
    """At least this much of a step is passes through blocks."""

    total_s: float
    compute_s: float
    exposed_s: float

    def with_any_recompute(self) -> "PathBound":
        """Recomputing more only lengthens a path, but may double its traffic, or hide it."""
        return PathBound(self.total_s, max(0.0, 2 * self.compute_s - self.total_s), 0.0)


class Windows(NamedTuple):
    """The most compute in the slowest chunk's two passes, beside which traffic can run."""

    forward_s: float = math.inf
    backward_s: float = math.inf


class PathBounds:
    """Bounds on the critical path of a layout that is decided up to its kind of recompute. Each of
    the model's main layers is taken to be as light as the lightest.

    A `vpp` of None stands for every interleaved schedule. `rank_s` is a bound, known from
    elsewhere, on a microbatch's time on the slowest rank."""

    def __init__(self, blocks: Blocks, layout: Layout, schedule: Callable[[int], Schedule]) -> None:
        self.blocks, self.stack, self.schedule = blocks, blocks.stack, functools.cache(schedule)
        self.pp, self.microbatches = layout.pp, self.schedule(1).microbatches
        self.embedding, self.head = blocks.ends(layout.pp > 1)
        self.ends_s = self.embedding.total_s + self.head.total_s
        counts, main = self.stack.counts, self.stack.main_kinds
        plain = {kind: blocks.layer(kind) for kind in counts}
        again = {kind: blocks.layer(kind, layout.recompute == "full") for kind in counts}
        self.total_s = self.ends_s + sum(n * plain[kind].total_s for kind, n in counts.items())
        self.layer_s = min(plain[kind].total_s for kind in main)
        self.even_s = max(self.total_s / self.pp, self._fullest_s(self.pp))
        """Some rank takes this long for each microbatch."""
        self.again_s = min(again[kind].total_s - plain[kind].total_s for kind in counts)
        """What recomputing a layer adds."""
        self._plain, self._again = list(plain.values()), list(again.values())
        self._main = {each[kind] for kind in main for each in (plain, again)}
        self._others_s = sum(n * again[k].total_s for k, n in counts.items() if k not in main)
        self._compute_share = min(map(_compute_share, self._plain + self._again))
        self._main_exposed_share = 1 - max(map(_compute_share, self._main))
        self._any_exposed_share = 1 - max(map(_compute_share, self._plain + self._again))
        self._ends_exposed_s = self.ends_s - self.embedding.compute_s - self.head.compute_s

    def of_any_schedule(self, rank_s: float) -> Iterator[tuple[PathBound, int | None]]:
        """A bound for 1F1B, and one for all interleaved schedules if any is legal."""
        yield self.of_schedule(rank_s, 1), 1
        if self.pp > 1 and self.microbatches % self.pp == 0:
            yield self.of_schedule(rank_s, None), None

    def of_schedule(
        self, rank_s: float, vpp: int | None, layers_s: float = 0.0, recompute_s: float = 0.0
    ) -> PathBound:
        """Some chunk's layers take `layers_s`, and recompute adds `recompute_s` in all."""
        schedule = self.schedule(vpp or 2)
        layers_s = max(layers_s, self._fullest_s(self.pp * vpp) if vpp else self.layer_s)
        rank_s = max(rank_s, self.even_s)
        total_s = schedule.least_path_s(self.total_s + recompute_s, rank_s, layers_s)
        most_passes = self.microbatches * (len(self.stack.kinds) + 2)
        return self._parted(total_s, schedule.paced_passes if vpp else most_passes)

    def of_chunk_size(self, rank_s: float, vpp: int, layers: int, recomputed: int) -> PathBound:
        """For a fullest chunk of this many layers, when a chunk's first `recomputed` are. It never
        falls as either count rises."""
        recompute_s = min(layers, recomputed) * self.again_s
        return self.of_schedule(rank_s, vpp, self._least_run_s(layers, recomputed), recompute_s)

    def of_chunk_size_and_ends(
        self, rank_s: float, vpp: int, layers: int, recomputed: int
    ) -> tuple[PathBound, int, Windows]:
        """A closer bound, since the fullest chunk also says what the two ends must hold. With it,
        the first chunk's fewest layers, and the widest windows."""
        depth, leading, chunks = len(self.stack.kinds), self.stack.leading_layers, self.pp * vpp
        first = max(0, depth - (chunks - 1) * layers)
        layers_s = max(self._least_run_s(layers, recomputed), self._fullest_s(chunks))
        first_s = self.embedding.total_s + self._least_run_s(first, recomputed)
        last_s = self.head.total_s + self._least_run_s(max(0, first - leading), recomputed)
        recompute_s = depth * min(1.0, recomputed / (layers + leading)) * self.again_s
        if vpp > 1:
            own_s = (vpp - 2) * layers_s + max(layers_s, first_s) + max(layers_s, last_s)
        else:
            own_s = max(first_s, last_s, (self.total_s + recompute_s) / chunks)
        path = self.of_schedule(max(rank_s, own_s), vpp, layers_s, recompute_s)
        return path, first, self._widest_windows(layers + leading, recomputed)

    def of_split(self, vpp: int, chunks: Chunks) -> tuple[PathBound, float]:
        """A whole layout's path, and its passes through main layers over an even share of them."""
        total_s = compute_s = passes = 0.0
        busy, idle = critical_path(self.schedule(vpp), chunks)
        for times, chunk in busy + idle:
            total_s += times * chunk.total_s
            compute_s += times * chunk.compute_s
            passes += times * sum(count for block, count in chunk.blocks if block in self._main)
        even_passes = self.microbatches * self.stack.main_layers / self.pp
        exposed_s = max(0.0, total_s * SLACK - compute_s)
        return PathBound(total_s, compute_s, exposed_s), passes / even_passes

    @property
    def head_layers(self) -> int:
        """The layers that take as long as the head."""
        return math.ceil(self.head.total_s / self.layer_s)

    def _fullest_s(self, parts: int) -> float:
        """Layers are whole, so one of `parts` holds at least the mean, rounded up."""
        return math.ceil(self.stack.main_layers / parts) * self.layer_s

    def _least_run_s(self, layers: int, recomputed: int) -> float:
        """The least time of any chunk with this many layers, whose first `recomputed` are."""
        if len(self._plain) == 1:
            plain_s = layers * self.layer_s
        else:
            sums = self._sums_s
            plain_s = float((sums[layers:] - sums[: len(sums) - layers]).min())
        return plain_s + min(layers, recomputed) * self.again_s

    def _widest_windows(self, layers: int, recomputed: int) -> Windows:
        again = min(layers, recomputed)
        backward_s = again * max(block.backward_s for block in self._again)
        backward_s += (layers - again) * max(block.backward_s for block in self._plain)
        return Windows(layers * max(block.forward_s for block in self._plain), backward_s)

    def _parted(self, total_s: float, chunk_passes: int) -> PathBound:
        """The least compute and the least traffic in a path, from their shares in its blocks."""
        m = self.microbatches
        compute_s = self._compute_share * total_s - m * self._ends_exposed_s
        layers_s = total_s - m * self.ends_s
        main_s = layers_s - chunk_passes * self._others_s
        exposed_s = max(0.0, layers_s * self._any_exposed_share, main_s * self._main_exposed_share)
        return PathBound(total_s, max(0.0, compute_s), exposed_s)

    @functools.cached_property
    def _sums_s(self) -> NDArray[np.float64]:
        each_s = dict(zip(self.stack.counts, self._plain, strict=True))
        return np.cumsum([0.0, *(each_s[kind].total_s for kind in self.stack.kinds)])


def _compute_share(block: Block) -> float:
    return block.compute_s / block.total_s
