"""The cost model. Everything that placer prices goes through `CostModel`."""

import math
import operator
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from placer.cost import gradients, schedule
from placer.cost.blocks import BLOCK_KEYS, Block, Blocks, Chunk, Chunks
from placer.cost.collectives import Links
from placer.cost.kernels import Kernels
from placer.cost.memory import Footprint, limit_bytes
from placer.cost.operations import Operations
from placer.cost.state import ParameterBytes, parameter_bytes, update_s
from placer.cost.traffic import Transfer, exposed_s
from placer.fabric.flows import group_ranks
from placer.fabric.network import Nics
from placer.fabric.routes import Route, Routes, most_local_ranks, unshared_route
from placer.spec.cluster import Fabric
from placer.spec.estimate import GroupName
from placer.spec.job import Job
from placer.spec.layout import Layout
from placer.spec.profile import Profile
from placer.spec.units import BYTES_PER_S_PER_GBPS

SCATTERED_SENDS_UNTIL_YEAR = 2023.25
"""Megatron-LM's `scatter_gather_tensors_in_pipeline` did not move to Megatron Core."""

_block_key = operator.attrgetter(*BLOCK_KEYS)


class Workload(NamedTuple):
    """A layout's step before it is placed. What a placement adds is a sum over groups, each term
    depending on that group's route alone; the solver's models rest on this."""

    layout: Layout
    compute_s: float
    bubble_s: float
    transfers: dict[GroupName, list[Transfer]]
    """Those on the critical path, for each kind of group with more than one rank."""


