"""`replan`, with spares and without."""

import itertools
import random

import numpy as np
import pytest

import placer
from placer.search.candidates import TOLERANCE
from placer.spec import hostlist
from tests.helpers.placements import MODEL, brute_force_s, leaves_cluster, random_case


def job(batch):
    return {"model": MODEL, "training": {"seq_len": 1536, "global_batch": batch}}


def racks(*sizes):
    cluster = leaves_cluster(sizes, profile="gb200-nvl72")
    leaves = cluster["fabric"]["switches"][:-1]
    return cluster | {"nvlink_domains": [{"name": s["name"], "nodes": s["nodes"]} for s in leaves]}


def notes(plan):
    return " ".join(plan.change.notes)


def mendable(seed):
    """A case with an order and dead nodes in it, and every order of the nodes that are left."""
    rng = random.Random(seed)
    while True:
        case = random_case(rng.randrange(10**6), 3, 4, 3)
        each, candidate = case.placer()
        old = each.start(candidate).nodes
        dead = np.array(rng.sample(old.tolist(), 1 + seed % 2))
        left = np.setdiff1d(each.network.usable, dead)
        orders = map(np.array, itertools.permutations(left.tolist(), len(old)))
        if orders := [order for order in orders if candidate.traffic.keeps_segments(order)]:
            return case, candidate, old, dead, left, orders


@pytest.mark.parametrize("seed", range(16))
def test_spares_move_the_fewest_nodes_and_are_the_best_of_those(seed):
    case, candidate, old, dead, left, orders = mendable(seed)
    traffic, network = candidate.traffic, candidate.traffic.network
    plan = placer.evaluate(case.job, case.cluster, case.layout, hosts=network.names(old))
    fewest = min((order != old).sum() for order in orders)
    best_s = min(candidate.value_s(traffic.routes(o)) for o in orders if (o != old).sum() == fewest)

    new = placer.replan(plan, network.names(dead))
    assert new.layout == plan.layout
    assert new.change.moved_nodes == fewest
    assert (new.change.layout_keys, new.change.reshard_checkpoint) == ([], False)
    assert set(new.hosts) <= set(new.cluster.usable_nodes()) == set(network.names(left))
    assert new.estimate.step_s == pytest.approx(best_s)
    optimum_s = brute_force_s(candidate, left)
    assert new.solver.bound_s == pytest.approx(optimum_s, rel=2 * TOLERANCE)
    assert ("afresh would save" in notes(new)) == (new.solver.status == "feasible")


def test_a_dead_leaf_is_replaced_by_one_other_leaf():
    cluster = leaves_cluster([8, 8, 3, 5, 8, 2, 6])
    plan = placer.evaluate(job(64), cluster, {"tp": 8, "pp": 2}, hosts="a[1-8],b[1-8]")
    new = placer.replan(plan, "b[1-8]")
    assert new.hosts == hostlist.expand("a[1-8],e[1-8]")
    assert new.estimate == plan.estimate


@pytest.mark.parametrize(
    ("sizes", "dead", "hosts"),
    [
        ((5, 2), "a1", "a5,a2,a3,a4"),
        ((4, 2), "a1", "b1,b2,a3,a4"),
        # One segment leaves the rack, and its live node mends the other.
        ((4, 2), "a1,a3", "a4,a2,b1,b2"),
    ],
)
def test_a_segment_leaves_its_rack_only_when_the_rack_cannot_mend_it(sizes, dead, hosts):
    plan = placer.evaluate(job(16), racks(*sizes), {"tp": 8}, hosts="a[1-4]")
    assert placer.replan(plan, dead).hosts == hosts.split(",")


def test_an_order_that_already_splits_its_segments_still_moves_one_node():
    plan = placer.evaluate(job(16), racks(3, 1, 1), {"tp": 8}, hosts="a1,b1,a2,c1")
    assert placer.replan(plan, "a2").hosts == ["a1", "b1", "a3", "c1"]


