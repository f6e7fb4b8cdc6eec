"""Seeded small clusters with a layout to place on them, and brute force over their node orders."""

import math
import random
from collections import Counter
from functools import cache
from typing import NamedTuple

import numpy as np

from placer.fabric.network import Network
from placer.importers.files.cluster import load_cluster
from placer.importers.files.job import load_job, load_pins
from placer.planner.defaults import complete_layout
from placer.search.candidates import Placed
from placer.search.clock import Clock
from placer.search.placement.search import PlacementSearch
from placer.spec.cluster import Cluster
from placer.spec.job import Job
from placer.spec.layout import DP_THEN_PP, PP_THEN_DP, Layout
from placer.trainers import cost_model, violations

MODEL = {"layers": 24, "hidden": 3072, "ffn_hidden": 6144, "heads": 48, "vocab": 24576}
EXPERTS = {"experts": 48, "top_k": 2, "expert_ffn_hidden": 192}


class Case(NamedTuple):
    job: Job
    cluster: Cluster
    layout: Layout

    @property
    def positions(self):
        return self.layout.gpus // self.cluster.profile.gpus_per_node

    def placer(self):
        """A placer on the usable nodes, and the layout as its candidate."""
        cost, network = (
            cost_model(self.job, self.cluster.profile, self.cluster.fabric),
            Network(self.cluster),
        )
        placer = PlacementSearch(cost, network, network.usable, "step-time", Clock())
        return placer, placer.candidate(cost.workload(self.layout))


def leaves_cluster(sizes, oversubscription=4, **keys):
    """Leaves of these sizes under one spine. Node `b3` is the third of the second leaf."""
    leaves = {
        chr(97 + index): [f"{chr(97 + index)}{number + 1}" for number in range(size)]
        for index, size in enumerate(sizes)
    }
    switches = [
        {"name": f"leaf-{name}", "nodes": nodes, "oversubscription": oversubscription}
        for name, nodes in leaves.items()
    ]
    switches.append({"name": "spine", "switches": [switch["name"] for switch in switches]})
    nodes = [node for nodes in leaves.values() for node in nodes]
    return {"profile": "hgx-h100", "nodes": nodes, "fabric": {"switches": switches}, **keys}


def pinned_case(sizes, nodes, oversubscription=4, busy=(), **keys):
    """A layout on `nodes` nodes of leaves of these sizes."""
    cluster = load_cluster(leaves_cluster(sizes, oversubscription, exclude=busy))
    model = MODEL | {"layers": 48} | ({"moe": EXPERTS | {"experts": 96}} if "ep" in keys else {})
    batch = 8 * nodes // keys.get("tp", 1)
    job = load_job({"model": model, "training": {"seq_len": 1536, "global_batch": batch}})
    return Case(job, cluster, complete_layout(job, cluster.profile, 8 * nodes, load_pins(keys)))


@cache
def random_case(seed, least=2, most=6, spare=2):
    """A layout of `least` to `most` nodes that its cluster's racks can hold."""
    rng = random.Random(seed)
    while True:
        positions = rng.randint(least, most)
        cluster = _cluster(rng, positions + rng.randint(0, spare))
        if found := _layout(rng, cluster, positions):
            case = Case(found[0], cluster, found[1])
            placer, candidate = case.placer()
            if placer.pools[-1].holds(positions, candidate.traffic.segment_nodes):
                return case


def grid_case(seed, shapes=((2, 3), (3, 2), (4, 2), (2, 4), (3, 3), (6, 1), (1, 6)), largest=5):
    """Stages by replicas of whole nodes, on a few slow leaves with a node to spare at most. Half
    have racks, and half of those straddle leaves. Uplinks decide the price of every such job."""
    rng = random.Random(seed)
    while True:
        (pp, width), racked = rng.choice(shapes), rng.random() < 0.5
        nodes = [f"n{number}" for number in range(pp * width + rng.randint(0, 1))]
        leaves, node_gpus = _runs(rng, nodes, largest, 2), 4 if racked else 8
        fabric = {"nic_speed": "50 Gb/s", "adaptive_routing": rng.random() < 0.8}
        keys = {"nodes": nodes, "fabric": fabric | {"switches": _tree(rng, leaves)}}
        keys["profile"] = "gb200-nvl72" if racked else "hgx-h100"
        if racked:
            within = rng.choice([leaves, [nodes]])
            racks = [rack for leaf in within for rack in _runs(rng, leaf, largest, 2)]
            keys["nvlink_domains"] = [{"name": f"r{i}", "nodes": r} for i, r in enumerate(racks)]
        pins = {"tp": node_gpus, "pp": pp, "vpp": rng.choice([1, 1, 2]) if pp > 1 else 1}
        model = MODEL | {"layers": 48}
        if rng.random() < 0.4:
            model["moe"] = EXPERTS
            pins |= {"ep": node_gpus * rng.choice([1, 2, width]), "etp": 1}
        elif rng.random() < 0.4:
            pins |= {"cp": rng.choice([2, width]), "cp_comm": rng.choice(["a2a", "p2p"])}
        if width % pins.get("cp", 1) or width * node_gpus % pins.get("ep", 1):
            continue
        job = load_job({"model": model, "training": {"seq_len": 1536, "global_batch": pp * width}})
        cluster = load_cluster(keys)
        layout = complete_layout(job, cluster.profile, pp * width * node_gpus, load_pins(pins))
        if not violations(job, layout, cluster.profile):
            placer, candidate = (case := Case(job, cluster, layout)).placer()
            if placer.pools[0].holds(case.positions, candidate.traffic.segment_nodes):
                return case


