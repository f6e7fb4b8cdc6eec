"""The area bound and the exact model, against every node order of small clusters."""

import functools
import itertools
import math

import pytest

from placer.fabric.routes import NVLINK, ample_bytes_per_s
from placer.search.candidates import TOLERANCE, Placed
from placer.search.placement.assignment_model import solve_exactly
from placer.search.placement.bounds.uplinks import route_front
from placer.search.placement.heuristics.tilings import tilings
from placer.search.placement.search import improve
from placer.spec import hostlist
from tests.helpers.placements import brute_force_s, every_placement, pinned_case, random_case


def holding_pools(placer, traffic):
    return [pool for pool in placer.pools if pool.holds(traffic.positions, traffic.segment_nodes)]


def assert_none_beats_the_front(placer, candidate, placements):
    """Group by group, which is stronger than in the sum: it holds for any weights."""
    traffic, term_s = candidate.traffic, functools.cache(candidate.term_s)
    pools, seen = holding_pools(placer, traffic), {tuple(p.routes.items()) for p in placements}
    for thorough in (False, True):
        front = [each for pool in pools for each in route_front(traffic, pool, thorough=thorough)]
        for routes in seen:
            assert any(
                all(term_s(g, bound[g]) <= term_s(g, route) * (1 + 1e-9) for g, route in routes)
                for bound in front
            ), routes


def assert_valid(placed):
    traffic = placed.candidate.traffic
    assert len(set(placed.nodes) & set(traffic.network.usable)) == traffic.positions
    assert traffic.keeps_segments(placed.nodes)


@pytest.mark.parametrize("seed", range(50))
def test_no_node_order_beats_the_area_bound(seed):
    placer, candidate = random_case(seed, 3, 5).placer()
    placements = list(every_placement(candidate, placer.network.usable))
    assert_none_beats_the_front(placer, candidate, placements)
    assert placer.bound_s(candidate) <= min(each.value_s for each in placements) * (1 + 1e-9)


@pytest.mark.parametrize(
    ("sizes", "busy", "nodes", "keys"),
    [
        pytest.param([8, 8], "b[2-8]", 9, {"tp": 8, "pp": 3}, id="a grid but for one corner"),
        pytest.param([5, 5], "b[4-5]", 5, {"tp": 4, "pp": 2}, id="sends that change rail"),
        pytest.param([4, 4, 4], "c[3-4]", 8, {"tp": 16, "pp": 2}, id="two grids side by side"),
    ],
)
def test_the_area_bound_allows_for_rare_shapes(sizes, busy, nodes, keys):
    placer, candidate = pinned_case(sizes, nodes, 32, busy, **keys).placer()
    placements = every_placement(candidate, placer.network.usable)
    assert_none_beats_the_front(placer, candidate, placements)


@pytest.mark.parametrize("seed", range(15))
def test_no_tiling_of_a_larger_job_beats_the_area_bound(seed):
    placer, candidate = random_case(seed, 12, 36, 8).placer()
    orders = (tilings(candidate.traffic, pool) for pool in holding_pools(placer, candidate.traffic))
    placements = [Placed.of(candidate, nodes) for nodes in itertools.chain(*orders)]
    for placed in placements:
        assert_valid(placed)
    assert_none_beats_the_front(placer, candidate, placements)


@pytest.mark.parametrize("seed", range(100, 120))
def test_the_exact_model_alone_finds_and_proves_the_optimum(seed):
    """It is given no help from a start, and a proof needs its objective to match the cost model."""
    placer, candidate = random_case(seed, 3, 5).placer()
    best_s = brute_force_s(candidate, placer.network.usable)
    pools = holding_pools(placer, candidate.traffic)
    results = [solve_exactly([candidate], pool, 2 * best_s, 5, placer.clock) for pool in pools]
    assert all(result.proved for result in results)
    found_s = min(result.better.value_s for result in results if result.better)
    assert found_s == pytest.approx(best_s, rel=2 * TOLERANCE)


@pytest.mark.parametrize("seed", range(15))
def test_more_uplink_than_is_ample_changes_no_price(seed):
    placer, candidate = random_case(seed, 3, 5).placer()
    for group, route in placer.start(candidate).routes.items():
        if route.tier != NVLINK:
            rates = (ample_bytes_per_s(route), math.inf)
            ample, endless = (route._replace(uplink_bytes_per_s=rate) for rate in rates)
            assert candidate.term_s(group, ample) == candidate.term_s(group, endless)


def test_the_bound_knows_that_a_leaf_cannot_hold_both_rows_and_columns():
    """A leaf of 4 holds a row of a 4 x 4 grid, or a column, or a 2 x 2 tile. Each cut row costs 8
    flows and each cut column 16, on 8 uplinks of 50 GB/s."""
    placer, candidate = pinned_case([4, 4, 4, 4], 16, tp=8, pp=4, vpp=2).placer()
    front = route_front(candidate.traffic, placer.pools[0])
    rates = {(r["dp"].uplink_bytes_per_s / 1e9, r["pp"].uplink_bytes_per_s / 1e9) for r in front}
    assert rates == {(math.inf, 6.25), (25, 12.5), (12.5, math.inf)}


def test_the_bound_lets_a_leaf_hold_all_but_one_node_of_an_all_to_all():
    placer, candidate = pinned_case([11, 11], 12, 32, ep=96).placer()
    lopsided = Placed.of(candidate, placer.network.numbers(hostlist.expand("a[1-11],b1")))
    assert_none_beats_the_front(placer, candidate, [lopsided])


def test_bands_beat_every_tiling_on_uneven_leaves():
    sizes = [25, 26, 32, 28, 24, 31]
    placer, candidate = pinned_case(sizes, 128, tp=8, pp=16, vpp=2).placer()
    start = placer.start(candidate)
    found = placer.solve_in_bands(start, start.value_s, 0.0)
    assert_valid(found)
    assert placer.bound_s(candidate) <= found.value_s * (1 + 1e-9)
    assert found.value_s < start.value_s


def test_local_search_splits_all_to_all_groups_unevenly():
    """A group of 12 nodes that is cut 6 + 6 sends 36 pairs of nodes over the spine, more than the
    uplinks carry. Cut 9 + 3 it sends 27, and the NICs set the pace."""
    placer, candidate = pinned_case([10, 10, 10, 10], 24, ep=96, pp=2).placer()
    network = placer.network
    halves = hostlist.expand("a[1-6],b[1-6],a[7-10],b[7-10],c[1-2],d[1-2]")
    found = placer.polish(Placed.of(candidate, network.numbers(halves)), 0.0)
    assert_valid(found)
    assert candidate.traffic.loads(found.nodes)["ep"].max() <= 27 * 8 * 8


@pytest.mark.parametrize("seed", range(2))
def test_a_larger_job_gets_a_valid_order_and_the_same_one_twice(seed):
    case = random_case(seed, 18, 24, 4)
    (first, bound_s), (second, _) = (improve(*case.placer(), None) for _ in range(2))
    assert_valid(first)
    assert first.nodes.tolist() == second.nodes.tolist()
    assert bound_s <= first.value_s
