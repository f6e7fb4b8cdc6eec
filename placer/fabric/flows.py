"""Which positions in the node order talk to which, whatever nodes end up there."""

import functools
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from placer.spec.cluster import Fabric
from placer.spec.estimate import GroupName
from placer.spec.layout import CpComm, Layout
from placer.spec.model import Model
from placer.spec.ranks import Ints, rank_groups

Pattern = Literal["ring", "send-ring", "chain", "loop", "pairs"]
"""A collective's ring; a ring of sends; sends both ways, open or closed; every rank to all."""
_CP_PATTERNS: dict[CpComm, Pattern] = {"p2p": "send-ring", "a2a": "pairs", "allgather": "ring"}


@dataclass(frozen=True, eq=False)
class Flows:
    """The traffic of all groups of one kind. A flow is one ring's hop or one pair's sends."""

    ranks: int
    pattern: Pattern
    source: Ints
    target: Ints
    count: Ints
    off_rail: NDArray[np.bool_]
    """Flows between different rails with no NVLink relay, which must climb to a spine."""
    visit_group: Ints
    visit_position: Ints
    visit_ranks: Ints
    """These three list, for each group, the positions that it visits and its ranks there."""


def active_groups(model: Model, layout: Layout) -> list[GroupName]:
    """The kinds of group that have more than one rank."""
    groups: list[GroupName] = ["tp", "cp", "ep", "etp", "pp", "dp"]
    if model.tied_embeddings or model.mtp_layers:
        groups.append("embedding")
    if model.moe:
        groups.append("edp")
    return [group for group in groups if group_ranks(layout, group) > 1]


def group_ranks(layout: Layout, group: GroupName) -> int:
    if group == "dp":
        return layout.dp * layout.cp
    if group == "embedding":
        return min(layout.pp, 2)
    return int(getattr(layout, group))


def pattern_of(layout: Layout, group: GroupName) -> Pattern:
    if group == "pp":
        return "loop" if layout.vpp > 1 else "chain"
    if group == "cp":
        return _CP_PATTERNS[layout.cp_comm]
    return "pairs" if group == "ep" and layout.dispatcher != "allgather" else "ring"


def group_flows(layout: Layout, group: GroupName, gpus_per_node: int, fabric: Fabric) -> Flows:
    """Walk every group of this kind, and add up the flows between each pair of positions."""
    ranks, pattern = rank_groups(layout, group), pattern_of(layout, group)
    rails = min(fabric.nics_per_node, gpus_per_node) if fabric.rail_optimized else 1
    listed = ranks[np.argsort(ranks[:, 0])].astype(np.int32).tobytes()
    return _flows(listed, ranks.shape[1], pattern, gpus_per_node, rails)


@functools.lru_cache(maxsize=256)
def _flows(listed: bytes, size: int, pattern: Pattern, gpus_per_node: int, rails: int) -> Flows:
    """Layouts that differ in other degrees share one object, and so the bounds on it."""
    flat = np.frombuffer(listed, np.int32).astype(np.int64)
    starts = np.ones(len(flat), dtype=bool)
    starts[1:] = flat[1:] // gpus_per_node != flat[:-1] // gpus_per_node
    starts[::size] = True
    first = np.flatnonzero(starts)
    owner, position = first // size, flat[first] // gpus_per_node
    members = np.diff(first, append=len(flat))

    out, into = _hops(owner, pattern)
    count = members[out] * members[into] if pattern == "pairs" else np.ones_like(out)
    rail = flat[first] % gpus_per_node * rails // gpus_per_node
    # With a second rank on either host, NCCL relays over NVLink to the right rail (PXN).
    off_rail = (members[out] == 1) & (members[into] == 1) & (rail[out] != rail[into])

    positions = int(position.max()) + 1
    keys, merged = np.unique(
        (position[out] * positions + position[into]) * 2 + off_rail, return_inverse=True
    )
    count = np.bincount(merged, weights=count, minlength=len(keys)).astype(np.int64)
    source, target = np.divmod(keys // 2, positions)
    if pattern not in ("ring", "pairs"):
        # A send uses one rail's uplinks, however idle the other rails are. None is idle on a node
        # whose GPUs all send, even if to two nodes.
        senders = np.bincount(position[np.unique(out)], minlength=positions)
        count = np.where(senders[source] == gpus_per_node, count, -(-count // rails) * rails)
    return Flows(size, pattern, source, target, count, keys % 2 == 1, owner, position, members)


def _hops(owner: Ints, pattern: Pattern) -> tuple[Ints, Ints]:
    """Pairs of visits, both of one group, between which data flows."""
    visits = np.bincount(owner)
    length, start = visits[owner], (np.cumsum(visits) - visits)[owner]
    visit = np.arange(len(owner), dtype=np.int64)
    outs, intos = [visit[:0]], [visit[:0]]
    for shift in range(1, int(visits.max()) if pattern == "pairs" else 2):
        ahead = visit - start + shift
        keep = ahead < length if pattern == "chain" else length > shift
        outs.append(visit[keep])
        intos.append((start + ahead % length)[keep])
    out, into = np.concatenate(outs), np.concatenate(intos)
    if pattern in ("chain", "loop"):
        return np.concatenate([out, into]), np.concatenate([into, out])
    return out, into
