"""What `solve` says of its proof is true, on clusters whose routes matter.

PLACER_FUZZ=20 runs twenty times as many seeds.
"""

import io
import itertools
import math
import os
import random
import re

import pytest

import placer
from placer.fabric.network import Network
from placer.importers.files.cluster import load_cluster
from placer.importers.files.job import load_pins
from placer.report.terminal.blocks import render
from placer.report.terminal.plan import plan_report
from placer.search import solver
from placer.search.clock import Clock
from placer.search.layout.space import Sizes, Space
from placer.search.layout.tree import LayoutTree
from placer.search.placement.search import PlacementSearch
from tests.helpers.paths import EXAMPLES
from tests.helpers.small_jobs import cost_of, small_job
from tests.helpers.trees import OBJECTIVES, wander

SCALE = int(os.environ.get("PLACER_FUZZ", "1"))
LLAMA = {"model": "llama3-8b", "training": {"seq_len": 8192, "global_batch": 64}}
MIXTRAL = {"model": "mixtral-8x7b", "training": {"seq_len": 4096, "global_batch": 64}}
SLOW = {
    "profile": "hgx-h100",
    "nodes": "n[1-6]",
    "fabric": {"nodes_per_leaf": 2, "oversubscription": 4, "nic_speed": "100 Gb/s"},
}


def runs(rng, names, sizes):
    ends = itertools.accumulate((rng.choice(sizes) for _ in names), initial=0)
    return [run for a, b in itertools.pairwise(ends) if (run := names[a:b])]


def uneven_cluster(rng, profile, nodes):
    """Small leaves on thin uplinks. Racks are the leaves, or take no notice of them."""
    names = [f"n{number}" for number in range(nodes)]
    leaves = runs(rng, names, (1, 2, 3, 5))
    switches = [
        {"name": f"l{number}", "nodes": leaf, "oversubscription": rng.choice((2, 8))}
        for number, leaf in enumerate(leaves)
    ]
    switches.append({"name": "top", "switches": [switch["name"] for switch in switches]})
    fabric = {"switches": switches, "nic_speed": rng.choice(("25 Gb/s", "400 Gb/s"))}
    cluster = {"profile": profile.name, "nodes": names, "fabric": fabric}
    if profile.nvlink.domain_nodes > 1:
        racks = rng.choice((leaves, runs(rng, names, (2, 4, 6))))
        cluster["nvlink_domains"] = [{"name": f"r{n}", "nodes": r} for n, r in enumerate(racks)]
    return load_cluster(cluster)


def least_placed_s(branch, placement):
    """Checks every bound against real placements of the promising layouts below it."""
    if branch.grow is None:
        candidate = placement.candidate(branch.workload)
        least_s = placement.start(candidate).value_s
    else:
        below = (each for each in branch.grow() if each.has_degrees or not each.guessed)
        least_s = min((least_placed_s(each, placement) for each in below), default=math.inf)
    assert branch.guessed or branch.bound_s <= least_s * (1 + 1e-7), branch.layout
    return least_s


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_bounds_on_the_clusters_routes_hold_for_real_placements(objective):
    placed = 0
    for seed in range(80 * SCALE):
        rng = random.Random(seed)
        job, layout, plain = wander(rng, small_job(rng, rng.choice((4, 8, 13)), seed % 4 > 0))
        nodes, part = divmod(layout.gpus, plain.profile.gpus_per_node)
        if part or not 2 <= nodes <= 48:
            continue
        cluster = uneven_cluster(rng, plain.profile, nodes + rng.choice((0, 1, 4)))
        open_keys = {"stage_layers", "rank_order", "pp_overlap", "dp_overlap"}
        pins = {key: value for key, value in layout if key not in open_keys and value is not None}
        cost = cost_of(job.model_copy(update={"layout": load_pins(pins)}), cluster)
        cost.limit_bytes, network = 1e15, Network(cluster)
        placement = PlacementSearch(cost, network, network.usable, objective, Clock())
        space = Space(cost, Sizes.exactly(layout.gpus), placement.pools)
        for root in LayoutTree(cost, space, objective, placement).roots():
            placed += least_placed_s(root, placement) < math.inf
    assert placed >= 20


@pytest.mark.parametrize(
    ("job", "objective"), [(LLAMA, "step-time"), (LLAMA, "exposed-comm"), (MIXTRAL, "step-time")]
)
def test_neither_progress_nor_a_pinned_degree_contradicts_the_bound(job, objective, monkeypatch):
    monkeypatch.setattr(solver, "PROGRESS_EVERY", 20)
    told = []
    free = placer.solve(job, SLOW, objective=objective, top=1, progress=told.append)
    shown_s = [float(each) for each in re.findall(r"none under ([\d.]+) s", "\n".join(told))]
    assert shown_s and max(shown_s) <= free.solver.bound_s
    for key in ("tp", "pp"):
        pins, nodes = {key: getattr(free.layout, key)}, len(free.hosts)
        pinned = placer.solve(job, SLOW, nodes=nodes, objective=objective, top=1, layout=pins)
        value_s = pinned.estimate.step_s
        value_s = value_s if objective == "step-time" else pinned.estimate.exposed_comm_s
        assert free.solver.bound_s <= value_s * (1 + 1e-9)


def search_lines(plan):
    text = " ".join(render(plan_report(plan), io.StringIO()).split())
    return text[text.index(" Search ") : text.index(" Time ")]


