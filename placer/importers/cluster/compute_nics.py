"""Tell a node's compute NICs from those for storage and management."""

from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from placer.importers.captures.ibdev2netdev import RdmaPort
from placer.importers.captures.names import natural
from placer.importers.cluster.board import Board, Device, Slot
from placer.spec.profile import FabricKind


class ComputeNics(NamedTuple):
    nics: tuple[Device, ...]
    """In rail order."""
    rivals: tuple[Device, ...] = ()
    """Those that might as well have been chosen."""


def with_ports(board: Board, ports: Sequence[RdmaPort]) -> Board:
    """The board's NICs, with what ibdev2netdev adds. A board that has none gets its ports."""
    nics = board.nics or tuple(Device(hcas=(port.hca,)) for port in ports)
    known = []
    for nic in nics:
        own = [p for p in ports if p.hca in nic.hcas or (p.bus_id and p.bus_id == nic.bus_id)]
        if own:
            kind: FabricKind = "infiniband" if own[0].infiniband else "roce"
            nic = nic._replace(
                bus_id=nic.bus_id or own[0].bus_id,
                hcas=nic.hcas or (own[0].hca,),
                kind=nic.kind if own[0].infiniband is None else kind,
                down=all(port.down for port in own),
            )
        known.append(nic)
    return board._replace(nics=tuple(known))


def compute_nics(board: Board) -> ComputeNics:
    """Those beside GPUs, of the commonest kind, the fastest there, and as many for each GPU."""
    nics = [nic for nic in board.nics if not nic.down] or list(board.nics)
    nics = [nic for nic in nics if nic.kind != "ethernet"] or nics
    gpus_at = Counter(gpu.slot[:2] for gpu in board.gpus if len(gpu.slot) > 1)
    beside = [nic for nic in nics if nic.slot[:2] in gpus_at]
    groups: dict[Slot, list[Device]] = {}
    for nic in _of_main_kind(beside or nics, by_switch=bool(beside)):
        groups.setdefault(nic.slot[:2] if beside else (), []).append(nic)
    groups = {at: sorted(_fastest(group), key=_name_order) for at, group in groups.items()}
    shares = Counter(len(group) / max(gpus_at[at], 1) for at, group in groups.items())
    share = min(shares, key=lambda share: (-shares[share], share), default=0)
    chosen, rivals = [], []
    for at, group in groups.items():
        count = max(1, round(share * gpus_at[at])) if beside else _whole_rails(len(group), board)
        chosen += group[:count]
        rivals += group[count:]
    chosen.sort(key=lambda nic: (nearest_gpu(nic, board.gpus), _name_order(nic)))
    return ComputeNics(tuple(chosen), tuple(rivals))


def nearest_gpu(nic: Device, gpus: Sequence[Device]) -> int:
    """The first of those that share most of the NIC's slot."""
    shared = [
        len(list(takewhile(lambda pair: pair[0] == pair[1], zip(nic.slot, gpu.slot, strict=False))))
        for gpu in gpus
    ]
    return shared.index(max(shared)) if shared else 0


def _of_main_kind(nics: list[Device], by_switch: bool) -> list[Device]:
    """The kind that most GPU switches have, or else most NICs are. InfiniBand wins a tie."""
    places = {(nic.kind, nic.slot[:2] if by_switch else n) for n, nic in enumerate(nics)}
    counts = Counter(kind for kind, _ in places)
    main = max(
        counts, key=lambda kind: (counts[kind], kind == "infiniband", kind or ""), default=""
    )
    return [nic for nic in nics if nic.kind == main]


def _fastest(nics: list[Device]) -> list[Device]:
    """Those of the port speed that carries most."""
    carried: dict[float | None, float] = {}
    for nic in nics:
        carried[nic.port_gbps] = carried.get(nic.port_gbps, 0) + (nic.port_gbps or 0) * nic.ports
    best = max(carried, key=lambda gbps: (carried[gbps], gbps or 0))
    return [nic for nic in nics if nic.port_gbps == best]


def _whole_rails(nics: int, board: Board) -> int:
    """Compute NICs come in a power of two, or as many for each GPU."""
    return nics if board.gpus and nics % len(board.gpus) == 0 else 1 << nics.bit_length() - 1


def _name_order(nic: Device) -> tuple[list[str | int], str]:
    return natural("".join(nic.hcas[:1])), nic.bus_id or ""
