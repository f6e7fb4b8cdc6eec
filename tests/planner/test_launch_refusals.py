"""What a launch section may not say, and how soon a user learns of it."""

import json

import pytest

import placer
from placer.errors import InputError
from placer.planner.plan import launch_files
from tests.helpers.commands import run
from tests.helpers.launches import TINY, plan_on

CLUSTER = {"profile": "hgx-h100", "nodes": "n1"}
QUEUES = "CUDA_DEVICE_MAX_CONNECTIONS"


class SearchedError(Exception):
    pass


def nccl_env(plan):
    return launch_files(plan)["nccl.env"]


def job(**launch):
    return {"model": TINY, "training": {"seq_len": 2048, "global_batch": 8}, "launch": launch}


@pytest.fixture
def no_search(monkeypatch):
    def search(*_):
        raise SearchedError

    monkeypatch.setattr("placer.planner.solve.search", search)


@pytest.mark.parametrize(
    ("launch", "folder", "message"),
    [
        ({"nccl_topo_file": True}, "out", "bus IDs"),
        ({"template": "#!/bin/bash\n{% if %}"}, "out", "launch.template, line 2"),
        ({"megatron_args": "--sequence-parallel --num-layers 3"}, "out", "--num-layers 8"),
        ({"megatron_args": "--fp16"}, "out", "runs without it"),
        ({"megatron_args": "train.py"}, "out", "not a flag"),
        ({}, "file", "is a file"),
        ({}, "file/out", "is a file"),
    ],
)
def test_what_no_layout_could_mend_is_refused_before_the_search(
    no_search, tmp_path, launch, folder, message
):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=message):
        placer.solve(job(**launch), CLUSTER, out=tmp_path / folder)
    assert not (tmp_path / "out").exists()


def test_the_command_refuses_before_the_search_too(no_search, tmp_path, capsys):
    model, cluster = tmp_path / "model.yaml", tmp_path / "cluster.yaml"
    model.write_text(json.dumps(job(nccl_topo_file=True)))
    cluster.write_text(json.dumps(CLUSTER))
    done = run(capsys, "solve", model, cluster, "--out", tmp_path / "out")
    assert done.status == 2 and "launch.nccl_topo_file" in done.err


@pytest.mark.parametrize(
    "launch", [{"megatron_args": "--sequence-parallel"}, {"nccl_topo_file": True}]
)
def test_what_depends_on_the_layout_or_on_writing_does_not_stop_a_search(no_search, launch):
    with pytest.raises(SearchedError):
        placer.solve(job(**launch), CLUSTER)


@pytest.mark.parametrize(
    ("profile", "layout", "queues"),
    [
        ("hgx-h100", {"sharding": "fsdp"}, "16"),
        ("hgx-h100", {}, "1"),
        ("hgx-b200", {"tp": 2}, "16"),
        ("hgx-b200", {"tp": 2}, "1"),
    ],
)
def test_a_users_queue_count_wins_where_megatron_allows_it(profile, layout, queues):
    plan = plan_on(CLUSTER | {"profile": profile}, "n1", launch={"env": {QUEUES: queues}}, **layout)
    assert [line for line in nccl_env(plan).split() if QUEUES in line] == [f"{QUEUES}={queues}"]


@pytest.mark.parametrize(("layout", "queues"), [({"sharding": "fsdp"}, "1"), ({"cp": 2}, "16")])
def test_a_queue_count_that_megatron_would_stop_on_is_refused(layout, queues):
    with pytest.raises(InputError, match=f"launch.env.{QUEUES} is '{queues}'"):
        nccl_env(plan_on(CLUSTER, "n1", launch={"env": {QUEUES: queues}}, **layout))


def test_graph_registration_is_refused_only_with_expandable_segments():
    def env_file(**env):
        graphed = job(env=env | {"NCCL_GRAPH_REGISTER": "1"})
        graphed["training"]["cuda_graphs"] = True
        return nccl_env(placer.evaluate(graphed, CLUSTER))

    assert "export NCCL_GRAPH_REGISTER=1" in env_file()
    with pytest.raises(InputError, match="NCCL_GRAPH_REGISTER"):
        env_file(PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True")
