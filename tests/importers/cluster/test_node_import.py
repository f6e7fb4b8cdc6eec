from xml.etree import ElementTree

import pytest

import placer
from placer.emit.nccl import node_xml
from placer.fabric.node import Node
from tests.helpers.nodes import PROFILES, cluster_of
from tests.helpers.paths import SAMPLES, needs_samples
from tests.helpers.sites import GPUS, MATRIX, PORTS, VERBOSE_PORTS, XML, imported, says


def paths(cluster):
    node = Node(cluster)
    return [[node.path_type(gpu, nic).name for nic in node.nics] for gpu in node.gpus]


@pytest.mark.parametrize("texts", [[XML], [MATRIX, VERBOSE_PORTS, GPUS]], ids=["xml", "tools"])
def test_a_node_gives_its_compute_nics_paths_and_ids(tmp_path, texts):
    result = imported(tmp_path, *texts)
    host = result.cluster.profile.host
    assert result.mapping["profile"]["extends"] == "hgx-h200"
    assert paths(result.cluster) == [["PIX", "SYS"], ["SYS", "PXB"]]
    assert host.hcas == ("mlx5_1", "mlx5_2")
    assert host.gpu_bus_ids == ("0000:1b:00.0", "0000:9d:00.0")
    assert host.nic_bus_ids == ("0000:18:00.0", "0000:9a:00.0")


def test_hcas_are_not_stated_while_a_storage_nic_is_as_near_a_gpu(tmp_path):
    cluster = imported(tmp_path, MATRIX).cluster
    assert (cluster.profile.host.hcas, cluster.fabric.nics_per_node) == ((), 2)
    assert says(cluster.assumed, "mlx5_1 could be among them")
    assert imported(tmp_path, MATRIX, PORTS).cluster.profile.host.hcas == ("mlx5_1", "mlx5_2")


def test_twice_the_ports_do_not_double_the_assumed_bandwidth(tmp_path):
    ports = "".join(f"mlx5_{n} port 1 ==> rdma{n} (Up)\n" for n in range(16))
    fabric = imported(tmp_path, ports).cluster.fabric
    assert (fabric.kind, fabric.nics_per_node, fabric.nic_speed_gbps) == ("roce", 16, 200)


def test_gpus_without_nvlink_are_not_priced_with_it(tmp_path):
    cluster = imported(tmp_path, MATRIX.replace("NV18", "SYS")).cluster
    assert cluster.profile.nvlink.gb_per_s == 63


def test_a_file_from_a_job_on_part_of_a_node_does_not_shrink_the_node(tmp_path):
    result = imported(tmp_path, XML, "n1|p|idle|gpu:8")
    assert result.cluster.profile.gpus_per_node == 8
    assert says(result.warnings, "shows 2 of a node's 8 GPUs")


def test_a_profile_that_the_files_contradict_is_used_with_a_warning(tmp_path):
    result = imported(tmp_path, GPUS, profile="hgx-b200")
    assert result.mapping["profile"] == "hgx-b200"
    assert says(result.warnings, "NVIDIA H200", "--profile")


@pytest.mark.parametrize("profile", PROFILES)
def test_importing_the_emitted_xml_gives_the_same_node(tmp_path, profile):
    cluster = cluster_of(profile)
    again = imported(tmp_path, node_xml(cluster), profile=profile).cluster
    assert node_xml(again).partition("<system")[2] == node_xml(cluster).partition("<system")[2]
    assert again.profile.host.virtual == cluster.profile.host.virtual


def pairs(xml):
    """The bus IDs of each GPU and NIC below one top switch."""
    found = set()
    for switch in ElementTree.fromstring(xml.strip()).findall("cpu/pci"):
        classes = {pci.get("busid"): pci.get("class")[:4] for pci in switch.iter("pci")}
        gpus, nics = ([i for i in classes if classes[i] == kind] for kind in ("0x03", "0x02"))
        found |= {(gpu, nic) for gpu in gpus for nic in nics}
    return found


@needs_samples
@pytest.mark.parametrize(
    ("name", "family", "nics"),
    [
        ("aws-p4d-a100", "A100 SXM 40GB", 4),
        ("azure-ndv4-a100", "A100", 8),
        ("azure-ndv5-h100", "H100", 8),
        ("nebius-h100", "H100", 8),
        ("oci-a100", "A100", 8),
        ("oci-h100-full", "H100", 8),
    ],
)
def test_a_vendors_xml_comes_out_again_with_the_same_pairs(name, family, nics):
    path = SAMPLES / f"nccl-xml/{name}.xml"
    cluster = placer.import_cluster(path).cluster
    assert pairs(node_xml(cluster)) == pairs(path.read_text()) != set()
    assert family in cluster.profile.gpu.name and cluster.fabric.nics_per_node == nics


@needs_samples
@pytest.mark.parametrize(
    ("names", "numbers"),
    [
        (["topo-dgx-h200"], [0, 3, 4, 5, 6, 9, 10, 11]),
        (["topo-hgx-hopper-spaces", "ibdev2netdev-hgx-h100"], [0, 3, 4, 5, 6, 9, 10, 11]),
        (["topo-b200-mangled-paste"], [4, 7, 8, 9, 10, 13, 14, 15]),
        (["topo-dgx1-v100-old"], [0, 1, 2, 3]),
    ],
)
def test_real_matrices_give_the_compute_hcas_in_gpu_order(names, numbers):
    cluster = placer.import_cluster(SAMPLES / f"nvidia-smi/{name}.txt" for name in names).cluster
    assert cluster.profile.host.hcas == tuple(f"mlx5_{number}" for number in numbers)
