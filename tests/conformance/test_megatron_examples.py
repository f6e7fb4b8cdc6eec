"""Real Megatron starts the plan of every example, with the stages that were priced."""

import functools

import pytest

import placer
from placer.trainers.megatron.conventions import schedule
from placer.trainers.megatron.flags import megatron_args
from tests.conformance.real_megatron import ask_megatron, planned_stages
from tests.helpers.paths import ROOT

EXAMPLES = sorted(path.parent for path in ROOT.glob("examples/*/model.yaml"))


@functools.cache
def solved_examples():
    return [placer.solve(folder / "model.yaml", folder / "cluster.yaml") for folder in EXAMPLES]


@pytest.fixture(scope="module")
def checked():
    plans = solved_examples()
    answers = ask_megatron([(plan.job, plan.layout, plan.cluster) for plan in plans])
    return dict(zip(EXAMPLES, zip(plans, answers, strict=True), strict=True))


def test_there_are_examples():
    assert EXAMPLES


@pytest.mark.parametrize("folder", EXAMPLES, ids=lambda folder: folder.name)
def test_megatron_builds_the_examples_plan(checked, folder):
    plan, answer = checked[folder]
    layout = plan.layout
    microbatches = layout.microbatches(plan.job.training.global_batch)
    assert plan.megatron_args == megatron_args(plan.job, layout, plan.cluster)
    assert answer["accepted"], answer["error"]
    assert answer["resolved"]["dp"] == layout.dp
    assert answer["stages"] == planned_stages(layout, plan.job.model)
    assert answer["in_flight"] == [
        schedule(layout.pp, layout.vpp, microbatches, layout.ep_overlap).in_flight(rank)
        for rank in range(layout.pp)
    ]
