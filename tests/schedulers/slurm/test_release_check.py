"""node.sh compares the Megatron Core that a script would import with the plan's."""

import subprocess
import sys

import pytest

import placer
from tests.helpers.launches import TINY, fake_megatron, write


@pytest.fixture
def start(tmp_path):
    def run(release="0.21", script="/nowhere/train.py", rank=0, own_env=(), **env):
        training, launch = {"seq_len": 2048, "global_batch": 64}, {"env": dict(own_env)}
        job = {"model": TINY, "training": training, "megatron_release": release, "launch": launch}
        write(placer.evaluate(job, {"profile": "hgx-h100", "nodes": "n[0-1]"}, {}), tmp_path / "p")
        (tmp_path / "bin").mkdir(exist_ok=True)
        (tmp_path / "bin/torchrun").write_text(f"#!{sys.executable}\n")
        (tmp_path / "bin/torchrun").chmod(0o755)
        (tmp_path / "cwd").mkdir(exist_ok=True)
        env |= {"PATH": f"{tmp_path}/bin:/usr/bin:/bin", "PLACER_SCRIPT": script}
        return subprocess.run(
            [tmp_path / "p/node.sh", "rank", "echo", "ran"],
            env=env | {"SLURMD_NODENAME": f"n{rank}", "SLURM_PROCID": str(rank)},
            input="n0\nn1\n",
            cwd=tmp_path / "cwd",
            capture_output=True,
            text=True,
        )

    return run


@pytest.mark.parametrize(("release", "minor"), [("0.18", 18), ("0.18.0", 18), ("0.20", 20)])
def test_the_same_series_starts_in_silence(start, tmp_path, release, minor):
    done = start(release, PYTHONPATH=fake_megatron(tmp_path / "site", minor))
    assert (done.returncode, done.stderr) == (0, "") and done.stdout


@pytest.mark.parametrize("minor", [2, 16, 22, 210])
def test_another_series_stops_and_says_how_to_go_on(start, tmp_path, minor):
    done = start(PYTHONPATH=fake_megatron(tmp_path / "a $(site)", minor), rank=1)
    assert (done.returncode, done.stdout) == (1, "")
    assert f"Core 0.21, but 0.{minor} is in {tmp_path}/a $(site)/megatron/core." in done.stderr
    assert f'megatron_release: "0.{minor}", or set PLACER_ANY_RELEASE=1' in done.stderr


def test_the_plans_own_variables_can_name_the_checkout_and_allow_it(start, tmp_path):
    own = {"PYTHONPATH": str(fake_megatron(tmp_path / "site", 17)), "PLACER_ANY_RELEASE": "1"}
    done = start(own_env=own)
    assert done.returncode == 0 and "warning" in done.stderr and "but 0.17 is" in done.stderr


def test_checkouts_count_in_the_order_in_which_the_script_would_find_them(start, tmp_path):
    fake_megatron(tmp_path / "cwd", 16)
    site, beside = fake_megatron(tmp_path / "site", 17), fake_megatron(tmp_path / "lm", 18)
    assert "but 0.16 is" in start().stderr
    assert "but 0.17 is" in start(PYTHONPATH=site).stderr
    assert "but 0.16 is" in start(PYTHONPATH=site, script="train.py").stderr
    assert "but 0.18 is" in start(PYTHONPATH=site, script=f"{beside}/train.py").stderr


@pytest.mark.parametrize(("rank", "warnings"), [(0, 1), (1, 0)])
def test_a_release_that_cannot_be_found_is_one_warning(start, rank, warnings):
    done = start(rank=rank)
    assert done.returncode == 0 and done.stdout
    assert done.stderr.count("warning: n0: found no Megatron Core") == warnings
