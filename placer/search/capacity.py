"""How many main layers each pipeline rank has room for. Other layers are taken to weigh nothing."""

import functools
import math

from placer.cost.blocks import Blocks
from placer.cost.memory import Footprint
from placer.cost.schedule import in_flight
from placer.search.timing import Timing

NEWTON_STEPS = 3
ROUNDING = 1e-9


class Capacity:
    """For a layout decided up to its sharding and its kind of recompute."""

    def __init__(self, timing: Timing, footprint: Footprint, blocks: Blocks) -> None:
        """`blocks` may be leaner than those timed, so as to stand for several sets of modules."""
        self.timing, self.footprint = timing, footprint
        main, full = timing.cost.main_kinds, footprint.layout.recompute == "full"
        self.state_bytes = sum(footprint.state(*blocks.layer(main[0]).share))
        self.saved_bytes = min(blocks.layer(kind).saved_bytes for kind in main)
        self.kept_bytes = min(blocks.layer(kind, full).saved_bytes for kind in main)
        """What a recomputed layer saves."""
        self.room_bytes = self._room_bytes(blocks)
        """On each rank, for layers."""

    @functools.cached_property
    def rank_s(self) -> float:
        """The least time for a microbatch on the slowest rank, at which all layers find room, if
        they may be split in fractions. It is infinite where they never do."""
        timing, limits = self.timing, self._limits
        if min(self.room_bytes) < 0 or sum(most for *_, most in limits) < timing.cost.main_layers:
            return math.inf
        # Capacity is concave in the time allowed, so each Newton step is still a lower bound.
        rank_s = timing.even_s
        for _ in range(NEWTON_STEPS):
            held = slope = 0.0
            for rank, (base, rate, most) in enumerate(limits):
                time_s = rank_s - (timing.head.total_s if rank == timing.pp - 1 else 0)
                count, gain = min(
                    (time_s / timing.layer_s, 1 / timing.layer_s),
                    (base + rate * time_s, rate),
                    (most, 0),
                )
                held, slope = held + count, slope + gain
            if held + ROUNDING >= timing.cost.main_layers or not slope:
                break
            rank_s += (timing.cost.main_layers - held) / slope
        return rank_s

    @property
    def most_layers(self) -> int:
        """On any one rank."""
        return max(most for *_, most in self._limits)

    def holds(self, vpp: int, pace: int, recomputed: int) -> bool:
        """Whether all find room in chunks of at most `pace`, whose first `recomputed` are."""
        again = min(pace, recomputed)
        slots = ((self.kept_bytes, again), (self.saved_bytes, pace - again))
        held = 0
        for rank, room_bytes in enumerate(self.room_bytes):
            # Filling the lightest places first holds the most.
            for layer_bytes, places in sorted(
                (self.state_bytes + waiting * saved_bytes, chunks * layers)
                for waiting, chunks in self.waiting(vpp, rank)
                for saved_bytes, layers in slots
                if chunks * layers
            ):
                taken = min(places, math.floor(room_bytes / layer_bytes + ROUNDING))
                held, room_bytes = held + taken, room_bytes - taken * layer_bytes
        return held >= self.timing.cost.main_layers

    def waiting(self, vpp: int, rank: int) -> list[tuple[int, int]]:
        """When a rank's warm-up ends: (microbatches in flight, chunks with that many), in order."""
        pp, footprint = self.timing.pp, self.footprint
        passes = in_flight(pp, vpp, footprint.microbatches, rank, footprint.layout.ep_overlap)
        rounds, rest = divmod(passes, pp * vpp)
        ahead, part = divmod(rest, pp)
        return [(pp * (rounds + 1), ahead), (pp * rounds + part, 1), (pp * rounds, vpp - ahead - 1)]

    @functools.cached_property
    def _limits(self) -> list[tuple[float, float, int]]:
        """A rank holds at most `base + rate * time_s` layers when it spends spare time on
        recompute, and at most the last figure whatever the time and the schedule."""
        timing, limits = self.timing, []
        for rank, room_bytes in enumerate(self.room_bytes):
            waiting = min(timing.pp - rank, timing.microbatches)
            whole_bytes = self.state_bytes + waiting * self.saved_bytes
            freed_bytes = waiting * (self.saved_bytes - self.kept_bytes)
            bytes_per_s = freed_bytes / timing.again_s if freed_bytes else 0.0
            weight = whole_bytes + timing.layer_s * bytes_per_s
            most = math.floor(room_bytes / (whole_bytes - freed_bytes) + ROUNDING)
            limits.append((room_bytes / weight, bytes_per_s / weight, most))
        return limits

    def _room_bytes(self, blocks: Blocks) -> list[float]:
        timing, footprint = self.timing, self.footprint
        free_bytes = timing.cost.limit_bytes - footprint.buffer_bytes - footprint.backward_bytes
        room = [free_bytes] * timing.pp
        # Each end's table is in 16 bits, which some quantized weights exceed.
        spare_bytes = footprint.table * max(0.0, footprint.sizes.weight - 2)
        room[0] -= sum(footprint.state(*timing.embedding.share)) - spare_bytes
        head = blocks.ends(timing.pp > 1)[1]
        room[-1] -= sum(footprint.state(*head.share)) - spare_bytes + head.saved_bytes
        room[-1] -= max(0.0, timing.blocks.logit_bytes - footprint.backward_bytes)
        return room
