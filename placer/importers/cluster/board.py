"""One node's devices in the slots of a profile's `host`, from either file that shows them."""

import re
from collections import Counter
from itertools import combinations
from typing import NamedTuple

from placer.importers.captures.gpu_matrix import GpuMatrix
from placer.importers.captures.nccl_xml import NcclTopology, Net, PciDevice
from placer.spec.host import MADE_UP_DOMAIN, MAX_SWITCH_DEPTH
from placer.spec.profile import FabricKind

_AMAZON = "1d0f"
_SOCKETS = re.compile(r"eth\d|en[opsx]|bond\d|ib\d")
"""NCCL names a port after its IP interface only where it has no RDMA."""

Slot = tuple[str, ...]
"""The NUMA node, then each PCIe switch on the way down."""


class Device(NamedTuple):
    """A GPU or a NIC. What the files do not show is None or empty."""

    slot: Slot = ()
    bus_id: str | None = None
    hcas: tuple[str, ...] = ()
    port_gbps: float | None = None
    ports: int = 1
    kind: FabricKind | None = None
    down: bool = False


class Board(NamedTuple):
    file: str
    gpus: tuple[Device, ...] = ()
    nics: tuple[Device, ...] = ()
    """Storage and management too."""
    nvlinks: int | None = None
    """The fewest between two GPUs, or from a GPU to the NVSwitches."""
    has_nvlink: bool | None = None
    gpu_device_id: str = ""
    compute_capability: int | None = None
    pcie_generation: int | None = None
    bus_ids: frozenset[str] = frozenset()
    """Also of devices of no stated class."""
    arm: bool = False
    efa: bool = False
    virtual: bool = False


def board_of_matrix(matrix: GpuMatrix, file: str) -> Board:
    slots = _slots(matrix)
    links = [matrix.nvlinks(gpu, other) for gpu, other in combinations(matrix.gpus, 2)]
    return Board(
        file,
        gpus=tuple(Device(slots[gpu]) for gpu in matrix.gpus),
        nics=tuple(
            Device(slots[nic], hcas=(matrix.hcas[nic],) if nic in matrix.hcas else ())
            for nic in matrix.nics
        ),
        nvlinks=min(links, default=None),
        has_nvlink=any(links) if links else None,
    )


def _slots(matrix: GpuMatrix) -> dict[str, Slot]:
    """The smallest PCIe tree that has the matrix's paths."""
    switch = _joined(matrix, ("PIX", "PXB"))
    inner = _joined(matrix, ("PIX",))
    domain = _joined(matrix, ("PIX", "PXB", "PHB", "NODE", "C2C"))
    numa = {domain[gpu]: matrix.numa[gpu] for gpu in matrix.numa}
    # NVLink hides the PCIe path between two GPUs, so two domains may be one NUMA node.
    for device in domain.values():
        numa.setdefault(device, max(numa.values(), default=-1) + 1)
    slots = {}
    for device, first in switch.items():
        beside = [other for other in switch if switch[other] == first]
        slot: Slot = (f"numa{numa[domain[device]]}",)
        if len(beside) > 1:
            slot += (first,)
        if len({inner[other] for other in beside}) > 1:
            slot += (inner[device],)
        slots[device] = slot
    return slots


def _joined(matrix: GpuMatrix, paths: tuple[str, ...]) -> dict[str, str]:
    """For each device, the first of those that it reaches over such paths."""
    devices, first = matrix.gpus + matrix.nics, dict[str, str]()
    for start in devices:
        reached = [] if start in first else [start]
        first.setdefault(start, start)
        for device in reached:
            near = [d for d in devices if d not in first and matrix.paths.get((device, d)) in paths]
            first |= dict.fromkeys(near, start)
            reached += near
    return first


def board_of_xml(topology: NcclTopology, file: str) -> Board:
    gpus = sorted((d for d in topology.devices if d.is_gpu), key=lambda gpu: gpu.bus_id or "")
    if all(gpu.index is not None for gpu in gpus):
        gpus.sort(key=lambda gpu: gpu.index or 0)
    nics = [device for device in topology.devices if device.is_nic and not device.is_gpu]
    links = [gpu.nvlinks for gpu in gpus if gpu.nvlinks is not None]
    bus_ids = frozenset(device.bus_id for device in topology.devices if device.bus_id)
    generations = Counter(gpu.pcie_generation for gpu in gpus)
    return Board(
        file,
        gpus=tuple(Device(_slot(gpu), _real(gpu.bus_id)) for gpu in gpus),
        nics=tuple(card for nic in nics for card in _cards(nic)),
        nvlinks=min(links, default=None),
        has_nvlink=any(links) if len(links) > 1 else None,
        gpu_device_id=gpus[0].device if gpus else "",
        compute_capability=gpus[0].compute_capability if gpus else None,
        # A Grace GPU's own PCIe link is only for control.
        pcie_generation=generations.most_common(1)[0][0] if gpus and not topology.arm else None,
        bus_ids=bus_ids,
        arm=topology.arm,
        efa=any(nic.vendor == _AMAZON and nic.device.startswith("efa") for nic in nics),
        # Cloud vendors make up switches. So does placer, but it writes no affinity.
        virtual=topology.has_affinity and not all(map(_real, bus_ids)),
    )


def _slot(device: PciDevice) -> Slot:
    return f"numa{device.numa}", *device.switches[:MAX_SWITCH_DEPTH]


def _real(bus_id: str | None) -> str | None:
    return None if bus_id is None or bus_id.startswith(f"{MADE_UP_DOMAIN}:") else bus_id


def _cards(nic: PciDevice) -> list[Device]:
    """In a virtual machine, NCCL may hang several cards on one host bridge."""
    kinds: dict[str, FabricKind] = {"0207": "infiniband", "0200": "roce"}
    kind = kinds.get(nic.pci_class[:4])
    bus_id = _real(nic.bus_id) if nic.pci_class[:2] in ("02", "") else None
    # NCCL lists ports that it has fused, as in mlx5_0+mlx5_1, beside the ports themselves.
    nets = [net for net in nic.nets if "+" not in net.name] or nic.nets
    cards: dict[str | None, list[Net]] = {}
    for net in nets:
        cards.setdefault(None if bus_id else net.guid, []).append(net)
    return [
        Device(
            _slot(nic),
            bus_id,
            hcas=tuple(name for net in ports for name in net.name.split("+") if name),
            port_gbps=min((net.gbps for net in ports if net.gbps), default=None),
            ports=len(ports),
            kind="ethernet" if _SOCKETS.match(ports[0].name) else kind,
        )
        for ports in cards.values()
    ] or [Device(_slot(nic), bus_id, kind=kind)]
