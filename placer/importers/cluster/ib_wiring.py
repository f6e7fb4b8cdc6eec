"""An InfiniBand subnet as a tree: rail leaves and parallel spines merged, with their ratios."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from placer.importers.captures.ibnetdiscover import IbSwitch
from placer.importers.captures.names import natural
from placer.importers.cluster.ib_hosts import Link, Rails
from placer.importers.cluster.notes import Notes
from placer.importers.cluster.tree import Branch, bundles, commonest
from placer.spec.cluster import MAX_TIERS
from placer.spec.hostlist import summarize

_TIER_NAMES = ("leaf", "spine", "core")


class _Group(NamedTuple):
    branch: Branch
    switches: list[str]
    down_gbps: float


def ib_roots(subnet: Mapping[str, IbSwitch], rails: Rails, notes: Notes) -> list[Branch]:
    groups = _leaves(subnet, rails, notes)
    roots: list[Branch] = []
    taken: set[str] = set()
    for tier in range(1, MAX_TIERS - 1):
        taken.update(switch for group in groups for switch in group.switches)
        uplinks = _uplinks(subnet, groups, taken, rails.gbps)
        for group, cables in zip(groups, uplinks, strict=True):
            if (up_gbps := sum(cables.values())) and (tier == 1 or len(groups) > 1):
                ratio = round(group.down_gbps / up_gbps, 2)
                group.branch.oversubscription = min(max(ratio, 1.0), 1000.0)
                if rails.gbps:
                    group.branch.comment += f"; {group.down_gbps:g} Gb/s down, {up_gbps:g} up"
        above = [{s: gbps for s, gbps in cables.items() if s not in taken} for cables in uplinks]
        joined = [index for index, cables in enumerate(above) if cables and len(groups) > 1]
        roots += [group.branch for index, group in enumerate(groups) if index not in set(joined)]
        higher = []
        for number, bundle in enumerate(bundles([tuple(sorted(above[i])) for i in joined]), 1):
            members = [joined[position] for position in bundle.members]
            branch = _branch(subnet, tier, number, bundle.switches)
            branch.children = [groups[index].branch for index in members]
            down_gbps = sum(sum(above[index].values()) for index in members)
            higher.append(_Group(branch, bundle.switches, down_gbps))
        if not (groups := higher):
            break
    return roots + [group.branch for group in groups]


def is_rail_optimized(rails: Rails) -> bool:
    """Whether a node's NICs usually go to different leaves."""
    spread = Counter(len({link.switch for link in links}) > 1 for links in rails.links.values())
    return commonest(spread)


def _leaves(subnet: Mapping[str, IbSwitch], rails: Rails, notes: Notes) -> list[_Group]:
    hosts = list(rails.links)
    down_gbps: dict[str, float] = {}
    for link in (*rails.unnamed, *(link for links in rails.links.values() for link in links)):
        down_gbps[link.switch] = down_gbps.get(link.switch, 0) + (link.gbps or rails.gbps or 1)
    cabling = [tuple(sorted({link.switch for link in rails.links[host]})) for host in hosts]
    groups, stray = [], []
    for number, bundle in enumerate(bundles(cabling), start=1):
        branch = _branch(subnet, 0, number, bundle.switches)
        branch.nodes = [hosts[position] for position in bundle.members]
        stray += _miscabled({host: rails.links[host] for host in branch.nodes}, bundle.switches)
        groups.append(
            _Group(branch, bundle.switches, sum(map(down_gbps.__getitem__, bundle.switches)))
        )
    if stray:
        notes.warn(f"check the cables of {summarize(stray)}: a link goes to another rail or group")
    return groups


def _miscabled(links: Mapping[str, list[Link]], switches: list[str]) -> list[str]:
    """Hosts with a link outside their group, or a device on another leaf than most have it."""
    leaves: dict[str, Counter[str]] = {}
    for link in (link for own in links.values() for link in own):
        leaves.setdefault(link.device, Counter())[link.switch] += 1
    return [
        host
        for host, own in links.items()
        if any(
            link.switch not in switches
            or 2 * leaves[link.device][link.switch] < max(leaves[link.device].values())
            for link in own
        )
    ]


def _uplinks(
    subnet: Mapping[str, IbSwitch], groups: list[_Group], taken: set[str], usual_gbps: float
) -> list[dict[str, float]]:
    """For each group, the Gb/s to each switch that leads on to other groups."""
    group_of = {switch: index for index, group in enumerate(groups) for switch in group.switches}
    uplinks: list[dict[str, float]] = [{} for _ in groups]
    for switch, index in group_of.items():
        for cable in subnet[switch].cables:
            sideways = group_of.get(cable.peer, index) != index
            if cable.peer in subnet and (sideways or cable.peer not in taken):
                gbps = cable.gbps or usual_gbps or 1
                uplinks[index][cable.peer] = uplinks[index].get(cable.peer, 0) + gbps
    if len(groups) == 1:
        return uplinks
    # A storage leaf hangs on one group's spines, and leads nowhere.
    served = Counter(peer for cables in uplinks for peer in cables)
    useful = {
        peer
        for peer, count in served.items()
        if count > 1
        or peer in group_of
        or any(cable.peer in subnet and cable.peer not in taken for cable in subnet[peer].cables)
    }
    return [{peer: gbps for peer, gbps in cables.items() if peer in useful} for cables in uplinks]


def _branch(subnet: Mapping[str, IbSwitch], tier: int, number: int, switches: list[str]) -> Branch:
    # A managed switch describes itself as MF0;NAME:MODEL/U1.
    names = sorted(
        (re.sub(r"^MF\d;([^:]+):.*", r"\1", subnet[guid].description) for guid in switches),
        key=natural,
    )
    kind = _TIER_NAMES[tier] if tier < len(_TIER_NAMES) else f"tier{tier + 1}-"
    return Branch(f"{kind}{number}", comment=f"stands for {summarize(names)}")
