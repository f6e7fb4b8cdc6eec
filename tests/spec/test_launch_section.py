"""The `launch` section takes what people write, and nothing that could escape an #SBATCH line."""

import subprocess

import pytest

from placer.errors import InputError
from placer.importers.files.job import load_job
from placer.planner.early import checked_inputs


def launch_of(**launch):
    training = {"seq_len": 8, "global_batch": 8}
    return load_job({"model": "llama3-8b", "training": training, "launch": launch}).launch


@pytest.mark.parametrize("key", ["account", "partition", "qos", "reservation", "job_name", "time"])
@pytest.mark.parametrize("text", ["1\n", "1\n#SBATCH -N1", "1 --uid=0", "$(id)", "-x", "1#", ""])
def test_a_slurm_setting_is_one_plain_word(key, text):
    with pytest.raises(InputError, match=f"launch.{key}"):
        launch_of(**{key: text})


@pytest.mark.parametrize("time", ["90", "90:30", "04:00:00", "2-12", "2-12:30", "2-00:00:00"])
def test_each_form_of_time_in_the_sbatch_manual_is_taken(time):
    assert launch_of(time=time).time == time


def test_whole_numbers_become_text():
    launch = launch_of(account=1234, time=90, env={"NCCL_IB_SL": 1}, megatron_args=["--seed", 7])
    assert (launch.account, launch.time, launch.env) == ("1234", "90", {"NCCL_IB_SL": "1"})
    assert launch.megatron_args == ("--seed", "7")


@pytest.mark.parametrize(
    "text",
    [
        "--save '/a b' --name ''",
        "--lr 3e-4 \\\n  --train-iters 20\\\n0 \\\n--mock-data\n",
        "--lr 3e-4 # it's low\n# --load /old/run \\\n--mock-data",
        "--name a#b '#c' \\#d e\\ f 'g\\\nh'",
        '--name "a \\"b\\" \\$c \\d \\\\ e\\\nf"\'g\'',
        "--save /a\u3000b\u00a0c --note '--lr was high'",
    ],
)
def test_flags_in_one_string_are_the_words_that_bash_makes(text):
    script = f"words=(\n{text}\n)\nprintf '%s\\0' \"${{words[@]}}\""
    printed = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout
    launch = launch_of(megatron_args=text)
    assert list(launch.megatron_args) == printed.decode().split("\0")[:-1]
    assert launch_of(**launch.model_dump(mode="json")) == launch


@pytest.mark.parametrize(
    ("written", "words"),
    [
        (["--lr 3e-4 \\", "--save '/a b'"], ("--lr", "3e-4", "--save", "/a b")),
        (["--lr=1 --mock-data"], ("--lr=1", "--mock-data")),
        (["--save", "/a b#'", "--name=c d"], ("--save", "/a b#'", "--name=c d")),
        ("--lr 1 \\ --seed 2 \\ \n--mock-data", ("--lr", "1", "--seed", "2", "--mock-data")),
        ("--lr\u00a01\u00a0--mock-data", ("--lr", "1", "--mock-data")),
    ],
)
def test_flags_as_yaml_or_a_paste_leaves_them_are_split(written, words):
    assert launch_of(megatron_args=written).megatron_args == words


def test_a_flag_and_its_value_in_one_item_are_held_against_the_plan():
    job = {"model": "llama3-8b", "training": {"seq_len": 8, "global_batch": 8}}
    job["launch"] = {"megatron_args": ["--lr 3e-4", "--num-layers 2"]}
    with pytest.raises(InputError, match="has --num-layers 2, but the plan has --num-layers 32"):
        checked_inputs(job, {"profile": "hgx-h100", "nodes": 1}, None)


@pytest.mark.parametrize(
    ("launch", "fix"),
    [
        ({"env": {"A": True}}, "put true in quotes"),
        ({"megatron_args": "--save 'a"}, "not closed"),
        ({"megatron_args": ['--save "a']}, "not closed"),
        ({"megatron_args": "--save $'a\\tb'"}, "plain quotes"),
        ({"megatron_args": "--lr 1 # --load x --mock-data\n"}, "hide every flag"),
        ({"env": {"A B": "1"}}, "variable name"),
        ({"env": {"A": "\0"}}, "NUL"),
        ({"env": {"MASTER_ADDR": "n1"}}, "set for each rank"),
        ({"container": {"image": "a\nb"}}, "one line"),
        ({"container": {"image": "a", "mounts": "/a:/a,/b:/b"}}, "list each by itself"),
        ({"template": "my.sbatch.j2"}, "the template's text"),
    ],
)
def test_a_value_that_would_not_arrive_as_meant_is_refused(launch, fix):
    with pytest.raises(InputError, match=fix):
        launch_of(**launch)


@pytest.mark.parametrize("name", ["BASH_ENV", "RANDOM", "OPTIND", "PS4", "UID"])
def test_variables_that_bash_acts_on_are_refused(name):
    with pytest.raises(InputError, match=f"launch.env.{name}.*bash's own"):
        launch_of(env={name: "1"})
