"""Which of an InfiniBand subnet's adapters are the compute rails of GPU nodes."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from placer.errors import InputError
from placer.importers.captures.ibnetdiscover import IbSwitch
from placer.importers.captures.names import natural
from placer.importers.cluster.notes import Notes
from placer.importers.cluster.tree import commonest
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


class Link(NamedTuple):
    switch: str
    device: str
    gbps: float


class Rails(NamedTuple):
    links: dict[str, list[Link]]
    """The compute links of each compute host."""
    unnamed: list[Link]
    """Of adapters at the compute speed whose host has not named them."""
    per_host: int
    gbps: float
    """Of a healthy link; 0 if the tool did not know the speed."""


def find_rails(
    subnet: Mapping[str, IbSwitch], listed: Collection[str], hcas: Sequence[str], notes: Notes
) -> Rails:
    """`listed` are Slurm's names for the nodes, and `hcas` a node's compute HCAs, if known."""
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
    gbps = commonest({speed: count * (speed or 1) for speed, count in speeds.items()})
    counts = Counter(sum(link.gbps == gbps for link in links) for links in hosts)
    return gbps, commonest({links: links * hosts for links, hosts in counts.items()})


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
