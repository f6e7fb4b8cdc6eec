"""Lower bounds on a pipeline's critical path, from the times of its blocks."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from placer.cost.blocks import Block, Chunks
from placer.cost.model import CostModel
from placer.search.layout.frontier import SLACK
from placer.spec.layout import Layout


class Path(NamedTuple):
    """At least this much of a step is passes through blocks."""

    total_s: float
    compute_s: float
    exposed_s: float

    def with_any_recompute(self) -> "Path":
        """Recomputing more only lengthens a path, but may double its traffic, or hide it."""
        return Path(self.total_s, max(0.0, 2 * self.compute_s - self.total_s), 0.0)


class Timing:
    """For a layout decided up to its kind of recompute. Each of the model's main layers is
    taken to be as light as the lightest."""

    def __init__(self, cost: CostModel, layout: Layout) -> None:
        self.cost, self.pp = cost, layout.pp
        self.microbatches = layout.microbatches(cost.job.training.global_batch)
        self.blocks = blocks = cost.blocks(layout)
        self.embedding, self.head = blocks.ends(layout.pp > 1)
        self.ends_s = self.embedding.total_s + self.head.total_s
        counts = cost.kind_counts
        plain = {kind: blocks.layer(kind) for kind in counts}
        again = {kind: blocks.layer(kind, layout.recompute == "full") for kind in counts}
        main = cost.main_kinds
        self.total_s = self.ends_s + sum(n * plain[kind].total_s for kind, n in counts.items())
        self.layer_s = min(plain[kind].total_s for kind in main)
        fullest_s = math.ceil(self.cost.main_layers / self.pp) * self.layer_s
        self.even_s = max(self.total_s / self.pp, fullest_s)
        """Some rank takes this long for each microbatch."""
        self.again_s = min(again[kind].total_s - plain[kind].total_s for kind in counts)
        """What recomputing a layer adds."""
        self._plain, self._again = list(plain.values()), list(again.values())
        self._main = {each[kind] for kind in main for each in (plain, again)}
        self._others_s = sum(n * again[k].total_s for k, n in counts.items() if k not in main)
        self._compute_share = min(map(_compute_share, self._plain + self._again))
        self._main_exposed_share = 1 - max(map(_compute_share, self._main))
        self._any_exposed_share = 1 - max(map(_compute_share, self._plain + self._again))
        self._ends_exposed_s = self.ends_s - _compute_s(self.embedding) - _compute_s(self.head)

    def flat(self, rank_s: float, recompute_s: float = 0.0) -> Path:
        """The slowest stage takes `rank_s` or more, and one microbatch passes through all."""
        m = self.microbatches
        rank_s = max(rank_s, self.even_s)
        return self._path((m - 1) * rank_s + max(self.total_s + recompute_s, rank_s), m)

    def interleaved(self, rank_s: float, vpp: int | None, pace_s: float = 0.0) -> Path:
        """The same in lock-step, at `pace_s` or more a chunk. None stands for every `vpp`."""
        m, pp = self.microbatches, self.pp
        rank_s = max(rank_s, self.even_s)
        if vpp is None:
            most_passes = m * (len(self.cost.kinds) + 2)
            return self._path(m * rank_s + (pp - 1) * self.layer_s, most_passes)
        pace_s = max(pace_s, math.ceil(self.cost.main_layers / (pp * vpp)) * self.layer_s)
        return self._path(m * max(rank_s, vpp * pace_s) + (pp - 1) * pace_s, m * vpp + pp - 1)

    def open_paths(self, rank_s: float) -> Iterator[tuple[Path, int | None]]:
        """Before the schedule is decided: the flat one, and any legal interleaved ones."""
        yield self.flat(rank_s), 1
        if self.pp > 1 and self.microbatches % self.pp == 0:
            yield self.interleaved(rank_s, None), None

    def exact(self, layout: Layout, chunks: Chunks) -> tuple[Path, float]:
        """A whole layout's path, and its passes through main layers over an even share of them."""
        total_s = compute_s = passes = 0.0
        busy, idle = self.cost.critical_path(layout, chunks)
        for times, chunk in busy + idle:
            total_s += times * chunk.total_s
            compute_s += times * (chunk.forward_s + chunk.backward_s)
            passes += times * sum(count for block, count in chunk.blocks if block in self._main)
        even_passes = self.microbatches * self.cost.main_layers / self.pp
        exposed_s = max(0.0, total_s * SLACK - compute_s)
        return Path(total_s, compute_s, exposed_s), passes / even_passes

    def least_run_s(self, layers: int, recomputed: int) -> float:
        """Of any chunk with this many layers, when a chunk's first `recomputed` are."""
        if len(self._plain) == 1:
            plain_s = layers * self.layer_s
        else:
            sums = self._sums_s
            plain_s = float((sums[layers:] - sums[: len(sums) - layers]).min())
        return plain_s + min(layers, recomputed) * self.again_s

    def most_run_s(self, layers: int, recomputed: int) -> tuple[float, float]:
        """The most compute in such a chunk's forward pass, and in its backward pass."""
        again = min(layers, recomputed)
        backward_s = again * max(block.backward_s for block in self._again)
        backward_s += (layers - again) * max(block.backward_s for block in self._plain)
        return layers * max(block.forward_s for block in self._plain), backward_s

    def _path(self, total_s: float, chunk_passes: int) -> Path:
        m = self.microbatches
        compute_s = self._compute_share * total_s - m * self._ends_exposed_s
        layers_s = total_s - m * self.ends_s
        main_s = layers_s - chunk_passes * self._others_s
        exposed_s = max(0.0, layers_s * self._any_exposed_share, main_s * self._main_exposed_share)
        return Path(total_s, max(0.0, compute_s), exposed_s)

    @functools.cached_property
    def _sums_s(self) -> NDArray[np.float64]:
        each_s = dict(zip(self.cost.kind_counts, self._plain, strict=True))
        return np.cumsum([0.0, *(each_s[kind].total_s for kind in self.cost.kinds)])


def _compute_s(block: Block) -> float:
    return block.forward_s + block.backward_s


def _compute_share(block: Block) -> float:
    return _compute_s(block) / block.total_s
