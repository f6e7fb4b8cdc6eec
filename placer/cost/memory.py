"""Peak memory, pipeline rank by pipeline rank, and the most layers that a rank can hold."""

import functools
import math
from typing import NamedTuple

import numpy as np

from placer.cost.blocks import ends
from placer.cost.chunks import Blocks, Chunk, parameters_of
from placer.cost.operations import Operations
from placer.cost.pipeline import Family, PathBounds
from placer.cost.schedule import Floats, Schedule, likely_in_flight
from placer.cost.state import ParameterBytes, Parameters
from placer.spec.layout import Layout
from placer.spec.profile import Profile
from placer.spec.units import GIB, MIB

BACKWARD_SHARE = 0.5
"""The gradients alive inside a layer's backward pass, over what the layer saved: a gated MLP's
three tensors."""
GATHER_BUFFERS, SCATTER_BUFFERS, OVERLAP_STREAMS = 8, 4, 3
"""Whole-sequence activations, and GEMM streams, that Transformer Engine's `initialize_ub` sets up
for tensor-parallel overlap."""
TORCH_WORKSPACE_BYTES = 2 * 32 * MIB
"""PyTorch's cuBLAS workspace, for the forward and for the backward thread."""
GATHERED_LAYERS = 2
"""FSDP holds the layer that runs and the one that it prefetches."""
NEWTON_STEPS = 3
ROUNDING = 1e-9


class RankBytes(NamedTuple):
    weights: float
    gradients: float
    optimizer: float
    activations: float
    workspace: float


def limit_bytes(profile: Profile) -> float:
    """What is left for tensors after the driver, the runtime and the allocator's slack."""
    gpu, tuning = profile.gpu, profile.tuning
    free_bytes = (gpu.memory_mib - gpu.reserved_mib) * MIB - tuning.runtime_gib * GIB
    return free_bytes / (1 + tuning.fragmentation)


def least_buffer_bytes(ops: Operations) -> float:
    """What every rank holds between steps, whatever its layers and its pipeline."""
    layout, size = ops.layout, TORCH_WORKSPACE_BYTES + float(ops.kernels.gemm_workspace_bytes)
    whole_bytes = ops.hidden_bytes * layout.tp
    if layout.sequence_parallel:
        size += whole_bytes  # Megatron's global buffer, into which the head's input is gathered.
    if layout.tp_overlap:
        size += whole_bytes * (GATHER_BUFFERS * ops.kernels.operand_bytes / 2 + SCATTER_BUFFERS)
        size += OVERLAP_STREAMS * ops.kernels.gemm_workspace_bytes
    return size


