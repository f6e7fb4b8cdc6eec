import pytest

from placer.errors import InputError
from placer.importers.files.job import load_job, load_pins
from placer.spec.job import Job
from placer.spec.layout import Layout

CLEAN = """\
model:
  name: tiny
  layers: 10
  hidden: 1024
  ffn_hidden: 4096
  heads: 16
  vocab: 32000
  gated_mlp: false
training:
  seq_len: 131072
  global_batch: 64
  precision: fp8
layout:
  tp: [4, 8]
"""
TRAINING = {"seq_len": 4096, "global_batch": 8}


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_and_load(content):
        raw = content if isinstance(content, bytes) else content.encode()
        (tmp_path / "m.yaml").write_bytes(raw)
        return load_job("m.yaml")

    return write_and_load


def test_keys_left_out_get_their_defaults(load):
    job = load(CLEAN)
    assert (job.model.kv_heads, job.model.head_dim, job.model.activation) == (16, 64, "gelu")
    assert (job.training.seq_len, job.training.grad_dtype) == (131072, "fp32")
    assert (job.layout.tp, job.layout.pp) == ((4, 8), None)


SAVED = {
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")},
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace("  ", "\t"),
    "no-break spaces": CLEAN.replace(" ", "\u00a0"),
    "upper case": CLEAN.upper().replace("TINY", "tiny"),
    "dashes": CLEAN.replace("_", "-"),
    "quoted": CLEAN.replace("1024", '"1024"').replace("4, 8", "'4', '8'"),
    "curly quotes": CLEAN.replace("tiny", "\u201ctiny\u201d"),
    "128k": CLEAN.replace("131072", "128k"),
    "leading zero": CLEAN.replace("layers: 10", "layers: 010"),
    "no": CLEAN.replace("false", "no"),
    "colours": CLEAN.replace("heads", "\x1b[1;34mheads\x1b[0m"),
    "prompts": f"(venv) me@login1:~/run$ cat m.yaml\n{CLEAN}[me@login1 run]$ ",
    "fenced": f"```yaml\n{CLEAN}```\n",
    "markers": f"---\n{CLEAN}...\n---\n",
    "merge key": CLEAN.replace("  global_batch: 64", "  <<: {global_batch: 64, seq_len: 1}"),
    "empty values": CLEAN + "  pp:\nlaunch:\n",
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(load, form):
    assert load(SAVED[form]) == load(CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "start", "fix"),
    [
        ("heads: 16", "haeds: 16", "m.yaml:6: model.haeds:", "did you mean heads?"),
        ("name: tiny", "prest: x", "m.yaml:2: model.prest:", "did you mean preset?"),
        ("ffn_hidden", "intermediate_size", "m.yaml:5: model.intermediate_size:", "ffn_hidden?"),
        ("name: tiny", "seq_len: 8", "m.yaml:2: model.seq_len:", "under training"),
        ("  heads: 16\n", "", "m.yaml:1: model.heads:", "missing"),
        ("heads: 16", "heads: 0", "m.yaml:6: model.heads:", "above 0"),
        ("heads: 16", "heads: true", "m.yaml:6: model.heads:", "whole number"),
        ("heads: 16", "heads: 12", "m.yaml:6: model.heads:", "state head_dim"),
        ("name: tiny", "kv_heads: 5", "m.yaml:2: model.kv_heads:", "must divide heads"),
        ("name: tiny", "layers: 2", "m.yaml:3:", "also at m.yaml:2"),
        ("name: tiny", "Layers: 2", "m.yaml:3: model.layers:", "repeats"),
        ("layers: 10", "layers: 1:30", "m.yaml:3: model.layers:", "whole number"),
        ("layers: 10", "layers: 1e9", "m.yaml:3: model.layers:", "at most 4,096"),
        ("batch: 64", "batch: 4M", "m.yaml:11: training.global_batch:", "tokens, write 32"),
        ("fp8", "bfloat16", "m.yaml:12: training.precision:", "did you mean bf16?"),
        ("precision: fp8", "grad_dtype: fp16", "m.yaml:12: training.grad_dtype:", "fp32 or bf16"),
        ("fp8", "fp16\n  grad_dtype: bf16", "m.yaml:13: training.grad_dtype:", "fp32 or fp16"),
        ("precision: fp8", "fp8_attention: on", "m.yaml:12: training.fp8_attention:", "mxfp8"),
        ("[4, 8]", "0", "m.yaml:14: layout.tp:", "above 0"),
        ("[4, 8]", "\n  - 4\n  - x", "m.yaml:16: layout.tp[1]:", "whole number"),
        ("[4, 8]", "64,128", "m.yaml:14: layout.tp:", "brackets"),
        ("[4, 8]", "[]", "m.yaml:14: layout.tp:", "empty"),
        ("  vocab", "\tvocab", "m.yaml:7:", "not tabs"),
        ("tiny", "!include x", "m.yaml:2:", "tag"),
        ("layout:", "---\nlayout:", "m.yaml:14:", "second YAML document"),
        (
            "name: tiny",
            "moe: {experts: 4, top_k: 8, expert_ffn_hidden: 64}",
            "m.yaml:2: model.moe.top_k:",
            "8 of 4 experts",
        ),
        (
            "name: tiny",
            "moe: {experts: 4, top_k: 2, expert_ffn_hidden: 64, dense_layers: 10}",
            "m.yaml:2: model.moe:",
            "none of the 10 layers",
        ),
        (CLEAN, "profile: hgx-h100\nnodes: 4", "m.yaml:1:", "this is a cluster"),
        (CLEAN, "# nothing", "m.yaml:1:", "is empty"),
        (CLEAN, "\nmodel: lama3-70b", "m.yaml:2: model:", "did you mean llama3-70b?"),
    ],
)
def test_a_fault_gives_one_line_with_its_place_and_fix(load, old, new, start, fix):
    with pytest.raises(InputError) as error:
        load(CLEAN.replace(old, new))
    [message] = str(error.value).splitlines()
    assert message.startswith(start)
    assert fix in message


