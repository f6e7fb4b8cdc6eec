"""Real Megatron starts our legal plans, and builds what we priced."""

import contextlib
import itertools
import random

import pytest

import placer
from placer.cost.chunks import parameters_of
from placer.importers.files.job import load_pins
from placer.spec.ranks import rank_groups
from placer.trainers import cost_model
from placer.trainers.megatron.conventions import schedule
from placer.trainers.megatron.flags import megatron_caveats
from placer.trainers.megatron.hybrids import is_hybrid
from tests.conformance.real_megatron import (
    ask_megatron,
    config_fields,
    planned_choices,
    planned_stages,
)
from tests.helpers.random_layouts import Trial, legal_trial
from tests.helpers.random_plans import TRAINED, of_kind, varied, with_graphed_experts

KINDS = {
    "dense": lambda job, layout: job.model.moe is None,
    "expert parallel": lambda job, layout: layout.ep > 1,
    "expert tensor parallel": lambda job, layout: layout.etp > 1,
    "MLA": lambda job, layout: job.model.mla is not None,
    "MTP in a pipeline": lambda job, layout: job.model.mtp_layers and layout.pp > 1,
    "context parallel": lambda job, layout: layout.cp > 1,
    "FSDP": lambda job, layout: layout.sharding == "fsdp",
    "interleaved": lambda job, layout: layout.vpp > 1,
    "uneven stages": lambda job, layout: len(set(layout.stage_layers)) > 1,
    "an empty chunk": lambda job, layout: 0 in layout.stage_layers,
    "second rank order": lambda job, layout: layout.pp > 1 and layout.rank_order.endswith("dp"),
    "EP overlap": lambda job, layout: layout.ep_overlap,
    "fp8": lambda job, layout: job.training.precision == "fp8",
    "nvfp4": lambda job, layout: job.training.precision == "nvfp4",
    "CUDA graphs": lambda job, layout: job.training.cuda_graphs,
    "a graph of the iteration": lambda job, layout: job.training.iteration_graph,
    "fused experts": lambda job, layout: job.model.moe and job.training.fused_experts,
    "padded experts in a graph": lambda job, layout: (
        job.model.moe and job.training.capacity_factor and job.training.cuda_graphs
    ),
    "FSDP under graphs": lambda job, layout: job.training.cuda_graphs and layout.sharding == "fsdp",
    "dropout": lambda job, layout: job.training.attention_dropout and job.training.hidden_dropout,
    "Transformer Engine's loss": lambda job, layout: job.training.cross_entropy == "te",
    "an unfused loss": lambda job, layout: job.training.cross_entropy == "unfused",
    "an empty first chunk": lambda job, layout: layout.stage_layers[0] == 0,
    "an empty inner chunk": lambda job, layout: 0 in layout.stage_layers[1:-1],
    "part recomputed": lambda job, layout: layout.recompute_layers,
    "an interleaved hybrid": lambda job, layout: is_hybrid(job.model) and layout.vpp > 1,
    "MTP in a hybrid": lambda job, layout: is_hybrid(job.model) and job.model.mtp_layers,
    "an empty chunk in a hybrid": lambda job, layout: (
        is_hybrid(job.model) and 0 in layout.stage_layers
    ),
    "a delta net in GPT": lambda job, layout: job.model.delta_net and not is_hybrid(job.model),
    "shared picks": lambda job, layout: job.model.indexer and job.model.indexer.every > 1,
}

BRIDGE_ONLY = (
    "comm_overlap.",
    "mixed_precision.",
    "dataset.",
    "model.kda_two_stage_gates",
    "dist.use_megatron_fsdp",
    "dist.use_torch_fsdp2",
)
# Bridge pads no vocabulary, and wants the training length where Megatron-LM keeps the longest.
MEANT_OTHERWISE = ("model.vocab_size", "model.seq_length")
DTYPES = {"fp32": "float32", "bf16": "bfloat16"}


def solved(rng, kind):
    """The search's own plan, with a pipeline."""
    while True:
        job, _, cluster = of_kind(rng, kind)
        job = job.model_copy(update={"layout": load_pins({"pp": 2})})
        with contextlib.suppress(placer.NoPlanError):
            return Trial(job, placer.solve(job, cluster, gpus=8, top=1).layout, cluster)


@pytest.fixture(scope="module")
def checked():
    rng = random.Random(1)
    trials = [varied(random.Random(seed), legal_trial(rng)) for seed in range(200)]
    trials += [of_kind(rng, kind) for kind in TRAINED * 9]
    nets = (of_kind(rng, "gated_delta_net") for _ in itertools.count())
    trials += itertools.islice((each for each in nets if not is_hybrid(each.job.model)), 8)
    for keys in ({"iteration_graph": True, "capacity_factor": None}, {"capacity_factor": 1.0}) * 8:
        trials.append(with_graphed_experts(rng, **keys))
    trials += [solved(rng, kind) for kind in TRAINED]
    drawn = (varied(rng, legal_trial(rng)) for _ in itertools.count())
    trials += itertools.islice((each for each in drawn if KINDS["FSDP under graphs"](*each[:2])), 3)
    return list(zip(trials, ask_megatron(trials, all_stages=True), strict=True))


