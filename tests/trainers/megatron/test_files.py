import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from placer.importers.files.job import load_job, load_pins
from placer.planner.defaults import complete_layout
from placer.spec.plan import PlanData
from placer.trainers.megatron.files import megatron_args_sh, megatron_yaml
from placer.trainers.megatron.flags import megatron_args
from tests.helpers.random_layouts import cluster_of

AWKWARD = ["a b", "$HOME", "`id`", "$(touch made)", "it's", '"', "end\\", "two\nlines", ")", "*"]
AWKWARD += ["", "~/data", "99,1,0", "key=value", "#1", "[0]=x", "é", "\u201cquoted\u201d"]


def plan_with(extras=(), **training):
    """The parts of a plan that these files are made of."""
    training = {"seq_len": 4096, "global_batch": 1024, **training}
    job = load_job(
        {"model": "deepseek-v3", "training": training, "launch": {"megatron_args": extras}}
    )
    cluster = cluster_of("hgx-h100")
    layout = complete_layout(job, cluster.profile, 128, load_pins({"tp": 2, "pp": 4, "ep": 32}))
    args = megatron_args(job, layout, cluster)
    return PlanData.model_construct(job=job, layout=layout, cluster=cluster, megatron_args=args)


@pytest.fixture
def script(tmp_path):
    plan = plan_with(["--data-path", *AWKWARD])
    path = tmp_path / "megatron_args.sh"
    path.write_text(megatron_args_sh(plan))
    return plan, path


def test_bash_reads_back_every_word_as_it_was(script):
    plan, path = script
    command = ["bash", "-euc", 'source "$1"; printf "%s\\0" "${MEGATRON_ARGS[@]}"', "-", path]
    printed = subprocess.check_output(command, cwd=path.parent, text=True)
    assert printed.split("\0")[:-1] == plan.megatron_args
    assert list(path.parent.iterdir()) == [path]


def test_the_script_passes_shellcheck(script):
    shellcheck = Path(sys.executable).with_name("shellcheck")
    done = subprocess.run([shellcheck, script[1]], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_the_script_says_what_its_flags_cannot():
    text = megatron_args_sh(plan_with(precision="fp8", fp8_attention=True))
    assert "# Megatron-LM has no flag for fp8 attention" in text


def test_the_config_has_bridges_sections_and_megatrons_fields():
    config = yaml.safe_load(megatron_yaml(plan_with()))
    assert config["model"]["tensor_model_parallel_size"] == 2
    assert config["model"]["moe_layer_freq"] == [0] * 3 + [1] * 58
    assert config["model"]["pipeline_model_parallel_layout"] == "Et*15|t*15|t*16|t*15L"
    assert config["train"].items() >= {"micro_batch_size": 1, "global_batch_size": 1024}.items()
    assert config["ddp"]["overlap_grad_reduce"] is True
