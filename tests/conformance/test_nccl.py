"""Real NCCL reads the emitted topology file, under the emitted environment."""

import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from placer.emit.nccl import cluster_env, known_devices, node_xml
from placer.fabric.node import Node
from placer.spec.launch import Launch
from tests.helpers.nodes import AWKWARD_TEXT, DATA_SHEET, PROFILES, cluster_of, sourced, with_host
from tests.helpers.paths import ROOT

# NCCL plans in steps of 12 GB/s for each 100 Gb/s of line rate.
PLANNED_GB_PER_S_PER_GBPS = 0.12


def nic_ids(xml):
    pcis = ElementTree.fromstring(xml).iter("pci")
    return sorted(pci.get("busid") for pci in pcis if pci.get("class").startswith("0x02"))


@pytest.fixture
def nccl(tmp_path):
    def check(cluster, *flags, xml=None, unset=None):
        xml = xml or node_xml(cluster)
        (tmp_path / "nccl_topo.xml").write_text(xml)
        (tmp_path / "nccl.env").write_text(cluster_env(cluster, Launch()))
        env = {name: value for name, value in os.environ.items() if not name.startswith("NCCL_")}
        env |= {name: os.environ[name] for name in {"NCCL_CHECK_CACHE"} & os.environ.keys()}
        env |= sourced(tmp_path / "nccl.env")
        env.pop(unset, None)
        devices = known_devices(cluster)
        named = zip(devices.hcas.values, devices.nic_bus_ids.values, strict=False)
        command = [
            *(sys.executable, "-m", "tools.nccl_check", tmp_path / "nccl_topo.xml", "--strict"),
            f"--sm={cluster.profile.gpu.compute_capability}",
            f"--nic-gbps={cluster.fabric.nic_speed_gbps:.0f}",
            *(f"--nic={name}={bus_id}" for name, bus_id in named),
            *flags,
        ]
        result = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
        assert result.stdout, result.stderr
        assert result.returncode in (0, 1), result.stdout + result.stderr
        return json.loads(result.stdout)

    return check


def assert_full_bandwidth(verdict, cluster):
    fabric = cluster.fabric
    assert verdict["accepted"], verdict["error"]
    assert verdict["ring"]["nics_used"] == fabric.nics_per_node
    assert verdict["ring"]["total_bandwidth"] == pytest.approx(
        PLANNED_GB_PER_S_PER_GBPS * fabric.nics_per_node * fabric.nic_speed_gbps
    )


@pytest.mark.parametrize("profile", [*PROFILES, pytest.param(DATA_SHEET, id="data-sheet")])
def test_every_gpu_is_on_its_own_rail_with_gpudirect_at_full_bandwidth(nccl, profile):
    cluster = cluster_of(profile)
    verdict, node = nccl(cluster), Node(cluster)
    assert_full_bandwidth(verdict, cluster)
    rails, each = nic_ids(node_xml(cluster)), len(node.nics) // len(node.gpus)
    for gpu, seen in zip(node.gpus, verdict["gpus"], strict=True):
        nic = seen["nearest_nic"]
        assert nic["gdr"]
        assert rails.index(nic["busid"]) // each == gpu.number
        assert nic["path"] == node.nearest_nic_path(gpu).name


@pytest.mark.parametrize(("gpus", "nics"), [(8, 1), (8, 4), (4, 4), (4, 2)])
def test_other_counts_keep_gpudirect_and_every_nic(nccl, gpus, nics):
    cluster = cluster_of({"extends": "dgx-h100", "gpus_per_node": gpus}, nics_per_node=nics)
    assert_full_bandwidth(nccl(cluster), cluster)


@pytest.mark.parametrize(("nic_slots", "nics"), [(["numa0", "numa1"], 2), (["numa0"], 1)])
def test_the_gdr_level_restores_what_nccls_default_loses(nccl, nic_slots, nics):
    cluster = cluster_of(with_host(nic_slots=nic_slots), nics_per_node=nics)
    assert nccl(cluster)["accepted"]
    assert "no GPUDirect RDMA" in nccl(cluster, unset="NCCL_NET_GDR_LEVEL")["error"]


def test_the_hca_list_keeps_nccl_off_a_storage_port(nccl):
    cluster = cluster_of("dgx-h100")
    storage = '<pci busid="0000:29:00.0" class="0x020700"/></cpu>'
    xml = node_xml(cluster).replace("</cpu>", storage, 1)
    for unset, used in ((None, False), ("NCCL_IB_HCA", True)):
        verdict = nccl(cluster, "--nic=mlx5_1=0000:29:00.0", xml=xml, unset=unset)
        assert ("mlx5_1" in [nic["name"] for nic in verdict["nics"]]) == used


def test_nccls_parser_takes_any_name_in_the_comment(nccl):
    cluster = cluster_of({"extends": "hgx-h100", "name": " ".join(AWKWARD_TEXT)})
    assert_full_bandwidth(nccl(cluster), cluster)


@pytest.mark.parametrize(
    ("old", "new", "stage"),
    [
        ("<system", '<?xml version="1.0"?>\n<system', "parse"),
        ("32.0 GT/s PCIe", "32.0 GT/s", "strict"),
        ("0000:1b:00.0", "00000000:1B:00.0", "match"),
    ],
)
def test_the_check_rejects_a_spoiled_file(nccl, old, new, stage):
    cluster = cluster_of("dgx-h100")
    verdict = nccl(cluster, xml=node_xml(cluster).replace(old, new))
    assert (verdict["accepted"], verdict["stage"]) == (False, stage)
