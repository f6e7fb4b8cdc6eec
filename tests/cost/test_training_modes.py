"""Worked figures for LoRA, packed documents, offload, Muon and the recipes of fp8."""

import io

import pytest

import placer
from placer.report.terminal.blocks import render
from placer.report.terminal.plan import plan_report
from tests.cost.priced import priced, traffic
from tests.cost.test_blocks import PLAIN, flops

LLAMA_8B_GI, TABLES_GI = 8_030_261_248 / 2**30, 2 * 128_256 * 4096 / 2**30


def test_lora_trains_and_sends_only_its_adapters():
    # 80 layers x rank 16 x (8,192 + 10,240 for QKV, and 8,192 + 8,192 for the output) = 44,564,480.
    lora = {"rank": 16, "targets": ["linear_qkv", "linear_proj"]}
    plan = priced(nodes=1, training={"lora": lora}, sharding="none", dp_overlap=False)
    (held,) = plan.memory
    assert held.gradients_gib * 2**30 == pytest.approx(4 * 44_564_480)
    assert held.optimizer_gib * 2**30 == pytest.approx(12 * 44_564_480)
    assert held.weights_gib * 2**30 == pytest.approx(2 * (70_553_706_496 + 44_564_480))
    assert traffic(plan, "dp").wire_bytes == pytest.approx(2 * 7 / 8 * 4 * 44_564_480)


def test_frozen_weights_cost_two_thirds_and_attention_all():
    attention = 4 * 3 * 2 * 2 * 2048 * 8192 / 2
    assert flops(PLAIN, lora={}) - attention == pytest.approx((flops(PLAIN) - attention) * 2 / 3)


def test_a_frozen_tied_table_is_not_summed_between_stages():
    plan = priced(PLAIN | {"tied_embeddings": True}, pp=2, training={"lora": {}})
    assert "embedding" not in [each.group for each in plan.groups]


def test_lora_needs_a_layer_to_adapt():
    with pytest.raises(placer.NoPlanError, match="name some of linear_qkv, linear_proj"):
        priced(training={"lora": {"targets": "in_proj"}})


def test_packed_documents_attend_only_to_themselves():
    assert flops("llama3-8b", 32_768, document_len=2048) == flops("llama3-8b", 2048)
    whole, packed = (
        priced("llama3-8b", tp=4, training={"seq_len": 32_768} | keys).estimate
        for keys in ({}, {"document_len": 2048})
    )
    assert packed.step_s < 0.75 * whole.step_s
    assert packed.peak_memory_gib == whole.peak_memory_gib


@pytest.mark.parametrize("share", [0.25, 1])
def test_offload_moves_its_share_to_the_host(share):
    plan = priced("llama3-8b", nodes=1, training={"optimizer_offload": share})
    assert plan.memory[0].optimizer_gib == pytest.approx(12 * LLAMA_8B_GI / 8 * (1 - share))
    assert plan.estimate.host_memory_gib == pytest.approx(16 * LLAMA_8B_GI * share)
    text = " ".join(render(plan_report(plan), io.StringIO()).split())
    assert f"takes {16 * LLAMA_8B_GI * share:.0f} GiB of a node's own memory" in text


@pytest.mark.parametrize(
    ("profile", "gpus", "gb_per_s"), [("hgx-h100", 8, 63), ("gb200-nvl72", 4, 225)]
)
def test_with_quick_cpus_offload_waits_for_the_link_to_the_host(profile, gpus, gb_per_s):
    quick = {"extends": profile, "tuning": {"host_adam_ns": 0.01}}
    kept, moved = (
        priced("llama3-8b", 1, training={"optimizer_offload": share}, profile=quick).estimate.step_s
        for share in (0.5, 1)
    )
    copies_s = 0.5 * 8 * 8.03e9 / gpus / (gb_per_s * 1e9)
    assert moved - kept == pytest.approx(copies_s, rel=0.15)


def test_offload_is_offered_when_nothing_else_fits():
    job = {"model": "llama3-70b", "training": {"seq_len": 2048, "global_batch": 8}}
    with pytest.raises(placer.NoPlanError, match="set optimizer_offload: 1"):
        placer.solve(job, {"profile": "hgx-h100", "nodes": 1})


def test_muon_keeps_one_moment_of_the_layers_and_two_of_the_tables():
    adam, muon = (priced("llama3-8b", 1, training={"optimizer": x}) for x in ("adam", "muon"))
    assert muon.memory[0].optimizer_gib == pytest.approx((8 * LLAMA_8B_GI + 4 * TABLES_GI) / 8)
    # Five steps of three products, on matrices whose shorter side is about 4,096.
    assert muon.estimate.step_s - adam.estimate.step_s == pytest.approx(
        25 * 4096 * 1e9 / 750e12, 0.3
    )


def test_delayed_scaling_is_the_quickest_recipe_and_blockwise_holds_its_scales():
    delayed, tensorwise, blockwise = (
        priced("llama3-8b", 1, training={"precision": "fp8", "fp8_recipe": recipe})
        for recipe in ("delayed", "tensorwise", "blockwise")
    )
    assert delayed.estimate.step_s < tensorwise.estimate.step_s
    assert delayed.memory == tensorwise.memory
    assert blockwise.memory[0].activations_gib > tensorwise.memory[0].activations_gib