@pytest.fixture
def accepted(checked):
    return [(trial, answer) for trial, answer in checked if answer["accepted"]]


@pytest.mark.parametrize("kind", KINDS)
def test_the_plans_are_of_every_kind(checked, kind):
    assert sum(bool(KINDS[kind](job, layout)) for (job, layout, _), _ in checked) >= 8


def test_megatron_accepts_every_legal_plan(checked):
    refused = [(answer["error"], trial[:2]) for trial, answer in checked if not answer["accepted"]]
    assert refused == []


def test_megatron_changes_no_choice(accepted):
    for (job, layout, _), answer in accepted:
        planned = planned_choices(job, layout)
        planned["use_distributed_optimizer"] = layout.sharding != "none"
        assert {key: answer["resolved"][key] for key in planned} == planned


def test_groups_equal_megatrons(accepted):
    for (job, layout, _), answer in accepted:
        names = {"tp": "tp", "cp": "cp", "pp": "pp", "dp": "dp_cp", "embedding": "embedding"}
        if job.model.moe:
            names |= {"ep": "ep", "etp": "etp", "edp": "edp"}
        for ours, theirs in names.items():
            assert sorted(rank_groups(layout, ours).tolist()) == sorted(answer["groups"][theirs])


def test_stages_and_microbatches_in_flight_equal_megatrons(accepted):
    for (job, layout, _), answer in accepted:
        microbatches = layout.microbatches(job.training.global_batch)
        assert answer["stages"] == planned_stages(layout, job.model)
        assert answer["in_flight"] == [
            schedule(layout.pp, layout.vpp, microbatches, layout.ep_overlap).in_flight(rank)
            for rank in range(layout.pp)
        ]


def test_each_ranks_parameters_equal_megatrons(accepted):
    for (job, layout, cluster), answer in accepted:
        built = [[rank["dense"], rank["expert"]] for rank in answer["params"]]
        assert rank_shares(job, layout, cluster) == built, (job, layout)


def test_gradient_buffers_are_no_larger_than_the_parameters(accepted):
    """Under Muon's default layout they are up to several times as large."""
    for (job, layout, _), answer in accepted:
        for rank in answer["params"] if layout.sharding != "fsdp" else ():
            held = sum(rank["buckets"]) + sum(rank["expert_buckets"])
            assert held == pytest.approx(rank["total"], rel=0.02, abs=20_000), job.training


def test_config_fields_equal_what_megatron_makes_of_the_flags(accepted):
    for trial, answer in accepted:
        if any("no flag for" in caveat for caveat in megatron_caveats(trial.job)):
            continue
        ours = {
            path: DTYPES.get(value, value) if is_torch_dtype(path) else value
            for path, value in config_fields(*trial).items()
            if not path.startswith(BRIDGE_ONLY + MEANT_OTHERWISE)
        }
        ours["model.recompute_modules"] = ours["model.recompute_modules"] or ["core_attn"]
        ours = as_megatron_keeps(ours, trial.job.model)
        assert ours == {path: answer["fields"][path] for path in ours}


def as_megatron_keeps(fields, model):
    """It writes a period out, and gives a variant its newest name."""
    kept = dict(fields)
    if isinstance(every := kept.get("model.no_rope_freq"), int):
        kept["model.no_rope_freq"] = [int(n % every == 0) for n in range(1, model.layers + 1)]
    if kept.get("model.experimental_attention_variant") == "gated_delta_net":
        kept["model.experimental_attention_variant"] = "gdn"
    return kept


def is_torch_dtype(path):
    return path.endswith("dtype") and path != "model.moe_router_dtype"


def rank_shares(job, layout, cluster):
    """Each pipeline rank's dense and expert parameters."""
    chunks = cost_model(job, cluster.profile, cluster.fabric).blocks(layout).chunks(layout)
    ranks = (parameters_of(chunks[rank :: layout.pp]) for rank in range(layout.pp))
    shares, model = [[held.dense, held.expert] for held in ranks], job.model
    if model.mtp_layers and not is_hybrid(model):
        # We count the final norm with the loss. Megatron then keeps it with the last layer.
        last = max(chunk for chunk, layers in enumerate(layout.stage_layers) if layers)
        norm = model.hidden * (2 if model.norm == "layernorm" else 1)
        shares[-1][0] -= norm
        shares[last % layout.pp][0] += norm
    return shares
