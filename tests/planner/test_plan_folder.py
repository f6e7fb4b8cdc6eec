"""A plan's folder is written whole or not at all, loses no user's file, and passes shellcheck."""

import errno
import json
import os
import shutil
import signal
import stat
import subprocess
import sys
import threading
import time
import warnings
from pathlib import Path

import pytest

import placer
from placer.errors import InputError
from placer.planner.plan import launch_files
from tests.helpers.commands import run
from tests.helpers.launches import INTERLEAVED, INTERLEAVED_RACKS, TINY, plan_on, write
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


@pytest.fixture(scope="module")
def other():
    return plan_on(INTERLEAVED, ["n8"], launch={"account": "old"})


@pytest.fixture
def folder(other, tmp_path):
    """The other plan's folder, written a minute ago."""
    then = time.time() - 60
    for path in other.write(tmp_path / "plan"):
        os.utime(path, (then, then))
    return tmp_path / "plan"


def kept_by_writing(plan, folder):
    """The text of each file that is set aside, once it is clear that each was announced."""
    before = set(folder.glob("*.kept-*"))
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        plan.write(folder)
    kept = set(folder.glob("*.kept-*")) - before
    assert {Path(str(each.message).split(" kept as ")[1]) for each in said} == kept
    assert placer.Plan.load(folder) == plan
    return {path.name: path.read_text() if path.is_file() else None for path in kept}


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if path.is_file()}


def test_every_file_is_written_and_only_scripts_are_executable(plan, tmp_path):
    paths = write(plan, tmp_path / "new/folder")
    assert {path.name for path in paths} == SCRIPTS | SOURCED | DATA | TOPOLOGIES
    assert {path.name for path in paths if path.stat().st_mode & 0o111} == SCRIPTS
    assert contents(tmp_path / "new/folder") == launch_files(plan)
    assert launch_files(plan)["hostfile"] == "n3\nn1\nn2\n"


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
    for folder, message in [("", "is a folder"), ("file", "is a file"), ("file/x", "is a file")]:
        with pytest.raises(InputError, match=message):
            write(plan, tmp_path / folder)
    assert contents(tmp_path) == {"file": "mine"}


