"""What each kind of group in a plan asks of the tier that it rides."""

import math

from placer.advise.bandwidth.derivation import rate_gbps
from placer.cost.collectives import wire_bytes
from placer.cost.model import CostModel, Workload
from placer.cost.traffic import Transfer, burst_s
from placer.fabric.routes import NVLINK, Route, tier_name
from placer.search.candidates import Placed
from placer.spec.estimate import AXIS_OF, GroupName
from placer.spec.sizing import Demand
from placer.spec.units import BYTES_PER_S_PER_GBPS, MAX_GBPS

PER_LAYER: tuple[GroupName, ...] = ("tp", "cp", "ep", "etp")
BEARABLE_SHARE = 0.05
"""The share of a step that is allowed for bytes that nothing can hide."""
LEAST_GBPS, RATE_PRECISION = 1e-6, 1.0001


def demands(placed: Placed, workload: Workload, step_s: float) -> list[Demand]:
    groups = (group for group in AXIS_OF if group in workload.transfers)
    cost = placed.candidate.cost
    return [_demand(cost, workload, group, placed.routes[group], step_s) for group in groups]


def leaving_nvlink(traffic: list[Demand]) -> list[Demand]:
    return [demand for demand in traffic if demand.tier != tier_name(NVLINK)]


def hungriest_of(traffic: list[Demand]) -> Demand | None:
    """The group that needs the highest rate to fit its windows and keep the rest bearable."""

    def needed_gbps(demand: Demand) -> float:
        windowless_gbps = demand.mean_gbps * demand.windowless_share / BEARABLE_SHARE
        return max(demand.hiding_gbps or 0, windowless_gbps)

    return max(leaving_nvlink(traffic), key=needed_gbps, default=None)


def _demand(
    cost: CostModel, workload: Workload, group: GroupName, route: Route, step_s: float
) -> Demand:
    def step_bytes(transfers: list[Transfer]) -> float:
        return sum(each.bursts * _tier_bytes(each, route) for each in transfers)

    path = workload.transfers[group]
    own = max(_by_stage(cost, workload, group), key=step_bytes)
    windowless = [each for each in path if not each.window_s]
    tightest = max(
        (each for each in path if each.window_s),
        key=lambda each: each.skew * _tier_bytes(each, route) / each.window_s,
        default=None,
    )
    burst_bytes = tightest.skew * _tier_bytes(tightest, route) if tightest else 0.0
    return Demand(
        axis=AXIS_OF[group],
        group=group,
        ranks=route.ranks,
        tier=tier_name(route.tier),
        wire_bytes=sum(each.bursts * _sent_bytes(each, route) for each in own),
        tier_bytes=step_bytes(own),
        mean_gbps=rate_gbps(step_bytes(own), step_s),
        burst_bytes=burst_bytes if tightest else None,
        window_s=tightest.window_s if tightest else None,
        hiding_gbps=rate_gbps(burst_bytes, tightest.window_s) if tightest else None,
        hiding_nic_gbps=_hiding_nic_gbps(cost, path, route),
        windowless_share=step_bytes(windowless) / (step_bytes(path) or 1),
        exposed_s=workload.group_exposed_s(group, route),
    )


def _hiding_nic_gbps(cost: CostModel, transfers: list[Transfer], route: Route) -> float | None:
    """The least NIC rate that hides every burst, given a NIC a GPU and non-blocking uplinks."""
    windowed = [each for each in transfers if each.window_s]
    own_nics = route._replace(nics=route.local_ranks, uplink_bytes_per_s=math.inf)

    def hides(gbps: float) -> bool:
        tried = own_nics._replace(nic_bytes_per_s=gbps * BYTES_PER_S_PER_GBPS)
        return all(burst_s(each, tried, cost.links) <= each.window_s for each in windowed)

    slow, fast = LEAST_GBPS, MAX_GBPS
    if route.tier == NVLINK or not windowed or not hides(fast):
        return None
    while fast > RATE_PRECISION * slow:
        middle = math.sqrt(slow * fast)
        slow, fast = (slow, middle) if hides(middle) else (middle, fast)
    return fast


def _by_stage(cost: CostModel, workload: Workload, group: GroupName) -> list[list[Transfer]]:
    """What a rank of each pipeline stage sends. A workload holds the critical path instead, which
    passes through other stages, and skips the sends that nothing waits for."""
    layout = workload.layout
    microbatches = layout.microbatches(cost.job.training.global_batch)
    if group == "pp":
        # Each chunk sends both ways, but for the model's two ends. A middle stage has neither.
        sends = 2 * layout.vpp - (layout.pp == 2)
        return [[Transfer("pp", "send", cost.sent_bytes(layout), microbatches * sends)]]
    if group not in PER_LAYER:
        return [workload.transfers[group]]
    chunks = cost.blocks(layout).chunks(layout)
    return [
        [
            transfer.times(microbatches * count)
            for chunk in chunks[stage :: layout.pp]
            for block, count in chunk.blocks
            for transfer in block.transfers
            if transfer.group == group
        ]
        for stage in range(layout.pp)
    ]


def _sent_bytes(transfer: Transfer, route: Route) -> float:
    """The bytes that one rank sends in one burst."""
    if transfer.collective == "all_to_all":
        return _scattered_bytes(transfer, route.ranks)
    return transfer.messages * wire_bytes(transfer.collective, transfer.buffer_bytes, route.ranks)


def _tier_bytes(transfer: Transfer, route: Route) -> float:
    """The bytes of a burst that one GPU's link to the route's highest tier carries."""
    if route.tier == NVLINK or transfer.collective == "send":
        return _sent_bytes(transfer, route)
    if transfer.collective == "all_to_all":
        return _scattered_bytes(transfer, route.ranks / route.local_ranks)
    # A ring leaves each NVLink domain once, and the domain's GPUs share that hop.
    return _sent_bytes(transfer, route) / route.local_ranks


def _scattered_bytes(transfer: Transfer, places: float) -> float:
    """What an all-to-all sends to the other GPUs, or to the other NVLink domains."""
    return transfer.messages * transfer.buffer_bytes * transfer.routing.remote_share(places)
