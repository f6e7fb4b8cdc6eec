"""The flags and the program for each kind of model, and plans that none of them trains."""

import json
import shutil
import subprocess

import pytest

import placer
from placer.errors import InputError
from placer.trainers.megatron.flags import megatron_config
from placer.trainers.megatron.flags.extras import by_name
from tests.helpers.commands import run
from tests.helpers.launches import TINY
from tests.helpers.random_kinds import MLA

NODE = {"profile": "hgx-h100", "nodes": "n1"}
MOE = {"experts": 8, "top_k": 2, "expert_ffn_hidden": 512}
MAMBA = {"hybrid_pattern": "M-M*-M*-", "mamba": {"heads": 32}}
GDN = {"mixers": "GGG*", "delta_net": {"key_heads": 8, "value_heads": 16}}
KDA = {"mixers": "K*", "delta_net": {"key_heads": 8, "value_heads": 8}}
DSA = {"mla": MLA, "indexer": {"heads": 8, "head_dim": 128, "top_k": 64, "every": 2, "offset": 3}}
VISION = {"vision": {"layers": 2, "hidden": 256, "ffn_hidden": 512, "heads": 4}}


def job_of(model=(), training=(), release="0.21", **launch):
    training = {"seq_len": 2048, "global_batch": 16, **dict(training)}
    model = TINY | dict(model)
    return {"model": model, "training": training, "megatron_release": release, "launch": launch}


def flags_for(model, release="0.21", **layout):
    return by_name(placer.evaluate(job_of(model, (), release), NODE, layout).megatron_args)


def launched(plan, folder, *words, **env):
    """What launch.sbatch says before it asks anything of Slurm."""
    plan.write(folder)
    command = [shutil.which("bash"), folder / "launch.sbatch", *words]
    return subprocess.run(command, capture_output=True, text=True, env={"PATH": "/nowhere"} | env)


def test_a_pattern_marks_chunks_and_prediction_layers_in_place_of_the_layout():
    model = {"mixers": "M*", "mamba": {"heads": 32}, "mtp_layers": 2, "moe": MOE | {"every": 2}}
    flags = flags_for(model, pp=2, vpp=2, stage_layers=[1, 3, 4, 0], recompute="full")
    assert flags["--hybrid-layer-pattern"] == ["M-|*EM-*E|M-*EM-*E|/*E/*E"]
    assert (flags["--num-layers"], flags["--recompute-num-layers"]) == (["16"], ["2"])
    assert not any("virtual" in name or name.endswith(("layout", "freq")) for name in flags)


def test_a_pattern_that_starts_with_a_dash_is_joined_to_its_flag():
    plan = placer.evaluate(job_of(MAMBA | {"hybrid_pattern": "--M*-M*-"}), NODE, {})
    assert "--hybrid-layer-pattern=--M*-M*-" in plan.megatron_args


def test_bash_gets_a_pattern_as_one_word_whatever_files_there_are(tmp_path):
    placer.evaluate(job_of(MAMBA), NODE, {"pp": 2, "stage_layers": [3, 5]}).write(tmp_path)
    (tmp_path / "M-M|x-Mx-").touch()
    command = 'source megatron_args.sh; printf "%s\\n" "${MEGATRON_ARGS[@]}"'
    words = subprocess.check_output(["bash", "-c", command], cwd=tmp_path, text=True).split()
    assert "M-M|*-M*-" in words


def test_a_delta_net_beside_attention_runs_as_gpt():
    flags = flags_for(GDN)
    assert flags["--linear-attention-freq"] == ["4"] and "--hybrid-layer-pattern" not in flags


def test_a_hybrid_counts_shared_picks_in_symbols():
    names = "--dsa-indexer-topk-freq", "--dsa-indexer-skip-topk-offset"
    assert [flags_for(DSA)[name] for name in names] == [["2"], ["3"]]
    assert [flags_for(DSA | {"residual_streams": 4})[name] for name in names] == [["4"], ["5"]]


