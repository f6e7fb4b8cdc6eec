"""Settings that change kernels' time and no layout."""

import pytest

import placer
from placer.cost.kernels import Kernels
from placer.importers.files.profiles import load_profile
from placer.spec.training import Training
from tests.cost.priced import priced

WHOLE = {"cuda_graphs": True, "iteration_graph": True}
EXPERTS = {"seq_len": 4096, "global_batch": 512, "precision": "mxfp8"}


def attention_tflops(profile, head_dim, **keys):
    kernels = Kernels(load_profile(profile), Training(seq_len=4096, global_batch=1, **keys))
    return 1 / kernels.attention_s(1e12, 4096, head_dim)


@pytest.mark.parametrize(
    ("profile", "head_dim", "fp8", "measured"),
    [
        ("hgx-h100", 64, False, 351 / 443),
        ("hgx-h100", 64, True, 412 / 443),
        ("hgx-h100", 128, True, 576 / 443),
        ("hgx-b200", 64, False, 556 / 837),
        ("hgx-b200", 64, True, 638 / 837),
        ("hgx-b200", 128, True, 1032 / 837),
        ("gb300-nvl72", 64, False, 738 / 1125),
        ("gb300-nvl72", 64, True, 876 / 1125),
    ],
)
def test_attention_gains_from_wide_heads_and_fp8_as_measured(profile, head_dim, fp8, measured):
    """TFLOP/s over those of 16-bit heads of 128, in ai-dynamo/aiconfigurator 095f58a."""
    keys = {"precision": "fp8", "fp8_attention": fp8}
    ours = attention_tflops(profile, head_dim, **keys) / attention_tflops(profile, 128)
    assert ours == pytest.approx(measured, rel=0.1)


def test_unfused_accumulation_moves_each_gradient_once_more():
    # 16 microbatches each read a 16-bit gradient of 7.5 billion weights, and add it in fp32.
    fused_s, unfused_s = (
        priced("llama3-8b", 1, training={"fused_grad_accumulation": on}).estimate.compute_s
        for on in (True, False)
    )
    assert unfused_s - fused_s == pytest.approx(16 * 7.5e9 * 10 / 3350e9, rel=0.3)


def test_the_cost_of_attention_dropout_grows_with_the_scores():
    def added_s(seq_len):
        plain_s, dropped_s = (
            priced(
                "llama3-8b", training={"seq_len": seq_len, "attention_dropout": p}
            ).estimate.step_s
            for p in (0, 0.1)
        )
        return dropped_s - plain_s

    assert added_s(16384) / added_s(8192) == pytest.approx(4, rel=0.05)


def test_under_a_graph_of_the_iteration_a_slow_host_costs_only_its_work_between_steps():
    def step_s(host_slowdown, **keys):
        profile = {"extends": "gb200-nvl72", "tuning": {"host_slowdown": host_slowdown}}
        layout = {"ep": 8, "dispatcher": "hybridep"}
        return priced("qwen3-30b-a3b", 2, None, EXPERTS | keys, profile, **layout).estimate.step_s

    between_s = load_profile("gb200-nvl72").tuning.step_overhead_ms / 1000
    assert step_s(3, **WHOLE) - step_s(1, **WHOLE) == pytest.approx(2 * between_s)
    assert step_s(3, cuda_graphs=True) > 1.2 * step_s(1, cuda_graphs=True)


def test_a_graph_of_the_iteration_is_launched_as_it_is_priced(tmp_path):
    job = {"model": "qwen3-30b-a3b", "training": EXPERTS | WHOLE}
    cluster = {"profile": "gb200-nvl72", "nodes": 2, "libraries": ["hybridep"]}
    placer.solve(job, cluster).write(tmp_path)
    written = " ".join(path.read_text() for path in tmp_path.iterdir())
    for words in ("--cuda-graph-impl full_iteration", "--moe-paged-stash", "CUTEDSL_FUSED"):
        assert words in written


@pytest.mark.parametrize(
    ("keys", "fix"), [({"precision": "bf16"}, "mxfp8"), ({}, r"libraries: \[hybridep\]")]
)
def test_experts_that_no_graph_can_hold_are_refused_with_the_fix(keys, fix):
    job = {"model": "qwen3-30b-a3b", "training": EXPERTS | WHOLE | keys}
    with pytest.raises(placer.NoPlanError, match=fix):
        placer.solve(job, {"profile": "gb200-nvl72", "nodes": 2})
