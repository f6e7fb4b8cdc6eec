"""Real Megatron-Bridge runs the train_bridge.py that we write, and loads our megatron.yaml."""

import random

import pytest

import placer
from placer.importers.files.job import load_job
from placer.importers.files.yaml_writer import yaml_text
from placer.spec.layout import Layout
from placer.trainers import TRAINERS
from placer.trainers.bridge.settings import overlay
from placer.trainers.bridge.trainer import script_text
from tests.conformance.real_bridge import ask_bridge, case_of, disagreements
from tests.helpers import hub
from tests.helpers.paths import ROOT
from tests.helpers.random_layouts import CHOICES, Trial, changed, cluster_of, kinds_pool, legal_pool

EXAMPLES = sorted(path.parent.name for path in ROOT.glob("examples/*/model.yaml"))
WEIGHTS = "checkpoint.pretrained_checkpoint=Qwen/Qwen3-32B"
LORA, PACKED = {"lora": {"rank": 8}}, {"document_len": 512}
RECIPES = {
    "llama3_8b_pretrain_config": (hub.LLAMA, {"precision": "fp8", "cuda_graphs": True}),
    "llama3_70b_pretrain_config": (hub.LLAMA, {"optimizer_dtype": "bf16"}),
    "llama31_405b_pretrain_config": (hub.LLAMA, {"precision": "fp16"}),
    "llama3_8b_sft_config": (hub.LLAMA, PACKED),
    "llama3_70b_peft_config": (hub.LLAMA, LORA | PACKED),
    "qwen25_7b_pretrain_config": (hub.QWEN2, {"fused_attention": False}),
    "qwen3_32b_pretrain_config": (hub.QWEN3, {"optimizer_offload": 0.5}),
    "qwen3_32b_peft_config": (hub.QWEN3, {}),
    "qwen3_30b_a3b_sft_config": (hub.QWEN3_MOE, LORA),
    "qwen3_235b_a22b_pretrain_config": (hub.QWEN3_MOE, {"capacity_factor": 1.25}),
    "qwen3_next_80b_a3b_pretrain_config": (hub.QWEN3_NEXT, {}),
    "qwen3_vl_30b_a3b_peft_config": (hub.QWEN3_VL_MOE, LORA | {"vision": {"frozen": True}}),
    "qwen3_vl_30b_a3b_pretrain_mock_config": (hub.QWEN3_VL_MOE, {"vision": {}}),
    "deepseek_v3_pretrain_config": (hub.DEEPSEEK, {}),
    "glm45_air_106b_pretrain_config": (hub.GLM, PACKED),
    "gpt_oss_20b_pretrain_mxfp8_config": (hub.GPT_OSS, {}),
    "nemotron_3_nano_pretrain_config": (hub.NEMOTRON, {}),
}
# megatron.yaml is not laid over these: benchmarks, and a model that Bridge builds as a hybrid.
OTHERS = {
    "qwen35_vl_9b_sft_config": (hub.QWEN35, {"vision": {}}),
    "llama3_70b_pretrain_64gpu_gb200_fp8mx_config": (hub.LLAMA, {}),
    "llama3_70b_pretrain_64gpu_gb200_bf16_config": (hub.LLAMA, {}),
    "deepseek_v3_pretrain_256gpu_gb200_fp8mx_config": (hub.DEEPSEEK, {}),
    "qwen3_235b_a22b_pretrain_256gpu_h100_bf16_config": (hub.QWEN3_MOE, {}),
}


def job_of(model, training=(), **bridge):
    training = {"seq_len": 4096, "global_batch": 192, **dict(training)}
    keys = {"model": placer.import_model(model).model, "training": training}
    return load_job(keys | {"launch": {"trainer": "bridge", "bridge": bridge}})


def some_layout(job, seed):
    """A walk from the plainest layout that takes only legal steps."""
    rng = random.Random(seed)
    trial = Trial(job, Layout(stage_layers=[job.model.layers]), cluster_of("hgx-h100"))
    for _ in range(200):
        step = changed(rng, trial, rng.sample(list(CHOICES), rng.randint(1, 2)))
        trial = trial if step.layout.gpus > 96 or step.broken() else step
    return trial


def example(name):
    folder = ROOT / "examples" / name
    job = load_job(folder / "model.yaml")
    job = job.model_copy(update={"launch": job.launch.model_copy(update={"trainer": "bridge"})})
    return placer.solve(job, folder / "cluster.yaml", top=1)


