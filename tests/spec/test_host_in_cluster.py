"""A profile's host, held against the cluster's fabric."""

import json

import pytest

from placer.errors import InputError
from placer.importers.files.cluster import load_cluster
from tests.helpers.nodes import DATA_SHEET, GPU_IDS, NIC_IDS, PROFILES, cluster_of, with_host


@pytest.mark.parametrize(
    ("key", "values", "message"),
    [
        ("hcas", ["a", "b"], "lists 2 names, but fabric.nics_per_node is 8"),
        ("nic_bus_ids", NIC_IDS[:4], "lists 4 NICs, but fabric.nics_per_node is 8"),
        ("nic_bus_ids", GPU_IDS, "0000:1b:00.0 is the bus ID of both a GPU and a NIC"),
    ],
)
def test_stated_devices_that_cannot_be_are_refused_at_their_line(tmp_path, key, values, message):
    path = tmp_path / "cluster.yaml"
    path.write_text(
        "nodes: 2\nprofile:\n  extends: hgx-h100\n  host:\n"
        f"    gpu_bus_ids: {json.dumps(GPU_IDS)}\n    {key}: {json.dumps(values)}\n"
    )
    with pytest.raises(InputError, match=f"cluster.yaml:6: profile.host.{key}: {message}"):
        load_cluster(path)


@pytest.mark.parametrize(
    "profile",
    [
        with_host(hcas=["a b"]),
        with_host(gpu_bus_ids=GPU_IDS[:2]),
        {"extends": "hgx-h100", "gpu": {"memory_mib": 80}},
        {"name": "no-gpu"},
    ],
)
def test_a_fault_in_a_mapping_blames_no_shipped_file(profile):
    with pytest.raises(InputError, match=r"^profile") as refused:
        cluster_of(profile)
    assert ".yaml" not in str(refused.value)


@pytest.mark.parametrize(
    ("profile", "fabric", "noted"),
    [
        *((name, {}, False) for name in PROFILES),
        ("hgx-h100", {"nic_speed": "800 Gb/s"}, True),
        ("hgx-h100", {"nic_speed": "800 Gb/s", "nics_per_node": 4}, True),
        ("hgx-h100", {"nics_per_node": 16}, True),
        ("hgx-a100", {"nic_speed": "400 Gb/s"}, True),
        ("gb200-nvl72", {"nics_per_node": 8}, False),
        (with_host(pcie_generation=6), {"nic_speed": "800 Gb/s"}, False),
        (DATA_SHEET, {"nic_speed": "800 Gb/s"}, False),
    ],
)
def test_nics_beyond_the_stated_pcie_are_noted_once(profile, fabric, noted):
    saved = cluster_of(profile, **fabric).model_dump(mode="json")
    assert sum("PCIe" in note for note in load_cluster(saved).assumed) == noted
