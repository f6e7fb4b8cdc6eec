"""Many splits of the layers over a pipeline's chunks at once: their paths, memory and bounds."""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from placer.cost.memory import Capacity
from placer.cost.pipeline import BACKWARD, DENSE, EXPERT, FORWARD, SAVED, SLACK, Stages
from placer.cost.schedule import TAPERED_SHARE, Floats, Interleaved, OneFOneB, Schedule
from placer.cost.state import Parameters
from placer.spec.ranks import Ints

Bools = NDArray[np.bool_]


class Weighed(NamedTuple):
    """Splits, with a column for each. A price never falls as any of these rises."""

    forward_s: Floats
    backward_s: Floats
    """A row for each chunk."""
    parameters: Floats
    """`Stages.empty_rows`. Then rows of dense and of expert parameters: in the first chunk, in the
    first row's largest chunk, and in the rest of the fullest rank."""
    may_fit: Bools
    """False is certain. True is to be confirmed by `Footprint`."""


class Splits(ABC):
    """Every split of a layout that is decided up to its schedule, in which each chunk recomputes
    from `fewest` to `most` of its layers. A split is a column of the layers before each cut."""

    def __init__(self, capacity: Capacity, schedule: Schedule, fewest: int, most: int) -> None:
        self.capacity, self.paths, self.schedule = capacity, capacity.paths, schedule
        self.fewest, self.most, self.stack = fewest, most, capacity.paths.stack
        self.pp, self.vpp, self.layers = schedule.pp, schedule.vpp, len(self.stack.kinds)
        self.chunks, self.typical = self.pp * self.vpp, capacity.paths.typical
        self._room_bytes = np.array(capacity.room_bytes) / SLACK

    @staticmethod
    def of(
        capacity: Capacity, schedule: Schedule, fewest: int, most: int, near_even: bool = False
    ) -> "Splits":
        kind = NearEvenSplits if near_even else InterleavedSplits
        return (FlatSplits if isinstance(schedule, OneFOneB) else kind)(
            capacity, schedule, fewest, most
        )

    @property
    @abstractmethod
    def least_path_s(self) -> float:
        """A lower bound on the critical path of those that fit. It is infinite if none does."""

    @abstractmethod
    def may_finish(
        self, chunk: int, start: Ints, end: Ints, loads_s: Floats, most_s: float
    ) -> Bools:
        """False where no split with a path of `most_s` gives a chunk these layers. `loads_s` has a
        row for each rank: its time with the chunks up to this one."""

    @abstractmethod
    def likely_path_s(self, chunk_s: Floats) -> Floats:
        """A quick guess at each split's critical path, which is seldom above it by much."""

    def weigh(self, cuts: Ints, count: int) -> Weighed:
        """`count` is how many layers each chunk recomputes."""
        paths, rows = self.paths, (self.vpp, self.pp, -1)
        sums = paths.between(cuts[:-1], cuts[1:], count)
        held_bytes = self._held_bytes(cuts[:-1], cuts[1:], sums[SAVED], self._waiting[:, None])
        may_fit = (held_bytes.reshape(rows).sum(axis=0) <= self._room_bytes[:, None]).all(axis=0)
        ends = paths.end_sums(count)
        sums[:, 0] += ends[:, :1]
        sums[:, -1] += ends[:, 1:]
        filled = (np.diff(cuts, axis=0).reshape(rows) > 0).argmax(axis=0)[None]
        parameters = [filled[0].mean(axis=0)]
        for by_row in (sums[DENSE].reshape(rows), sums[EXPERT].reshape(rows)):
            opening = np.maximum(by_row[:1], np.take_along_axis(by_row, filled, 0))
            first_row, fullest = opening.max(axis=(0, 1)), by_row.sum(axis=0).max(axis=0)
            # Interleaved, later rows have a window of their own, which a lighter first row fills.
            parameters += by_row[0, 0], first_row, fullest - first_row * (self.vpp > 1)
        may_fit &= self.stack.may_start[cuts].all(axis=0)
        return Weighed(sums[FORWARD], sums[BACKWARD], np.array(parameters), may_fit)

    def chunk_load(self, chunk: int, start: Ints, end: Ints) -> tuple[Floats, Floats]:
        """The least time of a chunk's layers, and the least share of its rank's room they take."""
        quickest, leanest = (self.paths.between(start, end, n) for n in (self.fewest, self.most))
        held_bytes = self._held_bytes(start, end, leanest[SAVED], self._waiting[chunk])
        room_bytes = max(1.0, self._room_bytes[chunk % self.pp])
        return quickest[FORWARD] + quickest[BACKWARD], held_bytes / room_bytes

    @property
    def least_stages(self) -> Stages:
        """No split that fits has less of anything."""
        paths, each, typical = self.paths, self.paths.trained, self.typical.layers
        fullest = [self._least_fullest(*pair) for pair in zip((DENSE, EXPERT), each, strict=True)]
        # The first chunk holds what the others cannot, and under 1F1B without a pipeline, all.
        first = paths.between(np.array(0), np.array(self.layers * (self.chunks == 1)), 0)
        first = first + paths.end_sums() @ [1, self.chunks == 1]
        least = Parameters.all_trained(float(first[DENSE]), float(first[EXPERT]))
        # Some rank's layers begin with a main one, unless the others could open every such rank.
        if (self.layers - typical) * self.capacity.most_layers >= typical:
            each = 0, 0
        first_row = Parameters.all_trained(*np.maximum(first[[DENSE, EXPERT]], each).tolist())
        return Stages(
            self.least_path_s, 0.0, least, first_row, Parameters.all_trained(*fullest), False
        )

    def _least_fullest(self, row: int, main_layer: float) -> float:
        """The least that the fullest rank has of one kind of parameter."""
        ends = np.zeros(self.pp)
        np.add.at(ends, [0, -1], self.paths.end_sums()[row])
        mean = (self.paths.sums[0, row, -1] + ends.sum()) / self.pp
        layers = self.typical.layers
        counts = np.arange(1, min(layers, -(-layers // max(1, self.pp - 2))) + 1)
        # Each layer in turn goes to the rank that then has the least.
        dealt = np.partition((ends[:, None] + counts * main_layer).ravel(), layers - 1)[layers - 1]
        return float(max(mean, ends.max(), dealt))

    @cached_property
    def _waiting(self) -> Ints:
        """Each chunk's microbatches in flight when its rank's warm-up ends."""
        by_rank = map(self.schedule.in_flight_by_chunk, range(self.pp))
        return np.array(
            [[n for n, rows in each for _ in range(rows)] for each in by_rank]
        ).T.ravel()

    def _held_bytes(
        self, start: Ints, end: Ints, saved_bytes: Floats | float, waiting: Ints | int
    ) -> Floats:
        state_bytes = self.capacity.state_sums
        return np.asarray(state_bytes[end] - state_bytes[start] + waiting * saved_bytes)


class _Table(NamedTuple):
    """For one rank: each layer at which it may start, and for each, a bound for each end."""

    starts: Ints
    ends: Ints
    bounds_s: Floats
    """On the paths that stay on this rank or on a later one."""


class FlatSplits(Splits):
    """A stage's bound depends only on where it starts and ends, so a dynamic programme over the
    cuts finds the split whose worst stage is best, whatever the layers are like."""

    schedule: OneFOneB

    @cached_property
    def least_path_s(self) -> float:
        return float(self.tables[0].bounds_s.min())

    @cached_property
    def tables(self) -> list[_Table]:
        size = self.typical.fullest(self.pp) + 1 + self.layers - self.typical.layers
        while True:
            tables = self._tables(size := min(size, self.layers))
            if size == self.layers or tables[0].bounds_s.min() <= self._larger_s(size):
                return tables
            size += 1 + size // 2

    def may_finish(
        self, chunk: int, start: Ints, end: Ints, loads_s: Floats, most_s: float
    ) -> Bools:
        if not chunk:
            sizes = range(1, self.layers + 1)
            size = next((n for n in sizes if self._larger_s(n) > most_s), self.layers)
            self._within = self._tables(max(size, -(-self.layers // self.pp)))
        starts, ends, bounds_s = self._within[chunk]
        row, count = start - starts[0], end - start
        listed = (row >= 0) & (row < len(starts)) & (count < ends.shape[1])
        return np.asarray(listed & (bounds_s[row * listed, count * listed] <= most_s))

    def likely_path_s(self, chunk_s: Floats) -> Floats:
        return self.schedule.split_bound_s(chunk_s)

    def _larger_s(self, size: int) -> float:
        """A bound on the splits in which some stage has more than `size` layers."""
        if size >= self.layers:
            return math.inf
        start = np.arange(self.layers - size)
        own_s, share = self.chunk_load(self.pp - 1, start, start + size + 1)
        if share.min() * self._room_bytes[-1] > self._room_bytes.max():
            return math.inf
        return float(self.schedule.least_path_s(self.paths.total_s, own_s.min(), 0.0))

    def _tables(self, size: int) -> list[_Table]:
        """For the splits in which no stage has more than `size` layers."""
        paths, layers, pp = self.paths, self.layers, self.pp
        start = np.arange(layers + 1)[:, None]
        end = np.minimum(start + np.arange(size + 1), layers)
        quickest, leanest = (paths.between(start, end, n) for n in (self.fewest, self.most))
        own_s, state_bytes = (
            quickest[FORWARD] + quickest[BACKWARD],
            self._held_bytes(start, end, 0, 0),
        )
        legal = (end - start == np.arange(size + 1)) & self.stack.may_start[end]
        # Other stages recompute at least this share of their layers.
        share, times_s = (
            min(1.0, self.fewest / size),
            paths.sums[:, [FORWARD, BACKWARD]].sum(axis=1),
        )
        through_s = (
            times_s[0] + np.minimum(times_s[1] - times_s[0], start.T * paths.again_s)[0] * share
        )
        embedding_s, head_s = paths.embedding.total_s, paths.head.total_s
        later_s, tables = np.where(start[:, 0] == layers, 0.0, math.inf), []
        for rank in reversed(range(pp)):
            rows = slice(max(0, layers - (pp - rank) * size), min(layers, rank * size) + 1)
            first, last, ends = rank == 0, rank == pp - 1, end[rows]
            bounds_s = self.schedule.stage_bound_s(
                np.array(rank),
                through_s[start[rows]] + (0 if first else embedding_s),
                own_s[rows] + first * embedding_s + last * head_s,
                through_s[-1] - through_s[ends] + (0 if last else head_s),
            )
            held_bytes = state_bytes[rows] + self._waiting[rank] * leanest[SAVED, rows]
            allowed = legal[rows] & (held_bytes <= self._room_bytes[rank])
            allowed[:, 0] &= first or last
            bounds_s = np.where(allowed, np.maximum(bounds_s, later_s[ends]), math.inf)
            later_s = np.full(layers + 1, math.inf)
            later_s[rows] = bounds_s.min(axis=1)
            tables.append(_Table(start[rows, 0], ends, bounds_s))
        return tables[::-1]


class _Layer(NamedTuple):
    """What is taken for each of these `layers`."""

    layers: int
    time_s: float
    again_s: float
    state_bytes: float
    saved_bytes: float
    kept_bytes: float


class InterleavedSplits(Splits):
    """A rank's bound depends on how many layers it holds, and on the largest chunk. Since it rises
    with the layers, the best loads are the cheapest entries of a table of ranks and layers."""

    schedule: Interleaved
    larger_chunks: tuple[tuple[int, int], ...] = ((0, 0), (1, 1), (2, 3), (4, 1 << 20))
    """The largest chunk is bounded in ranges, of so many grains above the least that it can be."""

    @cached_property
    def least_path_s(self) -> float:
        paths, layers, grain = self.paths, self.typical.layers, self.typical.grain
        bounds_s = self._bounds_s(self._main_layer, self.layers - layers)[..., grain - 1 :: grain]
        layers //= grain
        if bounds_s[0].size < layers:
            return math.inf
        dealt_s = np.partition(bounds_s.reshape(len(bounds_s), -1), layers - 1)[:, layers - 1]
        least_s = self.schedule.least_path_s(paths.total_s, self.capacity.rank_s, paths.any_layer_s)
        return float(max(least_s, dealt_s.min()))

    def loads(self, leading_apart: bool) -> Ints | None:
        """Layers for each rank that are likely to be quick and to fit, if any. They count either
        the main layers, with the rest on the first rank; or all layers, as if alike."""
        paths, layer = self.paths, self._main_layer
        others = np.array(self.stack.leading_layers if leading_apart else self.layers)
        quick, lean = (paths.between(np.array(0), others, n) for n in (0, self.layers))
        state_bytes, time_s = self.capacity.state_sums[others], quick[FORWARD] + quick[BACKWARD]
        if leading_apart:
            saved_bytes = self._waiting[0] * (lean if self.most else quick)[SAVED]
            bounds_s = self._bounds_s(layer, 0, time_s, state_bytes + saved_bytes)
        else:
            again_s = lean[FORWARD] + lean[BACKWARD] - time_s
            sums = (time_s, again_s, state_bytes, quick[SAVED], lean[SAVED])
            layer = _Layer(self.layers, *(float(each) / self.layers for each in sums))
            bounds_s = self._bounds_s(layer, 0)
        # Of equal loads, those on early ranks wait least for the pipeline to fill.
        bounds_s = bounds_s + np.arange(self.pp)[:, None] * layer.time_s / 2
        for table_s in bounds_s:
            cheapest = np.argsort(table_s, axis=None, kind="stable")[: layer.layers]
            if len(cheapest) == layer.layers and table_s.flat[cheapest[-1]] < math.inf:
                return np.bincount(cheapest // table_s.shape[1], minlength=self.pp)
        return None

    def may_finish(
        self, chunk: int, start: Ints, end: Ints, loads_s: Floats, most_s: float
    ) -> Bools:
        paths, pp, m = self.paths, self.pp, self.schedule.microbatches
        own_s, rank = self.chunk_load(chunk, start, end)[0], np.array(chunk % pp)
        in_last_row = chunk >= self.chunks - pp
        own_s = own_s + paths.head.total_s * (chunk == self.chunks - 1)
        bubble_s = self.schedule.bubble_s(rank, own_s * in_last_row, own_s / 2, own_s)
        within = self.schedule.rank_bound_s(paths.total_s, loads_s[rank], bubble_s) <= most_s
        # The ranks that have a chunk to come must have time for the layers that are left.
        cap_s = min(most_s / m, (most_s - paths.total_s) / (m - pp) if m > pp else math.inf)
        spare_s = cap_s / SLACK - loads_s[chunk % pp + 1 if in_last_row else 0 :]
        left_s = paths.sums[0, [FORWARD, BACKWARD]].sum(axis=0)
        within &= spare_s.sum(axis=0) >= left_s[-1] - left_s[end]
        within &= np.floor(spare_s / paths.any_layer_s).sum(axis=0) >= self.layers - end
        return np.asarray(within)

    def likely_path_s(self, chunk_s: Floats) -> Floats:
        rows_s, ranks = chunk_s.reshape(self.vpp, self.pp, -1), np.arange(self.pp)[:, None]
        own_s = rows_s.sum(axis=0)
        likely_s = (self.schedule.microbatches + ranks / self.vpp) * own_s
        return np.asarray(np.maximum(likely_s.max(axis=0), self.schedule.split_bound_s(chunk_s)))

    @cached_property
    def _main_layer(self) -> _Layer:
        paths, held = self.paths, self.capacity
        sizes = (held.state_bytes, held.saved_bytes, held.kept_bytes)
        return _Layer(self.typical.layers, paths.layer_s, paths.again_s, *sizes)

    def _bounds_s(
        self, layer: _Layer, others: int, first_s: float = 0.0, first_bytes: float = 0.0
    ) -> Floats:
        """For each range of the largest chunk's layers, each rank, and 1, 2, ... layers on it: a
        bound on the path. `others` layers weigh nothing, but may be those that are recomputed."""
        paths, pp, vpp = self.paths, self.pp, self.vpp
        above = self.typical.grain * np.array(self.larger_chunks).T[..., None, None]
        low, high = self.typical.fullest(self.chunks, layer.layers) + above
        high = np.minimum(high, np.maximum(layer.layers, low))
        rank = np.arange(pp)[:, None]
        held = np.arange(1, min(layer.layers, self.capacity.most_layers) + 1)

        # The least that is in flight: layers go first to the chunks with the fewest microbatches.
        groups = np.array([self.schedule.in_flight_by_chunk(r)[::-1] for r in range(pp)])
        waiting, places = groups.T[0, :, None, :, None], groups.T[1, :, None, :, None] * high
        filled = np.cumsum(places, axis=0) - places
        room_bytes = (
            self._room_bytes[:, None] - (rank == 0) * first_bytes - held * layer.state_bytes
        )
        kept_bytes = layer.kept_bytes if self.most else 0.0
        room_bytes = room_bytes - kept_bytes * (waiting * np.clip(held - filled, 0, places)).sum(0)
        # The same order gives the most layers that need no recompute.
        passes = room_bytes / max(layer.saved_bytes - kept_bytes, 1.0)
        used = np.cumsum(waiting * places, axis=0) - waiting * places
        whole = np.clip((passes - used) / np.maximum(waiting, 1e-9), 0, places).sum(axis=0)
        needed = held - np.minimum(held, np.floor(whole))
        fits = (room_bytes >= 0) & (needed <= vpp * self.most) & (held <= vpp * high)

        def recomputed(layers: Ints | int) -> Ints:
            """The fewest: as many chunks as can be are full."""
            full, rest = np.divmod(layers, high)
            count = np.minimum(self.fewest, high) * full + np.minimum(self.fewest, rest)
            return np.asarray(np.maximum(count - others, 0))

        own_s = held * layer.time_s + np.maximum(needed, recomputed(held)) * layer.again_s
        head_s = (rank == pp - 1) * paths.head.total_s
        own_s = own_s + head_s + (rank == 0) * (paths.embedding.total_s + first_s)
        total_s = paths.total_s + recomputed(layer.layers) * layer.again_s
        return np.asarray(
            np.where(
                fits, self._paths_s(layer, others, held, (low, high), own_s, total_s), math.inf
            )
        )

    def _paths_s(
        self,
        layer: _Layer,
        others: int,
        held: Ints,
        largest: tuple[Ints, Ints],
        own_s: Floats,
        total_s: Floats,
    ) -> Floats:
        """The table's entries, from each rank's time for a microbatch and the whole model's."""
        (low, high), vpp, rank = largest, self.vpp, np.arange(self.pp)[:, None]
        head_s = (rank == self.pp - 1) * self.paths.head.total_s
        # The last chunk's layers trade one path against another, and are best near this count.
        turn = np.floor((held - (vpp - 1) * head_s / layer.time_s * 2) / (2 * vpp - 1))
        last = np.maximum(turn + np.arange(-1, 3)[:, None, None, None], held - (vpp - 1) * high)
        last = np.clip(last, 0, held)
        other = np.ceil((held - last) / (vpp - 1))
        last_s, other_s, largest_s = (
            n * layer.time_s + np.maximum(np.minimum(n, self.fewest) - others, 0) * layer.again_s
            for n in (last, other, low)
        )
        bubble_s = self.schedule.bubble_s(rank, last_s + head_s, other_s, largest_s).min(axis=0)
        return self.schedule.rank_bound_s(total_s, own_s, bubble_s)


class NearEvenSplits(InterleavedSplits):
    """Those whose chunks are nearly even. Its figures are guesses at their best, not bounds."""

    larger_chunks = ((0, 0),)

    def _paths_s(
        self,
        layer: _Layer,
        others: int,
        held: Ints,
        largest: tuple[Ints, Ints],
        own_s: Floats,
        total_s: Floats,
    ) -> Floats:
        waited = np.arange(self.pp)[:, None] * TAPERED_SHARE / self.vpp
        return np.asarray((self.schedule.microbatches + waited) * own_s)