def test_the_status_names_what_was_left_out():
    racks = {"profile": "gb200-nvl72", "nodes": 36}
    job = {"model": "qwen3-30b-a3b", "training": {"seq_len": 4096, "global_batch": 128}}
    plan = placer.solve(job, racks, layout={"cp": 1, "pp": 1}, top=1, headroom=0)
    pinned, *others = plan.solver.left_out
    assert "cp" in pinned and "pp" in pinned
    assert "EP across racks" in others and "deepep and hybridep" in others[-1]
    assert all(each in search_lines(plan) for each in plan.solver.left_out)

    one_node = {"profile": "hgx-h100", "nodes": 1, "libraries": ["deepep", "hybridep"]}
    assert placer.solve(LLAMA, one_node, top=1, headroom=0).solver.left_out == ()


def test_a_stored_plan_is_never_both_stopped_and_optimal():
    plan = placer.solve(LLAMA, SLOW, layout={"pp": 1}, top=1)
    stored = plan.solver.model_copy(update={"status": "optimal", "stopped_early": True})
    text = search_lines(plan.model_copy(update={"solver": stored}))
    assert "proved optimal" in text and "stopped" not in text


def test_leaves_of_three_nodes_are_proved_within_one_percent():
    busy = (1, 8, 17, 25, 27, 31, 35, 54, 59, 66, 69, 98, 100, 111, 115, 116, 121, 125, 127)
    cluster = {
        "profile": "hgx-h100",
        "nodes": "g[1-128]",
        "exclude": [f"g{number}" for number in busy],
        "fabric": {"nodes_per_leaf": 3, "oversubscription": 4},
    }
    job = {"model": "llama3-70b", "training": {"seq_len": 8192, "global_batch": 1024}}
    assert placer.solve(job, cluster, top=1).solver.gap <= 0.01


def test_a_rack_may_hold_every_stage_of_a_pipeline_whose_ranks_lie_far_apart():
    racks = [{"name": "a", "nodes": "n[01-16]"}, {"name": "b", "nodes": "n[17-32]"}]
    cluster = {"profile": "gb200-nvl72", "nodes": "n[01-32]", "nvlink_domains": racks}
    job = {"model": "qwen3-30b-a3b", "training": {"seq_len": 32768, "global_batch": 64}}
    pins = {"tp": 1, "cp": 16, "pp": 4, "dp": 2, "ep": 4, "stage_layers": [1] * 48}
    plan = placer.solve(job, cluster, nodes=32, layout=pins, top=1)
    # Each stage has four nodes in each rack.
    dealt = [f"n{r + 4 * s + n:02}" for s in range(4) for r in (0, 16) for n in range(1, 5)]
    by_hand = placer.evaluate(job, cluster, plan.layout, hosts=dealt)
    assert next(group.tier for group in by_hand.groups if group.group == "pp") == "nvlink"
    assert plan.estimate.step_s <= by_hand.estimate.step_s * (1 + 1e-9)


@pytest.mark.parametrize("count", range(1, 9))
def test_recomputing_the_first_of_unlike_layers_disproves_no_bound(count):
    moe = {"experts": 4, "top_k": 2, "expert_ffn_hidden": 128, "dense_layers": 3, "every": 2}
    sizes = {"hidden": 512, "ffn_hidden": 512, "heads": 8, "kv_heads": 4, "head_dim": 128}
    model = {"layers": 8, "vocab": 1000, "tied_embeddings": True, "moe": moe, **sizes}
    training = {"seq_len": 512, "global_batch": 8, "precision": "fp8", "grad_dtype": "bf16"}
    pins = {"tp": 2, "ep": 4, "dp": 4, "micro_batch": 2, "sharding": "fsdp", "tp_overlap": True}
    job, cluster = {"model": model, "training": training}, {"profile": "hgx-h100", "nodes": 1}
    plan = placer.solve(job, cluster, layout=pins | {"recompute_layers": count}, top=1)
    assert plan.solver.status == "optimal"


def test_a_failed_listing_neither_lifts_the_shown_bound_nor_hides_a_flat_plan(monkeypatch):
    monkeypatch.setattr(solver, "PROGRESS_EVERY", 10)
    files = [EXAMPLES / "llama3-8b-100g-ethernet" / name for name in ("model.yaml", "cluster.yaml")]
    told, keys = [], {"objective": "exposed-comm", "nodes": 8, "top": 1}
    free = placer.solve(*files, layout={"pp": 2}, progress=told.append, **keys)
    flat = placer.solve(*files, layout={"pp": 2, "vpp": 1}, **keys)
    shown_s = [float(each) for each in re.findall(r"none under ([\d.]+) s", "\n".join(told))]
    assert free.solver.gap_cause == "splits" and max(shown_s) <= free.solver.bound_s
    assert free.estimate.exposed_comm_s <= flat.estimate.exposed_comm_s * (1 + 1e-9)


def test_a_dive_leaves_stages_that_fit_the_racks_worse_than_their_bound(monkeypatch):
    """Five stages of 16 nodes have the least bound, but two racks hold only 15. Eight stages of 8
    nodes each lie in one rack, and are nearly twice as quick."""
    monkeypatch.setattr(solver, "FINDING_STEPS", 100)
    monkeypatch.setattr(solver, "DIVING_STEPS", 1000)
    job = {"model": "mixtral-8x7b", "training": {"seq_len": 8192, "global_batch": 256}}
    cluster = {
        "profile": "gb200-nvl72",
        "nodes": "n[00-89]",
        "exclude": "n[39,59,64,65,75,83,85]",
        "fabric": {"nodes_per_leaf": 18, "oversubscription": 4, "nic_speed": "100 Gb/s"},
    }
    pins = {"tp": 1, "cp": [2, 4], "ep": [2, 8], "micro_batch": 1, "vpp": 1}
    free = placer.solve(job | {"layout": pins | {"pp": [5, 8]}}, cluster, top=1)
    pinned = placer.solve(job | {"layout": pins | {"pp": 8}}, cluster, top=1)
    assert free.estimate.step_s <= 1.05 * pinned.estimate.step_s
