"""The area bound and the exact model, against every node order of small clusters."""

import functools
import itertools
import math

import pytest

from placer import solve
from placer.fabric.routes import NVLINK, ample_bytes_per_s
from placer.importers.files.cluster import load_cluster
from placer.importers.files.job import load_job, load_pins
from placer.planner.defaults import complete_layout
from placer.search.candidates import TOLERANCE, Placed
from placer.search.placement.assignment_model import solve_exactly
from placer.search.placement.bounds.uplinks import route_front
from placer.search.placement.heuristics.tilings import tilings
from placer.search.placement.search import improve
from placer.spec import hostlist
from tests.helpers.paths import EXAMPLES
from tests.helpers.placements import (
    MODEL,
    Case,
    brute_force_s,
    every_placement,
    grid_case,
    leaves_cluster,
    pinned_case,
    random_case,
)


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


@pytest.mark.parametrize("seed", range(60))
def test_no_node_order_of_a_grid_on_slow_uplinks_beats_the_area_bound(seed):
    placer, candidate = grid_case(seed, ((2, 3), (3, 2), (6, 1), (1, 6), (1, 4)), 4).placer()
    assert_none_beats_the_front(
        placer, candidate, every_placement(candidate, placer.network.usable)
    )


@pytest.mark.parametrize("seed", range(12))
def test_local_search_is_valid_and_never_beats_the_area_bound(seed):
    placer, candidate = grid_case(seed, ((4, 4), (6, 3), (3, 6), (8, 2), (3, 8)), 9).placer()
    start = placer.start(candidate)
    placements = [placer.reorder_runs(start, 0.0), placer.polish(start, 0.0)]
    for placed in placements:
        assert_valid(placed)
        assert placed.value_s <= start.value_s
    assert_none_beats_the_front(placer, candidate, placements)


@pytest.mark.parametrize(
    ("sizes", "nodes", "keys"),
    [
        pytest.param([2, 2, 2], 6, {"tp": 8, "pp": 6}, id="more leaves than ends"),
        pytest.param([3, 3, 3], 8, {"tp": 8, "pp": 4}, id="two pipelines"),
        pytest.param([3, 3, 3], 8, {"ep": 32, "pp": 2}, id="stages that are all-to-all"),
        pytest.param([3, 2, 2], 6, {"ep": 48}, id="one all-to-all"),
    ],
)
def test_the_thorough_bound_is_within_two_percent_on_small_leaves(sizes, nodes, keys):
    placer, candidate = pinned_case(sizes, nodes, 32, **keys).placer()
    best_s = brute_force_s(candidate, placer.network.usable)
    assert 0.98 * best_s <= placer.thorough_bound_s(candidate) <= best_s * (1 + 1e-9)


def on_racks(leaves, racks, **keys):
    """A layout on every node of NVL72 racks of these sizes, cabled in turn to these leaves."""
    cluster = leaves_cluster(leaves, 32, profile="gb200-nvl72")
    ends = itertools.pairwise([0, *itertools.accumulate(racks)])
    domains = [{"name": f"r{a}", "nodes": cluster["nodes"][a:b]} for a, b in ends]
    cluster = load_cluster(cluster | {"nvlink_domains": domains})
    job = load_job({"model": MODEL, "training": {"seq_len": 1536, "global_batch": sum(racks)}})
    layout = complete_layout(job, cluster.profile, 4 * sum(racks), load_pins({"tp": 4, **keys}))
    return Case(job, cluster, layout).placer()


def test_a_ring_climbs_between_runs_of_racks_that_share_no_leaf():
    placer, candidate = on_racks([2, 2, 2], [3, 1, 2])
    front = list(route_front(candidate.traffic, placer.pools[0]))
    assert all(routes["dp"].tier == 1 for routes in front)
    assert placer.bound_s(candidate) == pytest.approx(
        brute_force_s(candidate, placer.network.usable)
    )


@pytest.mark.parametrize(
    ("racks", "pp", "part"),
    [
        pytest.param([4, 3, 3, 2], 3, 1, id="three of a ring of four leave one"),
        pytest.param([6, 6, 7, 7, 7, 7, *[8] * 7], 3, 4, id="13 racks make no three rings of 32"),
    ],
)
def test_the_bound_knows_which_parts_cannot_make_up_the_rings(racks, pp, part):
    """Parts of 5 or more split no rack of 8, so two rings would have four racks each. The largest
    eight hold 63 nodes."""
    placer, candidate = on_racks(racks, racks, pp=pp)
    front = route_front(candidate.traffic, placer.pools[0])
    assert max(routes["dp"].local_ranks for routes in front) == part


def test_the_smallest_leaves_go_to_the_ends_of_a_pipeline():
    placer, candidate = pinned_case([4, 2, 4, 2], 12, 32, tp=8, pp=12).placer()
    in_turn = Placed.of(candidate, placer.network.usable)
    hosts = placer.network.names(placer.reorder_runs(in_turn, 0.0).nodes)
    assert {hosts[0][0], hosts[-1][0]} == {"b", "d"}


@pytest.mark.parametrize("objective", ["step-time", "exposed-comm"])
def test_the_fragmented_example_is_placed_within_one_percent_of_its_step(objective):
    files = (EXAMPLES / "fragmented" / name for name in ("model.yaml", "cluster.yaml"))
    pins = (
        {"tp": 1, "cp": 4, "pp": 21}
        if objective == "exposed-comm"
        else {"tp": 4, "cp": 2, "pp": 21}
    )
    plan = solve(*files, nodes=42, layout=pins, objective=objective, top=1)
    gap, bound_s = plan.solver.gap, plan.solver.bound_s
    assert bound_s * gap / (1 - gap) <= 0.01 * plan.estimate.step_s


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