def test_losing_a_node_that_the_plan_does_not_use_moves_nothing(tmp_path):
    plan = placer.solve(job(48), leaves_cluster([4, 2], exclude="b2"), nodes=4, layout={"tp": 8})
    new = placer.replan(plan, ["b1", "b1"], out=tmp_path)
    assert (new.hosts, new.change.moved_nodes) == (plan.hosts, 0)
    assert placer.Plan.load(tmp_path).cluster.exclude == ("b1", "b2")


def test_without_spares_only_dp_changes_when_the_batch_allows():
    layout = {"tp": 8, "pp": 1, "cp": 1, "dp": 8}
    plan = placer.solve(job(56), leaves_cluster([8]), nodes=8, layout=layout)
    plan = placer.evaluate(plan.job, plan.cluster, plan.layout.model_dump() | {"micro_batch": 1})
    new = placer.replan(plan, "a3")
    assert new.layout == plan.layout.model_copy(update={"dp": 7})
    assert (new.change.layout_keys, new.change.reshard_checkpoint) == (["dp"], False)
    assert new.job.training == plan.job.training
    assert "a3" not in new.hosts
    assert new.job.layout.dp is None
    assert "pins on dp were dropped" in notes(new)
    again = placer.evaluate(new.job, new.cluster, new.layout, hosts=new.hosts)
    assert (again.estimate, again.megatron_args) == (new.estimate, new.megatron_args)


def test_a_batch_that_would_idle_half_the_nodes_reshards_and_offers_another():
    """With 7 of 8 nodes and a batch of 512, DP alone must halve. 7 x 73 is 511."""
    job = {"model": "llama3-8b", "training": {"seq_len": 8192, "global_batch": 512}}
    layout = {"tp": 8, "cp": 1, "micro_batch": 1}
    plan = placer.evaluate(job, leaves_cluster([8]), layout)
    new = placer.replan(plan, "a1")
    assert new.job.training.global_batch == 512
    assert len(new.hosts) > 4
    assert new.change.reshard_checkpoint and "pp" in new.change.layout_keys
    assert "--dist-ckpt-optim-fully-reshardable" in notes(new)
    assert "dp 4 on 4 nodes" in notes(new)
    assert "Not applied: at global_batch 511" in notes(new)
    best = placer.solve(job, new.cluster, layout=layout)
    assert new.estimate.step_s == pytest.approx(best.estimate.step_s)


def test_a_new_dp_keeps_the_bucket_size_that_the_checkpoint_needs(tmp_path):
    """Megatron's default is a million parameters for each DP rank, and at least 40 million."""
    plan = placer.evaluate(job(64 * 7), leaves_cluster([8]), {"tp": 1, "pp": 1, "cp": 1})
    new = placer.replan(plan, "a8")
    assert (new.layout.dp, new.change.reshard_checkpoint) == (56, False)
    assert "--ddp-bucket-size 64000000" in notes(new)
    again = placer.replan(new, "a7", out=tmp_path)
    assert again.layout.dp < 56
    assert " ".join(again.megatron_args).count("--ddp-bucket-size") == 1
    assert "--ddp-bucket-size 64000000" in (tmp_path / "megatron_args.sh").read_text()
    assert "  bucket_size: 64000000" in (tmp_path / "megatron.yaml").read_text()


def test_pins_that_the_nodes_left_cannot_meet_are_dropped_and_named():
    plan = placer.evaluate(job(8), leaves_cluster([2]), {"tp": 8, "pp": 2})
    new = placer.replan(plan, "a1")
    assert new.hosts == ["a2"]
    assert new.change.reshard_checkpoint
    assert "were dropped" in notes(new)


def test_too_few_nodes_for_the_model_is_a_no_and_an_unknown_node_is_bad_input():
    job = {"model": "llama3-70b", "training": {"seq_len": 8192, "global_batch": 8}}
    plan = placer.evaluate(job, leaves_cluster([4]), {"tp": 8, "pp": 4})
    with pytest.raises(placer.NoPlanError, match="GiB"):
        placer.replan(plan, "a[1-3]")
    with pytest.raises(placer.NoPlanError, match="No usable node"):
        placer.replan(plan, "a[1-4]")
    with pytest.raises(placer.InputError, match="--exclude: the cluster has no node z1"):
        placer.replan(plan, "z1")
