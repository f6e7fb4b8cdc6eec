"""Our rules against real Megatron's verdict, on layouts at and just past the edge of legal."""

import itertools
import random

import pytest

from placer.spec.blocks import DeltaNet
from placer.spec.job import Job
from placer.spec.layout import Layout
from placer.spec.model import Moe
from placer.spec.training import Training
from placer.trainers import RULES
from placer.trainers.megatron.program import untrainable
from tests.conformance.real_megatron import ask_megatron
from tests.helpers.new_in_release import CASES
from tests.helpers.random_kinds import some_kinds
from tests.helpers.random_layouts import (
    CHOICES,
    Trial,
    changed,
    cluster_of,
    illegal_trial,
    legal_trial,
)

BATCH = {"seq_len": 1024, "global_batch": 1}
EXPERTS = {"experts": 4, "top_k": 2, "expert_ffn_hidden": 256}

ENGINE = "Transformer Engine refuses it, and plain layers stand in for that here"
LIBRARY = "the dispatcher's library or Megatron-Bridge refuses it, and neither is installed here"
IGNORED = "no flag says it, or Megatron drops it, and so runs another layout than was priced"
BRIDGE = "Megatron-Bridge refuses it"
LATER = "it fails in a part of the start-up that is not run here"
FORWARD = "it fails in the forward pass, which is not run here"
IDLE = "it leaves ranks or chunks with nothing to train"

STRICTER = {
    "gpu-has-precision": ENGINE,
    "quantized-widths-align": ENGINE,
    "quantized-experts-align": ENGINE,
    "quantized-tokens-align": ENGINE,
    "tp-overlap-lacks-nvfp4": ENGINE,
    "tp-overlap-stays-on-nvlink": ENGINE,
    "cp-needs-fused-attention": ENGINE,
    "cp-a2a-divides-heads": ENGINE,
    "cp-ring-lacks-sliding-window": ENGINE,
    "dispatcher-supported": LIBRARY,
    "dispatcher-fits-group": LIBRARY,
    "sequence-parallel-needs-tp": IGNORED,
    "pp-overlap-needs-vpp": IGNORED,
    "tp-overlap-lacks-mla": IGNORED,
    "modules-go-with-selective": IGNORED,
    "layers-go-with-full": IGNORED,
    "recomputed-modules-exist": IGNORED,
    "fsdp-always-overlaps": IGNORED,
    "etp-divides-expert-width": IGNORED + " (etp in a dense model)",
    "mtp-follows-its-kind": "Megatron builds another model than with any other split",
    "stages-match-chunks": IGNORED,
    "stages-sum-to-depth": IGNORED,
    "ep-overlap-lacks-recompute": BRIDGE,
    "ep-overlap-takes-one-mtp-layer": BRIDGE,
    "fsdp-needs-default-order": BRIDGE,
    "fsdp-lacks-pipeline": LATER,
    "bf16-optimizer-needs-sharding": LATER,
    "sparse-recompute-needs-16-bits": FORWARD,
    "compressed-cp-needs-packing": FORWARD,
    "tp-and-cp-divide-delta-heads": FORWARD + " (cp under KDA)",
    "offload-needs-sharding": LATER,
    "fsdp-initializes-every-block": LATER,
    "fsdp-lacks-offload": IGNORED,
    "mtp-follows-its-mixer": "Megatron builds another model than with any other split",
    "picked-keys-are-gathered": "allgather is priced for sparse attention, and nothing else is",
    "lora-finds-its-targets": BRIDGE,
    "tp-divides-lora-rank": BRIDGE,
    "packed-lora-takes-one-sequence": BRIDGE,
    "tp-divides-vision-encoder": BRIDGE,
    "first-stage-holds-deepstack": BRIDGE,
    "chunks-within-depth": IDLE,
    "middle-ranks-hold-layers": IDLE,
}
OLD_RELEASE_ONLY = {case.rule for case in CASES.values()} - {
    "tp-fits-kv-heads",
    "dispatcher-supported",
    "cuda-graphs-limit-recompute",
}


def with_parted_picks(rng):
    """A split that parts a layer from the indexer that it reads, and has no other fault."""
    for _ in range(100):
        job, _, cluster = legal_trial(rng, kinds={"sparse_attention"})
        for first in range(1, job.model.layers):
            layout = Layout(pp=2, stage_layers=[first, job.model.layers - first])
            if (trial := Trial(job, layout, cluster)).broken() == ["stages-start-where-they-may"]:
                return trial
    raise AssertionError("no job shares its picks")


@pytest.fixture(scope="module")
def verdicts():
    """Two layouts aimed at each rule, and 140 that are one random step from a legal one."""
    rng = random.Random(2)
    aimed = [rule for rule in RULES if rule.name not in OLD_RELEASE_ONLY]
    trials = [illegal_trial(rng, rule) for rule in aimed * 2]
    for turn in range(140):
        legal = legal_trial(rng, kinds=some_kinds(rng) if turn % 2 else None)
        trials.append(changed(rng, legal, rng.sample(list(CHOICES), 2)))
    trials.append(with_parted_picks(rng))
    trials = [trial for trial in trials if not any(untrainable(trial.job, trial.cluster.profile))]
    return [
        (trial, set(trial.broken()), answer)
        for trial, answer in zip(trials, ask_megatron(trials), strict=True)
    ]


