"""The text of the topology files. tests/conformance puts them before real Slurm."""

import pytest
from ruamel.yaml import YAML

from placer.importers.files.cluster import load_cluster
from placer.schedulers.slurm.topology import block_conf, topology_yaml, tree_conf
from tests.helpers.launches import INTERLEAVED, UNEVEN_THREE_TIERS, switches
from tests.helpers.nodes import AWKWARD_TEXT

ONE_RACK_AND_A_PART = {"profile": "gb200-nvl72", "nodes": "n[01-28]"}


def settings(text):
    return [line for line in text.splitlines() if not line.startswith("#")]


def prose(text):
    return " ".join(line[2:] for line in text.splitlines() if line.startswith("#"))


def test_the_tree_has_every_tier_and_the_excluded_nodes():
    assert settings(tree_conf(load_cluster(UNEVEN_THREE_TIERS))) == [
        "SwitchName=a Nodes=n[1-3]",
        "SwitchName=c Nodes=n[5-6]",
        "SwitchName=pod1 Switches=a,c",
        "SwitchName=b Nodes=n[4,8]",
        "SwitchName=pod2 Switches=b",
        "SwitchName=d Nodes=n7",
        "SwitchName=core Switches=pod1,pod2,d",
    ]


def test_blocks_follow_the_wiring_and_each_regular_tier_is_a_size():
    wiring = switches(
        a="n[1-3]", b="n[4-6]", c="n[7-9]", d="n[10-12]",
        left=["a", "c"], right=["b", "d"], top=["left", "right"],
    )  # fmt: skip
    cluster = {"profile": "hgx-h100", "nodes": "n[1-12]", "fabric": {"switches": wiring}}
    assert settings(block_conf(load_cluster(cluster))) == [
        "BlockName=a Nodes=n[1-3]",
        "BlockName=c Nodes=n[7-9]",
        "BlockName=b Nodes=n[4-6]",
        "BlockName=d Nodes=n[10-12]",
        "BlockSizes=3,6,12",
    ]


@pytest.mark.parametrize(("nodes", "sizes"), [(18, "18"), (54, "18"), (72, "18,72"), (28, "10")])
def test_block_sizes_are_the_base_times_powers_of_two(nodes, sizes):
    text = block_conf(load_cluster({"profile": "gb200-nvl72", "nodes": nodes}))
    assert settings(text)[-1] == f"BlockSizes={sizes}"


def test_a_part_of_a_rack_lowers_the_base_only_for_old_slurm():
    cluster = load_cluster(ONE_RACK_AND_A_PART)
    assert "refuses a --segment above 10" in prose(block_conf(cluster))
    tree, block = YAML(typ="safe").load(topology_yaml(cluster, block_default=True))
    assert (tree["cluster_default"], block["cluster_default"]) == (False, True)
    assert block["block"]["block_sizes"] == [18]
    assert [each["nodes"] for each in block["block"]["blocks"]] == ["n[01-18]", "n[19-28]"]


@pytest.mark.parametrize(
    "write", [tree_conf, block_conf, lambda cluster: topology_yaml(cluster, block_default=False)]
)
def test_each_file_says_whom_it_is_for_and_keeps_notes_as_comments(write):
    plain = write(load_cluster(INTERLEAVED))
    assert "for the Slurm administrator" in prose(plain) and "placeholders" not in plain
    noted = write(load_cluster(INTERLEAVED | {"assumed": AWKWARD_TEXT}))
    assert settings(noted) == settings(plain) and "\\" not in noted
    assert "placeholders" in prose(write(load_cluster({"profile": "hgx-h100", "nodes": 2})))
