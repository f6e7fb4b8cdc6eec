"""The copies that a token sends, against a count of every choice that it could make."""

from itertools import combinations, product
from statistics import mean

import pytest

import placer
from placer.cost.collectives import Routing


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