def test_keys_beside_a_preset_change_it():
    changes = {"preset": "deepseek-v3", "mtp_layers": 1, "MoE": {"top_k": 4}, "mla": None}
    model = load_job({"model": changes, "training": TRAINING}).model
    assert (model.layers, model.mtp_layers, model.mla) == (61, 1, None)
    assert (model.moe.experts, model.moe.top_k) == (256, 4)


def test_a_clash_with_a_preset_is_blamed_on_the_users_file(load):
    with pytest.raises(InputError, match=r"^m.yaml:1: model.kv_heads: 4 heads cannot share 8"):
        load("model: {preset: llama3-8b, heads: 4}\ntraining: {seq_len: 8, global_batch: 8}")


def test_a_dumped_job_loads_back(load):
    job = load(CLEAN)
    assert load(job.model_dump_json()) == job
    assert load_job(job.model_dump()) == job == Job.model_validate_json(job.model_dump_json())
    assert load_job({"model": job.model, "training": job.training, "layout": job.layout}) == job


def test_none_leaves_a_pin_open():
    pins = load_pins({"tp": 8, "pp": None, "recompute": ["None", "full"]})
    assert (pins.tp, pins.pp, pins.recompute) == ((8,), None, ("none", "full"))


def test_a_layout_pins_every_key():
    layout = Layout(tp=2, pp=2, stage_layers=[3, 2], recompute="full", recompute_layers=1)
    pins = load_pins(layout)
    assert [key for key, value in pins if value is None] == []
    assert (pins.tp, pins.stage_layers, pins.recompute_modules) == ((2,), (3, 2), ())


@pytest.mark.parametrize("pins", [{"tp": True}, {"tpp": 2}, {"tp": 1.5}, {"tp": {}}, "tp=2"])
def test_bad_pins_are_refused(pins):
    with pytest.raises(InputError, match=r"^layout"):
        load_pins(pins)


def test_paths_inside_a_file_under_the_home_folder_start_from_that_file(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "own.j2").write_text("#!/bin/bash\n")
    (tmp_path / "model.yaml").write_text(
        "model: llama3-8b\ntraining: {seq_len: 8, global_batch: 8}\nlaunch: {template_file: own.j2}"
    )
    assert load_job("~/model.yaml").launch.template == "#!/bin/bash\n"
