"""Our rules against real Megatron's verdict, on layouts at and just past the edge of legal."""

import itertools
import random

import pytest

from placer.spec.job import Job
from placer.spec.layout import Layout
from placer.trainers import RULES
from placer.trainers.megatron.program import untrainable
from tests.conformance.real_megatron import ask_megatron
from tests.helpers.random_kinds import some_kinds
from tests.helpers.random_layouts import (
    CHOICES,
    Trial,
    changed,
    cluster_of,
    illegal_trial,
    legal_trial,
)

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
    "hybrids-lack-ep-overlap": FORWARD,
    "compressed-cp-needs-packing": FORWARD,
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
OLD_RELEASE_ONLY = {
    "experts-lack-fp16",
    "fsdp-lacks-experts",
    "old-hybrids-divide-depth",
    "old-hybrids-split-evenly",
    "old-hybrids-lack-full-recompute",
}


@pytest.fixture(scope="module")
def verdicts():
    """Two layouts aimed at each rule, and 140 that are one random step from a legal one."""
    rng = random.Random(2)
    aimed = [rule for rule in RULES if rule.name not in OLD_RELEASE_ONLY]
    trials = [illegal_trial(rng, rule) for rule in aimed * 2]
    for turn in range(140):
        legal = legal_trial(rng, kinds=some_kinds(rng) if turn % 2 else None)
        trials.append(changed(rng, legal, rng.sample(list(CHOICES), 2)))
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
    moe = {"experts": 4, "top_k": 2, "expert_ffn_hidden": 256, "dense_layers": 1}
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
