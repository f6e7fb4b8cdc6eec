import pytest
import yaml
from pydantic import ValidationError

from placer.errors import InputError
from placer.importers.files.cluster import load_cluster
from placer.spec.cluster import Cluster, Degraded

WIRED = """\
profile: hgx-h100
nodes: g[1-8]
exclude: g2
fabric:
  nic_speed: 25 GB/s
  switches:
    - {name: a, nodes: "g[1-4]", oversubscription: 4:1}
    - {name: b, nodes: "g[5-8]"}
    - {name: top, switches: [a, b]}
degraded:
  - {nodes: g3, nics_per_node: 7}
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_and_load(text):
        (tmp_path / "c.yaml").write_text(text)
        return load_cluster("c.yaml")

    return write_and_load


def cluster_of(nodes, profile="hgx-h100", **fabric):
    return load_cluster({"profile": profile, "nodes": nodes, "fabric": fabric})


def tree(cluster):
    return {switch.name: switch.nodes or switch.switches for switch in cluster.fabric.switches}


def test_a_wired_cluster_is_read_as_written_and_assumes_nothing(load):
    cluster = load(WIRED)
    assert (cluster.fabric.nic_speed_gbps, cluster.fabric.nics_per_node) == (200, 8)
    assert [switch.oversubscription for switch in cluster.fabric.switches] == [4, 1, 1]
    assert cluster.usable_nodes() == ["g1", "g3", "g4", "g5", "g6", "g7", "g8"]
    assert (cluster.assumed, cluster.named_nodes) == ((), True)


def test_with_no_wiring_one_leaf_is_assumed():
    cluster = cluster_of(["z", "g[2,1]"])
    assert tree(cluster) == {"leaf1": ("z", "g2", "g1")}
    assert "one non-blocking leaf" in cluster.assumed[0]


@pytest.mark.parametrize("count", [2, "2", "02"])
def test_a_count_invents_names_and_says_so(count):
    cluster = cluster_of(count)
    assert (cluster.nodes, cluster.named_nodes) == (("node001", "node002"), False)
    assert "invented" in cluster.assumed[0]


def test_host_names_are_never_read_as_yaml_values(load):
    assert load("profile: hgx-h100\nnodes: [no, on, 0x1f]").nodes == ("no", "on", "0x1f")


def test_the_shorthand_fills_leaves_in_the_order_listed():
    cluster = cluster_of("g[3,1,2]", nodes_per_leaf=2, oversubscription=3)
    assert tree(cluster) == {"leaf1": ("g3", "g1"), "leaf2": ("g2",), "spine": ("leaf1", "leaf2")}
    assert [switch.oversubscription for switch in cluster.fabric.switches] == [3, 3, 1]


def test_parallel_spines_merge_tier_by_tier():
    switches = [
        *({"name": f"l{n}", "nodes": f"g{n}"} for n in (1, 2, 3)),
        {"name": "s1", "switches": "l[1-2]", "oversubscription": 2},
        {"name": "s2", "switches": ["l2", "l1"], "oversubscription": 6},
        {"name": "c1", "switches": ["s1", "l3"]},
        {"name": "c2", "switches": ["s2", "l3"]},
    ]
    cluster = cluster_of("g[1-3]", switches=switches)
    assert list(tree(cluster).items())[3:] == [("s1", ("l1", "l2")), ("c1", ("s1", "l3"))]
    # 6 links down from each, and 3 + 1 up.
    assert cluster.fabric.switches[3].oversubscription == pytest.approx(12 / 4)


def test_leaves_with_no_common_parent_get_an_assumed_root():
    switches = [{"name": "root", "nodes": "g1"}, {"name": "b", "nodes": "g2"}]
    cluster = cluster_of("g[1-2]", switches=switches)
    assert tree(cluster)["root_"] == ("root", "b")
    assert "No switch joins root,b" in cluster.assumed[0]


@pytest.mark.parametrize("kind", ["RoCE", "ethernet"])
def test_another_kind_of_fabric_does_not_inherit_adaptive_routing(kind):
    cluster = cluster_of("g1", kind=kind)
    assert not cluster.fabric.adaptive_routing
    assert "adaptive_routing and sharp" in cluster.assumed[0]
    assert "nic_speed: 400 Gb/s" in cluster.assumed[1]
    assert cluster_of("g1", kind=kind, adaptive_routing=True).fabric.adaptive_routing


def test_nvl72_makes_a_rack_of_each_18_nodes_as_listed():
    cluster = cluster_of("t[21-40,01-20]", profile="gb200-nvl72")
    racks = [(rack.nodes[0], len(rack.nodes)) for rack in cluster.nvlink_domains]
    assert racks == [("t21", 18), ("t39", 18), ("t17", 4)]
    assert "each 18 nodes" in cluster.assumed[-1]


def test_a_node_in_no_rack_is_named_as_an_assumption():
    racks = [{"name": "r", "nodes": "t[1-2]"}]
    cluster = load_cluster({"profile": "gb200-nvl72", "nodes": "t[1-3]", "nvlink_domains": racks})
    assert "No NVLink domain lists t3" in cluster.assumed[-1]


def racked(*domains):
    listed = ", ".join(f'{{name: r{n}, nodes: "{nodes}"}}' for n, nodes in enumerate(domains))
    return f"profile: gb200-nvl72\nnodes: t[1-40]\nnvlink_domains: [{listed}]"


@pytest.mark.parametrize(
    ("old", "new", "start", "fix"),
    [
        ("25 GB/s", "400", "5: fabric.nic_speed:", "'400 Gb/s' or '400 GB/s'"),
        ("nic_speed", "nic_sped", "5: fabric.nic_sped:", "did you mean nic_speed?"),
        ("exclude: g2", "sharp: no", "3: sharp:", "under fabric"),
        ("hgx-h100", "h200", "1: profile:", "did you mean hgx-h200?"),
        ("hgx-h100", "mine.yaml", "1: profile:", "no file"),
        ("profile: hgx-h100", "", "2: profile:", "missing"),
        ("hgx-h100", "[hgx-h100, hgx-a100]", "1: profile:", "mix GPU types"),
        ("name: b", "name: b, profile: x", "8: fabric.switches[1].profile:", "mix GPU types"),
        ("g[1-8]", "[{name: g1, gpu: a100}]", "2: nodes[0].gpu:", "mix GPU types"),
        ("g[1-8]", "g[1-8],g3", "2: nodes:", "g3 more than once"),
        ("g[1-8]", "8 nodes", "2: nodes:", "is a number"),
        ("g[1-8]", "[1-8]", "2: nodes:", "is a number"),
        ("g[1-8]", "0", "2: nodes:", "from 1 to"),
        ("g[1-8]", "g[1-9]", "6: fabric.switches:", "no leaf has g9"),
        ("exclude: g2", "exclude: g02", "3: exclude:", "g02: not in `nodes`"),
        ("exclude: g2", "exclude: g[1-8]", "3: exclude:", "every node"),
        ("g[5-8]", "g[4-8]", "8: fabric.switches[b].nodes:", "g4 is under both a and b"),
        ("g[5-8]", "g[5-9]", "8: fabric.switches[b].nodes:", "g9: not in"),
        ("g[5-8]", "g[8-5]", "8: fabric.switches[1].nodes:", "descends"),
        ('"g[5-8]"', "g[5-8]", "8:", "put a hostlist in quotes"),
        ('"g[5-8]"', "g5,g6", "8: fabric.switches[1].g6:", "in quotes"),
        (', nodes: "g[5-8]"', "", "8: fabric.switches[1]:", "joins nothing"),
        ("name: b", "name: a", "8: fabric.switches[1]:", "two entries are named a"),
        ("name: top", "name: top, nodes: g1", "9: fabric.switches[2]:", "both nodes and switches"),
        ("[a, b]", "[a, b, c]", "9: fabric.switches[top].switches:", "no switch is named c"),
        ("[a, b]", "[a, b, top]", "9: fabric.switches[top].switches:", "loop, top > top"),
        (
            "degraded:",
            "    - {name: half, switches: [a]}\ndegraded:",
            "10: fabric.switches[half].switches:",
            "a is under both top and half",
        ),
        ("4:1", "0.5", "7: fabric.switches[0].oversubscription:", "at least 1"),
        ("nic_speed: 25 GB/s", "nodes_per_leaf: 4", "5: fabric.nodes_per_leaf:", "keep one"),
        ("nic_speed: 25 GB/s", "oversubscription: 2", "5: fabric.oversubscription:", "each switch"),
        ("nic_speed: 25 GB/s", "kind: roce\n  sharp: true", "6: fabric.sharp:", "InfiniBand"),
        ("node: 7", "node: 9", "11: degraded[0].nics_per_node:", "more than a healthy"),
        (", nics_per_node: 7", "", "11: degraded[0]:", "say what"),
        ("nodes: g3", "nodes: x", "11: degraded[0].nodes:", "x: not in"),
        (
            "exclude: g2",
            'nvlink_domains: [{name: r, nodes: "g[1-2]"}]',
            "3: nvlink_domains[r]:",
            "stays inside a node",
        ),
        (WIRED, racked("t[1-19]"), "3: nvlink_domains[r0]:", "at most 18"),
        (WIRED, racked("t[1-9]", "t9"), "3: nvlink_domains[r1].nodes:", "both r0 and r1"),
        (WIRED, "model: llama3-8b", "1:", "this is a model"),
    ],
)
def test_a_fault_gives_one_line_with_its_place_and_fix(load, old, new, start, fix):
    with pytest.raises(InputError) as error:
        load(WIRED.replace(old, new))
    [message] = str(error.value).splitlines()
    assert message.startswith(f"c.yaml:{start}")
    assert fix in message


@pytest.mark.parametrize(
    "text",
    [
        WIRED,
        racked("t[1-9]"),
        racked(),
        "profile: gb200-nvl72\nnodes: 40\nfabric: {kind: roce, nodes_per_leaf: 9}",
        "profile: {extends: dgx-h100, gpu: {peak_tflops: {fp8: null}}}\nnodes: 1",
    ],
)
def test_a_dumped_cluster_is_a_cluster_file_that_loads_back_equal(load, text):
    cluster = load(text)
    dumped = cluster.model_dump(mode="json")
    assert isinstance(dumped["nodes"], str)
    assert load(yaml.safe_dump(dumped)) == cluster
    assert Cluster.model_validate(dumped) == load_cluster(cluster.model_dump()) == cluster


def test_a_typed_cluster_is_held_to_the_same_checks(load):
    parts = dict(load(WIRED))
    with pytest.raises(InputError, match="no leaf has g9"):
        Cluster(**{**parts, "nodes": "g[1-9]"})
    dumped = Cluster(**parts).model_dump(mode="json")
    dumped["fabric"]["switches"].pop()
    with pytest.raises(ValidationError, match="nothing joins a,b"):
        Cluster.model_validate(dumped)


def test_only_the_keyword_that_names_its_unit_takes_a_bare_speed():
    assert Degraded(nodes="g1", nic_speed_gbps=200).model_dump()["nic_speed"] == "200 Gb/s"
    with pytest.raises(ValidationError, match="needs a unit"):
        Degraded(nodes="g1", nic_speed=200)