def small(training=(), model=hub.LLAMA, **bridge):
    return some_layout(job_of(model, training, **bridge), 0)


def random_trials():
    """Those that any trainer can launch, and that need no named model."""
    trials = [*legal_pool("0.21")[:60], *kinds_pool("0.21")[:60]]
    return [t for t in trials if not TRAINERS["bridge"].obstacles(t.job, t.cluster.profile)]


def uses():
    """Each with its arguments."""
    llama, recipe = {"hf_model": "meta-llama/Meta-Llama-3-8B"}, "llama3_8b_pretrain_config"
    vision = small({"vision": {}}, hub.QWEN3_VL_MOE, hf_model="Qwen/Qwen3-VL-30B-A3B-Instruct")
    own = ["optimizer.lr=2e-4", "train.train_iters=77", "checkpoint.save='/runs/a b'"]
    corpus = "dataset.data_path=/d/corpus"
    return {
        "own settings": (small(recipe=recipe, overrides=own), corpus),
        "own samples": (small(PACKED, **llama, task="sft"), WEIGHTS, "dataset.dataset_root=/d"),
        "no data": (small(**llama),),
        "vision": (vision, WEIGHTS),
        "mock": (small(PACKED, **llama, task="sft", overrides=own), "--mock=7", WEIGHTS),
        "mock vision": (vision, "--mock=7"),
        "mock LoRA": (small(LORA | PACKED), "--mock=7", WEIGHTS, corpus),
        "dry": (small(), "--dry-run"),
        "another model": (small(model=hub.QWEN3_MOE, recipe=recipe),),
        "no images": (small(model=hub.QWEN3_VL_MOE, recipe="qwen3_vl_30b_a3b_sft_config"),),
        "another task": (small(recipe=recipe, task="sft"),),
        "no recipe": (small(recipe="llama3_8b_pretrian_config"),),
        "no model": (small(hf_model="not/there"),),
        "no weights": (small(LORA, **llama),),
        "no tokenizer": (small(LORA), WEIGHTS),
        "no field": (small(), "optimizer.learning_rate=1"),
        "contradiction": (small(), "train.global_batch_size=8"),
        "hidden contradiction": (small(**llama), "model.transformer={cpu_offloading:true}"),
        "derived contradiction": (small(), "dataset.seq_length=4096", "train.train_samples=9"),
    }


STOPS = {
    "another model": "llama3_8b_pretrain_config is another model than was planned",
    "no images": "a vision encoder, with no training.vision",
    "another task": "is for pretrain, but launch.bridge.task is sft",
    "no recipe": "try llama3_8b_pretrain_config",
    "no model": "launch.bridge.hf_model 'not/there' cannot be read",
    "no weights": "give checkpoint.pretrained_checkpoint=FOLDER",
    "no tokenizer": "give tokenizer.tokenizer_model=NAME",
    "no field": "optimizer.learning_rate",
    "contradiction": "but the plan has train.global_batch_size=192",
    "hidden contradiction": "model.cpu_offloading True",
    "derived contradiction": "Megatron-Bridge refuses the config",
}


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    """Each trial with Bridge's answer. Importing Bridge is slow, so all go in one batch."""
    cwd, asked = hub.write_hub(tmp_path_factory.mktemp("bridge")), {}

    def run(key, trial, *args):
        script = cwd / f"{len(asked)}.py"
        script.write_text(script_text(*trial))
        asked[key] = trial, case_of(trial, cwd, *args, script=script)

    for name in EXAMPLES:
        plan = example(name)
        plan.write(cwd / name)
        trial, script = Trial(plan.job, plan.layout, plan.cluster), cwd / name / "train_bridge.py"
        args = [WEIGHTS] * bool(plan.job.training.lora or plan.job.training.vision)
        asked["example", name] = trial, case_of(trial, cwd, *args, script=script)
    for name, (model, training) in (RECIPES | OTHERS).items():
        args = [WEIGHTS] * ("pretrain" not in name)
        for seed in range(2):
            trial = some_layout(job_of(model, training, recipe=name), f"{name} {seed}")
            run(("recipe", name, seed), trial, *args)
        if name in RECIPES:
            path = cwd / f"{name}.yaml"
            path.write_text(yaml_text(overlay(*trial)))
            asked["overlay", name] = trial, case_of(trial, cwd, *args, recipe=name, overlay=path)
    for number, trial in enumerate(random_trials()):
        tunes = [WEIGHTS, "tokenizer.tokenizer_model=some/one"] * bool(trial.job.training.lora)
        run(("random", number), trial, *tunes)
    for name, (trial, *args) in uses().items():
        run(name, trial, *args)
    trials, cases = zip(*asked.values(), strict=True)
    return dict(zip(asked, zip(trials, ask_bridge(cases), strict=True), strict=True))


