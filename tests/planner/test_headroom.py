"""The search leaves memory free, says what that costs, and lets an expert choose otherwise."""

import json
import random
import shlex

import pytest

import placer
from placer.cost.step_bounds import on_ideal_routes
from tests.helpers.commands import run
from tests.helpers.small_jobs import (
    cost_of,
    every_layout,
    peak_bytes,
    plain_cluster,
    small_job,
    with_room,
)

JOB = {"model": "llama3-8b", "training": {"seq_len": 8192, "global_batch": 64}}
MOE = {"model": "qwen3-30b-a3b", "training": {"seq_len": 4096, "global_batch": 128}}
NODES = {"profile": "hgx-h100", "nodes": "n[1-2]"}


def free_share(estimate):
    return 1 - estimate.peak_memory_gib / estimate.memory_limit_gib


def leaving(share, plan):
    """The plan's cluster, with GPUs on which the plan leaves this share free."""
    return with_room(plan.cluster, plan.estimate.peak_memory_gib * 2**30 / (1 - share))


@pytest.fixture(scope="module")
def unguarded():
    return placer.solve(JOB, NODES, headroom=0)


@pytest.mark.parametrize("seed", range(4))
def test_the_plan_is_the_quickest_that_leaves_the_headroom(seed):
    rng = random.Random(seed)
    job, cluster = small_job(rng, 2, experts=False), plain_cluster("hgx-h100", False)
    only = {"micro_batch": [1, 2], "cp": [1], "dp_overlap": [True]}
    cost, layouts = cost_of(job, cluster), every_layout(job, cluster.profile, 2, **only)
    priced = [
        (on_ideal_routes(cost, cost.workload(x)).step_s, peak_bytes(cost, x)) for x in layouts
    ]
    cluster = with_room(cluster, max(min(priced)[1] * 1.01, min(b for _, b in priced) / 0.89))
    room_bytes = 0.9 * cost_of(job, cluster).limit_bytes
    best_s = min(step_s for step_s, size in priced if size <= room_bytes)
    plan = placer.solve(job, cluster, gpus=2, layout=only, headroom=0.1)
    assert plan.estimate.step_s == pytest.approx(best_s)
    assert plan.solver.headroom_cost == pytest.approx(1 - min(priced)[0] / best_s, abs=0.001)


def test_by_default_every_listed_plan_leaves_five_percent(unguarded):
    plan = placer.solve(JOB, leaving(0.01, unguarded))
    assert plan.layout != unguarded.layout and not plan.warnings
    assert min(free_share(each.estimate) for each in (plan, *plan.alternatives)) >= 0.05


def test_headroom_does_not_enter_the_estimate(unguarded):
    cluster = leaving(0.01, unguarded)
    tight, roomy = (placer.solve(JOB, cluster, headroom=each) for each in (0, "20%"))
    assert tight.layout == unguarded.layout and tight.estimate.fits
    assert tight.estimate.memory_limit_gib == roomy.estimate.memory_limit_gib
    assert placer.evaluate(JOB, cluster, roomy.layout, hosts=roomy.hosts).estimate == roomy.estimate


def test_where_only_a_tight_plan_exists_it_is_given_with_a_warning(unguarded):
    plan = placer.solve(JOB, leaving(0.01, unguarded), layout=unguarded.layout)
    assert plan.estimate.fits
    assert plan.warnings == plan.assumptions[:1]
    assert plan.warnings[0].startswith("Memory is tight: 1.0% is free")


def test_a_headroom_out_of_reach_is_halved_and_not_dropped():
    plan = placer.solve(JOB, NODES, headroom=0.98, top=1)
    assert free_share(plan.estimate) >= 0.49 and "Memory is tight" in plan.warnings[0]


def test_a_dropless_plan_fits_when_its_router_is_uneven():
    balanced = MOE | {"training": MOE["training"] | {"router_imbalance": 1}}
    uneven = MOE | {"training": MOE["training"] | {"router_imbalance": 1.25}}
    pins = {"tp": 1, "cp": 1, "pp": 1, "ep": 8, "etp": 1, "micro_batch": 1}
    tight = placer.solve(balanced, NODES, layout=pins, headroom=0, top=1)
    cluster = leaving(0.012, tight)
    assert not placer.evaluate(uneven, cluster, tight.layout).estimate.fits
    plan = placer.solve(balanced, cluster, layout=pins, headroom=0.01, top=1)
    assert placer.evaluate(uneven, cluster, plan.layout).estimate.fits


