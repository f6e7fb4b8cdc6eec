import json

import pytest

import placer
from placer.importers.files.job import load_job
from placer.importers.huggingface.model import import_model
from tests.helpers.commands import example, run
from tests.helpers.hugging_face import RELEASED, SMALL, config
from tests.helpers.new_families import NEW

MODEL, CLUSTER = example("llama3-8b-one-node")
TRAINING = ("--seq-len", "1k", "--global-batch", "16")


@pytest.fixture
def saved(tmp_path):
    def save(keys=SMALL["llama"][0]):
        (tmp_path / "hf").mkdir(exist_ok=True)
        (tmp_path / "hf/config.json").write_text(json.dumps(keys))
        return tmp_path / "hf/config.json"

    return save


@pytest.mark.parametrize("name", SMALL | RELEASED | NEW)
def test_the_printed_yaml_loads_back_as_the_same_model(name, saved, tmp_path, capsys):
    keys, count, *_ = (SMALL | RELEASED | NEW)[name]
    printed = run(capsys, "import", "model", saved(keys), *TRAINING).out
    (tmp_path / "m.yaml").write_text(printed)
    assert f"# {count:,} parameters" in printed
    assert load_job(tmp_path / "m.yaml").model == import_model(keys).model


def test_without_training_the_yaml_says_how_to_give_it(saved, tmp_path, capsys):
    printed, file = run(capsys, "import", "model", saved().parent).out, tmp_path / "m.yaml"
    file.write_text(printed)
    refused = run(capsys, "evaluate", file, CLUSTER)
    assert refused.status == 2 and "--seq-len" in refused.err and "--global-batch" in refused.err
    file.write_text(printed.replace("# training:", "training:").replace("#   ", "  "))
    assert load_job(file).training.global_batch == 1024


def test_json_has_the_model_and_its_count(saved, capsys):
    answer = run(capsys, "import", "model", saved(), "--json").json()
    assert (answer["model"]["kv_heads"], answer["parameters"]) == (32, SMALL["llama"][1])


def test_json_counts_leave_out_the_vision_encoder(saved, capsys):
    keys, text, _ = NEW["qwen3_vl"]
    answer = run(capsys, "import", "model", saved(keys), "--json").json()
    assert (answer["parameters"], answer["text_parameters"]) == (text, text)
    assert answer["model"]["vision"]["mergers"] == 3


def test_solve_takes_a_config_directly(saved, capsys):
    plan = run(capsys, "solve", saved(), CLUSTER, *TRAINING, "--gpus", 1, "--json").json()
    assert plan["parameters"] == SMALL["llama"][1]
    assert "--seq-length 1024" in " ".join(plan["megatron_args"])


@pytest.mark.parametrize("model", [MODEL, "Llama-3.1-8B", load_job(MODEL)], ids=range(3))
def test_the_options_win_over_a_file_a_preset_or_a_job(model):
    plan = placer.evaluate(model, CLUSTER, seq_len=512, global_batch=24)
    assert (plan.job.training.seq_len, plan.job.training.global_batch) == (512, 24)
    assert plan.parameters == 8_030_261_248


def test_one_option_leaves_the_rest_of_training():
    keys = {"Seq-Len": 8, "global_batch": 4, "precision": "fp16"}
    training = load_job({"model": "llama3-8b", "Training": keys}, seq_len="2k").training
    assert (training.seq_len, training.global_batch, training.precision) == (2048, 4, "fp16")


@pytest.mark.parametrize(
    ("section", "layers"), [("hf/config.json", 6), ("hf", 6), ("{preset: hf, layers: 2}", 2)]
)
def test_a_config_in_model_yaml_is_found_from_that_file(section, layers, saved, tmp_path):
    saved()
    (tmp_path / "m.yaml").write_text(f"model: {section}")
    assert load_job(tmp_path / "m.yaml", seq_len=8, global_batch=8).model.layers == layers


def test_a_configs_notes_are_among_the_plans_assumptions():
    plan = placer.evaluate(config("mistral"), CLUSTER, seq_len=8, global_batch=8)
    assert any("num_key_value_heads 8" in sentence for sentence in plan.assumptions)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([MODEL, "--seq-len", "0"], "error: --seq-len: must be above 0"),
        ([MODEL, "--seq-len", "8k", "--global-batch", "4M"], "--global-batch: counts sequences"),
        (
            ["llama3-8c"],
            "no such file, and no preset is named 'llama3-8c'; did you mean llama3-8b?",
        ),
        (["absent.json"], "absent.json: no such file; check the path"),
    ],
)
def test_a_fault_names_its_flag_or_argument(words, message, capsys):
    ran = run(capsys, "evaluate", words[0], CLUSTER, *words[1:])
    assert ran.status == 2 and message in ran.err
