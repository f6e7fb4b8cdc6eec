"""The `launch` section takes what people write, and nothing that could escape an #SBATCH line."""

import pytest

from placer.errors import InputError
from placer.importers.files.job import load_job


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


def test_flags_in_one_string_are_split_as_a_shell_would():
    assert launch_of(megatron_args="--save '/a b'").megatron_args == ("--save", "/a b")


@pytest.mark.parametrize(
    ("launch", "fix"),
    [
        ({"env": {"A": True}}, "put true in quotes"),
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
