import random

import pytest

from placer.importers.files.job import load_job, load_pins
from placer.planner.defaults import complete_layout
from placer.spec.layout import Layout
from placer.trainers import RULES, violations
from tests.helpers.joined_layers import no_stage_starts_at
from tests.helpers.new_in_release import breaking_trial
from tests.helpers.random_layouts import cluster_of, illegal_trial, kinds_pool, legal_pool


def broken(model="llama3-70b", *, gpus=64, profile="hgx-h100", release="0.21", training=(), **pins):
    training = {"seq_len": 8192, "global_batch": 64, **dict(training)}
    job = load_job({"model": model, "training": training, "megatron_release": release})
    node = cluster_of(profile).profile
    return dict(violations(job, complete_layout(job, node, gpus, load_pins(pins)), node))


def small(**keys):
    shape = {"layers": 8, "hidden": 1024, "ffn_hidden": 4096, "heads": 16, "vocab": 32000}
    return shape | keys


class Watched:
    """A layout that notes which keys are read, through its properties too."""

    def __init__(self, layout):
        self._layout, self.seen = layout, set()

    def __getattr__(self, name):
        if name in Layout.model_fields:
            self.seen.add(name)
            return getattr(self._layout, name)
        return getattr(Layout, name).__get__(self)


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_a_rule_can_fail_and_reads_exactly_the_keys_that_it_declares(rule):
    rng, legal = random.Random(0), [*legal_pool("0.21"), *legal_pool("0.15"), *kinds_pool("0.21")]
    seen, messages = set(), []
    with no_stage_starts_at("routed" if rule.name == "stages-start-where-they-may" else None):
        breaking = breaking_trial(rule.name) or illegal_trial(rng, rule)
        for job, layout, cluster in [breaking, *legal]:
            watched = Watched(layout)
            messages.append(rule.broken(job, watched, cluster.profile))
            seen |= watched.seen
    assert seen == rule.reads
    assert "; " in messages[0], "a message states the problem, then the fix"


def test_rule_names_are_distinct():
    assert len({rule.name for rule in RULES}) == len(RULES)


def test_published_layouts_are_legal():
    # The Llama 3 paper's table 4, and Megatron-Bridge's DeepSeek-V3 recipe for H100.
    assert not broken("llama3-405b", gpus=8192, tp=8, pp=16, training={"global_batch": 2048})
    long = {"seq_len": 131072, "global_batch": 128}
    assert not broken("llama3-405b", gpus=16384, tp=8, cp=16, pp=16, training=long)
    recipe = {"seq_len": 4096, "global_batch": 8192, "precision": "fp8"}
    assert not broken("deepseek-v3", gpus=1024, tp=2, pp=8, vpp=4, ep=64, training=recipe)


def test_a_message_gives_the_numbers_and_the_fix():
    assert broken(gpus=48, tp=3)["tp-divides-heads"] == (
        "tp 3 does not divide the 64 heads; use one of 1, 2, 4, 8, 16, 32, 64"
    )


def test_a_batch_smaller_than_the_replicas_is_illegal():
    assert "batch-divides" in broken(gpus=128)


def test_only_the_newer_release_splits_a_kv_head():
    assert not broken(tp=16)
    assert list(broken(tp=16, release="0.15")) == ["tp-fits-kv-heads"]


@pytest.mark.parametrize(
    ("profile", "legal"),
    [
        ("hgx-a100", {"bf16", "fp16"}),
        ("hgx-h100", {"bf16", "fp16", "fp8"}),
        ("hgx-b200", {"bf16", "fp16", "fp8", "mxfp8", "nvfp4"}),
    ],
)
def test_a_gpu_runs_only_the_precisions_of_its_generation(profile, legal):
    precisions = ("bf16", "fp16", "fp8", "mxfp8", "nvfp4")
    assert legal == {
        p for p in precisions if not broken(profile=profile, training={"precision": p})
    }


