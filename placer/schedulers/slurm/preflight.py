"""preflight.sbatch: nccl-tests on a plan's own groups, with the bus bandwidth to expect."""

from typing import NamedTuple

from placer.cost.collectives import Links, wire_bytes
from placer.fabric.flows import group_flows
from placer.fabric.network import Network
from placer.fabric.routes import Route, route_of
from placer.importers.captures.nccl_tests import COLLECTIVES
from placer.schedulers.slurm.launch import fill, job_name, job_values
from placer.spec.cluster import Cluster
from placer.spec.estimate import Collective, GroupName
from placer.spec.plan import PlanData
from placer.spec.ranks import Ints, rank_groups
from placer.spec.units import GIB

PASS_SHARE = 0.8
"""The share of the expected bus bandwidth that passes."""
_TIME_LIMIT = "00:30:00"
_LARGEST_MESSAGE_BYTES = 4 * GIB
"""nccl-tests holds three buffers of the size. Bandwidth has levelled off well before it."""
_PROGRAMS = {collective: f"{name}_perf" for name, collective in COLLECTIVES.items()}


class Probe(NamedTuple):
    """One run of nccl-tests, in the order of the script's `measure` arguments."""

    group: GroupName
    program: str
    message_bytes: int
    bus_gb_per_s: float
    ranks: int
    groups: int
    rank_of_task: str


def preflight_sbatch(plan: PlanData) -> str:
    """The text of preflight.sbatch."""
    changes = {"job_name": f"{job_name(plan)}-preflight", "time": _TIME_LIMIT}
    values = job_values(plan, plan.job.launch.model_copy(update=changes))
    return fill("preflight.sbatch", values | {"probes": probes(plan), "pass_share": PASS_SHARE})


def probes(plan: PlanData) -> list[Probe]:
    """For each kind of group, the message that carries the most bytes in a step."""
    cluster, network = plan.cluster, Network(plan.cluster)
    nodes, found = network.numbers(plan.hosts), []
    for traffic in plan.groups:
        groups = rank_groups(plan.layout, traffic.group)
        flows = group_flows(plan.layout, traffic.group, plan.gpus_per_node, cluster.fabric)
        route = route_of(flows, network, nodes, plan.gpus_per_node)
        size = _message_bytes(traffic.message_bytes, route.ranks)
        bus_gb_per_s = expected_gb_per_s(cluster, traffic.collective, size, route)
        found.append(
            Probe(
                group=traffic.group,
                program=_PROGRAMS[traffic.collective],
                message_bytes=size,
                bus_gb_per_s=float(f"{bus_gb_per_s:.3g}"),
                ranks=route.ranks,
                groups=len(groups),
                rank_of_task=rank_of_task(groups),
            )
        )
    return found


def expected_gb_per_s(
    cluster: Cluster, collective: Collective, size_bytes: int, route: Route
) -> float:
    """The bus bandwidth that nccl-tests should print."""
    time_s = Links(cluster.profile, cluster.fabric).time_s(collective, size_bytes, route)
    return wire_bytes(collective, size_bytes, route.ranks) / time_s / 1e9


def _message_bytes(planned_bytes: float, ranks: int) -> int:
    """nccl-tests would round each rank's part down to 16 bytes."""
    unit = 16 * ranks
    return unit * max(1, round(min(planned_bytes, _LARGEST_MESSAGE_BYTES) / unit))


def rank_of_task(groups: Ints) -> str:
    """Shell arithmetic for the rank at position `task` when the groups are laid end to end.

    The groups are slices of one reshaped array, so that order is a sum of strided digits."""
    ranks, period, terms = groups.ravel(), 1, []
    while len(ranks) > 1:
        stride = int(ranks[1])
        size = next((n for n, rank in enumerate(ranks) if rank != n * stride), len(ranks))
        terms.append(f"task / {period} % {size} * {stride}")
        ranks, period = ranks[::size], period * size
    return " + ".join(terms)
