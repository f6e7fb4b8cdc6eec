"""Real Slurm loads each topology file without a warning, and sees the wiring that was stated."""

import pytest

from placer.importers.files.cluster import load_cluster
from placer.schedulers.slurm.topology import block_conf, topology_yaml, tree_conf
from placer.spec.hostlist import compress
from tests.conformance.real_slurm import SLURM_24_11, SLURM_NEWEST, slurm_cluster
from tests.helpers.launches import INTERLEAVED, UNEVEN_THREE_TIERS, racks, switches

GUID, LONG = "S" + "1234567890" * 3, "leaf" * 20
CLUSTERS = {
    "one leaf": {"profile": "hgx-h100", "nodes": "n1", "assumed": ["odd\nNodes=x \\"]},
    "even leaves": INTERLEAVED,
    "uneven leaves in three tiers": UNEVEN_THREE_TIERS,
    "NVL72 with a part of a rack": {"profile": "gb200-nvl72", "nodes": "n[01-22]"},
    "NVL72 with a node in no rack": {
        "profile": "gb200-nvl72",
        "nodes": "n[1-5]",
        "nvlink_domains": racks(no="n[1-2]", true="n[4-5]"),
    },
    "awkward names": {
        "profile": "hgx-h100",
        "nodes": "n1,n01,gpu-a.1,x",
        "fabric": {
            "switches": switches(
                **{GUID: "n1", LONG + "a": "n01", LONG + "b": "gpu-a.1", "x": "x"},
                null=[GUID, LONG + "a", LONG + "b", "x"],
            )
        },
    },
}


def nodes_below(cluster, name):
    switch = next(switch for switch in cluster.fabric.switches if switch.name == name)
    return [*switch.nodes, *(n for child in switch.switches for n in nodes_below(cluster, child))]


def stated(cluster, kind):
    """The nodes of each switch or block."""
    every = cluster.fabric.switches
    if kind == "SwitchName":
        units = [nodes_below(cluster, switch.name) for switch in every]
    elif cluster.nvlink_domains:
        units = [domain.nodes for domain in cluster.nvlink_domains]
        units += [[node] for node in set(cluster.nodes).difference(*units)]
    else:
        units = [switch.nodes for switch in every if switch.nodes]
    return sorted(map(sorted, units))


def shown(slurm, kind, *topology):
    lines = slurm.run("scontrol", "show", "topology", *topology).stdout.splitlines()
    units = [dict(w.split("=") for w in line.split()) for line in lines if line.startswith(kind)]
    return sorted(sorted(slurm.hostnames(unit["Nodes"])) for unit in units)


def can_run_on_all(slurm, cluster):
    ask = ["sbatch", "--test-only", f"--nodes={len(cluster.nodes)}", "--wrap=true"]
    return slurm.run(*ask, check=False).returncode == 0


@pytest.mark.parametrize("suite", [SLURM_24_11, SLURM_NEWEST])
@pytest.mark.parametrize(("write", "kind"), [(tree_conf, "SwitchName"), (block_conf, "BlockName")])
@pytest.mark.parametrize("name", CLUSTERS)
def test_topology_conf_loads_as_stated(name, write, kind, suite):
    cluster = load_cluster(CLUSTERS[name])
    with slurm_cluster(compress(cluster.nodes), write(cluster), suite=suite) as slurm:
        assert slurm.complaints == []
        assert shown(slurm, kind) == stated(cluster, kind)
        assert can_run_on_all(slurm, cluster)


@pytest.mark.parametrize("name", CLUSTERS)
def test_topology_yaml_loads_both_forms_as_stated(name):
    cluster = load_cluster(CLUSTERS[name])
    racked = bool(cluster.nvlink_domains)
    text = topology_yaml(cluster, block_default=racked)
    nodes = compress(cluster.nodes)
    with slurm_cluster(nodes, text, name="topology.yaml", suite=SLURM_NEWEST) as slurm:
        assert slurm.complaints == []
        assert shown(slurm, "SwitchName", "tree") == stated(cluster, "SwitchName")
        assert shown(slurm, "BlockName", "block") == stated(cluster, "BlockName")
        assert bool(shown(slurm, "BlockName")) == racked
        assert can_run_on_all(slurm, cluster)


def test_a_file_that_slurm_only_warns_of_would_be_noticed():
    with slurm_cluster("n[1-2]", "SwitchName=leaf Nodes=n[1-3]\n") as slurm:
        assert any("n3" in line for line in slurm.complaints)