@pytest.mark.parametrize("name", EXAMPLES)
def test_bridge_builds_the_examples_plan(checked, name):
    assert not disagreements(*checked["example", name])


@pytest.mark.parametrize("name", RECIPES | OTHERS)
def test_nothing_of_a_recipe_survives_against_the_plan(checked, name):
    for seed in range(2):
        trial, answer = checked["recipe", name, seed]
        assert not disagreements(trial, answer)
        assert not {"NCCL_NVLS_ENABLE", "TORCH_NCCL_HIGH_PRIORITY"} & set(answer["env"])
        packs = [on for path, on in answer["fields"].items() if path.endswith(PACKS)]
        assert any(packs) is bool(trial.job.training.document_len)


PACKS = ("offline_packing", "batch_packing", "inter_document_masking")


@pytest.mark.parametrize("name", RECIPES)
def test_bridges_own_loader_lays_megatron_yaml_over_a_recipe(checked, name):
    # That loader puts a recipe's own peft object back, whatever the file says.
    kept = {"LoRA", "peft.dim"} if "peft" in name else set()
    found = disagreements(*checked["overlay", name])
    assert found.keys() <= kept, found


def test_bridge_builds_random_plans_from_their_sizes(checked):
    found = {key: disagreements(*pair) for key, pair in checked.items() if key[0] == "random"}
    assert len(found) > 90
    assert not {key: each for key, each in found.items() if each}


def test_the_users_data_checkpoints_and_learning_rate_arrive(checked):
    trial, answer = checked["own settings"]
    assert not disagreements(trial, answer) and "made-up" not in answer["said"]
    paths = "optimizer.lr", "train.train_iters", "checkpoint.save", "dataset.blend"
    given = [2e-4, 77, "/runs/a b", [["/d/corpus"], None]]
    assert [answer["fields"][path] for path in paths] == given
    trial, answer = checked["own samples"]
    assert not disagreements(trial, answer)
    assert answer["fields"]["dataset.dataset_root"] == "/d"
    assert "packed_sequence_size=4096" in answer["fields"]["dataset.offline_packing_specs"]
    assert "this run is on made-up data" in checked["no data"][1]["said"]


def test_each_family_has_its_forward_step(checked):
    assert not disagreements(*checked["vision"])
    assert checked["vision"][1]["step"].endswith("qwen3_vl_step")
    assert checked["no data"][1]["step"].endswith("gpt_step")


@pytest.mark.parametrize("name", ["mock", "mock vision", "mock LoRA"])
def test_a_mock_run_has_no_data_and_no_checkpoint_but_loras_base(checked, name):
    trial, answer = checked[name]
    assert not disagreements(trial, answer)
    fields = answer["fields"]
    # Megatron makes data up where there is no blend.
    kind = "MockVLMSFTDatasetConfig" if trial.job.training.vision else "GPTDatasetConfig"
    assert answer["classes"]["dataset"] == kind and not fields.get("dataset.blend")
    assert (fields["train.train_iters"], fields["logger.log_interval"]) == (7, 1)
    assert not any(fields[path] for path in ("checkpoint.save", "checkpoint.load"))
    assert not any(fields[path] for path in ("logger.tensorboard_dir", "validation.eval_iters"))
    assert bool(fields["checkpoint.pretrained_checkpoint"]) is (name == "mock LoRA")


def test_a_dry_run_checks_and_does_not_train(checked):
    _, answer = checked["dry"]
    assert "agrees with the plan" in answer["said"] and not answer["error"]
    assert "fields" not in answer


@pytest.mark.parametrize("name", STOPS)
def test_the_script_stops_with_a_clear_message(checked, name):
    error = checked[name][1]["error"]
    assert error.startswith("placer: error: ") and STOPS[name] in error, error