@pytest.mark.parametrize("given", ["5", "-1%", "100%", "lots", "nan", True])
def test_a_headroom_that_is_no_share_is_refused(given):
    with pytest.raises(placer.InputError, match="write a share under 100%, as 5% or"):
        placer.solve(JOB, NODES, headroom=given)


def test_replan_keeps_the_plans_headroom():
    old = placer.solve(JOB, NODES, headroom=0.3, top=1)
    new = placer.replan(old, "n2")
    assert new.solver.headroom == 0.3 and free_share(new.estimate) >= 0.3
    assert placer.replan(old, "n2", headroom=0).estimate.step_s < new.estimate.step_s


def test_checks_best_plan_has_headroom_even_if_the_tight_job_is_faster(unguarded, tmp_path):
    script = tmp_path / "train.sh"
    flags = shlex.join(unguarded.megatron_args)
    script.write_text(f"torchrun --nnodes 2 --nproc_per_node 8 pretrain_gpt.py {flags}\n")
    cluster = leaving(0.01, unguarded)
    audit = placer.check(script, cluster)
    assert "memory-tight" in {finding.code for finding in audit.findings}
    assert audit.gain < 0 and free_share(audit.best.estimate) >= 0.05
    assert placer.check(script, cluster, headroom=0).gain == 0


def test_bandwidth_sizes_the_plan_that_solve_gives(unguarded):
    one = placer.solve(JOB, NODES | {"nodes": 1}, headroom=0, top=1)
    cluster = leaving(0.01, one)
    assert placer.bandwidth(JOB, cluster).layout == placer.solve(JOB, cluster).layout != one.layout
    assert placer.bandwidth(JOB, cluster, headroom=0).layout == one.layout


def test_any_listed_plan_can_be_picked_whole(tmp_path):
    won = placer.solve(JOB, NODES)
    third = placer.solve(JOB, NODES, pick=3, out=tmp_path)
    assert (third.layout, third.estimate) == (
        won.alternatives[1].layout,
        won.alternatives[1].estimate,
    )
    assert [other.pick for other in third.alternatives] == [1, 2, 4, 5]
    assert third.solver.status == "feasible"
    assert third.solver.gap == pytest.approx(1 - won.solver.bound_s / third.estimate.step_s)
    assert third.megatron_args == placer.evaluate(JOB, NODES, third.layout).megatron_args
    assert placer.Plan.load(tmp_path) == third


def test_a_pick_past_the_list_is_refused(unguarded):
    with pytest.raises(placer.InputError, match="add --top 6"):
        placer.solve(JOB, NODES, pick=6)
    with pytest.raises(placer.InputError, match="listed only 1"):
        placer.solve(JOB, NODES, layout=unguarded.layout, pick=2)


def test_the_roomiest_is_among_the_plans_within_the_error():
    plan = placer.solve(JOB, NODES, top=8)
    close = {1: plan, **{each.pick: each for each in plan.alternatives if each.within_error}}
    assert 1 < len(close) < 8
    assert plan.roomiest == min(close, key=lambda place: close[place].estimate.peak_memory_gib)
    assert plan.simplest in close


def test_a_large_bubble_is_warned_of():
    def warnings(batch):
        job = JOB | {"training": {"seq_len": 2048, "global_batch": batch}}
        return " ".join(placer.evaluate(job, NODES, {"tp": 2, "pp": 8}).warnings)

    # Eight stages wait for 7 passes in every batch + 7.
    assert "bubble" in warnings(8) and "bubble" not in warnings(32)


def test_the_command_takes_a_percentage_and_a_pick(capsys, tmp_path):
    (cluster := tmp_path / "cluster.yaml").write_text("profile: hgx-h100\nnodes: 1\n")
    job = ("llama3-8b", cluster, "--seq-len", "8k", "--global-batch", "64")
    plan = json.loads(run(capsys, "solve", *job, "--headroom", "8%", "--pick", "2", "--json").out)
    assert (plan["solver"]["headroom"], plan["pick"]) == (0.08, 2)
    assert "the 8% headroom costs" in run(capsys, "solve", *job, "--headroom", "0.08").out
