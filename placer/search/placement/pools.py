"""The nodes that a job may take, by grade of NIC, and the switch tree above them."""

import itertools
from collections import Counter
from collections.abc import Callable
from functools import cached_property

import numpy as np

from placer.fabric.network import Network, Nics
from placer.spec.ranks import Ints


def split_by(items: Ints, keys: Ints) -> list[Ints]:
    """The items of each key, least key first, each in the order given."""
    order = np.argsort(keys, kind="stable")
    return np.split(items[order], np.flatnonzero(np.diff(keys[order])) + 1)


class Pool:
    """Nodes whose NICs are at least `nics`."""

    def __init__(self, network: Network, nodes: Ints, nics: Nics) -> None:
        self.network, self.nodes, self.nics = network, nodes, nics
        self.free: list[int] = np.bincount(
            network.leaf[nodes], minlength=len(network.switches)
        ).tolist()
        """The pool's nodes under each switch."""
        for switch in range(len(self.free) - 1, 0, -1):
            self.free[network.parent[switch]] += self.free[switch]
        self._kinds: dict[int, SwitchKinds] = {}

    @cached_property
    def bins(self) -> list[Ints]:
        """Sets of nodes that are alike to every flow: one leaf, and one rack where there are racks.
        Each keeps the listed order."""
        network = self.network
        key = network.leaf[self.nodes]
        if network.has_racks:
            key = key * len(network.domain) + network.domain[self.nodes]
        return split_by(self.nodes, key)

    @cached_property
    def racks(self) -> list[Ints]:
        """The pool's nodes by NVLink domain."""
        nodes = np.concatenate(self.bins)
        return split_by(nodes, self.network.domain[nodes])

    @cached_property
    def racks_by_switch(self) -> list[Ints]:
        """The racks, with one switch's together, and the switches with the most nodes first."""
        paths = self.network.above.T[self.network.leaf].tolist()
        return sorted(self.racks, key=lambda rack: [(-self.free[s], s) for s in paths[rack[0]]])

    @cached_property
    def racks_within_leaves(self) -> bool:
        return not self.network.has_racks or len(self.bins) == len(self.racks)

    @cached_property
    def spans_pods(self) -> bool:
        """Whether its leaves hang from more than one switch."""
        return len({self.network.parent[self.network.leaf[nodes[0]]] for nodes in self.bins}) > 1

    def switch_kinds(self, segment_nodes: int) -> "SwitchKinds":
        """The switch tree, with each bin's whole segments as its cells."""
        if segment_nodes not in self._kinds:
            cells = np.zeros(len(self.free), dtype=np.int64)
            for nodes in self.bins:
                cells[self.network.leaf[nodes[0]]] += len(nodes) // segment_nodes
            self._kinds[segment_nodes] = SwitchKinds(self.network, cells)
        return self._kinds[segment_nodes]

    def holds(self, positions: int, segment_nodes: int) -> bool:
        if segment_nodes == 1:
            return len(self.nodes) >= positions
        return sum(len(rack) // segment_nodes for rack in self.racks) * segment_nodes >= positions


class SwitchKinds:
    """The switch tree with like switches counted once, so that bounds do not grow with the
    cluster. Kinds are numbered from the lowest tier up, so the root is last."""

    def __init__(self, network: Network, leaf_cells: Ints) -> None:
        """`leaf_cells` has, for each switch that is a leaf, the cells free under it."""
        self.network, free = network, leaf_cells.tolist()
        self.switches: list[int] = []
        """One switch of each kind."""
        kinds: dict[object, int] = {}
        kind_of: dict[int, int] = {}
        children = []
        for switch in np.argsort(network.tier, kind="stable").tolist():
            below = sorted(Counter(kind_of[child] for child in network.children[switch]).items())
            free[switch] += sum(free[child] for child in network.children[switch])
            above = network.tier[network.parent[switch]] if switch else None
            key = (network.uplink_ports[switch], above, free[switch], tuple(below))
            kind_of[switch] = kinds.setdefault(key, len(kinds))
            if len(kinds) > len(self.switches):
                self.switches.append(switch)
                children.append(below)
        self.free: Ints = np.array(free)[self.switches]
        self.parent_tier: Ints = network.tier[np.array(network.parent)[self.switches]]
        tiers = network.tier[self.switches]
        edges = [0, *(np.flatnonzero(np.diff(tiers)) + 1).tolist(), len(tiers)]
        self.count: Ints = np.bincount(list(kind_of.values()))
        """The switches of each kind."""
        self.tiers = [slice(*ends) for ends in itertools.pairwise(edges)]
        self._children = np.zeros((len(tiers) - edges[1], len(tiers)))
        for row, below in enumerate(children[edges[1] :]):
            for kind, count in below:
                self._children[row, kind] = count

    def held(self, most: Callable[[slice, Ints], Ints], cases: int) -> Ints:
        """The cells under the root in each of several cases. Every other switch holds at most
        `most(kinds, offered)`, which has a row for each kind and a column for each case."""
        held = np.zeros((len(self.free), cases))
        leaves, offered = self.tiers[0], self.free[self.tiers[0], None]
        for kinds, above in itertools.pairwise(self.tiers):
            held[kinds] = most(kinds, offered)
            children = self._children[above.start - leaves.stop : above.stop - leaves.stop]
            offered = (children @ held).astype(np.int64)
        return np.asarray(offered[0])


def graded_pools(network: Network, nodes: Ints) -> list[Pool]:
    """One pool for each grade that a job's weakest node could have, the healthiest first."""
    ports, speeds = network.nic_ports[nodes], network.nic_bytes_per_s[nodes]
    grades = itertools.product(np.unique(ports)[::-1].tolist(), np.unique(speeds)[::-1].tolist())
    members = (
        (Nics(*grade), nodes[(ports >= grade[0]) & (speeds >= grade[1])]) for grade in grades
    )
    return [
        Pool(network, pool, nics)
        for nics, pool in members
        if len(pool) and network.weakest_nics(pool) == nics
    ]