def test_the_old_release_takes_an_unmarked_pattern_and_even_stages():
    job = job_of(MAMBA, release="0.15") | {"layout": {"pp": [2, 4]}}
    plan = placer.solve(job, NODE)
    flags = by_name(plan.megatron_args)
    assert flags["--hybrid-override-pattern"] == ["M-M*-M*-"] and "--is-hybrid-model" in flags
    assert flags["--spec"] == ["megatron.core.models.mamba.mamba_layer_specs", "mamba_stack_spec"]
    assert plan.layout.stage_layers == [8 // plan.layout.pp] * plan.layout.pp


@pytest.mark.parametrize(
    ("model", "release", "right", "wrong"),
    [
        (MAMBA, "0.21", "pretrain_hybrid.py", "pretrain_gpt.py"),
        (MAMBA, "0.15", "pretrain_mamba.py", "pretrain_gpt.py"),
        (GDN, "0.21", "pretrain_gpt.py", "pretrain_hybrid.py"),
    ],
)
def test_every_hint_names_the_entry_script_and_the_launcher_refuses_another(
    tmp_path, model, release, right, wrong
):
    plan = placer.evaluate(job_of(model, (), release), NODE, {})
    refused = launched(plan, tmp_path, f"/opt/megatron/{wrong}")
    assert refused.returncode == 1 and f"give {right}" in refused.stderr
    assert "another model" not in launched(plan, tmp_path, right).stderr
    assert f"#   sbatch launch.sbatch {right}" in (tmp_path / "launch.sbatch").read_text()
    for name in ("report.html", "megatron_args.sh"):
        text = (tmp_path / name).read_text()
        assert right in text and wrong not in text


STOPPED = {
    "Only Megatron-Bridge can train LoRA": job_of((), {"lora": {}}, trainer="megatron"),
    "Only Megatron-Bridge can train a vision encoder": job_of(
        VISION, {"vision": {}}, trainer="megatron"
    ),
    "only from a recipe or a Hugging Face model": job_of(VISION, {"vision": {}}),
    "low-rank KDA gates": job_of(
        KDA | {"delta_net": KDA["delta_net"] | {"low_rank_gates": True}}, trainer="megatron"
    ),
    "no Megatron release has chunked attention": job_of({"chunked_attention": {"tokens": 1024}}),
    "Megatron 0.15 lacks Kimi delta attention; use 0.21": job_of(KDA, release="0.15"),
    "Megatron 0.15 lacks Muon; use 0.16": job_of((), {"optimizer": "muon"}, "0.15"),
    "Muon in fp16": job_of((), {"optimizer": "muon", "precision": "fp16"}),
}


@pytest.mark.parametrize("why", STOPPED)
def test_a_job_that_megatron_would_not_train_is_planned_and_says_so_everywhere(tmp_path, why):
    plan = placer.solve(STOPPED[why], NODE, top=1)
    assert why in plan.warnings[0] and "cannot be launched" in plan.warnings[0]
    stopped = launched(plan, tmp_path, "train.py")
    assert stopped.returncode == 1 and why in stopped.stderr
    assert why in json.loads((tmp_path / "plan.json").read_text())["warnings"][0]
    page = (tmp_path / "report.html").read_text()
    assert why in page and "sbatch launch.sbatch" not in page
    assert why not in launched(plan, tmp_path, "train.py", PLACER_OWN_TRAINER="1").stderr


def test_the_terminal_offers_no_launch_of_a_lora_job_under_megatron(tmp_path, capsys):
    for name, keys in (("model", job_of((), {"lora": {}}, trainer="megatron")), ("cluster", NODE)):
        (tmp_path / f"{name}.yaml").write_text(json.dumps(keys))
    done = run(
        capsys, "solve", tmp_path / "model.yaml", tmp_path / "cluster.yaml", "--out", tmp_path / "o"
    )
    text = " ".join(done.out.split())
    assert "Only Megatron-Bridge can train LoRA" in text and "pretrain_gpt.py" not in text


def test_a_pipelines_own_template_stops_too(tmp_path):
    job = job_of(
        (),
        {"lora": {}},
        trainer="megatron",
        template="#!/bin/sh\n{{ sbatch_lines }}\necho started\n",
    )
    done = launched(placer.evaluate(job, NODE, {}), tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    lines = (tmp_path / "launch.sbatch").read_text().splitlines()
    assert lines[1].startswith("#SBATCH"), "sbatch reads no option after the first command"


def test_chunks_as_long_as_the_sequence_are_plain_attention():
    assert not placer.evaluate(job_of({"chunked_attention": {"tokens": 2048}}), NODE, {}).warnings


def test_sparse_attention_is_not_launched_before_hopper():
    plan = placer.evaluate(job_of(DSA), NODE | {"profile": "hgx-a100"}, {})
    assert "need Hopper or later" in plan.warnings[0]


def test_the_config_holds_what_only_bridge_takes():
    modes = {"lora": {"rank": 8, "targets": "linear_qkv"}, "vision": {"frozen": True}}
    plan = placer.evaluate(job_of(VISION, modes), NODE, {})
    config = megatron_config(plan.job, plan.layout, plan.cluster)
    assert config["peft"] == {"dim": 8, "target_modules": ["linear_qkv"]}
    assert config["model"]["freeze_vision_model"] is True


@pytest.mark.parametrize(("own", "reminded"), [("", True), ("--sft", False)])
def test_the_flags_that_pack_documents_are_the_users(own, reminded):
    plan = placer.evaluate(job_of((), {"document_len": 512}, megatron_args=own), NODE, {})
    assert any("give --sft or" in text for text in plan.assumptions) is reminded
    assert plan.megatron_args.count("--sft") == (not reminded)


@pytest.mark.parametrize(
    ("flags", "key"),
    [
        ("--hybrid-layer-pattern M*", "model.hybrid_pattern"),
        ("--mamba-state-dim 64", "model.mamba"),
        ("--experimental-attention-variant dsa", "model.indexer"),
        ("--linear-num-key-heads 16", "model.delta_net"),
        ("--enable-mhc-connections", "model.residual_streams"),
        ("--moe-latent-size 512", "model.moe.latent_hidden"),
        ("--optimizer muon", "training.optimizer"),
        ("--optimizer-cpu-offload", "training.optimizer_offload"),
        ("--fp8-recipe blockwise", "training.fp8_recipe"),
        ("--sft", "training.document_len"),
        ("--lora-rank 8", "training.lora"),
    ],
)
def test_a_flag_that_has_a_key_is_refused_by_naming_it(flags, key):
    with pytest.raises(InputError, match=f"remove it, and set {key} instead"):
        placer.evaluate(job_of((), {"precision": "fp8"}, megatron_args=flags), NODE, {})


def test_a_job_may_tune_what_it_has_but_not_change_its_cost():
    def with_flags(flags):
        job = job_of(DSA, {"optimizer": "muon"}, megatron_args=flags)
        return by_name(placer.evaluate(job, NODE, {}).megatron_args)

    flags = with_flags("--muon-momentum 0.95 --dsa-indexer-loss-coeff 0.01")
    assert flags["--dsa-indexer-loss-coeff"] == ["0.01"]
    for other in ("--dsa-kernel-backend none", "--dsa-indexer-kpool 4", "--muon-num-ns-steps 9"):
        with pytest.raises(InputError, match=other.split()[0]):
            with_flags(other)
