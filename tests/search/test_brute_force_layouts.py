"""On small clusters `solve` equals brute force over every legal layout and every node order.

PLACER_FUZZ=50 runs fifty times as many seeds.
"""

import itertools
import math
import os
import random

import numpy as np
import pytest

import placer
from placer.fabric.job_traffic import JobTraffic, traffic_key
from placer.fabric.network import Network
from placer.importers.files.cluster import load_cluster
from placer.importers.files.job import load_job
from tests.helpers.small_jobs import cost_of, every_layout, peak_bytes, small_job, with_room

SCALE = int(os.environ.get("PLACER_FUZZ", "1"))


def brute_force(job, cluster, layouts):
    """The least step time and the least exposed time, priced as `evaluate` prices."""
    cost, network, routes_of = cost_of(job, cluster), Network(cluster), {}
    step_s = exposed_s = math.inf
    for layout in layouts:
        if peak_bytes(cost, layout) > cost.limit_bytes:
            continue
        if (key := traffic_key(layout)) not in routes_of:
            traffic = JobTraffic(job.model, layout, network)
            orders = map(np.array, itertools.permutations(network.usable, traffic.positions))
            every = (traffic.routes(order) for order in orders if traffic.keeps_segments(order))
            routes_of[key] = list({repr(routes): routes for routes in every}.values())
        workload = cost.workload(layout)
        for routes in routes_of[key]:
            waited_s = workload.exposed_s(routes)
            exposed_s = min(exposed_s, waited_s)
            step_s = min(step_s, workload.compute_s + workload.bubble_s + waited_s)
    return {"step-time": step_s, "exposed-comm": exposed_s}


def check(rng, job, cluster, gpus, **only):
    layouts = every_layout(job, cluster.profile, gpus, **only)
    if not layouts:
        with pytest.raises(placer.NoPlanError, match="No legal layout"):
            placer.solve(job, cluster, gpus=gpus, layout=only)
        return 0
    cost = cost_of(job, cluster)
    peaks = sorted(peak_bytes(cost, each) for each in rng.sample(layouts, min(50, len(layouts))))
    cluster = with_room(cluster, peaks[rng.choice((0, len(peaks) // 3, -1))])
    for objective, best_s in brute_force(job, cluster, layouts).items():
        if best_s == math.inf:
            continue
        plan = placer.solve(
            job, cluster, gpus=gpus, layout=only, objective=objective, top=1, headroom=0
        )
        found_s = plan.estimate.step_s if objective == "step-time" else plan.estimate.exposed_comm_s
        assert found_s == pytest.approx(best_s, rel=1e-6), (objective, job, plan.layout)
        assert plan.solver.status == "optimal"
    return len(layouts)


@pytest.mark.parametrize("seed", range(2 * SCALE))
def test_inside_one_node_every_key_is_chosen_as_brute_force_would(seed):
    rng = random.Random(seed)
    job = small_job(rng, rng.randint(1, 4) if seed > 1 else 2 - seed, experts=seed % 2)
    job = job.model_copy(update={"training": job.training.model_copy(update={"global_batch": 2})})
    cluster = load_cluster({"profile": "hgx-h100", "nodes": 1})
    assert check(rng, job, cluster, 2 if job.model.moe else rng.choice((2, 4)))


def three_tiers(rng, profile):
    names = rng.sample("abcde", 5)
    ratio = rng.choice((2, 8))
    leaves = {"x": names[:2], "y": names[2:3], "z": names[3:]}
    switches = [{"name": n, "nodes": v, "oversubscription": ratio} for n, v in leaves.items()]
    switches += [
        {"name": "pod", "switches": ["x", "y"], "oversubscription": 2},
        {"name": "core", "switches": ["pod", "z"]},
    ]
    fabric = {"switches": switches, "nic_speed": f"{rng.choice((25, 400))} Gb/s"}
    cluster = {"profile": profile, "nodes": sorted(names), "fabric": fabric}
    if profile == "gb200-nvl72":
        cluster["nvlink_domains"] = [{"name": f"r{n}", "nodes": v} for n, v in leaves.items()]
    return load_cluster(cluster)


@pytest.mark.parametrize("seed", range(2 * SCALE))
def test_across_three_tiers_the_degrees_and_the_node_order_are_those_of_brute_force(seed):
    rng = random.Random(seed)
    job = small_job(rng, 2, experts=seed % 2)
    job = job.model_copy(update={"training": job.training.model_copy(update={"global_batch": 8})})
    cluster = three_tiers(rng, "gb200-nvl72" if seed % 4 in (1, 2) else "hgx-h100")
    # The test above frees these keys. Held, they leave time for the node orders.
    only = {"tp": [1, 2, 4], "micro_batch": [1], "recompute": ["none"], "cp_comm": ["p2p"]}
    only |= {"etp": [1], "ep": [1, 2, 4], "tp_overlap": [False], "ep_overlap": [False]}
    check(rng, job, cluster, cluster.profile.gpus_per_node * rng.choice((2, 4)), **only)


def test_the_cabling_changes_the_best_degrees():
    model = {"layers": 2, "hidden": 8192, "ffn_hidden": 32768, "heads": 8, "vocab": 4096}
    job = load_job({"model": model, "training": {"seq_len": 8192, "global_batch": 4}})
    only = {"tp": [8], "cp": [1], "micro_batch": [1], "recompute": ["none"]}
    pipelines = []
    for nodes_per_leaf in (2, 1):
        fabric = {"nodes_per_leaf": nodes_per_leaf, "oversubscription": 8}
        cluster = load_cluster({"profile": "hgx-h100", "nodes": 2, "fabric": fabric})
        plan = placer.solve(job, cluster, nodes=2, layout=only, top=1)
        best = brute_force(job, cluster, every_layout(job, cluster.profile, 16, **only))
        assert plan.estimate.step_s == pytest.approx(best["step-time"])
        pipelines.append(plan.layout.pp)
    assert pipelines == [1, 2]
