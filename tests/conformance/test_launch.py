"""The emitted batch scripts, submitted to real Slurm. A script that records its arguments stands
in for torchrun, except where the test says otherwise."""

import shutil

import pytest

from placer.importers.files.cluster import load_cluster
from placer.schedulers.slurm.topology import block_conf, tree_conf
from tests.conformance.real_slurm import SLURM_24_11, SLURM_NEWEST, slurm_cluster
from tests.conformance.slurm_user import Site
from tests.helpers.launches import (
    INTERLEAVED,
    INTERLEAVED_RACKS,
    fake_megatron,
    fake_sysfs,
    plan_on,
    write,
)
from tests.helpers.nodes import AWKWARD_TEXT, with_host
from tools.megatron_check.install import find_environment

PLANNED = ["n3", "n1", "n4", "n2"]
ELSEWHERE = "--nodelist=n[5-8]"
TWO_GPUS = {"gpus_per_node": 2, "host": {"gpu_slots": ["numa0/sw0", "numa0/sw1"]}}
ALL_REDUCE = """
import os, pathlib, socket, torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor([10 ** dist.get_rank()])
dist.all_reduce(total)
record = pathlib.Path(os.environ["RECORDS"], f"rank{dist.get_rank()}")
record.write_text(f"{socket.gethostname()} {os.environ['LOCAL_RANK']} {total.item()}")
dist.destroy_process_group()
"""


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture(scope="module", params=[SLURM_24_11, SLURM_NEWEST])
def tree(request):
    topology = tree_conf(load_cluster(INTERLEAVED))
    with slurm_cluster("n[1-8]", topology, suite=request.param) as slurm:
        yield slurm


@pytest.fixture(scope="module", params=[SLURM_24_11, SLURM_NEWEST])
def block(request):
    topology = block_conf(load_cluster(INTERLEAVED_RACKS))
    with slurm_cluster("n[1-8]", topology, suite=request.param, options=["--gpus", "4"]) as slurm:
        yield slurm


@pytest.fixture(scope="module")
def flat():
    with slurm_cluster("n[1-8]") as slurm:
        yield slurm


def devices_under(root):
    """Variables that make each node read its devices from root/NODE."""
    (root / "bashrc").write_text("PLACER_SYSFS=$NODE_ROOTS/$SLURMD_NODENAME\n")
    return {"BASH_ENV": str(root / "bashrc"), "NODE_ROOTS": str(root)}


def test_under_a_tree_ranks_start_where_place_put_them(tree, site):
    site.install_placer()
    plan = plan_on(INTERLEAVED | {"exclude": "n5"}, PLANNED, tp=8)
    job = site.submit(tree, plan, ELSEWHERE)
    assert job.succeeded and "warning" not in job.log, job.log
    assert job.granted == ["n5", "n6", "n7", "n8"]
    assert site.order() == site.placed(job.granted) != job.granted
    for start in site.starts():
        assert (start.option("--nnodes"), start.option("--nproc-per-node")) == ("4", "8")
        assert start.env["CUDA_VISIBLE_DEVICES"] == "0,1,2,3,4,5,6,7"
        assert start.env["CUDA_DEVICE_MAX_CONNECTIONS"] == "1"


def test_under_blocks_ranks_start_where_place_put_them_with_tp_inside_a_rack(block, site):
    site.install_placer()
    job = site.submit(block, plan_on(INTERLEAVED_RACKS, PLANNED, tp=8), "--exclude=n[1-4]")
    assert job.succeeded and "wiring order" not in job.log, job.log
    assert site.order() == site.placed(job.granted)
    assert sorted(map(sorted, (site.order()[:2], site.order()[2:]))) == [["n5", "n7"], ["n6", "n8"]]


def test_a_segment_keeps_slurm_from_splitting_a_group_over_racks(block, site):
    write(plan_on(INTERLEAVED_RACKS, PLANNED, tp=8), site.plan)
    ask = ["sbatch", "--test-only", "--exclude=n[1,3,5,8]"]  # leaves racks of 3 and 1
    script = site.plan / "launch.sbatch"
    assert block.run(*ask, script, check=False).returncode != 0
    assert block.run(*ask, "--segment=1", script, check=False).returncode == 0


def test_the_master_is_the_first_host_chosen_and_not_the_batch_host(tree, site):
    site.install("chooser", "#!/bin/bash\nprintf '%s\\n' n8 n5 n7 n6\n")
    job = site.submit(tree, plan_on(INTERLEAVED, PLANNED), ELSEWHERE, PLACER_COMMAND="chooser")
    assert site.order() == ["n8", "n5", "n7", "n6"], job.log