def test_a_plan_that_cannot_be_rendered_makes_no_folder(plan, tmp_path):
    with pytest.raises(InputError, match="not a node of the plan's cluster"):
        write(plan.model_copy(update={"hosts": ["n1", "n2", "$(id)"]}), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("command", ["solve", "evaluate"])
def test_a_working_folder_keeps_its_own_files_and_the_input(command, tmp_path, monkeypatch, capsys):
    mine = {
        "launch.sbatch": "#!/bin/bash\n# my own script\n",
        "topology.conf": "SwitchName=leaf1 Nodes=gpu[01-02]\n",
        "megatron.yaml": json.dumps(
            {"model": TINY, "training": {"seq_len": 64, "global_batch": 8}}
        ),
        "plan.json": '{"holiday": "June"}',
    }
    for name, text in (mine | {"cluster.yaml": "{profile: hgx-h100, nodes: gpu01}"}).items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    ran = run(capsys, command, "megatron.yaml", "cluster.yaml", "--out", ".", "--json")
    assert ran.status == 0 and ran.json() == json.loads(Path("plan.json").read_text())
    for name, text in mine.items():
        assert Path(f"{name}.kept-1").read_text() == text
        assert f"{name} was not as placer wrote it, so it is kept as {name}.kept-1\n" in ran.err
    assert len(list(tmp_path.glob("*.kept-*"))) == len(mine)


def test_an_untouched_folder_is_rewritten_even_as_a_copy(plan, folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy", copy_function=shutil.copy)
    (copy / "plan.json").touch()
    (folder / "hostfile").unlink()
    assert kept_by_writing(plan, copy) == kept_by_writing(plan, folder) == {}


def test_a_plan_saved_before_a_key_was_added_counts_as_untouched(plan, folder):
    saved = folder / "plan.json"
    text, then = saved.read_text(), saved.stat().st_mtime
    assert '  "change": null,\n' in text
    saved.write_text(text.replace('  "change": null,\n', ""))
    os.utime(saved, (then, then))
    assert kept_by_writing(plan, folder) == {}


@pytest.mark.parametrize("name", ["nccl.env", "hostfile", "report.html", "plan.json"])
def test_only_the_edited_file_is_kept(plan, folder, name):
    edited = (folder / name).read_text() + "\n"
    (folder / name).write_text(edited)
    assert kept_by_writing(plan, folder) == {f"{name}.kept-1": edited}


@pytest.mark.parametrize(
    ("old", "new", "later_s"),
    [('"account": "old"', '"account": "new"', 1), ('"description": "', '"description": "My ', 60)],
)
def test_a_plan_with_a_changed_value_is_kept(plan, folder, old, new, later_s):
    saved = folder / "plan.json"
    edited, when = saved.read_text().replace(old, new), saved.stat().st_mtime + later_s
    saved.write_text(edited)
    os.utime(saved, (when, when))
    assert kept_by_writing(plan, folder)["plan.json.kept-1"] == edited


def test_a_kept_file_is_never_replaced_by_a_later_one(other, folder):
    for number, text in enumerate(["first", "second"], 1):
        (folder / "nccl.env").write_text(text)
        assert kept_by_writing(other, folder) == {f"nccl.env.kept-{number}": text}
    assert (folder / "nccl.env.kept-1").read_text() == "first"


def test_links_and_pipes_are_kept_and_nothing_is_written_through_them(plan, tmp_path):
    (tmp_path / "site.conf").write_text("the site's")
    (tmp_path / "topology.conf").symlink_to("site.conf")
    (tmp_path / "hostfile").symlink_to("absent")
    os.mkfifo(tmp_path / "plan.json")
    assert kept_by_writing(plan, tmp_path) == {
        "topology.conf.kept-1": "the site's",
        "hostfile.kept-1": None,
        "plan.json.kept-1": None,
    }
    assert (tmp_path / "topology.conf.kept-1").readlink() == Path("site.conf")
    assert not (tmp_path / "absent").exists()


def test_no_mode_is_widened(plan, folder):
    modes = {"nccl.env": 0o600, "launch.sbatch": 0o700, "node.sh": 0o600, "hostfile": 0o400}
    for name, mode in modes.items():
        (folder / name).chmod(mode)
    assert kept_by_writing(plan, folder) == {}
    assert {name: stat.S_IMODE((folder / name).stat().st_mode) for name in modes} == modes


@pytest.mark.skipif(os.geteuid() != 0, reason="needs to give a file to any group")
@pytest.mark.parametrize("may_chown", [True, False])
def test_no_other_group_gains_access(plan, folder, may_chown, monkeypatch):
    def refuse(*_):
        raise PermissionError

    os.chown(folder / "nccl.env", -1, 4321)
    (folder / "nccl.env").chmod(0o640)
    if not may_chown:
        monkeypatch.setattr(os, "chown", refuse)
    plan.write(folder)
    now = (folder / "nccl.env").stat()
    expected = (4321, 0o640) if may_chown else (os.getegid(), 0o600)
    assert (now.st_gid, stat.S_IMODE(now.st_mode)) == expected


def test_a_thread_may_write_too(plan, folder):
    thread = threading.Thread(target=plan.write, args=[folder])
    thread.start()
    thread.join()
    assert (folder / "hostfile").read_text() == "n3\nn1\nn2\n"


SIGNALLED = """
import os, pathlib, sys, threading, time, placer
replace = pathlib.Path.replace
def signalled(draft, path):
    replace(draft, path)
    os.kill(os.getpid(), int(sys.argv[3]))
pathlib.Path.replace = signalled
threading.Thread(target=time.sleep, args=[60], daemon=True).start()
placer.Plan.load(sys.argv[1]).write(sys.argv[2])
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_a_signal_never_leaves_a_new_plan_beside_old_files(plan, other, folder, tmp_path, number):
    plan.write(tmp_path / "new")
    command = [sys.executable, "-c", SIGNALLED, tmp_path / "new", folder, str(int(number))]
    assert subprocess.run(command, capture_output=True).returncode == -number
    if number == signal.SIGKILL:
        assert placer.Plan.load(folder) == other
    else:
        assert contents(folder) == contents(tmp_path / "new")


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
