"""The copies that a token sends, against a count of every choice that it could make."""

from itertools import combinations, product
from statistics import mean

import numpy as np
import pytest

import placer
from placer.cost.collectives import Routing
from tests.cost.priced import priced, traffic


def counted_copies(experts, top_k, groups, group_top_k, places):
    """From each place in turn, with each expert drawn on its own from the chosen groups."""
    copies = []
    for chosen in combinations(range(groups), group_top_k):
        allowed = [expert for expert in range(experts) if expert * groups // experts in chosen]
        for picks in product(allowed, repeat=top_k):
            reached = {expert * places // experts for expert in picks}
            copies.append(mean(len(reached - {home}) for home in range(places)))
    return mean(copies)


def test_a_token_with_two_experts_among_four_places_leaves_for_21_sixteenths():
    assert 2 * Routing(2).remote_share(4) == counted_copies(4, 2, 1, 1, 4) == 21 / 16


@pytest.mark.parametrize("places", [1, 2, 4, 8])
@pytest.mark.parametrize("routing", [(1, 1, 1), (3, 1, 1), (3, 4, 2), (3, 4, 1), (3, 8, 3)])
def test_limited_routing_sends_the_counted_copies(routing, places):
    copies = routing[0] * Routing(*routing).remote_share(places)
    assert copies == pytest.approx(counted_copies(8, *routing, places))


def test_deepseeks_limit_of_four_nodes_reaches_the_estimate():
    """On 8 nodes a token reaches 4 (1 - (3/4)^8) of them, not 8 (1 - (7/8)^8): 0.685 as many."""
    limited = placer.load_job(
        {"model": "deepseek-v3", "training": {"seq_len": 4096, "global_batch": 512}}
    ).model_dump()
    moe = limited["model"]["moe"] | {"groups": None, "group_top_k": None}
    free = limited | {"model": limited["model"] | {"moe": moe}}
    cluster = {"profile": "hgx-h100", "nodes": 8}
    layout = {"ep": 64, "dispatcher": "deepep", "ep_overlap": False}
    limited_s, free_s = (
        placer.evaluate(job, cluster, layout).estimate.exposed_by["ep"] for job in (limited, free)
    )
    assert limited_s / free_s == pytest.approx(0.685, abs=0.01)


def routed_share(model, ep, **training):
    """The busiest GPU's tokens over an even share, as the bytes that it exchanges show."""
    real, even = (
        traffic(priced(model, nodes=16, training=keys, ep=ep, dispatcher="alltoall"), "ep")
        for keys in (training, {"router_imbalance": 1})
    )
    return real.wire_bytes / even.wire_bytes


def with_experts(experts, top_k):
    moe = {"experts": experts, "top_k": top_k, "expert_ffn_hidden": 1024}
    return {"preset": "llama3-8b", "moe": moe}


def test_real_routing_gives_the_published_imbalance_with_one_expert_a_gpu():
    # arXiv 2408.15664, table 2: the busiest of 64 experts, 6 to a token, has 0.72 over the mean.
    assert routed_share(with_experts(64, 6), 64) == pytest.approx(1.72, abs=0.02)


@pytest.mark.parametrize("ep", [4, 16, 32])
def test_a_gpus_experts_average_out_as_simulated(ep):
    loads = np.random.default_rng(0).normal(1, 0.3, (20_000, ep, 128 // ep))
    simulated = loads.mean(axis=2).max(axis=1).mean()
    assert routed_share(with_experts(128, 8), ep) == pytest.approx(simulated, abs=0.005)


def test_experts_that_every_token_picks_are_even():
    assert routed_share(with_experts(4, 4), 4) == 1


@pytest.mark.parametrize("keys", [{"router_imbalance": 1.1}, {"capacity_factor": 1.1}])
def test_a_stated_load_replaces_the_real_one(keys):
    assert routed_share(with_experts(64, 6), 64, **keys) == pytest.approx(1.1)


@pytest.mark.parametrize(
    ("profile", "nodes", "measured_us"),
    [("hgx-h100", 1, 973), ("hgx-b200", 1, 882), ("hgx-h100", 4, 3528)],
)
def test_deepep_takes_what_was_measured(profile, nodes, measured_us):
    """ai-dynamo/aiconfigurator 095f58a: a 16-bit combine of 4,096 tokens of 7,168 on 20 SMs."""
    model = with_experts(256, 8) | {"hidden": 7168, "layers": 2}
    training = {"seq_len": 4096, "global_batch": 8 * nodes, "router_imbalance": 1}
    plan = priced(model, nodes, None, training, profile, ep=8 * nodes, dispatcher="deepep")
    assert traffic(plan, "ep").comm_s / (2 * 4) * 1e6 == pytest.approx(measured_us, rel=0.16)