def test_real_torchrun_processes_all_reduce_across_the_nodes(site):
    site.install_placer()
    site.install("torchrun", f'#!/bin/bash\nexec "{find_environment()}/bin/torchrun" "$@"\n')
    (site.cwd / "all reduce.py").write_text(ALL_REDUCE)
    cluster = INTERLEAVED | {"profile": {"extends": "hgx-h100", **TWO_GPUS}}
    cluster["fabric"] = cluster["fabric"] | {"nics_per_node": 2}
    plan = plan_on(cluster, PLANNED[:3], tp=2)
    with slurm_cluster("n[1-8]", tree_conf(plan.cluster), options=["--gpus", "2"]) as slurm:
        job = site.submit(slurm, plan, "--nodelist=n[5-7]", args=["all reduce.py"])
    assert job.succeeded, job.log
    hosts = site.placed(job.granted)
    assert hosts != job.granted
    records = [(site.records / f"rank{rank}").read_text() for rank in range(6)]
    assert records == [f"{hosts[rank // 2]} {rank % 2} 111111" for rank in range(6)]


def test_another_release_of_megatron_stops_the_job_before_its_ranks(flat, site):
    fake_megatron(site.cwd, 18)  # Beside train.py, so it wins over the site's 0.21.
    job = site.submit(flat, plan_on(INTERLEAVED, PLANNED))
    assert not job.succeeded and not site.starts()
    assert f"is for Megatron Core 0.21, but 0.18 is in {site.cwd}/megatron/core" in job.log
    job = site.submit(flat, None, PLACER_ANY_RELEASE="1")
    assert job.succeeded and len(site.starts()) == 4
    assert job.log.count("starting all the same") == 1


def test_under_bridge_the_launcher_runs_its_own_script(flat, site):
    plan = plan_on(INTERLEAVED, PLANNED, launch={"trainer": "bridge"})
    job = site.submit(flat, plan, args=["optimizer.lr=1e-4", "checkpoint.save='/a b'"])
    assert job.succeeded, job.log
    words = [str(site.plan / "train_bridge.py"), "optimizer.lr=1e-4", "checkpoint.save='/a b'"]
    assert [start.args[-4:] for start in site.starts()] == [["29500", *words]] * 4


def test_without_placer_the_planned_nodes_run_in_the_planned_order(flat, site):
    job = site.submit(flat, plan_on(INTERLEAVED, PLANNED), "--nodelist=n[1-4]")
    assert job.succeeded and "placer is not on PATH" in job.log
    assert site.order() == PLANNED


@pytest.mark.parametrize("placer", [None, "echo n5", "echo n5; echo n6; echo n7; echo n7", "false"])
def test_without_a_working_placer_other_nodes_run_in_the_cluster_files_order(flat, site, placer):
    if placer:
        site.install("placer", f"#!/bin/bash\n{placer}\n")
    job = site.submit(flat, plan_on(INTERLEAVED, PLANNED), ELSEWHERE)
    assert job.succeeded and "nodes run in wiring order" in job.log
    assert site.order() == ["n6", "n8", "n5", "n7"]


@pytest.mark.parametrize("nodes", ["n[1-5]", 4])
def test_nodes_that_the_plan_does_not_know_run_in_slurms_topology_order(tree, site, nodes):
    site.install_placer()
    cluster = load_cluster({"profile": "hgx-h100", "nodes": nodes})
    job = site.submit(tree, plan_on(cluster, list(cluster.nodes[:4])), ELSEWHERE)
    assert job.succeeded and "placer: warning" in job.log
    assert site.order() == ["n6", "n8", "n5", "n7"]


def test_text_reaches_torchrun_as_it_was_written(flat, site):
    texts = [*AWKWARD_TEXT, "x\n#SBATCH --nodes=1", "$(touch pwned)", "", "*"]
    launch = {
        "env": {f"TEXT{n}": text for n, text in enumerate(texts)},
        "megatron_args": ["--data-path", *texts],
        "master_port": 12345,
    }
    plan = plan_on(INTERLEAVED, PLANNED[:2], launch=launch)
    job = site.submit(flat, plan, args=["my train.py", "--save", *texts, "--micro-batch-size=2"])
    assert job.succeeded and "--micro-batch-size is given again" in job.log, job.log
    assert len(site.starts()) == 2 and not (site.cwd / "pwned").exists()
    for start in site.starts():
        after = start.args[start.args.index("my train.py") + 1 :]
        assert after == [*plan.megatron_args, "--save", *texts, "--micro-batch-size=2"]
        assert [start.env[name] for name in launch["env"]] == texts
        assert start.option("--master-port") == "12345"


def test_slurm_takes_the_sites_settings(flat, site):
    launch = {"account": "llm", "partition": "batch", "time": "1-02:03:00", "job_name": "run.1"}
    site.submit(flat, plan_on(INTERLEAVED, ["n1"], launch=launch))
    shown = flat.run("scontrol", "show", "job", site.starts()[0].env["SLURM_JOB_ID"]).stdout.split()
    assert {"Account=llm", "Partition=batch", "TimeLimit=1-02:03:00", "JobName=run.1"} <= {*shown}