def _runs(rng, items, longest, shortest=1):
    runs, items = [], list(items)
    while items:
        size = rng.randint(shortest, longest)
        runs.append(items[:size])
        del items[:size]
    return runs


def _cluster(rng, usable):
    nodes = [f"n{number}" for number in range(usable + rng.randint(0, 2))]
    cabled = rng.sample(nodes, len(nodes))
    racked = rng.random() < 0.4
    leaves = _runs(rng, cabled, max(3, len(nodes) // rng.choice([1, 2, 2, 4])))
    node_gpus = 4 if racked else 8
    cluster = {
        "profile": "gb200-nvl72" if racked else "hgx-h100",
        "nodes": nodes,
        "exclude": rng.sample(nodes, len(nodes) - usable),
        "fabric": {
            "kind": (kind := rng.choice(["infiniband", "infiniband", "roce", "ethernet"])),
            "nics_per_node": (nics := rng.choice([node_gpus] * 4 + [1, 2, 3, 4, 2 * node_gpus])),
            "nic_speed": f"{rng.choice([50, 100, 400])} Gb/s",
            "rail_optimized": rng.random() < 0.6,
            "adaptive_routing": rng.random() < 0.6,
            "sharp": kind == "infiniband" and rng.random() < 0.3,
            "switches": _tree(rng, leaves),
        },
    }
    if racked:
        within = leaves if rng.random() < 0.7 else [cabled]
        longest = min(18, max(4, len(nodes) // 2))
        racks = [rack for leaf in within for rack in _runs(rng, leaf, longest)]
        cluster["nvlink_domains"] = [{"name": f"r{i}", "nodes": r} for i, r in enumerate(racks)]
    if rng.random() < 0.25:
        faults = [{"nics_per_node": max(1, nics - 1)}, {"nic_speed": "40 Gb/s"}]
        hit = zip(rng.sample(nodes, 2), rng.sample(faults, rng.randint(1, 2)), strict=False)
        cluster["degraded"] = [{"nodes": node, **fault} for node, fault in hit]
    return load_cluster(cluster)


def _tree(rng, leaves):
    """Two tiers or more; a switch may skip a tier, so that leaves lie at uneven depths."""
    ratios = rng.choice([[4], [8], [1, 2, 3, 8]])
    switches = [{"name": f"s{index}", "nodes": nodes} for index, nodes in enumerate(leaves)]
    tops = [switch["name"] for switch in switches]
    while len(tops) > 1:
        runs, tops = _runs(rng, tops, rng.choice([3, 100])), []
        for run in runs:
            if len(run) > 1 or rng.random() < 0.3:
                switches.append({"name": f"s{len(switches)}", "switches": run})
                run = [switches[-1]["name"]]
            tops += run
    return [switch | {"oversubscription": rng.choice(ratios)} for switch in switches[:-1]] + [
        switches[-1]
    ]


def _layout(rng, cluster, positions):
    gpus = positions * cluster.profile.gpus_per_node

    def divisor(number, among=range(1, 25)):
        return rng.choice([each for each in among if number % each == 0])

    tp = divisor(gpus, [1, 2, 3, 4, 4, 4, 8, 8, 8, 16])
    cp = divisor(gpus // tp, [1, 1, 1, 1, 2, 2, 3, 4, 6])
    pp = divisor(gpus // (tp * cp), range(1, 13))
    keys = {"tp": tp, "cp": cp, "pp": pp, "vpp": rng.choice([1, 2]) if pp > 1 else 1}
    keys |= {"rank_order": rng.choice([DP_THEN_PP, PP_THEN_DP])}
    keys |= {"cp_comm": rng.choice(["p2p", "a2a"]) if cp > 1 else "p2p"}
    keys |= {"sharding": rng.choice(["optimizer", "optimizer", "none", "fsdp"])}
    model = MODEL | {"tied_embeddings": rng.random() < 0.3}
    if rng.random() < 0.4:
        model["moe"] = EXPERTS
        keys["etp"] = divisor(gpus // pp, [1, 1, 2, 4, 8])
        keys["ep"] = divisor(gpus // pp // keys["etp"], [1, 2, 3, 4, 6, 8, 12, 16, 24, 48])
        keys["dispatcher"] = rng.choice(["alltoall", "alltoall", "allgather", "deepep"])
    batch = gpus // (tp * cp) * rng.choice([1, 2, 8])
    job = load_job({"model": model, "training": {"seq_len": 1536, "global_batch": batch}})
    layout = complete_layout(job, cluster.profile, gpus, load_pins(keys))
    return None if violations(job, layout, cluster.profile) else (job, layout)


def node_orders(network, nodes, positions):
    """Every order, but for those that differ only between nodes of one leaf, rack and health."""
    alike = {}
    for node in nodes.tolist():
        rack = network.domain[node] if network.has_racks else 0
        key = network.leaf[node], rack, network.nic_ports[node], network.nic_bytes_per_s[node]
        alike.setdefault(key, []).append(node)

    def extend(order, used):
        if len(order) == positions:
            yield np.array(order)
            return
        for key, members in alike.items():
            if used[key] < len(members):
                yield from extend([*order, members[used[key]]], used + Counter([key]))

    return extend([], Counter())


def every_placement(candidate, nodes):
    traffic = candidate.traffic
    orders = node_orders(traffic.network, nodes, traffic.positions)
    return (Placed.of(candidate, order) for order in orders if traffic.keeps_segments(order))


def brute_force_s(candidate, nodes):
    return min((placed.value_s for placed in every_placement(candidate, nodes)), default=math.inf)
