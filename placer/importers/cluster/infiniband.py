"""An InfiniBand subnet as a tree: the GPU nodes' rails, merged leaves and spines, and ratios."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from statistics import mode
from typing import NamedTuple

from placer.errors import InputError
from placer.importers.captures.capture import natural
from placer.importers.captures.infiniband import IbSwitch
from placer.importers.cluster.notes import Notes
from placer.importers.cluster.tree import Branch, bundles
from placer.spec.cluster import MAX_TIERS
from placer.spec.hostlist import summarize

_IN_A_SWITCH = re.compile(r"aggregation node", re.IGNORECASE)
_UNNAMED = re.compile(
    r"$|mt\d{4,5}\b|(mellanox|nvidia|qlogic|connectx\S*|localhost\S*|ubuntu|\(none\)|hca-\d+|mlx\d_\d+)"
    r"(\s|$)",
    re.IGNORECASE,
)
_SERVICE = re.compile(
    r"storage|lustre|weka|vast|ddn|gpfs|beegfs|ceph|ufm|login|mgmt|admin|master|bastion"
    r"|(?<![a-z])(store?|oss|mds|mgs|nfs|nsd|ess|head|bcm|gw|sm)(?![a-z])",
    re.IGNORECASE,
)

_TIER_NAMES = ("leaf", "spine", "core")


class Link(NamedTuple):
    switch: str
    device: str
    gbps: float


class Rails(NamedTuple):
    links: dict[str, list[Link]]
    """The compute links of each compute host."""
    unnamed: list[Link]
    """The links of adapters at the compute speed whose host has not named them."""
    per_host: int
    gbps: float
    """A healthy link's speed; 0 if the tool did not know it."""


def find_rails(
    subnet: Mapping[str, IbSwitch], listed: Collection[str], hcas: Sequence[str], notes: Notes
) -> Rails:
    """The compute links. `listed` are Slurm's nodes, and `hcas` a node's compute HCAs, if known."""
    hosts, unnamed = _adapters(subnet, listed)
    if not hosts:
        raise InputError(
            "no adapter in ibnetdiscover's output bears its host's name; start rdma-ndd on the "
            "nodes, or give Slurm's topology instead"
        )
    likely = [host for host in hosts if host in listed]
    likely = likely or [host for host in hosts if not _SERVICE.search(host)] or list(hosts)
    gbps, usual = _usual_links([hosts[host] for host in likely])
    per_host = len(hcas) if 0 < len(hcas) <= usual else 1 << usual.bit_length() - 1
    if usual - per_host > 2 and not hcas:
        per_host = usual
    stems = {_stem(host) for host in likely if 2 * len(hosts[host]) > per_host}
    compute = {host for host in hosts if host in listed or _stem(host) in stems}
    if per_host < usual:
        sentence = (
            f"Of a node's {usual} InfiniBand links, {per_host} were assumed to be for compute."
        )
        notes.assume("fabric.nics_per_node", sentence)
    links = _compute_links(hosts, compute, per_host, hcas)
    if others := [host for host in hosts if host not in links]:
        notes.leave_out(f"{summarize(others)}: by name or links, storage or management")
    if unnamed:
        notes.leave_out(f"{len(unnamed)} InfiniBand adapters that bear no host's name")
    return Rails(links, [link for link in unnamed if link.gbps == gbps], per_host, gbps)


def _adapters(
    subnet: Mapping[str, IbSwitch], listed: Collection[str]
) -> tuple[dict[str, list[Link]], list[Link]]:
    slurm_name = {_short(node): node for node in listed}
    hosts: dict[str, list[Link]] = {}
    unnamed = []
    for guid, switch in subnet.items():
        for cable in switch.cables:
            if not cable.peer.startswith("H-") or _IN_A_SWITCH.search(cable.description):
                continue
            if _UNNAMED.match(cable.description):
                unnamed.append(Link(guid, "", cable.gbps or 0))
                continue
            host, *device = cable.description.split(maxsplit=1)
            host = slurm_name.get(_short(host), host.partition(".")[0] or host)
            hosts.setdefault(host, []).append(Link(guid, "".join(device), cable.gbps or 0))
    return {host: hosts[host] for host in sorted(hosts, key=natural)}, unnamed


def _short(host: str) -> str:
    return host.partition(".")[0].lower()


def _stem(host: str) -> str:
    """What a series of hosts has in common."""
    return re.sub(r"\d+", "0", host)


def _usual_links(hosts: list[list[Link]]) -> tuple[float, int]:
    """The speed that carries most, and the count of such links that carries most."""
    speeds = Counter(link.gbps for links in hosts for link in links)
    gbps = max(speeds, key=lambda speed: speeds[speed] * (speed or 1))
    counts = Counter(sum(link.gbps == gbps for link in links) for links in hosts)
    return gbps, max(counts, key=lambda links: links * counts[links])


def _compute_links(
    hosts: Mapping[str, list[Link]], compute: set[str], per_host: int, hcas: Sequence[str]
) -> dict[str, list[Link]]:
    """A host's best links vote for their switches. The rest are for storage, and stay so on a
    host that has lost a rail."""
    servers = Counter(link.switch for h, own in hosts.items() if h not in compute for link in own)
    load = Counter(link.switch for host in compute for link in hosts[host])
    votes: Counter[str] = Counter()
    ranked = {}
    for host in (host for host in hosts if host in compute):
        ranked[host] = sorted(
            hosts[host],
            key=lambda link: (
                link.device not in hcas,
                -link.gbps,
                servers[link.switch],
                load[link.switch],
                natural(link.device),
            ),
        )
        votes.update(link.switch for link in ranked[host][:per_host])
    kept = {
        host: [link for link in links if 2 * votes[link.switch] >= load[link.switch]][:per_host]
        for host, links in ranked.items()
    }
    return {host: links for host, links in kept.items() if links}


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
    return mode(len({link.switch for link in links}) > 1 for links in rails.links.values())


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
        gbps = sum(down_gbps[switch] for switch in bundle.switches)
        groups.append(_Group(branch, bundle.switches, gbps))
    if stray:
        notes.warn(f"check the cables of {summarize(stray)}: a link goes to another rail or group")
    return groups


def _miscabled(links: Mapping[str, list[Link]], switches: list[str]) -> list[str]:
    """Hosts with a link outside their group, or a device on another leaf than most have it."""
    leaves = Counter((link.device, link.switch) for own in links.values() for link in own)
    most = {device: count for (device, _), count in reversed(leaves.most_common())}
    return [
        host
        for host, own in links.items()
        if any(
            link.switch not in switches or 2 * leaves[link.device, link.switch] < most[link.device]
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
