"""Pipeline schedules in closed form: the order of passes, what is in flight, the critical path."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

Passes = list[tuple[float, int | None]]
"""Pairs of a forward and a backward pass, as (how many, through which chunk). None stands for
the slowest run of layers in any chunk, without the embedding or the head."""


class CriticalPath(NamedTuple):
    busy: Passes
    """What the busiest rank runs."""
    idle: Passes
    """What it waits for: the bubble."""


@dataclass(frozen=True, slots=True)
class Schedule(ABC):
    pp: int
    vpp: int
    microbatches: int
    ep_overlap: bool = False

    @abstractmethod
    def warmup_forwards(self, rank: int) -> int:
        """The forward passes that a rank runs before it alternates with backward ones."""

    @abstractmethod
    def critical_path(self, chunk_s: Sequence[float], slowest_layers_s: float) -> CriticalPath:
        """The passes that set a step's length, given each chunk's time in model order."""

    @abstractmethod
    def least_path_s(self, total_s: float, rank_s: float, layers_s: float) -> float:
        """A lower bound on the critical path, if a microbatch takes at least `total_s` through the
        model, `rank_s` on some rank, and `layers_s` through some chunk's layers."""

    @property
    @abstractmethod
    def paced_passes(self) -> int:
        """The pairs of passes on the critical path that take as long as the slowest chunk."""

    @property
    @abstractmethod
    def sends(self) -> tuple[int, int]:
        """The sends on the critical path that block, and those that can run beside a pass."""

    @property
    def unpaired_share(self) -> float:
        """The critical path's share of warm-up and flush passes, with no opposite pass beside."""
        return min(1.0, self.vpp * self.pp / (self.microbatches * self.vpp + self.pp - 1))

    def pass_order(self, rank: int) -> list[tuple[bool, int, int]]:
        """A rank's passes as (backward, microbatch, chunk). Forward passes take its chunks in turn,
        pp microbatches at a time, and backward passes take them in reverse."""
        pp, vpp, microbatches = self.pp, self.vpp, self.microbatches
        turns = [
            (microbatch, row)
            for first in range(0, microbatches, pp)
            for row in range(vpp)
            for microbatch in range(first, min(first + pp, microbatches))
        ]
        forwards = [(False, microbatch, row * pp + rank) for microbatch, row in turns]
        backwards = [(True, microbatch, (vpp - 1 - row) * pp + rank) for microbatch, row in turns]
        warmup = min(len(turns), self.warmup_forwards(rank))
        steady = [each for pair in zip(forwards[warmup:], backwards, strict=False) for each in pair]
        return forwards[:warmup] + steady + backwards[len(turns) - warmup :]

    def in_flight(self, rank: int) -> int:
        """The most forward passes that wait for their backward pass on a rank."""
        # The steady phase runs one more forward pass before each backward one.
        return min(self.warmup_forwards(rank) + 1, self.microbatches * self.vpp)

    def in_flight_by_chunk(self, rank: int) -> list[tuple[int, int]]:
        """When a rank's warm-up ends: (microbatches in flight, chunks with that many), in order."""
        pp, vpp = self.pp, self.vpp
        rounds, rest = divmod(self.in_flight(rank), pp * vpp)
        ahead, part = divmod(rest, pp)
        return [(pp * (rounds + 1), ahead), (pp * rounds + part, 1), (pp * rounds, vpp - ahead - 1)]

    def peak_saved_bytes(self, rank: int, chunk_bytes: Sequence[float]) -> float:
        """The most activations that a rank holds, if a pass through each chunk saves this much."""
        pp, vpp, held = self.pp, self.vpp, self.in_flight(rank)
        if min(chunk_bytes) == max(chunk_bytes):
            return held * chunk_bytes[0]
        ahead = [0.0, *itertools.accumulate(chunk_bytes)]
        behind = [0.0, *itertools.accumulate(reversed(chunk_bytes))]

        def after(sums: list[float], passes: int) -> float:
            rounds, rest = divmod(passes, pp * vpp)
            chunk, part = divmod(rest, pp)
            return pp * (rounds * sums[-1] + sums[chunk]) + part * (sums[chunk + 1] - sums[chunk])

        # The total changes slope only where either side moves on to another chunk.
        last = min(self.microbatches * vpp - held, pp * vpp)
        turns = {last, *range(0, last, pp), *range(-held % pp, last, pp)}
        return max(after(ahead, held + done) - after(behind, done) for done in turns)


class OneFOneB(Schedule):
    """1F1B, with one chunk on each rank."""

    def warmup_forwards(self, rank: int) -> int:
        return self.pp - rank - 1

    def critical_path(self, chunk_s: Sequence[float], slowest_layers_s: float) -> CriticalPath:
        # The slowest stage runs every microbatch, and waits while one passes through the others.
        slowest = max(range(self.pp), key=chunk_s.__getitem__)
        others: Passes = [(1.0, chunk) for chunk in range(self.pp) if chunk != slowest]
        return CriticalPath([(self.microbatches, slowest)], others)

    def least_path_s(self, total_s: float, rank_s: float, layers_s: float) -> float:
        rank_s = max(rank_s, layers_s)
        return (self.microbatches - 1) * rank_s + max(total_s, rank_s)

    @property
    def paced_passes(self) -> int:
        return self.microbatches

    @property
    def sends(self) -> tuple[int, int]:
        return 2 * (self.pp - 1) + min(self.pp - 1, 2) * (self.microbatches - 1), 0


class Interleaved(Schedule):
    """1F1B over a virtual pipeline: chunk i runs on rank i % pp."""

    def warmup_forwards(self, rank: int) -> int:
        # With EP overlap a forward pass runs beside a backward one, so it starts one pass sooner.
        return 2 * (self.pp - rank - 1) + (self.vpp - 1) * self.pp + self.ep_overlap

    def critical_path(self, chunk_s: Sequence[float], slowest_layers_s: float) -> CriticalPath:
        # Ranks advance in lock-step, at the pace of the slowest layers. An end that is slower
        # still adds its excess.
        slow_ends = [end for end in (0, len(chunk_s) - 1) if chunk_s[end] > slowest_layers_s]
        busy: Passes = [(self.microbatches, end) for end in slow_ends]
        busy.append((self.microbatches * (self.vpp - len(slow_ends)), None))
        return CriticalPath(busy, [(self.pp - 1, None)])

    def least_path_s(self, total_s: float, rank_s: float, layers_s: float) -> float:
        return self.microbatches * max(rank_s, self.vpp * layers_s) + (self.pp - 1) * layers_s

    @property
    def paced_passes(self) -> int:
        return self.microbatches * self.vpp + self.pp - 1

    @property
    def sends(self) -> tuple[int, int]:
        pp, vpp = self.pp, self.vpp
        return 2 * (vpp * pp - 1), 2 * max(0, self.microbatches * vpp - (vpp - 1) * pp - 1)


SCHEDULES = (OneFOneB, Interleaved)
