"""An nccl-tests table as a curve on this cluster's links, if it can be of this cluster."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from placer.cost.collectives import Links
from placer.errors import InputError
from placer.fabric.flows import group_flows
from placer.fabric.network import Network
from placer.fabric.routes import NVLINK, Route, route_of
from placer.importers.captures.nccl_tests import NcclTest, Row
from placer.importers.cluster.gpus import family
from placer.report.terminal.text import counted
from placer.spec.cluster import Fabric
from placer.spec.estimate import Collective, GroupName
from placer.spec.hostlist import summarize
from placer.spec.layout import Layout
from placer.spec.profile import Profile
from placer.spec.ranks import Ints
from placer.spec.units import shown

TIMER_SLACK = 1.05


class Curve(NamedTuple):
    place: str
    collective: Collective
    nodes: int
    route: Route
    rows: tuple[Row, ...]
    fabric: Fabric

    @property
    def hosts(self) -> int:
        """NVLink domains."""
        return math.ceil(self.route.ranks / self.route.local_ranks)

    @property
    def label(self) -> str:
        return f"{self.collective} on {counted(self.nodes, 'node')}"

    def ratios(self, profile: Profile, rows: Sequence[Row] = ()) -> list[float]:
        """Predicted over measured time, for these rows or else for all."""
        links = Links(profile, self.fabric)
        return [
            links.time_s(self.collective, row.size_bytes, self.route) / row.time_s
            for row in rows or self.rows
        ]


def curve_of(test: NcclTest, network: Network, warnings: list[str]) -> Curve | None:
    """None, with a warning, for a test that says nothing of training's collectives."""
    place, cluster = f"{test.file}:{test.line}", network.cluster
    _refuse_other_hardware(test, cluster.profile, place)
    if test.wrong_values:
        raise InputError(f"{place}: the results were wrong, so a part is faulty; mend it first")
    if test.collective is None or test.ranks in (None, 1):
        why = "it does not show 2 or more ranks" if test.collective else "training does not use it"
        warnings.append(f"{place}: this test was left out, since {why}")
        return None
    if test.guessed:
        warnings.append(f"{place}: taken for {test.collective}; if wrong, put it in the file name")
    node_gpus = cluster.profile.gpus_per_node
    nodes = _nodes(test, network, place, warnings)
    route = _route(test, network, nodes)
    curve = Curve(place, test.collective, test.nodes(node_gpus), route, test.rows, cluster.fabric)
    _refuse_faster_than_wires(curve, network)
    return curve


def _refuse_other_hardware(test: NcclTest, profile: Profile, place: str) -> None:
    ours = family(profile.gpu.name)
    # Drivers call a GPU that they do not know yet a Graphics Device.
    if ours and test.gpu and family(test.gpu) != ours and "Graphics Device" not in test.gpu:
        raise InputError(
            f"{place}: ran on {shown(test.gpu)}, but this cluster has {profile.gpu.name}; "
            "leave the file out, or correct the cluster's profile"
        )
    if (test.ranks_per_node or 0) > profile.gpus_per_node:
        raise InputError(
            f"{place}: has {test.ranks_per_node} ranks on a node, but this cluster's nodes have "
            f"{profile.gpus_per_node} GPUs; leave the file out, or correct gpus_per_node"
        )


def _nodes(test: NcclTest, network: Network, place: str, warnings: list[str]) -> Ints:
    """Those listed if the cluster knows them all, and otherwise its first."""
    cluster = network.cluster
    count = test.nodes(cluster.profile.gpus_per_node)
    check_node_count(count, network, place)
    names = [host if host in network.index else host.partition(".")[0] for host in test.hosts]
    unknown = [name for name in names if name not in network.index]
    if not unknown and len(set(names)) >= count:
        return network.numbers(list(dict.fromkeys(names))[:count])
    nodes = first_nodes(count, network)
    if unknown and cluster.named_nodes:
        warnings.append(
            f"{place}: the cluster has no node {summarize(unknown)}, so check that this was "
            f"measured on it; priced on {summarize(network.names(nodes))}"
        )
    elif count > 1 and (len(network.switches) > 1 or network.has_racks):
        taken = summarize(network.names(nodes))
        warnings.append(f"{place}: its nodes are not known, so it was priced on {taken}")
    return nodes


def check_node_count(count: int, network: Network, place: str) -> None:
    if count > len(network.index):
        raise InputError(
            f"{place}: ran on {count:,} nodes, but this cluster has {len(network.index):,}; "
            "leave it out, or list all nodes in the cluster file"
        )


def first_nodes(count: int, network: Network) -> Ints:
    """Nodes that are excluded now may have been up when the measurement was made."""
    enough = count <= len(network.usable)
    return (network.usable if enough else network.numbers(network.cluster.nodes))[:count]


def _route(test: NcclTest, network: Network, nodes: Ints) -> Route:
    cluster = network.cluster
    node_gpus = cluster.profile.gpus_per_node
    local = test.local_ranks(node_gpus)
    ranks = local * len(nodes)
    # Split groups that share nodes run side by side, as data-parallel groups do under TP.
    beside = min(test.groups, node_gpus // local)
    pairs = test.collective == "all_to_all"
    layout = Layout(tp=beside, etp=beside, dp=ranks, ep=ranks if pairs else 1, stage_layers=[1])
    group: GroupName = "ep" if pairs else "dp"
    flows = group_flows(layout, group, local * beside, cluster.fabric)
    return route_of(flows, network, nodes, node_gpus)


def _refuse_faster_than_wires(curve: Curve, network: Network) -> None:
    """Whatever the algorithm, what a GPU or an NVLink domain lacks must come in once."""
    profile, route = network.cluster.profile, curve.route
    ranks, local = route.ranks, route.local_ranks
    rate = max(row.size_bytes / row.time_s for row in curve.rows) / TIMER_SLACK
    whole = curve.collective in ("all_reduce", "send")
    if route.tier == NVLINK:
        needed = rate * (1 if whole else (ranks - 1) / ranks)
        limit, link, fix = profile.nvlink.gb_per_s * 1e9, "NVLink", "the cluster's profile"
    else:
        needed = rate * (1 if whole else (ranks - local) / ranks)
        needed *= local if curve.collective == "all_to_all" else 1
        nics = network.healthy_nics
        limit = nics.ports * nics.bytes_per_s * math.ceil(local / profile.gpus_per_node)
        link, fix = "NICs", "fabric.nics_per_node, fabric.nic_speed or nvlink_domains"
    if needed > limit:
        raise InputError(
            f"{curve.place}: this {curve.label} took in {needed * TIMER_SLACK / 1e9:.0f} GB/s or "
            f"more through {link} that can carry {limit / 1e9:.0f}, so it is not of this cluster; "
            f"leave it out, or correct {fix}"
        )