def test_a_width_that_suits_fp8_may_not_suit_mxfp8():
    qwen = small(ffn_hidden=29568)  # 8 x 3696, and 3696 = 16 x 231
    assert not broken(qwen, tp=8, profile="hgx-b200", training={"precision": "fp8"})
    refused = broken(qwen, tp=8, profile="hgx-b200", training={"precision": "mxfp8"})
    assert "leaves 3696 on a GPU" in refused["quantized-widths-align"]


def test_all_to_all_context_parallelism_deals_out_whole_kv_heads():
    assert not broken(tp=2, cp=4, cp_comm="a2a")
    assert list(broken(tp=4, cp=4, cp_comm="a2a")) == ["cp-a2a-divides-heads"]


@pytest.mark.parametrize("keys", [{"sliding_window": {"tokens": 1024}}, {"attention_sinks": True}])
def test_a_sliding_window_or_sinks_need_all_to_all_context_parallelism(keys):
    windowed = small(**keys)
    assert list(broken(windowed, cp=2)) == ["cp-ring-lacks-sliding-window"]
    assert not broken(windowed, cp=2, cp_comm="a2a")


def test_an_unused_dense_width_does_not_bind_a_model_of_experts():
    moe = {"experts": 8, "top_k": 2, "expert_ffn_hidden": 512}
    assert not broken(small(ffn_hidden=1001, moe=moe), tp=2)
    assert "tp-divides-widths" in broken(
        small(ffn_hidden=1001, moe=moe | {"dense_layers": 1}), tp=2
    )


def test_experts_may_reuse_the_tensor_parallel_ranks():
    assert not broken("mixtral-8x7b", gpus=8, tp=4, ep=8)
    assert list(broken("mixtral-8x7b", gpus=8, tp=4, ep=8, etp=2)) == ["expert-grid-divides-stage"]


def test_flex_dispatchers_follow_the_nvlink_domain():
    def refused(dispatcher, profile, ep):
        job = {"gpus": 128, "training": {"global_batch": 128}}
        return bool(broken("deepseek-v3", profile=profile, dispatcher=dispatcher, ep=ep, **job))

    assert not refused("deepep", "hgx-h100", 64)
    assert refused("deepep", "gb200-nvl72", 4)
    assert not refused("hybridep", "gb200-nvl72", 64)
    assert refused("hybridep", "gb200-nvl72", 128)


@pytest.mark.parametrize(("dense_layers", "legal"), [(0, True), (1, False)])
def test_an_mtp_layer_stands_alone_only_if_the_last_layer_has_experts(dense_layers, legal):
    """Megatron copies the chunk's last layer for it, and an expert layer if there is none."""
    moe = {"experts": 8, "top_k": 2, "expert_ffn_hidden": 256, "every": 2}
    model = small(mtp_layers=1, moe=moe | {"dense_layers": dense_layers})
    assert not broken(model, pp=2, stage_layers=[7, 1])
    refused = broken(model, pp=2, stage_layers=[8, 0])
    assert list(refused) == ([] if legal else ["mtp-follows-its-kind"])


@pytest.mark.parametrize(
    ("stages", "legal"), [([4, 4], True), ([3, 5], False), ([0, 8], True), ([8, 0], True)]
)
def test_no_cut_parts_a_layer_from_one_that_reads_it(stages, legal):
    model = small(moe={"experts": 8, "top_k": 2, "expert_ffn_hidden": 256, "every": 2})
    assert not broken(model, pp=2, stage_layers=stages)
    with no_stage_starts_at("routed"):
        refused = broken(model, pp=2, stage_layers=stages)
    assert list(refused) == ([] if legal else ["stages-start-where-they-may"])


@pytest.mark.parametrize(
    ("dropout", "module"), [("attention_dropout", "core_attn"), ("hidden_dropout", "mlp")]
)
def test_a_graph_cannot_recompute_a_module_with_dropout(dropout, module):
    pins = {"recompute": "selective", "recompute_modules": [module]}
    assert not broken(small(), training={dropout: 0.1}, **pins)
    assert not broken(small(), training={"cuda_graphs": True}, **pins)
    refused = broken(small(), training={"cuda_graphs": True, dropout: 0.1}, **pins)
    assert f"set {dropout} to 0" in refused["cuda-graphs-limit-recompute"]
