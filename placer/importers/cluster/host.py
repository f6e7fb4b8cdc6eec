"""What a node's own files change in the profile, and say of the fabric."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from placer.importers.cluster.board import (
    Board,
    ComputeNics,
    Device,
    Slot,
    compute_nics,
    nearest_gpu,
    with_ports,
)
from placer.importers.cluster.evidence import Evidence
from placer.importers.cluster.notes import Notes
from placer.spec.host import MAX_HCAS, PCIE_X16_GBPS
from placer.spec.profile import Profile

_EFA_GBPS = 100
_NVSWITCH_LINKS = 12
"""An A100 has that many; later GPUs have 18."""


@dataclass
class Inside:
    """One node, as all its files show it together."""

    board: Board
    nics: tuple[Device, ...] = ()
    """The compute NICs, in rail order."""
    certain: bool = True
    """Whether no other NIC could be one of them."""
    hcas: list[str] = field(default_factory=list)


def look_inside(evidence: Evidence, slurm_gpus: int | None, notes: Notes) -> Inside:
    boards = _whole_boards(evidence, slurm_gpus, notes)
    named = {hca for board in boards for nic in board.nics for hca in nic.hcas}
    if named and evidence.ports and named.isdisjoint(port.hca for port in evidence.ports):
        notes.warn(f"ibdev2netdev shows none of the HCAs in {boards[0].file}, and is left out")
    boards = [with_ports(board, evidence.ports) for board in boards or [Board("")]]
    # The XML says most, since it has bus IDs.
    board = max(boards, key=lambda board: (bool(board.nics), bool(board.bus_ids)))
    chosen = compute_nics(board)
    for other in boards:
        theirs = compute_nics(other) if other is not board else chosen
        if theirs.nics and _pairs(other, theirs) != _pairs(board, chosen):
            notes.warn(f"{other.file} pairs GPUs and NICs unlike {board.file}, which wins")
        elif theirs.nics and not theirs.rivals:
            chosen = chosen._replace(nics=tuple(map(_filled, chosen.nics, theirs.nics)))
        if board.has_nvlink is None:
            board = board._replace(has_nvlink=other.has_nvlink, nvlinks=other.nvlinks)
    if len(board.gpus) == len(evidence.gpus):
        pairs = zip(board.gpus, evidence.gpus, strict=True)
        board = board._replace(
            gpus=tuple(g._replace(bus_id=g.bus_id or o.bus_id) for g, o in pairs)
        )
    _tell_choice(board, chosen, notes)
    hcas = [hca for nic in chosen.nics for hca in nic.hcas]
    usable = (
        len({len(nic.hcas) for nic in chosen.nics}) == 1
        and len(set(hcas)) == len(hcas) <= MAX_HCAS
        and not (chosen.rivals or board.efa or chosen.nics[0].kind == "ethernet")
    )
    return Inside(board, chosen.nics, not chosen.rivals, hcas if usable else [])


def _whole_boards(evidence: Evidence, slurm_gpus: int | None, notes: Notes) -> list[Board]:
    """A job that holds part of a node sees only that part."""
    most = max(slurm_gpus or 1, len(evidence.gpus), *(len(b.gpus) for b in evidence.boards))
    for board in evidence.boards:
        if len(board.gpus) < most:
            shows = f"{len(board.gpus)} of a node's {most} GPUs" if board.gpus else "no GPU"
            notes.warn(f"{board.file} shows {shows}, so its PCIe tree is left out")
    return [board for board in evidence.boards if len(board.gpus) == most]


def _pairs(board: Board, chosen: ComputeNics) -> list[int]:
    return [nearest_gpu(nic, board.gpus) for nic in chosen.nics]


def _filled(nic: Device, same: Device) -> Device:
    return nic._replace(hcas=nic.hcas or same.hcas, kind=nic.kind or same.kind)


def _tell_choice(board: Board, chosen: ComputeNics, notes: Notes) -> None:
    taken = {(nic.slot, nic.bus_id, nic.hcas[:1]) for nic in chosen.nics}
    rest = [nic for nic in board.nics if (nic.slot, nic.bus_id, nic.hcas[:1]) not in taken]
    if chosen.rivals:
        notes.assume(
            "fabric.nics_per_node",
            f"A node was assumed to have {len(chosen.nics)} compute NICs. Their names are left "
            f"out, since {_named(chosen.rivals)} could be among them as well as "
            f"{_named(chosen.nics)}: import ibdev2netdev's output too, or write host.hcas.",
        )
    elif len(chosen.nics) < len(board.nics):
        notes.assume(
            "profile.host.hcas",
            f"By their place, kind or speed, {_named(rest)} were assumed to serve storage or "
            "management, and are left out.",
        )
    elif chosen.nics and not chosen.nics[0].slot:
        sentence = "All of ibdev2netdev's ports were assumed to be compute NICs, in rail order."
        notes.assume("profile.host.hcas", sentence)


def _named(nics: Sequence[Device]) -> str:
    names = [name for nic in nics for name in nic.hcas or filter(None, [nic.bus_id])]
    return ", ".join(names[:MAX_HCAS]) or f"{len(nics)} NICs"


def host_section(inside: Inside, base: Profile, notes: Notes) -> dict[str, Any]:
    """The keys of `host` that the files show."""
    board, nics = inside.board, inside.nics
    host: dict[str, Any] = {}
    if board.pcie_generation not in (None, base.host.pcie_generation):
        host["pcie_generation"] = board.pcie_generation
    if board.efa and not base.host.network_plugin:
        host["network_plugin"] = "aws-ofi-nccl"
    if board.virtual and not base.host.virtual:
        host["virtual"] = True
        notes.assume("profile.host.virtual", "The XML makes up switches, so a VM was assumed.")
    if board.gpus and nics and nics[0].slot:
        slots = _written([device.slot for device in board.gpus + nics])
        host |= {"gpu_slots": slots[: len(board.gpus)], "nic_slots": slots[len(board.gpus) :]}
        is_flat = not any("/" in slot for slot in slots)
        if is_flat and (board.nvlinks or 0) >= _NVSWITCH_LINKS and not base.host.grace:
            notes.warn(
                f"{board.file} shows no PCIe switch between GPUs and NICs. If the node is a VM, "
                "import the cloud vendor's topology XML instead: NCCL is slow without it"
            )
    for key, devices in (("gpu_bus_ids", board.gpus), ("nic_bus_ids", nics * inside.certain)):
        if devices and all(device.bus_id for device in devices):
            host[key] = [device.bus_id for device in devices]
    if inside.hcas:
        host["hcas"] = inside.hcas
    return host


def _written(slots: list[Slot]) -> list[str]:
    """Switches are numbered from 0 under each parent, and across the node at the top."""
    numbers: dict[Slot, dict[Slot, int]] = {}
    written = []
    for slot in slots:
        parts = [slot[0]]
        for depth in range(2, len(slot) + 1):
            siblings = numbers.setdefault(slot[: depth - 1] if depth > 2 else (), {})
            parts.append(f"sw{siblings.setdefault(slot[:depth], len(siblings))}")
        written.append("/".join(parts))
    return written


def nvlink_section(board: Board, base: Profile, notes: Notes) -> dict[str, Any]:
    if board.has_nvlink is False:
        gb_per_s = PCIE_X16_GBPS[board.pcie_generation or base.host.pcie_generation or 4] / 8
        sentence = f"The GPUs have no NVLink; PCIe's {gb_per_s:g} GB/s was assumed between them."
        notes.assume("profile.nvlink.gb_per_s", sentence)
        return {"gb_per_s": gb_per_s, "sharp": False}
    if board.has_nvlink and (board.nvlinks or 0) < _NVSWITCH_LINKS:
        notes.assume(
            "profile.extends",
            f"Some GPUs share only {board.nvlinks} NVLinks, but all were assumed to talk at the "
            f"profile's {base.nvlink.gb_per_s:g} GB/s; correct nvlink.gb_per_s.",
        )
    return {}


def nic_facts(inside: Inside, notes: Notes) -> dict[str, Any]:
    """The keys of `fabric` that a node shows, with the speed in Gb/s."""
    if not (nics := inside.nics):
        return {}
    facts: dict[str, Any] = {"nics_per_node": len(nics)}
    if nics[0].kind:
        facts["kind"] = nics[0].kind
    if speeds := [nic.port_gbps * nic.ports for nic in nics if nic.port_gbps]:
        facts["nic_speed"] = max(speeds, key=speeds.count)
        if len(set(speeds)) > 1:
            notes.warn(f"{inside.board.file}: the NICs differ in speed; the commonest counts")
    if inside.board.efa:
        facts["rail_optimized"] = False
    return facts


def likely_nic_gbps(inside: Inside, nics: int, base: Profile) -> float:
    """A NIC's speed where no file shows it. NICs beyond the profile's are ports that share it."""
    if inside.board.efa:
        return _EFA_GBPS
    return round(base.fabric.nic_speed_gbps * min(1, base.fabric.nics_per_node / nics), 1)
