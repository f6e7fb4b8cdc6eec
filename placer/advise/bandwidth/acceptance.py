"""The words for a purchase order: what the chosen fabric must be seen to sustain."""

from collections.abc import Iterator

from placer.advise.as_sold import as_sold
from placer.advise.bandwidth import fabrics
from placer.advise.bandwidth.fabrics import Stalls
from placer.advise.bandwidth.solving import Solved
from placer.advise.verify.bandwidth import expected_gb_per_s
from placer.cost.collectives import Links, ring_wire_bytes
from placer.fabric.job_traffic import JobTraffic
from placer.fabric.routes import Route, unshared_route
from placer.report.terminal.text import figure
from placer.schedulers.slurm.preflight import PASS_SHARE
from placer.spec.layout import Layout
from placer.spec.sizing import Acceptance, BusBandwidth, FabricChoice, FabricResult
from placer.spec.units import MIB

SIZES_BYTES = (128 * MIB, 1024 * MIB, 8192 * MIB)
"""About a gradient bucket, a large one, and a size at which latency no longer counts."""


def acceptance(chosen: FabricResult, plan: Solved, stalls: Stalls | None) -> Acceptance:
    choice, nodes, floors = chosen.fabric, len(plan.placed.nodes), list(_floors(plan))
    rates = ", ".join(
        f"{figure(floor.bus_gb_per_s)} GB/s at {floor.size_bytes // MIB:,} MiB" for floor in floors
    )
    line_gb_per_s = choice.nics_per_node * choice.nic_gbps / 8 / plan.cluster.profile.gpus_per_node
    text = [
        f"With all {nodes:,} nodes ({plan.layout.gpus:,} GPUs) loaded at once, on "
        f"{fabrics.name(choice.model_copy(update={'as_given': False}))}, nccl-tests' "
        f"all_reduce_perf shall sustain a bus bandwidth (busbw) of at least {rates}. The last is "
        f"{figure(floors[-1].gb_per_s_per_gpu)} GB/s a GPU, whose line rate is "
        f"{figure(line_gb_per_s)} GB/s. Line rate or a smaller test is no proof.",
        _lossless(choice, stalls),
        f"These floors are {PASS_SHARE:.0%} of what is predicted for this fabric.",
    ]
    if not choice.adaptive_routing and fabrics.has_uplinks(plan.cluster):
        text[-1] += " They allow for static routing's collisions, which adaptive routing avoids."
    text.append(_against_verify(plan, floors[-1]))
    if plan.placed.candidate.traffic.network.has_racks:
        text.append("NVLink racks can mask slow NICs: also test one node from each rack together.")
    return Acceptance(fabric=chosen.name, nodes=nodes, all_reduce=floors, text=text)


def _everyone(plan: Solved) -> Route:
    """One group of all the plan's GPUs, in the plan's node order."""
    model, network = plan.job.model, plan.placed.candidate.traffic.network
    layout = Layout(dp=plan.layout.gpus, stage_layers=[model.layers])
    return JobTraffic(model, layout, network).routes(plan.placed.nodes)["dp"]


def _floors(plan: Solved) -> Iterator[BusBandwidth]:
    route, cluster = _everyone(plan), as_sold(plan.cluster)
    links = Links(cluster.profile, cluster.fabric)
    for size_bytes in SIZES_BYTES:
        time_s = links.time_s("all_reduce", size_bytes, route, in_network=True)
        bus = PASS_SHARE * ring_wire_bytes(size_bytes, route.ranks) / time_s / 1e9
        share = bus / route.local_ranks
        yield BusBandwidth(size_bytes=size_bytes, bus_gb_per_s=bus, gb_per_s_per_gpu=share)


def _against_verify(plan: Solved, floor: BusBandwidth) -> str:
    cluster, network = as_sold(plan.cluster), plan.placed.candidate.traffic.network
    gpus, nodes = plan.layout.gpus, plan.placed.nodes
    domains = len(set(network.domain[nodes].tolist()))
    route = unshared_route(
        gpus, gpus // domains, network.weakest_nics(nodes), cluster.profile.gpus_per_node
    )
    least = PASS_SHARE * expected_gb_per_s(cluster, "all_reduce", floor.size_bytes, route)
    if figure(least) == figure(floor.bus_gb_per_s):
        return "`placer verify` passes that test at the same figure."
    return (
        f"`placer verify` passes that test at {figure(least)} GB/s, since it expects the rate "
        "under one leaf, without SHARP. For the purchase, the floors above hold."
    )


def _lossless(choice: FabricChoice, stalls: Stalls | None) -> str:
    roce = "PFC and ECN on every NIC and switch, with no drops or retransmissions in that test"
    if choice.lossy and stalls:
        return (
            f"Stalls shall not exceed {stalls.per_node_hour:g} a node an hour, of "
            f"{stalls.length_s:g} s each. Otherwise it shall be lossless: {roce}."
        )
    if choice.kind == "roce":
        return f"It shall be lossless: {roce}."
    errors = "TCP retransmissions" if choice.kind == "ethernet" else "port discards or link errors"
    return f"That test shall show no {errors}. RoCE in its place shall be lossless, by PFC and ECN."
