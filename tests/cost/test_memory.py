"""Memory against Megatron's own accounting and published readings."""

import pytest

from tests.cost.priced import priced

GIB = 2**30
LLAMA_8B, LLAMA_70B = 8_030_261_248, 70_553_706_496


def state_gib(stage):
    return stage.weights_gib + stage.gradients_gib + stage.optimizer_gib


@pytest.mark.parametrize(
    ("sharding", "training", "bytes_a_parameter"),
    [
        ("none", {}, 18),
        ("optimizer", {}, 6 + 12 / 64),
        ("optimizer", {"optimizer_dtype": "bf16"}, 6 + 6 / 64),
        ("fsdp", {}, 18 / 64),
    ],
)
def test_model_state_takes_megatrons_bytes_a_parameter(sharding, training, bytes_a_parameter):
    (stage,) = priced("llama3-8b", sharding=sharding, training=training).memory
    assert state_gib(stage) == pytest.approx(bytes_a_parameter * LLAMA_8B / GIB)


def test_llama_8b_holds_what_nvidias_log_shows_between_steps():
    (stage,) = priced("llama3-8b", nodes=1, cp=2, training={"grad_dtype": "bf16"}).memory
    assert state_gib(stage) == pytest.approx(41.23, rel=0.005)  # NVIDIA/dgxc-benchmarking 25.04


def test_70b_on_one_node_has_148_gib_of_state_and_does_not_fit():
    plan = priced(nodes=1, tp=8)
    assert round(state_gib(plan.memory[0])) == 148
    assert not plan.estimate.fits


def test_a_layer_saves_the_derived_bytes():
    layer_bytes = 8192 * (8 * 8192 + 4 * 64 * 128 + 4 * 8 * 128 + 6 * 28672) / 8
    stages = priced(tp=8, pp=4).memory[:3]
    expected = [in_flight * 20 * layer_bytes / GIB for in_flight in (4, 3, 2)]
    assert [stage.activations_gib for stage in stages] == pytest.approx(expected)


def test_full_recompute_keeps_one_activation_a_layer():
    first = priced(tp=8, pp=2, recompute="full").memory[0]
    assert first.activations_gib == pytest.approx(2 * 40 * 2 * 8192 * 8192 / 8 / GIB)


def test_recomputing_a_quarter_of_the_layers_frees_a_quarter_as_much():
    none, some, full = (
        priced(tp=8, **keys).memory[0].activations_gib
        for keys in ({}, {"recompute_layers": 20}, {"recompute": "full"})
    )
    assert none - some == pytest.approx((none - full) / 4)


def test_the_last_stage_holds_the_logits_and_their_fp32_copy():
    wide = {"preset": "llama3-8b", "vocab": 201_088}
    first, last = priced(wide, pp=2).memory
    assert first.workspace_gib < 6 * 8192 * 201_088 / GIB < last.workspace_gib


def test_the_fullest_stage_is_the_peak_and_no_average():
    plan = priced("llama3-8b", pp=4, stage_layers=[2, 4, 22, 4])
    assert [stage.layers for stage in plan.memory] == [2, 4, 22, 4]
    assert plan.estimate.peak_memory_gib == plan.memory[2].total_gib


def test_experts_shard_by_ep_and_their_optimizer_state_by_expert_dp():
    experts = 32 * 8 * 3 * 4096 * 14336
    dense = 46_702_792_704 - experts
    (stage,) = priced("mixtral-8x7b", nodes=2, ep=8).memory
    assert stage.weights_gib == pytest.approx(2 * (dense + experts / 8) / GIB)
    assert stage.optimizer_gib == pytest.approx(12 * (dense / 16 + experts / 8 / 2) / GIB)


def test_fp8_saves_gemm_inputs_in_one_byte():
    wide, narrow = (
        priced(tp=8, pp=2, training={"precision": p}).memory[0].activations_gib
        for p in ("bf16", "fp8")
    )
    # Two norms' outputs and the MLP's product halve, and the attention output gains a copy.
    freed_bytes = 8192 * (2 * 8192 + 28672 - 8192) / 8
    assert wide - narrow == pytest.approx(2 * 40 * freed_bytes / GIB)


def test_recomputing_the_norm_before_a_router_frees_its_output():
    kept, freed = (
        priced("mixtral-8x7b", ep=8, **keys).memory[0].activations_gib
        for keys in ({}, {"recompute_modules": ["layernorm"]})
    )
    assert kept - freed == pytest.approx(32 * 2 * 8192 * 4096 / GIB)


def last_gib(model="llama3-8b", layout=None, **training):
    return priced(model, training=training, **(layout or {"pp": 2})).memory[-1].total_gib


def test_the_loss_kernels_hold_two_six_and_ten_bytes_a_logit():
    te, unfused, native = (last_gib(cross_entropy=each) for each in ("te", "unfused", "native"))
    logits_gi = 8192 * 128_256 / GIB
    assert (unfused - te, native - te) == pytest.approx((4 * logits_gi, 8 * logits_gi))


def test_dropout_saves_a_byte_a_value_twice_in_each_layer():
    assert last_gib(hidden_dropout=0.1) - last_gib() == pytest.approx(16 * 2 * 8192 * 4096 / GIB)


@pytest.mark.parametrize(("dropout", "score_bytes"), [(0, 2), (0.1, 5)])
def test_stored_scores_take_two_bytes_and_five_with_dropout(dropout, score_bytes):
    fused, stored = (
        priced("llama3-8b", training={"fused_attention": each, "attention_dropout": dropout})
        .memory[0]
        .activations_gib
        for each in (True, False)
    )
    assert stored - fused == pytest.approx(32 * 32 * 8192**2 * score_bytes / GIB)


def test_fused_accumulation_keeps_a_placeholder_for_each_weight_shape():
    layer = 4096 * (6144 + 4096 + 3 * 14336)
    kept_gib = last_gib() - last_gib(fused_grad_accumulation=False)
    assert kept_gib == pytest.approx(2 * (layer + 128_256 * 4096) / GIB, rel=1e-4)


def test_whole_master_weights_take_two_bytes_more():
    bridge = {"optimizer_dtype": "bf16", "param_remainders": False}
    (stage,) = priced("llama3-8b", training=bridge).memory
    assert stage.optimizer_gib == pytest.approx(8 / 64 * LLAMA_8B / GIB)


def test_a_real_router_doubles_one_expert_and_a_stated_imbalance_is_exact():
    real, balanced, uneven = (
        priced("mixtral-8x7b", ep=4, training=keys).memory[0].activations_gib
        for keys in ({}, {"router_imbalance": 1}, {"router_imbalance": 1.25})
    )
    routed_gib = 32 * 8192 * 2 * (2 * 4096 + 6 * 14336) / GIB
    assert (real - balanced, uneven - balanced) == pytest.approx((routed_gib / 2, routed_gib / 4))


def test_a_tuned_recipe_that_ran_is_said_to_fit():
    # Megatron-Bridge issue 4587: v0.5.0's recipe runs on 8 B300, with routing forced even.
    training = {"seq_len": 4096, "global_batch": 512, "grad_dtype": "bf16", "cuda_graphs": True}
    training |= {"cross_entropy": "te", "router_imbalance": 1}
    layout = {"ep": 8, "micro_batch": 8, "dispatcher": "hybridep", "ep_overlap": False}
    assert priced("qwen3-30b-a3b", 1, None, training, "hgx-b300", **layout).estimate.fits
