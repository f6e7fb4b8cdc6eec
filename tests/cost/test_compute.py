"""FLOPs and kernel time."""

import pytest

from placer.cost.blocks.stack import flops_per_token
from placer.importers.files.presets import load_preset
from placer.spec.training import Training
from tests.cost.priced import priced

DATA_SHEET = {
    "name": "new",
    "gpu": {
        "name": "New",
        "compute_capability": 110,
        "peak_tflops": {"bf16": 4000, "fp8": 8000},
        "memory_mib": 290_000,
        "hbm_gb_per_s": 13_000,
    },
    "nvlink": {"gb_per_s": 1800},
}


def flops_at(preset, seq_len):
    return flops_per_token(load_preset(preset), Training(seq_len=seq_len, global_batch=1))


def test_a_token_costs_six_flops_a_weight_and_causal_attention():
    weights = 8_030_261_248 - 128_256 * 4096
    attention = 32 * 3 * 2 * 2 * 4096 * 8192 / 2
    assert flops_at("llama3-8b", 8192) == pytest.approx(6 * weights + attention, rel=1e-4)


def test_mixtral_counts_only_its_12_9_billion_active_weights():
    active = 12.88e9 - 32_000 * 4096
    assert flops_at("mixtral-8x7b", 2) == pytest.approx(6 * active, rel=1e-3)


def test_mfu_is_model_flops_over_the_dense_peak_and_ignores_recompute():
    for keys in ({}, {"recompute": "full"}):
        estimate = priced("llama3-8b", nodes=1, **keys).estimate
        flops = flops_at("llama3-8b", 8192) * 128 * 8192
        assert estimate.mfu == pytest.approx(flops / estimate.step_s / (8 * 989e12))


def test_full_recompute_adds_about_a_third():
    plain, again = (priced(tp=8, recompute=r).estimate.compute_s for r in ("none", "full"))
    assert again / plain == pytest.approx(4 / 3, rel=0.04)


def test_a_tiny_model_is_bound_by_launching_kernels():
    tiny = {"layers": 4, "hidden": 128, "ffn_hidden": 512, "heads": 4, "vocab": 1024}
    small, double = (
        priced(tiny, nodes=1, training={"seq_len": seq_len}).estimate for seq_len in (128, 256)
    )
    assert double.step_s == pytest.approx(small.step_s, rel=0.02)
    assert 0.03 < small.step_s < 0.3


def test_a_sliding_window_spares_most_of_a_long_sequences_attention():
    windowed = {"preset": "llama3-8b", "sliding_window": {"tokens": 4096}}
    long = {"seq_len": 131_072, "global_batch": 8}
    full, spared = (priced(m, nodes=1, training=long).estimate for m in ("llama3-8b", windowed))
    assert spared.compute_s < full.compute_s / 2.5


def test_an_imbalanced_router_slows_expert_parallelism_in_proportion_at_most():
    even, uneven = (
        priced("mixtral-8x7b", ep=8, training={"router_imbalance": share}).estimate
        for share in (1, 1.5)
    )
    assert 1.2 < uneven.step_s / even.step_s < 1.5


def test_a_gpu_known_only_from_its_data_sheet_gets_a_usual_mfu():
    assert 0.35 < priced(profile=DATA_SHEET, tp=2, pp=4, vpp=5).estimate.mfu < 0.65
