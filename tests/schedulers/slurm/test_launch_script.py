"""What launch.sbatch asks of Slurm, and what a pipeline's own template may do."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import placer
from placer.emit.shell import quote
from placer.errors import InputError
from placer.schedulers.slurm.launch import launch_sbatch
from tests.helpers.launches import INTERLEAVED, INTERLEAVED_RACKS, TINY, plan_on, sbatch_options

HOSTILE_NAME = "x $(id)\n#SBATCH --uid=0"


def test_a_tree_site_is_asked_for_whole_nodes_under_the_planned_number_of_leaves():
    launch = {"account": "llm", "partition": "a,b", "time": "04:00:00"}
    plan = plan_on(INTERLEAVED, ["n1", "n3", "n2"], launch=launch, model=TINY | {"name": "tiny"})
    assert sbatch_options(launch_sbatch(plan)) == [
        "--job-name=tiny",
        "--nodes=3",
        "--ntasks-per-node=1",
        "--gpus-per-node=8",
        "--exclusive",
        "--mem=0",
        "--switches=2",
        "--account=llm",
        "--partition=a,b",
        "--time=04:00:00",
    ]


def test_ep_32_on_nvl72_asks_for_segments_of_8_and_says_what_stays_idle():
    cluster = {"profile": "gb200-nvl72", "nodes": "n[01-36]"}
    hosts = [f"n{n:02}" for n in (*range(1, 17), *range(19, 35))]
    model = TINY | {"moe": {"experts": 32, "top_k": 2, "expert_ffn_hidden": 512}}
    script = launch_sbatch(plan_on(cluster, hosts, model=model, ep=32, pp=2))
    assert sbatch_options(script)[-1] == "--segment=8" and "--switches" not in script
    assert "2 nodes of each 18-node rack" in script.replace("\n#", "")


def test_a_site_with_racks_but_a_tree_is_told_what_cannot_be_promised():
    cluster = INTERLEAVED_RACKS | {"fabric": INTERLEAVED["fabric"]}
    plan = plan_on(cluster, ["n1", "n3"], launch={"slurm_topology": "tree"}, tp=8)
    script = launch_sbatch(plan)
    assert sbatch_options(script)[-1] == "--switches=1"
    assert "each 2 nodes in one NVLink domain" in script


def test_a_job_does_not_wait_for_one_leaf_that_was_only_assumed():
    script = launch_sbatch(plan_on({"profile": "hgx-h100", "nodes": 2}, None))
    assert sbatch_options(script)[-1] == "--mem=0"


def test_a_part_of_a_node_is_not_exclusive():
    options = sbatch_options(launch_sbatch(plan_on(INTERLEAVED, ["n1"], dp=2)))
    assert options[1:] == [
        "--nodes=1",
        "--ntasks-per-node=1",
        "--gpus-per-node=2",
        "--cpus-per-task=8",
    ]


def test_a_models_name_cannot_add_an_option():
    options = sbatch_options(
        launch_sbatch(plan_on(INTERLEAVED, ["n1"], model=TINY | {"name": "x $(id) --uid=0"}))
    )
    assert options[0] == "--job-name=x_id_--uid_0"


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), min_size=1))
def test_bash_reads_a_quoted_word_back_from_one_line(words):
    line = " ".join(map(quote, words))
    echoed = subprocess.run(["bash", "-c", f"printf '%s\\0' {line}"], capture_output=True).stdout
    assert echoed.decode().split("\0")[:-1] == words and line.isprintable()


def own(template, **launch):
    return plan_on(INTERLEAVED, ["n2", "n1"], launch={"template": template, **launch}, tp=4)


def test_an_own_template_survives_in_the_saved_plan_and_its_values_stay_text(tmp_path):
    template = """#!/bin/bash
# {{ launch.env.NOTE }}
words=({{ plan.hosts }} {{ plan.layout.tp }} {{ launch.env.NOTE }})
printf '%s|' ${#words[@]} "${words[@]}"
"""
    own(template, env={"NOTE": HOSTILE_NAME}).write(tmp_path)
    script = launch_sbatch(placer.Plan.load(tmp_path / "plan.json"))
    printed = subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout
    assert printed == f"4|n2|n1|4|{HOSTILE_NAME}|" and sbatch_options(script) == []


def test_an_own_template_can_add_to_the_built_in_one():
    script = launch_sbatch(
        own(
            '{% extends "launch.sbatch" %}{% block options %}#SBATCH --requeue\n{% endblock %}'
            "{% block before %}module load x\n{% endblock %}"
        )
    )
    assert script.index("#SBATCH --requeue\n") < script.index("set -e")
    assert script.index("\nmodule load x\n") < script.index("exec torchrun")


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("#!/bin/bash\n{% if %}\n", "line 2"),
        ("#!/bin/bash\n{{ nodez }}\n", "'nodez' is undefined; it may use .*nodes"),
        ("#!/bin/bash\n{{ launch.account }}\n", "not set"),
        ("#!/bin/bash\n{{ 1 / 0 }}\n", "division"),
        ("#!/bin/bash\n{{ plan.__class__.__mro__ }}\n", "unsafe"),
        ('{% include "../launch.py" %}', "there is no"),
        ("echo\n", "#!/bin/bash"),
    ],
)
def test_a_faulty_template_is_bad_input(template, message):
    with pytest.raises(InputError, match=f"launch.template.*{message}"):
        launch_sbatch(own(template))
