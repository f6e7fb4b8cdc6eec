"""Pins, sizes, limits and runners-up."""

import signal

import pytest

import placer
from placer.search import solver

JOB = {"model": "llama3-8b", "training": {"seq_len": 8192, "global_batch": 64}}
TWO_NODES = {"profile": "hgx-h100", "nodes": 2}
TINY = {
    "model": {"layers": 12, "hidden": 768, "ffn_hidden": 2048, "heads": 12, "vocab": 32000},
    "training": {"seq_len": 1536, "global_batch": 24},
}


@pytest.fixture(scope="module")
def best():
    return placer.solve(JOB, TWO_NODES)


def test_the_same_input_gives_the_same_plan(best):
    assert placer.solve(JOB, TWO_NODES) == best


def test_each_runner_up_is_the_best_of_its_degrees(best):
    times_s = [each.estimate.step_s for each in (best, *best.alternatives)]
    assert len(times_s) == 5 and times_s == sorted(times_s)
    for other in best.alternatives:
        pins = {key: getattr(other.layout, key) for key in ("tp", "cp", "pp", "dp")}
        alone = placer.solve(JOB, TWO_NODES, layout=pins, top=1)
        assert other.estimate.step_s == pytest.approx(alone.estimate.step_s, rel=0.005)
        assert other.why_lost


def test_the_other_objective_keeps_the_node_count_and_exposes_no_more(best):
    plan = placer.solve(JOB, TWO_NODES, objective="exposed-comm", top=1)
    assert len(plan.hosts) == len(best.hosts)
    assert plan.estimate.exposed_comm_s <= best.estimate.exposed_comm_s


def test_a_list_of_pins_with_illegal_values_still_solves():
    assert placer.solve(JOB, TWO_NODES, layout={"tp": [3, 4, 10**30]}, top=1).layout.tp == 4


def test_pinned_tp_may_cross_nodes_without_its_overlap():
    layout = placer.solve(JOB, TWO_NODES, layout={"tp": 16}, top=1).layout
    assert (layout.tp, layout.tp_overlap) == (16, False)


def test_a_pin_of_full_recompute_means_every_layer():
    layout = placer.solve(JOB, TWO_NODES, layout={"recompute": "full"}, top=1).layout
    assert (layout.recompute, layout.recompute_layers) == ("full", None)


@pytest.mark.parametrize("gpus", [1, 3, 6])
@pytest.mark.parametrize("objective", ["step-time", "exposed-comm"])
def test_part_of_a_node_is_planned_and_reproduced(gpus, objective):
    plan = placer.solve(TINY, TWO_NODES, gpus=gpus, objective=objective, top=1)
    assert (plan.layout.gpus, plan.gpus_per_node, len(plan.hosts)) == (gpus, gpus, 1)
    assert placer.evaluate(TINY, TWO_NODES, plan.layout, hosts=plan.hosts).estimate == plan.estimate
    assert (plan.estimate.exposed_comm_s == 0) == (gpus == 1)


def assert_cut_short_honestly(plan, best):
    assert plan.solver.stopped_early and plan.estimate.fits
    assert plan.solver.bound_s <= best.estimate.step_s <= plan.estimate.step_s
    assert plan.solver.gap == pytest.approx(1 - plan.solver.bound_s / plan.estimate.step_s)
    assert plan.estimate.step_s < 1.15 * best.estimate.step_s


def test_no_time_at_all_still_gives_a_decent_plan_with_its_gap(best):
    assert_cut_short_honestly(placer.solve(JOB, TWO_NODES, time_limit=0), best)


def test_ctrl_c_gives_the_best_plan_so_far(best, monkeypatch):
    monkeypatch.setattr(solver, "PROGRESS_EVERY", 50)
    interrupts = [signal.SIGINT]

    def interrupt_once(_):
        if interrupts:
            signal.raise_signal(interrupts.pop())

    assert_cut_short_honestly(placer.solve(JOB, TWO_NODES, progress=interrupt_once), best)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_the_work_limit_is_named_and_a_time_limit_lifts_it(best, monkeypatch):
    for name in ("FINDING_STEPS", "DIVING_STEPS", "PROVING_STEPS"):
        monkeypatch.setattr(solver, name, 20)
    cut = placer.solve(JOB, TWO_NODES)
    assert not cut.solver.stopped_early and cut.solver.gap_cause in ("layouts", "splits")
    assert cut.solver.bound_s < best.solver.bound_s <= cut.estimate.step_s
    monkeypatch.setattr(solver, "STEPS_UNDER_A_LIMIT", 1000)
    assert placer.solve(JOB, TWO_NODES, time_limit=3600).estimate.step_s <= best.estimate.step_s