def test_megatron_accepts_whatever_our_rules_allow(verdicts):
    legal = [(trial, answer) for trial, broken, answer in verdicts if not broken]
    assert len(legal) >= 30
    assert [(answer["error"], trial[:2]) for trial, answer in legal if not answer["accepted"]] == []


def test_we_refuse_more_than_megatron_only_for_a_stated_reason(verdicts):
    unexplained = [
        (broken - STRICTER.keys(), trial[:2])
        for trial, broken, answer in verdicts
        if answer["accepted"] and broken - STRICTER.keys()
        # Megatron reads no modules without selective recompute.
        if not (trial.layout.recompute_modules and trial.layout.recompute != "selective")
    ]
    assert unexplained == []


def test_every_other_rule_is_one_that_megatron_enforces(verdicts):
    """Each is broken, alone among such rules, in a layout on which Megatron stops."""
    shown = set()
    for _, broken, answer in verdicts:
        if not answer["accepted"] and len(broken - STRICTER.keys()) == 1:
            shown |= broken - STRICTER.keys()
    assert shown == {rule.name for rule in RULES} - STRICTER.keys() - OLD_RELEASE_ONLY


def test_dropout_limits_recompute_inside_graphs_just_where_megatron_does():
    dense = {"layers": 2, "hidden": 256, "ffn_hidden": 512, "heads": 4, "vocab": 1024}
    moe = EXPERTS | {"dense_layers": 1}
    trials = []
    for model, dropout, module in itertools.product(
        (dense, dense | {"moe": moe}),
        ("attention_dropout", "hidden_dropout"),
        ("core_attn", "mlp", "moe"),
    ):
        if module != "moe" or "moe" in model:
            training = {"seq_len": 256, "global_batch": 1, "cuda_graphs": True, dropout: 0.1}
            layout = Layout(stage_layers=[2], recompute="selective", recompute_modules=(module,))
            trials.append(
                Trial(Job(model=model, training=training), layout, cluster_of("hgx-h100"))
            )
    accepted = [answer["accepted"] for answer in ask_megatron(trials)]
    assert accepted == [not trial.broken() for trial in trials]
    assert accepted.count(False) == 3


def test_each_limit_on_a_recomputed_module_is_megatrons():
    rng, trials = random.Random(3), []
    for kind, module, training in (
        ("compressed_attention", "core_attn", {}),
        ("hyper_connections", "mhc", {"cuda_graphs": True}),
        ("latent_experts", "moe_act", {"precision": "fp8", "fp8_recipe": "delayed"}),
        ("latent_experts", "layernorm", {"precision": "fp8", "fp8_recipe": "delayed"}),
    ):
        while True:
            job = legal_trial(rng, kinds={kind}).job
            job = job.model_copy(update={"training": Training(**BATCH, **training)})
            plain = Trial(job, Layout(stage_layers=[job.model.layers]), cluster_of("hgx-h100"))
            if not plain.broken():
                break
        keys = {"recompute": "selective", "recompute_modules": (module,)}
        trials += plain, plain._replace(layout=plain.layout.model_copy(update=keys))
    assert [trial.broken() for trial in trials] == [[], ["recomputed-modules-suit-job"]] * 4
    assert [answer["accepted"] for answer in ask_megatron(trials)] == [True, False] * 4


def test_megatron_refuses_the_jobs_that_we_say_it_cannot_train():
    """All but those whose fault shows in the forward pass or in the optimizer."""
    rng, trials = random.Random(4), []
    for kind, model, training in (
        ("sparse_attention", {"linear_bias": True}, {}),
        ("compressed_attention", {"mtp_layers": 1, "mtp_pattern": "*-"}, {}),
        ("hash_routing", {"moe": Moe(**EXPERTS, hash_layers=99)}, {}),
        (
            "kimi_delta_attention",
            {"delta_net": DeltaNet(key_heads=4, value_heads=4, key_dim=64)},
            {},
        ),
        ("shared_prediction_layers", {"residual_streams": 2}, {"cuda_graphs": True}),
    ):
        job = legal_trial(rng, kinds={kind}).job
        keys = {
            "model": job.model.model_copy(update=model),
            "training": Training(**BATCH, **training),
        }
        layout = Layout(stage_layers=[job.model.layers])
        trials.append(Trial(job.model_copy(update=keys), layout, cluster_of("hgx-h100")))
    on_ampere = legal_trial(rng, kinds={"compressed_attention"})
    trials.append(on_ampere._replace(cluster=cluster_of("hgx-a100")))
    assert all(any(untrainable(job, cluster.profile)) for job, _, cluster in trials)
    assert [answer["accepted"] for answer in ask_megatron(trials)] == [False] * 6
