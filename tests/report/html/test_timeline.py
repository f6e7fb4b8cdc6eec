"""The timeline is Megatron's schedule, and adds up to the estimate."""

import random

import pytest

from placer.report.html.timeline import simulate, step_passes, timeline_picture
from placer.trainers.megatron import conventions
from tests.cost.simulation import schedule, simulate_s
from tests.helpers.launches import INTERLEAVED, plan_on
from tests.helpers.reports import MOE


@pytest.mark.parametrize("seed", range(30))
def test_passes_follow_the_simulated_schedule(seed):
    rng = random.Random(seed)
    pp = rng.randint(1, 6)
    vpp = rng.randint(1, 3) if pp > 1 else 1
    microbatches = rng.randint(1, 4) * pp if vpp > 1 else rng.randint(1, 12)
    forward_s, backward_s = ([rng.uniform(1, 3) for _ in range(pp * vpp)] for _ in "FB")
    ranks = simulate(conventions.schedule(pp, vpp, microbatches), forward_s, backward_s)
    for rank, passes in enumerate(ranks):
        ran = [("FB"[each.backward], each.microbatch, each.chunk // pp) for each in passes]
        assert ran == schedule(pp, vpp, microbatches, rank)
    assert ranks[0][-1].end_s == pytest.approx(simulate_s(pp, microbatches, forward_s, backward_s))


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"sharding": "fsdp"},
        {"tp": 2, "pp": 4},
        {"pp": 4, "vpp": 2, "micro_batch": 36},
        {"model": MOE, "ep": 2, "pp": 2, "vpp": 2, "ep_overlap": True},
    ],
)
def test_the_drawing_has_every_pass_and_the_estimates_times(layout):
    plan = plan_on(INTERLEAVED, ["n1", "n2"], **layout)
    step, estimate = step_passes(plan), plan.estimate
    played = plan.layout.microbatches(576) - step.skipped
    assert {len(passes) for passes in step.ranks} == {2 * played * plan.layout.vpp}
    pipeline_s = max(passes[-1].end_s for passes in step.ranks) + step.skipped_s
    assert pipeline_s + step.reduce_s + step.update_s == pytest.approx(estimate.step_s)
    waits_s = pipeline_s * step.exposed_share + step.reduce_s
    assert waits_s == pytest.approx(estimate.exposed_comm_s)
    said = "Passes are scaled" in " ".join(timeline_picture(plan).notes)
    assert said or step.stretch == pytest.approx(1, abs=0.02)


def test_a_long_step_keeps_its_first_and_last_microbatches():
    """576 sequences over DP 4 are 144 microbatches."""
    picture = timeline_picture(plan_on(INTERLEAVED, ["n1"], pp=2, micro_batch=1))
    numbers = {int(shape.text) for shape in picture.shapes if shape.text.isdigit()}
    assert {1, 2, 143, 144} <= numbers <= {*range(1, 13), *range(133, 145)}
    assert any(shape.text.startswith("132 more microbatches") for shape in picture.shapes)
