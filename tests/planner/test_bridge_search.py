"""The search keeps to what Bridge's own models can run."""

import pytest

import placer

RECIPE = {"bridge": {"recipe": "qwen3_next_80b_a3b_pretrain_config"}}


@pytest.mark.parametrize(
    ("launch", "pins", "overlaps"),
    [({}, {}, True), (RECIPE, {}, False), (RECIPE, {"ep_overlap": True}, True)],
)
def test_a_model_that_may_be_a_hybrid_there_gets_ep_overlap_only_by_a_pin(launch, pins, overlaps):
    model = {"preset": "qwen3-next-80b-a3b", "layers": 4}
    job = {"model": model, "training": {"seq_len": 4096, "global_batch": 256}, "launch": launch}
    layout = {"tp": 1, "pp": 1, "cp": 1, "ep": 16, "dispatcher": "alltoall"} | pins
    plan = placer.solve(job, {"profile": "hgx-h100", "nodes": 2}, nodes=2, layout=layout)
    assert plan.layout.ep_overlap == overlaps