def test_a_part_of_a_node_leaves_the_rest_to_others(tree, site):
    plan = plan_on(INTERLEAVED, ["n1"], tp=2, dp=1)
    job = site.submit(tree, plan)
    (start,) = site.starts()
    assert job.succeeded and job.log.count("\n") == 1, job.log
    assert start.option("--nproc-per-node") == "2"
    assert start.env["CUDA_VISIBLE_DEVICES"] == "0,1"
    assert start.env["SLURM_CPUS_ON_NODE"] == "8"


def test_pyxis_options_go_to_the_training_step_alone(flat, site):
    """Pyxis is not installed, so a wrapper takes its options off before the real srun."""
    site.install(
        "srun",
        f"""#!/bin/bash
        for word; do
            if [[ $word == --container-* ]]; then echo "$word" >>"$RECORDS/pyxis"
            else rest+=("$word"); fi
        done
        exec {flat.folder}/bin/srun "${{rest[@]}}"
        """,
    )
    container = {"image": "a.io#b/c:1 $x", "mounts": ["/my data:/data:ro", "/b"], "workdir": "/w x"}
    template = '{% extends "launch.sbatch" %}{% block before %}PATH=$FIRST:$PATH\n{% endblock %}'
    plan = plan_on(INTERLEAVED, PLANNED, launch={"container": container, "template": template})
    job = site.submit(flat, plan, FIRST=str(site.bin))
    assert job.succeeded and len(site.starts()) == 4, job.log
    assert (site.records / "pyxis").read_text().splitlines() == [
        "--container-image=a.io#b/c:1 $x",
        f"--container-mounts={site.plan}:{site.plan},/my data:/data:ro,/b",
        "--container-workdir=/w x",
    ]


def test_one_node_without_a_stated_hca_stops_the_job_before_any_rank_starts(flat, site):
    hcas = [f"ib{n}" for n in range(8)]
    for host in PLANNED:
        fake_sysfs(site.cwd / host, hcas[:-1] if host == "n4" else hcas)
    plan = plan_on(INTERLEAVED | {"profile": with_host(hcas=hcas)}, PLANNED)
    job = site.submit(flat, plan, "--nodelist=n[1-4]", **devices_under(site.cwd))
    assert not job.succeeded and site.starts() == []
    assert "n4: no HCA ib7" in job.log and job.log.count("no HCA") == 1


def test_one_node_unlike_the_profile_leaves_the_variable_unset_on_all(flat, site):
    plan = plan_on(INTERLEAVED | {"profile": "azure-nd-h100-v5"}, PLANNED)
    product = plan.cluster.profile.host.product
    for host in PLANNED:
        hcas = ["mlx5_0"] if host == "n4" else product.hcas
        fake_sysfs(site.cwd / host, hcas, product.gpu_bus_ids, product.nic_bus_ids)
    job = site.submit(flat, plan, "--nodelist=n[1-4]", **devices_under(site.cwd))
    assert job.succeeded and "n4: no HCA mlx5_ib0" in job.log
    assert [start.env.get("NCCL_IB_HCA") for start in site.starts()] == [None] * 4
    assert {start.env["NCCL_TOPO_FILE"] for start in site.starts()} == {
        str(site.plan / "nccl_topo.xml")
    }


def test_a_failing_rank_ends_the_job(flat, site):
    site.install("torchrun", "#!/bin/bash\n[[ $SLURM_PROCID == 1 ]] && exit 3\nexec sleep 3000\n")
    assert not site.submit(flat, plan_on(INTERLEAVED, PLANNED)).succeeded


def test_a_job_of_another_size_than_the_plan_is_stopped(flat, site):
    job = site.submit(flat, plan_on(INTERLEAVED, PLANNED), "--nodes=3")
    assert not job.succeeded and "the plan is for 4 nodes, but the job has 3" in job.log


def test_a_script_away_from_its_folder_needs_to_be_told_where_that_is(flat, site, tmp_path):
    write(plan_on(INTERLEAVED, PLANNED), tmp_path / "four")
    write(plan_on(INTERLEAVED, PLANNED[:2]), tmp_path / "two")
    site.plan.mkdir()
    shutil.copy(tmp_path / "four/launch.sbatch", site.plan)
    lost = site.submit(flat, None)
    assert not lost.succeeded and "set PLACER_PLAN_DIR" in lost.log
    stale = site.submit(flat, None, PLACER_PLAN_DIR="../two")
    assert not stale.succeeded and "another shape" in stale.log
    assert site.starts() == []
    assert site.submit(
        flat, None, "--export=PATH,RECORDS,SLURM_CONF,PLACER_PLAN_DIR=../four"
    ).succeeded
    assert len(site.starts()) == 4


@pytest.mark.parametrize("path", ["../my plan/launch.sbatch", "./run.sbatch", "run.sbatch"])
def test_the_folder_is_found_from_another_working_directory(tree, site, path):
    write(plan_on(INTERLEAVED, ["n1"]), site.plan)
    (site.cwd / "run.sbatch").symlink_to(site.plan / "launch.sbatch")
    job = tree.sbatch("--chdir=/usr", path, "train.py", cwd=site.cwd, env=site.env)
    assert job.succeeded and site.starts()[0].env["PWD"] == "/usr", job.log
