"""`check` on ms-swift, slime, verl and YAML. Defaults are from each project's source."""

# ruff: noqa: E501  # A case reads best on one line.

import json
import random

import pytest

import placer
from placer.advise.checks import flags, translated
from placer.advise.checks.changes import changes
from placer.advise.checks.subject import read_subject
from placer.cost.blocks.stack import count_parameters
from placer.errors import InputError, NoPlanError
from placer.spec.layout import Layout
from placer.trainers import violations
from placer.trainers.megatron.files import megatron_yaml
from tests.helpers.front_ends import (
    ACTOR,
    CONFIG,
    ENGINE,
    FRONT_ENDS,
    TRANSFORMER,
    text_of,
    write_model,
)
from tests.helpers.megatron_jobs import CLUSTER, subject_of
from tests.helpers.random_layouts import CHOICES, Trial, changed, legal_trial

# Each layer has 2,621,440 weights in attention, 8 x 1,572,864 in experts, 8,192 in the router and
# 2,176 in norms. Beside them are two tables of 32,000 x 1,024, and the last norm.
PARAMETERS = 12 * 15_214_720 + 2 * 32_768_000 + 1_024


@pytest.fixture(autouse=True)
def model(tmp_path):
    write_model(tmp_path)


def read(folder, name, changed=None, **options):
    is_yaml = not text_of(name).startswith("#!")
    return subject_of(folder, text_of(name, changed), **{"nodes": 2 if is_yaml else None} | options)


def audit(folder, text, **options):
    (folder / "job").write_text(text)
    return placer.check(folder / "job", CLUSTER, time_limit=0, **options)


def said(found):
    return {each.code: f"{each.severity}: {each.message}" for each in found.findings}


@pytest.mark.parametrize("name", FRONT_ENDS)
def test_every_spelling_gives_the_one_job_and_no_error(tmp_path, name):
    found = audit(tmp_path, text_of(name), nodes=None if text_of(name)[0] == "#" else 2)
    job, layout = found.current.job, found.current.layout
    assert [text for text in said(found).values() if text.startswith("error")] == []
    assert count_parameters(job.model, 2048) == PARAMETERS
    assert (job.training.seq_len, job.training.global_batch) == (2048, 64)
    assert layout == Layout(
        tp=2, pp=2, dp=4, ep=4, sequence_parallel=True, recompute="full", stage_layers=[6, 6]
    )
    assert ("training-step-only" in said(found)) == (name in ("slime", "verl"))
    assert ("ray-orders-nodes" in said(found)) == (name in ("slime", "verl"))
    if name in ("swift", "slime", "verl"):
        assert "tp-comm" not in str(found.findings).replace("_", "-")
        assert not found.best.layout.tp_overlap and found.best.layout.dispatcher == "alltoall"