class Footprint:
    """What a layout's ranks hold, whichever layers each is given."""

    def __init__(
        self,
        layout: Layout,
        schedule: Schedule,
        sizes: ParameterBytes,
        blocks: Blocks,
        unrecomputed: Blocks,
    ) -> None:
        self.layout, self.schedule, self.sizes, self._blocks = layout, schedule, sizes, blocks
        ops, kinds = blocks.ops, blocks.stack.counts
        self.table = ops.vocab // layout.tp * ops.model.hidden
        self.trained_table = 0 if ops.frozen else self.table
        self._tables = 1 if ops.model.tied_embeddings else 2
        layers = [blocks.layer(kind) for kind in kinds]
        whole_bytes = max(unrecomputed.layer(kind).saved_bytes for kind in kinds)
        kept_bytes = 0 if layout.recompute == "full" else max(x.saved_bytes for x in layers)
        self.backward_bytes = (1 + BACKWARD_SHARE) * whole_bytes - kept_bytes
        """What one layer's backward pass adds: its gradients, and what it recomputes."""
        self.buffer_bytes = least_buffer_bytes(ops) + blocks.buffer_bytes
        """What every rank holds between steps, beside its state."""
        # An activation and a gradient may be on their way in while a pass runs.
        self.buffer_bytes += 2 * ops.residual_bytes if layout.pp > 1 else 0.0
        self.first_bytes = self.last_bytes = 0.0
        """What the first and the last rank hold beyond that."""

        # A weight's gradient is made in 16 bits and then freed. If accumulation is fused, autograd
        # is given a placeholder instead, and one of each shape is kept for good.
        weights, fsdp = blocks.distinct_weights, layout.sharding == "fsdp"
        fused = ops.training.fused_grad_accumulation and not fsdp
        if fused:
            main = max(weights[kind] for kind in blocks.stack.main_kinds)
            self.buffer_bytes += 2 * main
            self.first_bytes = 2 * (max(weights.values()) - main)
        else:
            self.backward_bytes += 2 * max(weights.values())
        if fused and ops.software.keeps_head_gradient:
            self.last_bytes = 2 * self.trained_table
        in_loss_bytes, in_head_bytes = ends.loss_bytes(ops)
        in_head_bytes += 2 * self.trained_table - self.last_bytes
        self.loss_bytes = max(in_loss_bytes, in_head_bytes)
        """The peak from the logits to the output layer's backward pass."""
        if fsdp:
            unit = GATHERED_LAYERS * max(layer.parameters.held for layer in layers)
            gathered_bytes = 2 if ops.frozen else 2 + sizes.gradient
            self.buffer_bytes += (unit + self._tables * self.table) * gathered_bytes

    def state(self, held: Parameters, tables: int = 0) -> tuple[float, float, float]:
        """Weights, gradients and optimizer state. The vocabulary's `tables` stay in 16 bits, and
        under Adam."""
        sizes, own = self.sizes, held.shard(self.layout)
        optimizer = own.trained * sizes.optimizer
        if sizes.table_optimizer and tables:
            table = Parameters.all_trained(tables * self.trained_table).shard(self.layout)
            optimizer += table.trained * sizes.table_optimizer
        if self.layout.sharding == "fsdp":
            return own.held * sizes.weight, own.trained * sizes.gradient, optimizer
        weights = held.held * sizes.weight + tables * self.table * (2 - sizes.weight)
        return weights, held.trained * sizes.gradient, optimizer

    def rank(self, rank: int, chunks: list[Chunk]) -> RankBytes:
        """The peak on one pipeline rank that holds these chunks."""
        first, last, held = rank == 0, rank == self.layout.pp - 1, parameters_of(chunks)
        state = self.state(held, self._tables if first and last else first or last)
        saved = [chunk.saved_bytes for chunk in chunks]
        activations = self.schedule.peak_saved_bytes(rank, saved)
        # These come one after another, so only the largest adds to the peak. The last two come
        # when a microbatch's activations, or all of them, have been freed.
        passing = max(
            self.backward_bytes,
            self.loss_bytes if last else 0,
            2 * self.trained_table - saved[0] if first else 0,
            held.shard(self.layout).trained * self.sizes.gradient_copy - activations,
        )
        resting = self.buffer_bytes + first * self.first_bytes + last * self.last_bytes
        return RankBytes(*state, activations, resting + passing)

    def ranks(self, chunks: list[Chunk]) -> list[RankBytes]:
        pp = self.layout.pp
        return [self.rank(rank, chunks[rank::pp]) for rank in range(pp)]

    def fits(self, chunks: list[Chunk], limit_bytes: float) -> bool:
        pp = self.layout.pp
        return all(sum(self.rank(rank, chunks[rank::pp])) <= limit_bytes for rank in range(pp))

    def holds_state(self, limit_bytes: float) -> bool:
        """Whether the mean GPU has room for the layers' state."""
        return sum(self.state(self._blocks.all_layers.parameters)) <= limit_bytes * self.layout.pp


