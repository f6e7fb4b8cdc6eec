"""Link loads, against a walk of every edge of every group over the cluster's graph."""

import itertools
import random
from collections import Counter

import networkx as nx
import numpy as np
import pytest

import placer
from placer.fabric.network import Network, Nics, cluster_graph
from placer.fabric.routes import NVLINK, expected_fullest_bin, flow_bytes_per_s, unshared_route
from placer.importers.files.cluster import load_cluster
from placer.spec.ranks import rank_groups
from tests.helpers.placements import MODEL, leaves_cluster, random_case

JOB = {"model": MODEL, "training": {"seq_len": 1536, "global_batch": 48}}


def edges(layout, group, ranks):
    """Who sends to whom, from what each kind of group does in Megatron."""
    ring = list(zip(ranks, [*ranks[1:], ranks[0]], strict=True))
    if group == "pp":
        forward = ring if layout.vpp > 1 else ring[:-1]
        return forward + [(b, a) for a, b in forward]
    if (group, layout.cp_comm) == ("cp", "a2a") or (
        group == "ep" and layout.dispatcher != "allgather"
    ):
        return list(itertools.permutations(ranks, 2))
    return ring


def walk(case, group, hosts):
    """The flows on each switch's uplinks, and the fewest of a group's ranks in one domain."""
    cluster, gpus = case.cluster, case.cluster.profile.gpus_per_node
    tree = cluster_graph(cluster)
    cables = tree.to_undirected()
    domain = {host: rack.name for rack in cluster.nvlink_domains for host in rack.nodes}
    rails = min(cluster.fabric.nics_per_node, gpus) if cluster.fabric.rail_optimized else 1
    loads, local = Counter(), []
    for ranks in rank_groups(case.layout, group).tolist():
        host = {rank: hosts[rank // gpus] for rank in ranks}
        local += Counter(domain.get(name, name) for name in host.values()).values()
        on_host = Counter(host.values())
        for a, b in edges(case.layout, group, ranks):
            if domain.get(host[a], host[a]) == domain.get(host[b], host[b]):
                continue
            path = nx.shortest_path(cables, ("node", host[a]), ("node", host[b]))
            climbed = [
                low for low, high in itertools.pairwise(path[1:]) if tree.has_edge(high, low)
            ]
            no_relay = on_host[host[a]] == on_host[host[b]] == 1
            if no_relay and a % gpus * rails // gpus != b % gpus * rails // gpus:
                climbed = climbed or [path[1]] * tree.in_degree(path[1])
            loads.update(name for _, name in climbed)
    return loads, min(local)


@pytest.mark.parametrize("seed", range(40))
def test_loads_equal_a_walk_of_every_edge(seed):
    case = random_case(seed, 4, 12)
    traffic = case.placer()[1].traffic
    network = traffic.network
    hosts = random.Random(seed).sample(case.cluster.usable_nodes(), case.positions)
    routes = traffic.routes(network.numbers(hosts))
    for group, counted in traffic.loads(network.numbers(hosts)).items():
        loads = Counter({network.switches[s]: int(counted[s]) for s in np.flatnonzero(counted)})
        walked, local_ranks = walk(case, group, hosts)
        assert routes[group].local_ranks == local_ranks
        assert (routes[group].tier > 0) == bool(walked)
        sends = group == "pp" or (group, case.layout.cp_comm) == ("cp", "p2p")
        if sends and case.cluster.fabric.rail_optimized:
            # Sends on some rails count for the idle rails too.
            assert loads >= walked and loads.keys() == walked.keys()
        else:
            assert loads == walked


@pytest.mark.parametrize(
    ("hosts", "layout", "group", "flows"),
    [
        # Eight rings, one for each TP rank, each leave a leaf once, or once from every node.
        ("a[1-4],b[1-4]", {}, "dp", 8),
        ("a1,b1,a2,b2,a3,b3,a4,b4", {}, "dp", 32),
        # Four pipelines of eight GPUs cross; interleaved, the last stage also feeds the first.
        ("a[1-4],b[1-4]", {"pp": 2}, "pp", 32),
        ("a[1-4],b[1-4]", {"pp": 2, "vpp": 2}, "pp", 64),
    ],
)
def test_the_busiest_link_matches_a_worked_figure(hosts, layout, group, flows):
    plan = placer.evaluate(JOB, leaves_cluster([4, 4]), {"tp": 8, **layout}, hosts=hosts)
    link = plan.placement.busiest_link
    # 400 Gb/s is 50 GB/s, and 4 nodes of 8 NICs at 4:1 leave 8 uplinks.
    assert (link.group, link.demand_gb_per_s, link.capacity_gb_per_s) == (group, flows * 50, 400)


def test_static_routing_is_close_to_throwing_flows_at_ports():
    rng = np.random.default_rng(0)
    for flows, ports in [(8, 8), (8, 64), (64, 16), (512, 64)]:
        thrown = rng.multinomial(flows, [1 / ports] * ports, 4000).max(axis=1).mean()
        assert expected_fullest_bin(flows, ports) == pytest.approx(thrown, rel=0.15)


@pytest.mark.parametrize("oversubscription", [1, 4, 13, 21, 40])
def test_a_flow_gains_from_more_connections_and_loses_from_more_flows(oversubscription):
    cluster = leaves_cluster([4, 4], oversubscription)
    cluster["fabric"]["adaptive_routing"] = False
    network = Network(load_cluster(cluster))
    rates = [[flow_bytes_per_s(network, 1, f, c) for c in range(1, 20)] for f in range(1, 20)]
    assert (np.diff(rates, axis=0) <= 1e-3).all()
    assert (np.diff(rates, axis=1) >= -1e-3).all()


@pytest.mark.parametrize("ports", range(1, 17))
def test_no_rank_gets_less_of_a_nic_because_more_of_its_group_are_near(ports):
    routes = [unshared_route(144, local, Nics(ports, 1.0), 8) for local in range(1, 73)]
    each = [route.nics / route.local_ranks for route in routes]
    assert (np.diff(each) >= -1e-12).all()
    assert each[7] == pytest.approx(ports / 8)
    assert unshared_route(8, 8, Nics(ports, 1.0), 8).tier == NVLINK
