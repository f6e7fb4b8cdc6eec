"""A plan's folder is written whole or not at all, and its scripts pass shellcheck."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from placer.emit.folder import render
from placer.errors import InputError
from tests.helpers.launches import INTERLEAVED, INTERLEAVED_RACKS, plan_on, write
from tests.helpers.nodes import AWKWARD_TEXT, GPU_IDS, NIC_IDS, with_host
from tests.helpers.paths import ROOT

SHELLCHECK = Path(sys.executable).with_name("shellcheck")
SCRIPTS = {"launch.sbatch", "preflight.sbatch", "node.sh"}
SOURCED = {"megatron_args.sh", "nccl.env"}
DATA = {"plan.json", "megatron.yaml", "hostfile", "nccl_topo.xml"}
TOPOLOGIES = {"topology.conf", "topology-tree.conf", "topology.yaml"}


@pytest.fixture(scope="module")
def plan():
    return plan_on(INTERLEAVED, ["n3", "n1", "n2"])


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if path.is_file()}


def test_every_file_is_written_and_only_scripts_are_executable(plan, tmp_path):
    paths = write(plan, tmp_path / "new/folder")
    assert {path.name for path in paths} == SCRIPTS | SOURCED | DATA | TOPOLOGIES
    assert {path.name for path in paths if path.stat().st_mode & 0o111} == SCRIPTS
    assert contents(tmp_path / "new/folder") == render(plan)
    assert render(plan)["hostfile"] == "n3\nn1\nn2\n"


def test_other_files_are_left_alone_even_behind_a_link(plan, tmp_path):
    (tmp_path / "notes").write_text("mine")
    (tmp_path / "hostfile").symlink_to("notes")
    write(plan, tmp_path)
    assert contents(tmp_path) == render(plan) | {"notes": "mine"}


def test_a_disk_that_fills_leaves_the_old_plan_whole(plan, tmp_path, monkeypatch):
    write(plan_on(INTERLEAVED, ["n8"]), tmp_path)
    before, room = contents(tmp_path), iter(range(5))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(InputError, match=r"cannot write .*No space left"):
        write(plan, tmp_path)
    assert contents(tmp_path) == before


def test_something_in_the_way_is_found_before_anything_is_written(plan, tmp_path):
    (tmp_path / "node.sh").mkdir()
    (tmp_path / "file").write_text("mine")
    for folder, message in [("", "is a folder"), ("file", "is a file"), ("file/x", "cannot write")]:
        with pytest.raises(InputError, match=message):
            write(plan, tmp_path / folder)
    assert contents(tmp_path) == {"file": "mine"}


def test_a_plan_that_cannot_be_rendered_makes_no_folder(plan, tmp_path):
    with pytest.raises(InputError, match="not a node of the plan's cluster"):
        write(plan.model_copy(update={"hosts": ["n1", "n2", "$(id)"]}), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_all_shell_passes_shellcheck(tmp_path):
    stated = with_host(gpu_bus_ids=GPU_IDS, nic_bus_ids=NIC_IDS, virtual=True)
    container = {"image": AWKWARD_TEXT[0], "mounts": AWKWARD_TEXT[2:], "workdir": "~/w"}
    degraded = [{"nodes": "n1", "nics_per_node": 7}]
    plans = [
        plan_on(INTERLEAVED | {"profile": stated, "degraded": degraded}, ["n1", "n2"], tp=2),
        plan_on(INTERLEAVED_RACKS, ["n1", "n3"], launch={"container": container}, tp=8),
        plan_on({"profile": "dgx-h100", "nodes": 2}, None),
        plan_on(INTERLEAVED, ["n1"], dp=1),
    ]
    written = [path for n, each in enumerate(plans) for path in write(each, tmp_path / str(n))]
    shell = [path for path in written if path.name in SCRIPTS | SOURCED]
    shell += (ROOT / "tools/mini_slurm").glob("*.sh")
    checked = subprocess.run([SHELLCHECK, *shell], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
