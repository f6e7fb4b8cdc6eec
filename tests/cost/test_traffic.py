"""What each group sends and hides, against Megatron's traced collectives."""

import pytest

from tests.cost.priced import priced, traffic

ACTIVATION_BYTES = 2 * 8192 * 8192
LLAMA_70B = 70_553_706_496
BALANCED = {"global_batch": 8, "router_imbalance": 1}
MIXTRAL = {"model": "mixtral-8x7b", "nodes": 1, "training": BALANCED}
ONE_MICROBATCH = {"nodes": 1, "training": {"global_batch": 1}}


@pytest.mark.parametrize(
    ("keys", "halves_a_layer", "halves_at_the_ends"),
    [
        ({}, 6 + 4, 2 + 3),  # 6 gathers and 4 scatters
        ({"recompute": "full"}, 8 + 6, 2 + 3),
        ({"sequence_parallel": False}, 2 * 4, 2 * 2),  # 4 all-reduces
    ],
)
def test_tp_sends_the_traced_collectives(keys, halves_a_layer, halves_at_the_ends):
    halves = 80 * halves_a_layer + halves_at_the_ends
    sent = traffic(priced(tp=8, **ONE_MICROBATCH, **keys), "tp").wire_bytes
    assert sent == pytest.approx(halves * 7 / 8 * ACTIVATION_BYTES, rel=1e-4)


def test_a_cp_ring_sends_keys_and_values_once_forward_and_twice_back():
    block_bytes = 4 * (8192 // 4) * 128 * (8 // 2)
    sent = traffic(priced(tp=2, cp=4, **ONE_MICROBATCH), "cp").wire_bytes
    assert sent == pytest.approx(80 * 3 * (4 - 1) * block_bytes, rel=1e-12)


def test_cp_by_all_to_all_sends_queries_and_outputs_too():
    tensors_bytes = 4 * 2048 * 128 * (4 + 32)
    sent = traffic(priced(tp=2, cp=4, cp_comm="a2a", **ONE_MICROBATCH), "cp").wire_bytes
    assert sent == pytest.approx(80 * 2 * 3 / 4 * tensors_bytes, rel=1e-12)


def test_experts_exchange_each_routed_token_four_times():
    routed_bytes = 2 * (2 * 8192 * 4096)
    sent = traffic(priced(ep=8, **MIXTRAL), "ep").wire_bytes
    assert sent == pytest.approx(32 * 4 * 7 / 8 * routed_bytes, rel=1e-12)


@pytest.mark.parametrize(
    ("sharding", "grad_dtype", "bytes_a_parameter"),
    [("none", "bf16", 2 * 2), ("none", "fp32", 2 * 4), ("optimizer", "fp32", 4 + 2)],
)
def test_gradients_are_reduced_once_a_step(sharding, grad_dtype, bytes_a_parameter):
    plan = priced(tp=8, sharding=sharding, training={"grad_dtype": grad_dtype})
    expected = 7 / 8 * LLAMA_70B / 8 * bytes_a_parameter
    assert traffic(plan, "dp").wire_bytes == pytest.approx(expected, rel=1e-3)


def test_fsdp_moves_half_as_much_again_and_for_every_microbatch():
    keys = {"model": {"preset": "llama3-70b", "vocab": 1024}, "training": {"grad_dtype": "bf16"}}
    once, fsdp = (traffic(priced(tp=8, sharding=s, **keys), "dp") for s in ("optimizer", "fsdp"))
    assert fsdp.wire_bytes / once.wire_bytes == pytest.approx(1.5 * 16, rel=1e-3)


def test_gradients_are_reduced_over_cp_ranks_too():
    assert traffic(priced(tp=4, cp=2), "dp").ranks == 16


def test_only_the_last_backward_pass_hides_gradients():
    tiny_head = {"preset": "llama3-8b", "vocab": 1024}
    slow = {"nics_per_node": 1, "nic_speed": "100 Gb/s"}
    few, many = (
        priced(tiny_head, fabric=slow, sharding="none", training={"global_batch": batch})
        for batch in (64, 1024)
    )
    assert few.estimate.exposed_by["dp"] == pytest.approx(many.estimate.exposed_by["dp"])
    microbatch_s = (many.estimate.compute_s - few.estimate.compute_s) / 15
    assert traffic(many, "dp").window_s == pytest.approx(2 / 3 * microbatch_s, rel=0.05)


def test_without_overlap_all_of_the_reduction_is_exposed():
    dp = traffic(priced(tp=8, dp_overlap=False), "dp")
    assert dp.exposed_s == pytest.approx(dp.comm_s)


def test_a_row_of_empty_chunks_hides_no_gradients():
    """It takes no time, so the next row's gradients still come last of all."""
    keys = {"nodes": 16, "tp": 8, "pp": 2, "fabric": {"nic_speed": "100 Gb/s"}}
    plain, padded = (
        priced(stage_layers=[0] * empty + [20] * 4, vpp=2 + empty // 2, **keys) for empty in (0, 2)
    )
    assert padded.estimate.exposed_by["dp"] >= 0.99 * plain.estimate.exposed_by["dp"]


def test_without_sequence_parallelism_every_tp_rank_sends_the_whole_activation():
    split, whole = (traffic(priced(tp=8, pp=4, sequence_parallel=sp), "pp") for sp in (True, False))
    assert (split.message_bytes, whole.message_bytes) == (ACTIVATION_BYTES / 8, ACTIVATION_BYTES)


def test_each_group_rides_the_tier_that_its_ranks_span():
    plan = priced(nodes=16, tp=4, cp=2, pp=2, fabric={"nodes_per_leaf": 8})
    tiers = {each.group: (each.tier, each.nics) for each in plan.groups}
    assert tiers == {
        "tp": ("nvlink", 0),
        "cp": ("nvlink", 0),
        "dp": ("leaf", 2),
        "pp": ("spine", 1),
    }


@pytest.mark.parametrize(("microbatches", "paired"), [(1, 0), (4, 3 / 4)])
def test_ep_overlap_hides_nothing_of_the_first_forward_and_last_backward(microbatches, paired):
    keys = MIXTRAL | {"training": {"global_batch": 8 * microbatches}}
    plan = priced(ep=8, ep_overlap=True, **keys)
    ep, interference = traffic(plan, "ep"), plan.cluster.profile.tuning.ep_interference
    assert ep.exposed_s / ep.comm_s == pytest.approx(1 - paired + paired * interference)


@pytest.mark.parametrize(("precision", "gathered"), [("fp8", 1), ("mxfp8", 2), ("nvfp4", 9 / 16)])
def test_weights_are_gathered_in_the_width_that_megatron_sends(precision, gathered):
    plan = priced(tp=8, profile="hgx-b200", training={"precision": precision})
    expected = 7 / 8 * LLAMA_70B / 8 * (4 + gathered)
    assert traffic(plan, "dp").wire_bytes == pytest.approx(expected, rel=1e-3)


def test_a_model_with_mla_is_not_given_the_tp_overlap_that_megatron_would_drop():
    assert not priced("deepseek-v3", tp=4, ep=16).layout.tp_overlap
