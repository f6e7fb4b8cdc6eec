import subprocess

import yaml

import placer
from placer.importers.files.cluster import load_cluster
from tests.helpers.commands import run
from tests.helpers.launches import TINY
from tests.helpers.paths import EXAMPLES, SAMPLES, needs_samples
from tests.helpers.sites import EVERY_KIND, GPUS, MATRIX, TREE, VERBOSE_PORTS, saved, says

JOB = {"model": TINY, "training": {"seq_len": 1024, "global_batch": 16}}


def test_the_yaml_and_the_json_are_one_mapping(capsys, tmp_path):
    files = saved(tmp_path, *EVERY_KIND.values())
    text = run(capsys, "import", "cluster", *files)
    assert text.status == 0 and "placer: warning: left out" in text.err
    assert yaml.safe_load(text.out) == run(capsys, "import", "cluster", *files, "--json").json()


def test_a_nodes_files_alone_give_a_cluster_that_solves_and_says_what_it_assumed(capsys, tmp_path):
    text = run(capsys, "import", "cluster", *saved(tmp_path, MATRIX)).out
    assert "nodes: 16  # assumed" in text and "extends: hgx-h100  # assumed" in text
    plan = placer.solve(JOB, *saved(tmp_path, text), nodes=1, layout={"tp": 1, "pp": 1, "cp": 1})
    assert plan.gpus_per_node == 2 and says(plan.cluster.assumed, "No file names the GPU")


def test_a_profile_file_is_found_from_any_folder(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "site.yaml").write_text("extends: hgx-b200")
    ran = run(capsys, "import", "cluster", *saved(tmp_path, TREE), "--profile", "site.yaml")
    (tmp_path / "elsewhere").mkdir()
    assert load_cluster(*saved(tmp_path / "elsewhere", ran.out)).profile.gpu.name == "B200"


def test_a_misspelt_profile_is_bad_input(capsys, tmp_path):
    ran = run(capsys, "import", "cluster", *saved(tmp_path, TREE), "--profile", "h100x")
    assert (ran.status, ran.out) == (2, "") and "no profile is named" in ran.err


def test_the_gathering_script_saves_what_works_and_skips_what_fails(tmp_path):
    texts = saved(tmp_path, "gpu[01-06]|p|idle|gpu:2|x\n", TREE, MATRIX, GPUS, VERBOSE_PORTS)
    sinfo, tree, matrix, gpus, ports = texts
    stand_ins = {
        "sinfo": f"cat {sinfo}",
        "scontrol": f"[ $2 = topology ] && cat {tree} || echo invalid entity",
        "nvidia-smi": f"[ $1 = topo ] && cat {matrix} || cat {gpus}",
        "ibdev2netdev": f"cat {ports}",
        "ibnetdiscover": "exit 1",
    }
    for name, body in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    command = ["bash", EXAMPLES / "gather-cluster.sh", tmp_path / "my site"]
    env = {"PATH": f"{tmp_path}:/usr/bin:/bin"}
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
    assert done.stderr.count("skipped") == 2
    gathered = placer.import_cluster(sorted((tmp_path / "my site").iterdir()))
    assert gathered.mapping == placer.import_cluster(texts).mapping


@needs_samples
def test_real_slurm_files_give_the_nodes_that_their_sources_count():
    counts = {"tree_circe": 79, "tree_tara": 10, "tree_abacus": 13, "tree_cyclecloud": 16}
    counts |= {"block_cyclecloud": 72, "tree_topograph": 96, "block_topograph": 96}
    for name, count in counts.items():
        assert (
            len(placer.import_cluster(SAMPLES / f"slurm/public/{name}.conf").cluster.nodes) == count
        )
    for path in (SAMPLES / "slurm/observed").iterdir():
        mapping = placer.import_cluster(path, "hgx-h100").mapping
        excluded = "gpu[01-02,05,09,12]" if "sinfo" in path.name else None
        assert (mapping["nodes"], mapping.get("exclude")) == ("gpu[01-16]", excluded)


@needs_samples
def test_a_real_rail_fabric_has_119_hosts_of_which_10_lack_a_link():
    cluster = placer.import_cluster(SAMPLES / "slurm/ibnetdiscover_topograph.txt").cluster
    (degraded,) = cluster.degraded
    assert (len(cluster.nodes), cluster.fabric.nics_per_node) == (119, 4)
    assert (len(degraded.nodes), degraded.nics_per_node) == (10, 3)
    assert len(cluster.fabric.switches) == 8 + 1
