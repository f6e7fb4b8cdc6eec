"""`solve` with a pinned layout, and `place`, against every node order."""

import itertools
import random

import pytest

import placer
from placer.search.candidates import TOLERANCE
from placer.spec import hostlist
from tests.helpers.placements import MODEL, brute_force_s, leaves_cluster, random_case

JOB = {"model": MODEL, "training": {"seq_len": 1536, "global_batch": 48}}


def step_s(plan, hosts):
    return placer.evaluate(plan.job, plan.cluster, plan.layout, hosts=hosts).estimate.step_s


@pytest.mark.parametrize("seed", range(200, 220))
def test_solve_with_a_pinned_layout_equals_brute_force(seed):
    case = random_case(seed, 3, 5)
    each, candidate = case.placer()
    plan = placer.solve(case.job, case.cluster, nodes=case.positions, layout=case.layout)
    best_s = brute_force_s(candidate, each.network.usable)
    assert plan.estimate.step_s == pytest.approx(best_s, rel=2 * TOLERANCE)
    assert (plan.solver.status, plan.solver.gap) == ("optimal", 0)


@pytest.mark.parametrize("seed", range(300, 320))
def test_place_finds_the_best_order_of_any_granted_nodes(seed):
    """Excluded nodes too, and racks that cannot hold the plan's segments."""
    case = random_case(seed, 3, 4)
    plan = placer.evaluate(case.job, case.cluster, case.layout, nodes=case.positions)
    granted = random.Random(seed).sample(case.cluster.nodes, case.positions)
    hosts = placer.place(plan, granted)
    assert sorted(hosts) == sorted(granted)
    assert hosts == placer.place(plan, granted[::-1])
    _, candidate = case.placer()
    traffic = candidate.traffic
    orders = [traffic.network.numbers(order) for order in itertools.permutations(granted)]
    whole = [order for order in orders if traffic.keeps_segments(order)] or orders
    best_s = min(candidate.value_s(traffic.routes(order)) for order in whole)
    assert step_s(plan, hosts) <= best_s * (1 + 2 * TOLERANCE)


@pytest.mark.parametrize("layout", [{"tp": 8}, {"tp": 8, "pp": 3}, {"tp": 2, "cp": 2}])
def test_a_job_that_fits_under_one_leaf_takes_the_smallest_such_leaf(layout):
    plan = placer.solve(JOB, leaves_cluster([5, 9, 4, 7], 1), nodes=6, layout=layout)
    assert {host[0] for host in plan.hosts} == {"d"}
    assert plan.placement.leaves == 1


def test_no_rack_is_left_with_a_scrap_of_a_ring():
    """37 nodes on three racks could be 18 + 18 + 1, which has the NICs of one node."""
    job = {"model": MODEL, "training": {"seq_len": 1536, "global_batch": 37}}
    cluster = {"profile": "gb200-nvl72", "nodes": 54}
    plan = placer.solve(job, cluster, nodes=37, layout={"tp": 4, "pp": 1, "cp": 1})
    taken = [len(set(rack.nodes) & set(plan.hosts)) for rack in plan.cluster.nvlink_domains]
    assert sorted(taken) == [12, 12, 13]


def test_a_degraded_node_is_left_out_when_a_healthy_one_is_free():
    cluster = leaves_cluster([5], degraded=[{"nodes": "a2", "nics_per_node": 4}])
    plan = placer.solve(JOB, cluster, nodes=4, layout={"tp": 8})
    assert sorted(plan.hosts) == ["a1", "a3", "a4", "a5"]


def test_place_keeps_the_planned_order_on_the_planned_nodes():
    plan = placer.solve(JOB, leaves_cluster([3, 2, 3]), nodes=6, layout={"tp": 8, "pp": 2})
    assert placer.place(plan, hostlist.compress(sorted(plan.hosts))) == plan.hosts


def test_place_names_an_unknown_host_and_counts_missing_ones():
    plan = placer.evaluate(JOB, leaves_cluster([2, 2]), {"tp": 8})
    with pytest.raises(placer.InputError, match="no node z9"):
        placer.place(plan, "a[1-2],b1,z9")
    with pytest.raises(placer.InputError, match="has 3 nodes, but the plan needs 4"):
        placer.place(plan, "a[1-2],b1")