@pytest.mark.parametrize("name", FRONT_ENDS)
def test_the_changes_written_back_give_the_other_layout(tmp_path, name):
    rng, tried = random.Random(name), 0
    subject = read(tmp_path, name)
    job, front_end = subject.reading.job, subject.translation
    pins = translated.expressible(front_end, subject.reading, CLUSTER)
    trial = Trial(job, subject.reading.layout, CLUSTER)
    while tried < 15:
        step = changed(rng, trial, rng.sample(sorted(CHOICES), 3))
        layout = step.layout
        layout = layout.model_copy(update={"dp": max(1, 16 // (layout.tp * layout.cp * layout.pp))})
        is_offered = all(
            getattr(layout, key) in ([list(values)] if key == "stage_layers" else values)
            for key, values in pins
            if values
        )
        if layout.gpus != 16 or not is_offered or violations(job, layout, CLUSTER.profile):
            continue
        trial, tried = step._replace(layout=layout), tried + 1
        best = placer.evaluate(job, CLUSTER, layout, gpus=16)
        edits = translated.spelled_changes(front_end, changes(subject, best), subject.reading, best)
        edited = {edit.flag: edit.best for edit in edits if not edit.flag.isupper()}
        again = read(tmp_path, name, edited).reading
        unsaid = {"recompute_modules", *["cp_comm"] * (layout.cp == 1)}
        assert again.layout.model_dump(exclude=unsaid) == layout.model_dump(exclude=unsaid)
        assert set(again.layout.recompute_modules) == set(layout.recompute_modules)
        assert not [found for found in again.findings if found.severity == "error"]


def test_swift_has_defaults_of_its_own(tmp_path):
    bare = "NPROC_PER_NODE=4 megatron pt --model base --tensor_model_parallel_size 2"
    subject = subject_of(tmp_path, f"{bare} --sequence_parallel --lora_rank 16")
    job, layout, *_ = subject.reading
    assert (layout.dp, layout.etp, layout.sharding) == (2, 1, "optimizer")
    assert layout.recompute_modules == ("core_attn",) and layout.sequence_parallel
    training = job.training
    assert (training.seq_len, training.global_batch, training.lora) == (8192, 16, None)
    assert (training.precision, training.hidden_dropout) == ("bf16", 0)
    assert subject.start.environment["CUDA_DEVICE_MAX_CONNECTIONS"] == "1"
    assert subject_of(tmp_path, "megatron sft --model base").size.gpus == 1


def test_swift_counts_pairs_and_completions_and_reads_its_yaml(tmp_path):
    rlhf = text_of("swift").replace("megatron sft", "megatron rlhf")
    job, layout, *_ = subject_of(tmp_path, rlhf).reading
    assert (layout.micro_batch, job.training.global_batch) == (2, 128)
    grpo = rlhf.replace("rlhf", "rlhf --rlhf_type grpo --max_completion_length 1024")
    assert subject_of(tmp_path, grpo).reading.job.training.seq_len == 3072
    (tmp_path / "a.yaml").write_text("model: base\nmax_length: 512\ntuner_type: lora\n")
    training = subject_of(tmp_path, "megatron sft a.yaml --lora_rank 4").reading.job.training
    assert (training.seq_len, training.lora.rank) == (512, 4)


def test_a_fault_is_told_in_the_scripts_own_spelling(tmp_path):
    write_model(tmp_path, num_hidden_layers=13)
    error = "error: pp 2 does not divide 13 layers; change pp, or give "
    found = said(audit(tmp_path, text_of("swift")))
    assert found["stages-divide-depth"] == f"{error}--pipeline_model_parallel_layout"
    found = said(audit(tmp_path, text_of("verl")))
    assert found["stages-divide-depth"] == f"{error}++{TRANSFORMER}.pipeline_model_parallel_layout"


def test_slime_takes_one_node_unless_told_and_its_variables_from_ray(tmp_path):
    more = {"--actor-num-nodes": None, "--num-rollout": "9", "--expert-model-parallel-size": "8"}
    found = said(audit(tmp_path, text_of("slime", more).replace('"1"', '"8"')))
    assert "stage's 4 GPUs" in found["expert-grid-divides-stage"] and "nodes-assumed" not in found
    assert found["variable-wrong"].startswith("error: CUDA_DEVICE_MAX_CONNECTIONS is 8")


@pytest.mark.parametrize(
    ("name", "switch", "key"),
    [
        ("slime", {"--use-dynamic-batch-size": ""}, "--max-tokens-per-gpu"),
        ("verl", {f"{ACTOR}.use_dynamic_bsz": "True"}, f"{ACTOR}.ppo_max_token_len_per_gpu"),
    ],
)
def test_a_budget_of_tokens_stands_for_the_micro_batch(tmp_path, name, switch, key):
    subject = read(tmp_path, name, switch | {key: "11000"})
    # Five sequences of 2,048 fit, and four divide a rank's 16.
    assert subject.reading.layout.micro_batch == 4
    other = subject.reading.layout.model_copy(update={"micro_batch": 1, "cp": 2, "dp": 2})
    best = placer.evaluate(subject.reading.job, CLUSTER, other, gpus=16)
    edits = changes(subject, best)
    edits = translated.spelled_changes(subject.translation, edits, subject.reading, best)
    assert (key, ["11000"], ["1024"]) in [(e.flag, e.current, e.best) for e in edits]
    assert not [edit for edit in edits if "micro" in edit.flag]


def test_the_longest_samples_not_fitting_is_a_warning_unless_they_are_packed(tmp_path):
    long = {"--max_length": "524288", "--recompute_granularity": "none"}
    assert said(audit(tmp_path, text_of("swift", long)))["memory-overflow"].startswith("warning")
    packed = text_of("swift", long | {"--packing": "true"})
    assert said(audit(tmp_path, packed))["memory-overflow"].startswith("error")


def test_a_hybrids_stages_count_whole_layers(tmp_path):
    write_model(tmp_path, model_type="qwen3_next", shared_expert_intermediate_size=512)
    more = {"--mtp_num_layers": "1", "--decoder_first_pipeline_num_layers": "4"}
    job, layout, _, findings, _ = read(tmp_path, "swift", more).reading
    assert layout.stage_layers == [4, 8] and job.model.delta_net and job.model.mtp_layers == 1
    assert not findings


def test_a_model_that_is_only_named_is_asked_for_and_can_be_given(tmp_path):
    named = {"--model": "Qwen/Qwen3-30B-A3B"}
    with pytest.raises(InputError, match=r"config\.json, or --set model=qwen3-30b-a3b if"):
        read(tmp_path, "swift", named)
    for given, layers in (("qwen3-30b-a3b", 48), (tmp_path / "base/config.json", 12)):
        subject = read(tmp_path, "swift", named, model=given)
        assert subject.reading.job.model.layers == layers and not subject.findings


@pytest.mark.parametrize("outer", [
    {"model_type": "internvl_chat", "llm_config": CONFIG},
    {"model_type": "qwen3_omni_moe", "thinker_config": {"text_config": CONFIG | {"model_type": "qwen3_omni_moe_text"}}},
])  # fmt: skip
def test_a_nested_language_model_is_read_alone(tmp_path, outer):
    (tmp_path / "base/config.json").write_text(json.dumps(outer))
    subject = read(tmp_path, "swift")
    assert count_parameters(subject.reading.job.model, 2048) == PARAMETERS
    assert "Only the text model" in subject.findings[0].message


REFUSED = [
    ("verl", {"model_engine": None}, "does not train with Megatron"),
    ("verl", {f"{ENGINE}.tensor_model_parallel_size": "two"}, f"{ENGINE}.tensor_model_parallel_size is 'two'"),
    ("verl", {f"{ENGINE}.sequence_parallel": "maybe"}, "sequence_parallel is 'maybe'; write true or false"),
    ("swift", {"--max_length": "-1"}, "max_length is"),
    ("slime", {"--spec": "slime_plugins.models.qwen3_next spec"}, "give --set model="),
    ("model_args", {"--num-layers": "${DEPTH}"}, "--set DEPTH=VALUE"),
    ("bridge", {"model.num_layers": None}, "the model's shape is not in this file"),
    ("bridge", {"mixed_precision": "fast"}, "write such as bf16_mixed"),
]  # fmt: skip


@pytest.mark.parametrize(("name", "change", "message"), REFUSED, ids=range(len(REFUSED)))
def test_what_cannot_be_read_is_refused_by_name(tmp_path, name, change, message):
    with pytest.raises(InputError, match=r"train\.sh") as refused:
        read(tmp_path, name, change)
    assert message in str(refused.value)


def test_a_misspelt_flag_that_slime_would_ignore_is_named_and_its_own_are_not(tmp_path):
    more = {
        "--context-paralel-size": "2",
        "--rm-type": "math",
        "--only-train-params-name-list": "a",
    }
    found = said(audit(tmp_path, text_of("slime", more)))
    assert found["flag-misspelt"].endswith("is not read; is it --context-parallel-size?")
    assert found["not-priced"] == "info: the estimate leaves out --only-train-params-name-list"


def test_a_missing_backslash_among_overrides_is_an_error(tmp_path):
    text = text_of("verl").replace(
        "expert_tensor_parallel_size=1 \\", "expert_tensor_parallel_size=1"
    )
    assert subject_of(tmp_path, text).findings[0].code == "broken-continuation"


def test_a_tests_yaml_is_read_as_its_runner_passes_it(tmp_path):
    text = text_of(
        "model_args", {"--num-layers": "${DEPTH}", "--recompute-granularity": "selective"}
    )
    text = "".join(line for line in text.splitlines(True) if "recompute-m" not in line)
    text = text.replace("  --recompute-num-layers: 1\n", "") + (
        "  --micro-batch-size: 2\n"
        '  --recompute-modules: "[core_attn moe_act]"\n'
        "  --pipeline-model-parallel-layout: Et*5\\\\|t*7L\n"
    )
    layout = subject_of(tmp_path, text, nodes=2, DEPTH=12).reading.layout
    assert (layout.micro_batch, layout.stage_layers) == (2, [5, 7])
    assert set(layout.recompute_modules) == {"core_attn", "moe_act"}


def test_with_yaml_cfg_the_other_flags_do_not_count(tmp_path):
    (tmp_path / "gpt.yaml").write_text(text_of("yaml_cfg"))
    text = "torchrun --nnodes 2 --nproc-per-node 8 a.py --yaml-cfg gpt.yaml --num-layers 4"
    subject = subject_of(tmp_path, text)
    assert (subject.reading.job.model.layers, subject.size.gpus) == (12, 16)


def test_bridges_overrides_take_a_model_and_its_later_sections_hold(tmp_path):
    text = (
        "model: {seq_length: 2048, tp_comm_overlap: true, tensor_model_parallel_size: 2}\n"
        "train: {micro_batch_size: 1}\ncomm_overlap: {tp_comm_overlap: false}\n"
        "mixed_precision: bf16_with_fp8_delayed_scaling_mixed\npeft: {dim: 16}\n"
    )
    more = ["train.micro_batch_size=4"]
    subject = subject_of(tmp_path, text, more, nodes=1, model="llama3-8b")
    job, layout, *_ = subject.reading
    assert (layout.tp, layout.tp_overlap, layout.micro_batch) == (2, False, 4)
    assert (job.training.fp8_recipe, job.training.lora.rank) == ("delayed", 16)
    assert [found.code for found in subject.findings] == ["recipe-not-read"]


def test_a_dump_of_bridges_config_is_read_as_bridge_settles_it(tmp_path):
    more = {
        "model.sequence_parallel": "false",
        "model.tensor_model_parallel_size": "1",
        "model.virtual_pipeline_model_parallel_size": "3",
        "model.microbatch_group_size_per_vp_stage": "2",
        "model.overlap_p2p_comm": "false",
        "comm_overlap.tp_comm_overlap": "true",
        "peft.params_to_save": "!!set {}",
    }
    found = said(audit(tmp_path, text_of("bridge", more), nodes=2))
    assert "not-priced" not in found and not any("error:" in text for text in found.values())
    assert "set model.overlap_p2p_comm=true" in found["two-stages-need-pp-overlap"]


def test_bridge_is_told_to_end_the_overlap_of_sends_with_the_interleaving(tmp_path):
    subject = read(tmp_path, "bridge", {"model.virtual_pipeline_model_parallel_size": "2"})
    best = placer.evaluate(
        subject.reading.job, CLUSTER, read(tmp_path, "bridge").reading.layout, gpus=16
    )
    edits = translated.spelled_changes(
        subject.translation, changes(subject, best), subject.reading, best
    )
    told = {edit.flag: edit.best for edit in edits}
    assert told["model.virtual_pipeline_model_parallel_size"] == ["null"]
    assert told["model.overlap_p2p_comm"] == ["false"] and told["model.batch_p2p_comm"] == ["true"]


def read_back(folder, plan):
    (folder / "megatron.yaml").write_text(megatron_yaml(plan))
    (folder / "plan.json").write_text(plan.model_dump_json())
    subject = read_subject(folder / "megatron.yaml", plan.cluster, (), {}, None, None)
    job, layout, *_ = subject.reading
    found = [*subject.reading.findings, *subject.findings, *flags.flag_findings(subject)]
    assert not [each for each in found if each.severity == "error"]
    assert (subject.size.gpus, job.megatron_release) == (
        plan.layout.gpus,
        plan.job.megatron_release,
    )
    return placer.evaluate(job, plan.cluster, layout, hosts=plan.hosts, gpus=layout.gpus)


@pytest.mark.parametrize("kind", [None, "mamba", "packed_documents", "lora", "vision", "muon"])
def test_our_own_yaml_gives_back_a_plans_layout_and_estimate(tmp_path, kind):
    rng, tried = random.Random(3), 0
    while tried < (2 if kind else 12):
        release = "0.21" if kind else rng.choice(["0.15", "0.18.2", "0.21"])
        job, layout, cluster = legal_trial(rng, release, kind and [kind])
        # The file pads the vocabulary, so that TP divides it.
        job = job.model_copy(update={"model": job.model.model_copy(update={"vocab": 3072})})
        try:
            plan = placer.evaluate(job, cluster, layout, gpus=layout.gpus)
        except (InputError, NoPlanError):  # It leaves GPUs idle, or its hardware refuses it.
            continue
        again, tried = read_back(tmp_path, plan), tried + 1
        unsaid = {
            "recompute_modules",
            "cp_comm" * (layout.cp == 1),
            "dispatcher" * (not job.model.moe),
        }
        assert again.layout.model_dump(exclude=unsaid) == layout.model_dump(exclude=unsaid)
        assert again.estimate == plan.estimate


def test_a_vocabulary_is_read_from_the_tokenizers_folder_or_asked_for(tmp_path):
    text = (
        "torchrun --nproc_per_node 8 pretrain_gpt.py --num-layers 32 --hidden-size 4096 "
        "--ffn-hidden-size 14336 --num-attention-heads 32 --group-query-attention "
        "--num-query-groups 8 --swiglu --normalization RMSNorm --position-embedding-type rope "
        "--disable-bias-linear --untie-embeddings-and-output-weights --seq-length 4096 "
        "--max-position-embeddings 4096 --micro-batch-size 1 --global-batch-size 64 --bf16 "
        "--use-distributed-optimizer --tokenizer-type HuggingFaceTokenizer --tokenizer-model ./tok"
    )
    with pytest.raises(InputError, match="fits only with a vocabulary of up to"):
        audit(tmp_path, text)
    (tmp_path / "tok").mkdir()
    (tmp_path / "tok/config.json").write_text(json.dumps({"vocab_size": 128256}))
    current = audit(tmp_path, text).current
    assert current.job.model.vocab == 128256 and not current.estimate.fits