class Capacity:
    """How many typical layers each pipeline rank has room for, in a layout decided up to its
    sharding and its kind of recompute."""

    def __init__(
        self,
        paths: PathBounds,
        footprint: Footprint,
        blocks: Blocks,
        limit_bytes: float,
        family: Family,
    ) -> None:
        """`blocks` may be leaner than those timed, so as to stand for several sets of modules."""
        self._family = family
        self.paths, self.footprint, self._layers = paths, footprint, paths.typical.layers
        least, full = paths.typical.least, footprint.layout.recompute == "full"
        self.state_bytes = least(lambda kind: sum(footprint.state(blocks.layer(kind).parameters)))
        self.saved_bytes = least(lambda kind: blocks.layer(kind).saved_bytes)
        self.kept_bytes = least(lambda kind: blocks.layer(kind, full).saved_bytes)
        """What a recomputed layer saves."""
        self.room_bytes = self._room_bytes(blocks, limit_bytes)
        """What each rank has left for layers."""

    @functools.cached_property
    def rank_s(self) -> float:
        """The least time for a microbatch on the slowest rank, at which all layers find room, if
        they may be split in fractions. It is infinite where they never do."""
        paths, limits = self.paths, self._limits
        if min(self.room_bytes) < 0 or sum(most for *_, most in limits) < self._layers:
            return math.inf
        # Capacity is concave in the time allowed, so each Newton step is still a lower bound.
        rank_s = paths.even_s
        for _ in range(NEWTON_STEPS):
            held = slope = 0.0
            for rank, (base, rate, most) in enumerate(limits):
                time_s = rank_s - (paths.head.total_s if rank == paths.pp - 1 else 0)
                time_s -= 0 if rank else paths.embedding.total_s
                count, gain = min(
                    (time_s / paths.layer_s, 1 / paths.layer_s),
                    (base + rate * time_s, rate),
                    (most, 0),
                )
                held, slope = held + count, slope + gain
            if held + ROUNDING >= self._layers or not slope:
                break
            rank_s += (self._layers - held) / slope
        return rank_s

    @property
    def most_layers(self) -> int:
        """The most that any one rank holds."""
        return max(most for *_, most in self._limits)

    @functools.cached_property
    def state_sums(self) -> Floats:
        """The state of the first 0, 1, ... layers."""
        blocks, stack = self.paths.blocks, self.paths.stack
        each = [sum(self.footprint.state(blocks.layer(kind).parameters)) for kind in stack.counts]
        return np.append(0.0, np.array(each)[stack.kind_numbers].cumsum())

    @functools.cached_property
    def _limits(self) -> list[tuple[float, float, int]]:
        """A rank holds at most `base + rate * time_s` layers when it spends spare time on
        recompute, and at most the last figure whatever the time."""
        paths, limits = self.paths, []
        schedule = paths.schedule(1 if self._family == "flat" else 2)
        for rank, room_bytes in enumerate(self.room_bytes):
            waiting = schedule.least_in_flight(rank)
            if self._family == "likely":
                waiting = likely_in_flight(schedule.least_in_flight(0), waiting)
            whole_bytes = self.state_bytes + waiting * self.saved_bytes
            freed_bytes = waiting * (self.saved_bytes - self.kept_bytes)
            bytes_per_s = freed_bytes / paths.again_s if freed_bytes else 0.0
            weight = whole_bytes + paths.layer_s * bytes_per_s
            most = math.floor(room_bytes / (whole_bytes - freed_bytes) + ROUNDING)
            most -= most % paths.typical.grain
            limits.append((room_bytes / weight, bytes_per_s / weight, most))
        return limits

    def _room_bytes(self, blocks: Blocks, limit_bytes: float) -> list[float]:
        paths, footprint = self.paths, self.footprint
        free_bytes = limit_bytes - footprint.buffer_bytes - footprint.backward_bytes
        room = [free_bytes] * paths.pp
        # Each end's table is in 16 bits, which some quantized weights exceed.
        spare_bytes = footprint.table * max(0.0, footprint.sizes.weight - 2)
        room[0] -= (
            sum(footprint.state(paths.embedding.parameters)) - spare_bytes + footprint.first_bytes
        )
        first, head = blocks.ends(paths.pp > 1, footprint.layout.recomputed(len(paths.stack.kinds)))
        room[0] -= min(paths.pp, paths.microbatches) * first.saved_bytes
        room[-1] -= sum(footprint.state(head.parameters)) - spare_bytes + head.saved_bytes
        room[-1] -= max(0.0, footprint.loss_bytes - footprint.backward_bytes) + footprint.last_bytes
        return room