class CostModel:
    """One job on one kind of hardware."""

    def __init__(self, job: Job, profile: Profile, fabric: Fabric) -> None:
        self.job, self.profile = job, profile
        self.kernels = Kernels(profile, job.training)
        self.links = Links(profile, fabric)
        self.limit_bytes = limit_bytes(profile)
        self.kinds = job.model.layer_kinds()
        self.kind_counts = counts = Counter(self.kinds)
        self.main_kinds = [kind for kind in counts if kind.routed] or list(counts)
        """Those with experts, if the model has any. The search's bounds count only these."""
        self.main_layers = sum(counts[kind] for kind in self.main_kinds)
        self._nics = Nics(fabric.nics_per_node, fabric.nic_speed_gbps * BYTES_PER_S_PER_GBPS)
        self._domain_gpus = profile.domain_gpus
        self._blocks: dict[object, Blocks] = {}

    def workload(self, layout: Layout) -> Workload:
        blocks = self.blocks(layout)
        chunks = blocks.chunks(layout)
        busy, idle = self.critical_path(layout, chunks)
        dense, expert = max(
            (_parameters(chunks.each[rank :: layout.pp]) for rank in range(layout.pp)), key=sum
        )
        compute_s = _compute_s(busy) * self.straggling(layout.gpus)
        compute_s += self.update_s(layout, dense, expert)
        compute_s += self.scheduling_s(layout, layout.vpp)
        transfers: dict[GroupName, list[Transfer]] = {}
        for transfer in self._transfers(layout, blocks, chunks, busy + idle):
            if transfer.bursts and group_ranks(layout, transfer.group) > 1:
                transfers.setdefault(transfer.group, []).append(transfer)
        bubble_s = _compute_s(idle) * self.straggling(layout.gpus)
        return Workload(layout, compute_s, bubble_s, transfers)

    def exposed_s(self, workload: Workload, group: GroupName, route: Route) -> float:
        return sum(exposed_s(each, route, self.links) for each in workload.transfers[group])

    def all_exposed_s(self, workload: Workload, routes: Routes) -> float:
        return sum(self.exposed_s(workload, group, routes[group]) for group in workload.transfers)

    def blocks(self, layout: Layout) -> Blocks:
        key = _block_key(layout)
        if key not in self._blocks:
            groups: tuple[GroupName, ...] = ("tp", "cp", "ep", "etp")
            routes = {group: self.ideal_route(layout, group) for group in groups}
            self._blocks[key] = Blocks(
                Operations(self.job, self.kernels, layout),
                self.kinds,
                lambda transfer: exposed_s(transfer, routes[transfer.group], self.links),
            )
        return self._blocks[key]

    def footprint(self, layout: Layout) -> Footprint:
        blocks = unrecomputed = self.blocks(layout)
        if layout.recompute_modules:
            unrecomputed = self.blocks(layout.model_copy(update={"recompute_modules": ()}))
        sizes = self.sizes(layout)
        return Footprint(self.job, layout, sizes, blocks, unrecomputed, list(self.kind_counts))

    def ideal_route(self, layout: Layout, group: GroupName) -> Route:
        """No placement on this hardware gives the group a better route."""
        local = most_local_ranks(layout, group, self._domain_gpus)
        return self._route(group_ranks(layout, group), local)

    def _route(self, ranks: int, local_ranks: int) -> Route:
        return unshared_route(ranks, local_ranks, self._nics, self.profile.gpus_per_node)

    def sizes(self, layout: Layout) -> ParameterBytes:
        return parameter_bytes(self.job, self.profile, layout)

    def straggling(self, gpus: int) -> float:
        return 1 + self.profile.tuning.straggler_per_doubling * math.log2(gpus)

    def scheduling_s(self, layout: Layout, vpp: int) -> float:
        passes = layout.microbatches(self.job.training.global_batch) * vpp
        return passes * self.profile.tuning.chunk_overhead_us * self.kernels.host_s_per_us

    def sent_bytes(self, layout: Layout) -> float:
        """From each GPU of one pipeline stage to the next. Without sequence parallelism every TP
        rank sends the whole activation, where older software sent a share and gathered it."""
        whole_bytes = self.blocks(layout).hidden_bytes
        scattered = self.job.training.software_year < SCATTERED_SENDS_UNTIL_YEAR
        return whole_bytes / (layout.tp if scattered and not layout.sequence_parallel else 1)

    def update_s(self, layout: Layout, dense: float, expert: float) -> float:
        overhead_s = self.profile.tuning.step_overhead_ms * 1000 * self.kernels.host_s_per_us
        return overhead_s + update_s(self.kernels, self.sizes(layout), layout, dense, expert)

    def critical_path(
        self, layout: Layout, chunks: Chunks
    ) -> tuple[list[tuple[float, Chunk]], list[tuple[float, Chunk]]]:
        """The chunk passes that the busiest rank runs, and those that it waits for."""
        microbatches = layout.microbatches(self.job.training.global_batch)
        among = chunks.each
        if layout.vpp == 1:
            busy, idle = schedule.flat_path([chunk.total_s for chunk in among], microbatches)
        else:
            among = [chunks.pace, among[0], among[-1]]
            pace_s, first_s, last_s = (chunk.total_s for chunk in among)
            busy, idle = schedule.interleaved_path(
                pace_s, first_s, last_s, layout.pp, layout.vpp, microbatches
            )
        return [(n, among[i]) for n, i in busy], [(n, among[i]) for n, i in idle]

    def _transfers(
        self, layout: Layout, blocks: Blocks, chunks: Chunks, path: list[tuple[float, Chunk]]
    ) -> Iterator[Transfer]:
        passes: dict[Block, float] = {}
        for times, chunk in path:
            for block, count in chunk.blocks:
                passes[block] = passes.get(block, 0.0) + times * count
        microbatches = layout.microbatches(self.job.training.global_batch)
        alone = min(1.0, schedule.unpaired_share(layout.pp, layout.vpp, microbatches))
        for block, times in passes.items():
            for transfer in block.transfers:
                if layout.ep_overlap and transfer.group == "ep":
                    yield transfer.times(times * (1 - alone))
                    yield transfer._replace(window_s=0.0).times(times * alone)
                else:
                    yield transfer.times(times)

        sizes, ends = self.sizes(layout), blocks.ends(layout.pp > 1)
        table = ends[0].share.dense
        if layout.sharding == "fsdp":
            for block in (block for block in passes if block not in ends):
                yield from (t.times(passes[block]) for t in gradients.each_microbatch(sizes, block))
            yield from gradients.fsdp_ends(sizes, *ends, microbatches)
        else:
            yield from gradients.once_a_step(layout, sizes, chunks, table)

        yield from pipeline_transfers(layout, microbatches, self.sent_bytes(layout), chunks.pace)
        yield from self.tied_transfers(sizes, table)

    def tied_transfers(self, sizes: ParameterBytes, table: int) -> Iterator[Transfer]:
        """Between the first and the last stage, where both hold the embedding's table."""
        if self.job.model.tied_embeddings or self.job.model.mtp_layers:
            yield Transfer("embedding", "all_reduce", table * sizes.gradient)


def pipeline_transfers(
    layout: Layout, microbatches: int, hidden_bytes: float, pace: Chunk
) -> Iterator[Transfer]:
    """An overlapped activation travels during a backward pass, and a gradient during a forward."""
    blocking, steady = schedule.pipeline_sends(layout.pp, layout.vpp, microbatches)
    if not layout.pp_overlap:
        blocking, steady = blocking + steady, 0
    yield Transfer("pp", "send", hidden_bytes, blocking)
    yield Transfer("pp", "send", hidden_bytes, steady / 2, pace.backward_s)
    yield Transfer("pp", "send", hidden_bytes, steady / 2, pace.forward_s)


def _compute_s(path: list[tuple[float, Chunk]]) -> float:
    return sum(times * (chunk.forward_s + chunk.backward_s) for times, chunk in path)


def _parameters(chunks: list[Chunk]) -> tuple[int, int]:
    return sum(chunk.dense for chunk in chunks), sum(chunk.expert for chunk in chunks)
