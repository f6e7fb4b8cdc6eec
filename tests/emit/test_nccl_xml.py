from xml.etree import ElementTree

import pytest

from placer.emit.nccl import node_xml
from tests.helpers.nodes import AWKWARD_TEXT, GPU_IDS, NIC_IDS, PROFILES, cluster_of, with_host
from tests.helpers.paths import SAMPLES, needs_samples


def bus_ids(text, class_prefix):
    pcis = ElementTree.fromstring(text).iter("pci")
    return [pci.get("busid") for pci in pcis if pci.get("class").startswith(class_prefix)]


def device_ids(text):
    return bus_ids(text, "0x03") + bus_ids(text, "0x02")


def by_switch(text):
    return {
        (cpu.get("numaid"), *(device.get("busid") for device in switch))
        for cpu in ElementTree.fromstring(text.strip())
        for switch in cpu
    }


@pytest.mark.parametrize("name", PROFILES)
def test_each_device_appears_once_and_detection_is_not_overridden(name):
    cluster = cluster_of(name)
    text = node_xml(cluster)
    assert {part.tag for part in ElementTree.fromstring(text).iter()} == {"system", "cpu", "pci"}
    assert len(bus_ids(text, "0x03")) == cluster.profile.gpus_per_node
    assert len(bus_ids(text, "0x02")) == cluster.fabric.nics_per_node
    assert len(set(bus_ids(text, "0x"))) == len(bus_ids(text, "0x"))


@pytest.mark.parametrize(
    ("profile", "fabric"),
    [
        ("hgx-h100", {}),
        ("gb300-nvl72", {}),
        ("dgx-h100", {"nics_per_node": 4}),
        ("dgx-h100", {"kind": "ethernet"}),
        ({"extends": "dgx-h100", "gpus_per_node": 4}, {}),
        (with_host(gpu_bus_ids=GPU_IDS), {}),
    ],
)
def test_unless_every_id_is_known_all_are_labelled_placeholders(profile, fabric):
    text = node_xml(cluster_of(profile, **fabric))
    assert {bus_id[:5] for bus_id in device_ids(text)} == {"ffff:"}
    assert "PLACEHOLDERS" in text
    assert "NCCL_TOPO_DUMP_FILE" in text


def test_a_products_ids_come_with_its_name():
    text = node_xml(cluster_of("dgx-h100"))
    assert tuple(device_ids(text)[::8]) == ("0000:1b:00.0", "0000:18:00.0")
    assert "NVIDIA DGX H100" in text
    assert "placeholder" not in text.lower()


def test_stated_ids_win_and_pair_as_their_slots_say():
    crossed = [f"numa{gpu // 4}/sw{gpu}" for gpu in range(7, -1, -1)]
    profile = with_host(
        "azure-nd-h100-v5", gpu_bus_ids=GPU_IDS, nic_bus_ids=NIC_IDS, nic_slots=crossed
    )
    assert by_switch(node_xml(cluster_of(profile))) == {
        (str(gpu // 4), GPU_IDS[gpu], NIC_IDS[7 - gpu]) for gpu in range(8)
    }


@pytest.mark.parametrize("name", AWKWARD_TEXT)
def test_a_name_stays_inside_its_comment(name):
    text = node_xml(cluster_of(with_host("dgx-h100", product={"name": name}) | {"name": name}))
    assert text.partition("-->")[2] == node_xml(cluster_of("dgx-h100")).partition("-->")[2]
    assert len(device_ids(text)) == 16


@needs_samples
def test_the_azure_tree_is_azures_own():
    theirs = (SAMPLES / "nccl-xml/azure-ndv5-h100.xml").read_text()
    assert by_switch(node_xml(cluster_of("azure-nd-h100-v5"))) == by_switch(theirs)


@needs_samples
def test_the_p5_nics_are_grouped_as_in_awss_own_file():
    theirs = (SAMPLES / "nccl-xml/aws-p5-partial.xml").read_text()
    ours = by_switch(node_xml(cluster_of("aws-p5")))
    assert {(numa, *nics) for numa, _gpu, *nics in ours} == by_switch(theirs)
