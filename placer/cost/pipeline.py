"""A pipeline's critical path through the model's chunks, and lower bounds on it."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from placer.cost.blocks.typical import Typical
from placer.cost.chunks import Block, Blocks, Chunk, parameters_of
from placer.cost.schedule import Floats, Schedule, likely_interleaved_path_s
from placer.cost.state import Parameters
from placer.spec.layout import Layout
from placer.spec.ranks import Ints

SLACK = 1 - 1e-9
"""Keeps rounding from lifting a bound over the value that it bounds."""
RECOMPUTE_FACTOR = 2
"""Recompute lengthens a layer's passes by less than this factor."""
NEVER_S = 1e30
"""Longer than any path, and still finite."""

Family = Literal["flat", "interleaved", "likely"]
"""Every split under 1F1B, every interleaved one, or the interleaved ones that are nearly even."""

FORWARD, BACKWARD, SAVED, DENSE, EXPERT = range(5)
"""The rows of a block's figures: its passes' times, its saved bytes and its trained parameters."""


class Stages(NamedTuple):
    """All that a price takes from the split of the layers. Lower bounds on these, marked as not
    `exact`, give a lower bound on it."""

    path_s: float
    """The critical path, with the traffic that even the best placement leaves exposed."""
    busy_s: float
    """The part of that in which the busiest rank works. It only tells compute from bubble."""
    first: Parameters
    """The first chunk's."""
    first_row: Parameters
    """The most in any rank's first chunk, or in its first that has layers: an empty chunk takes
    no time, and so hides nothing."""
    fullest: Parameters
    """The most on any rank."""
    exact: bool = True
    empty_rows: float = 0.0
    """The mean over ranks of the chunks that come before their first with layers."""

    @classmethod
    def of(
        cls,
        schedule: Schedule,
        chunks: list[Chunk],
        split: Sequence[int],
        path_s: float | None = None,
    ) -> "Stages":
        pp = schedule.pp
        if path_s is None:
            forward_s = np.array([chunk.waited_forward_s for chunk in chunks])
            total_s = np.array([chunk.total_s for chunk in chunks])
            path_s = float(schedule.critical_path_s(forward_s, total_s - forward_s))
        ranks = [chunks[rank::pp] for rank in range(pp)]
        busy_s = schedule.microbatches * max(sum(c.total_s for c in each) for each in ranks)
        filled = [next((n for n in range(r, len(split), pp) if split[n]), r) for r in range(pp)]
        first_row = _most([chunks[n].parameters for n in {*range(pp), *filled}])
        fullest = _most(list(map(parameters_of, ranks)))
        busy_s, empty_rows = min(busy_s, path_s), sum(n // pp for n in filled) / pp
        return cls(path_s, busy_s, chunks[0].parameters, first_row, fullest, True, empty_rows)


def _most(held: list[Parameters]) -> Parameters:
    dense = max(each.trained_dense for each in held)
    return Parameters.all_trained(dense, max(each.trained_expert for each in held))


class PathBound(NamedTuple):
    """At least this much of a step is passes through blocks."""

    total_s: float
    compute_s: float
    exposed_s: float
    hiding_s: float
    """The most compute that a mean rank's layers have in a step, for traffic to run beside."""

    def with_any_recompute(self) -> "PathBound":
        """Recomputing more only lengthens a path, but may double its traffic, or hide it."""
        compute_s = max(0.0, 2 * self.compute_s - self.total_s)
        return PathBound(self.total_s, compute_s, 0.0, RECOMPUTE_FACTOR * self.hiding_s)


class PathBounds:
    """Bounds on the critical path of a layout that is decided up to its kind of recompute. The
    model is taken to be its `typical` layers.

    A `vpp` of None stands for every interleaved schedule. `rank_s` is a bound, known from
    elsewhere, on a microbatch's time on the slowest rank."""

    def __init__(
        self, blocks: Blocks, layout: Layout, schedule: Callable[[int], Schedule], typical: Typical
    ) -> None:
        self.typical = typical
        self.blocks, self.stack, self.schedule = blocks, blocks.stack, schedule
        self.pp, self._flat = layout.pp, schedule(1)
        self.microbatches = self._flat.microbatches
        self.embedding, self.head = blocks.ends(layout.pp > 1)
        counts, full = self.stack.counts, layout.recompute == "full"
        self._plain = plain = {kind: blocks.layer(kind) for kind in counts}
        self._again = again = {kind: blocks.layer(kind, full) for kind in counts}
        # A share is at its extremes where each kind of layer is recomputed wholly or not at all.
        ends = [(self.embedding, 1), (self.head, 1)]
        picks = itertools.product(*({(plain[k], n), (again[k], n)} for k, n in counts.items()))
        passes_s = [
            (sum(n * b.compute_s for b, n in each), sum(n * b.total_s for b, n in each))
            for each in ([*pick, *ends] for pick in picks)
        ]
        self.total_s = min(total_s for _, total_s in passes_s)
        self._compute_shares = sorted(compute_s / total_s for compute_s, total_s in passes_s)
        most_s = sum(n * again[kind].compute_s for kind, n in counts.items())
        self._hiding_s = most_s * self.microbatches / self.pp
        self.layer_s = typical.least(lambda kind: plain[kind].total_s)
        self.any_layer_s = min(block.total_s for block in plain.values())
        fullest_s = typical.fullest(self.pp) * self.layer_s
        self.even_s = max(self.total_s / self.pp, fullest_s)
        """Some rank takes this long for each microbatch."""
        again_s = {kind: again[kind].total_s - plain[kind].total_s for kind in counts}
        self.again_s = (
            typical.least(again_s.__getitem__) if typical.is_mean else min(again_s.values())
        )
        """What recomputing a layer adds."""

    def of_schedule(self, rank_s: float, vpp: int | None, likely: bool = False) -> PathBound:
        """A `likely` path is a guess for nearly even splits, and no bound."""
        # The most chunks leave the least bubble.
        schedule = self._flat if vpp == 1 else self.schedule(vpp or len(self.stack.kinds) + 2)
        rank_s, total_s, pp = max(rank_s, self.even_s), self.total_s, self.pp
        if not likely:
            return self.parted(float(schedule.least_path_s(total_s, rank_s, self.any_layer_s)))
        chunk_s = max(self.typical.grain * self.layer_s, rank_s / schedule.vpp)
        path_s = likely_interleaved_path_s(pp, self.microbatches, total_s, rank_s, chunk_s)
        return self.parted(float(path_s))

    def parted(self, total_s: float) -> PathBound:
        """A path has compute and traffic in the shares that a pass through the model has."""
        shares = self._compute_shares
        exposed_s = total_s * max(0.0, SLACK - shares[-1])
        return PathBound(total_s, total_s * shares[0], exposed_s, self._hiding_s)

    @functools.cached_property
    def trained(self) -> tuple[float, float]:
        """A typical layer's dense and expert parameters."""
        least, plain = self.typical.least, self._plain
        dense = least(lambda kind: plain[kind].parameters.trained_dense)
        return dense, least(lambda kind: plain[kind].parameters.trained_expert)

    @functools.cached_property
    def sums(self) -> Floats:
        """The figures of the first 0, 1, ... layers: as they are, and recomputed."""
        each = np.array([list(map(_figures, by.values())) for by in (self._plain, self._again)])
        layers = each[:, self.stack.kind_numbers].transpose(0, 2, 1)
        return np.concatenate([np.zeros((2, 5, 1)), layers.cumsum(axis=2)], axis=2)

    def end_sums(self, recomputed: int = 0) -> Floats:
        """The figures of the embedding and of the head, as two columns."""
        return np.array(list(map(_figures, self.blocks.ends(self.pp > 1, recomputed)))).T

    def between(self, start: Ints, end: Ints, recomputed: int) -> Floats:
        """The figures of each run of layers, whose first `recomputed` are."""
        plain, again = self.sums
        if not recomputed:
            return np.asarray(plain[:, end] - plain[:, start])
        turn = np.minimum(start + recomputed, end)
        return np.asarray(again[:, turn] - again[:, start] + plain[:, end] - plain[:, turn])


def _figures(block: Block) -> tuple[float, ...]:
    held, forward_s = block.parameters, block.waited_forward_s
    times_s = forward_s, block.total_s - forward_s
    return *times_s, block.saved_bytes, held.trained_dense, held.trained_expert
