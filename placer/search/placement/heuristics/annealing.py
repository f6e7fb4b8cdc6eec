"""A short seeded local search, for the shapes that neither tilings nor bands can make.

The step follows each group's most crowded uplink, so most single moves leave it as it was. The
search anneals a soft maximum over the uplinks instead, which falls when any crowded one is eased.
"""

import functools
import math
import random

import numpy as np

from placer.fabric.network import NONE
from placer.fabric.routes import NVLINK, connections, flow_bytes_per_s, uplink_loads
from placer.search.candidates import Placed
from placer.search.clock import Clock
from placer.search.placement.pools import Pool
from placer.spec.estimate import GroupName
from placer.spec.ranks import Ints

MOST_CELLS = 256
"""On larger jobs, this much work finds nothing."""
MOVES, ROUNDS = 6000, 20
SOFTNESS = 6
"""The power of the norm that stands for the maximum."""
HEAT = 0.15
"""The first round's temperature, as a share of one bin's part of the soft maximum."""
STRAYS, SWAPS = 0.1, 0.3
"""How often a cell goes where it has no peer, and swaps though there is room."""


def polish(start: Placed, pool: Pool, enough_s: float, clock: Clock, seed: int) -> Placed:
    """`start`, whose nodes are in the pool, or a placement that the cost model prices lower."""
    traffic = start.candidate.traffic
    # A rack that straddles leaves keeps its positions, and only the nodes that hold them change.
    segment = traffic.segment_nodes if pool.racks_within_leaves else 1
    cells = len(start.nodes) // segment
    if cells > MOST_CELLS or len(pool.bins) == 1 or not traffic.keeps_segments(start.nodes):
        return start
    best, walk = start, _Walk(start, pool, segment, seed)
    heat_s = HEAT * walk.soft_s / len(set(walk.bin_of))
    for turn in range(ROUNDS):
        if best.value_s <= enough_s or not heat_s or clock.is_up():
            break
        for _ in range(min(MOVES // ROUNDS, 6 * cells)):
            walk.step(heat_s * (1 - turn / ROUNDS) ** 2)
        placed = Placed.of(start.candidate, walk.nodes())
        best = placed if placed.value_s < best.value_s else best
    return best


class _Crowding:
    """One kind of group's load on each switch, and what that would cost were it the worst."""

    def __init__(self, start: Placed, group: GroupName, segment: int, held: Ints) -> None:
        """Positions with the same entry in `held` stay in one rack, so no uplink joins them."""
        traffic = start.candidate.traffic
        flows = traffic.flows[group]
        self.peers: list[dict[int, list[int]]] = [{} for _ in range(traffic.positions // segment)]
        """For each cell, the flows to and from each other cell."""
        edges = np.stack([flows.source // segment, flows.target // segment, flows.count], axis=1)
        for source, target, count in edges[held[flows.source] != held[flows.target]].tolist():
            self.peers[source].setdefault(target, [0, 0])[0] += count
            self.peers[target].setdefault(source, [0, 0])[1] += count
        self._candidate, self._group, self._network = start.candidate, group, traffic.network
        self._route = start.routes[group]
        self._spread = connections(traffic.network, flows, self._route.local_ranks)
        self._loads: list[int] = uplink_loads(flows, traffic.network, start.nodes)[0].tolist()
        alike = {
            ports: functools.cache(functools.partial(self._weight, switch))
            for switch, ports in enumerate(traffic.network.uplink_ports)
        }
        self._weights = [alike[ports] for ports in traffic.network.uplink_ports]
        self._total = sum(self._weights[switch](load) for switch, load in enumerate(self._loads))

    def soft_s(self, added: dict[int, int], *, keep: bool = False) -> float:
        """With these flows added to each switch's uplinks."""
        total = self._total
        for switch, flows in added.items():
            if flows:
                weight, load = self._weights[switch], self._loads[switch]
                total += weight(load + flows) - weight(load)
                if keep:
                    self._loads[switch], self._total = load + flows, total
        return math.pow(max(total, 0.0), 1 / SOFTNESS)

    def _weight(self, switch: int, load: int) -> float:
        rate = flow_bytes_per_s(self._network, switch, load, self._spread) if load else math.inf
        return (self._term_s(rate) - self._term_s(math.inf)) ** SOFTNESS

    def _term_s(self, rate: float) -> float:
        return self._candidate.term_s(self._group, self._route._replace(uplink_bytes_per_s=rate))


class _Walk:
    """Which bin holds each cell."""

    def __init__(self, start: Placed, pool: Pool, segment: int, seed: int) -> None:
        network, self._rng = pool.network, random.Random(seed)
        self._segment, self._bins = segment, pool.bins
        where = np.zeros(len(network.leaf), dtype=np.int64)
        for index, nodes in enumerate(pool.bins):
            where[nodes] = index
        self.bin_of: list[int] = where[start.nodes[:: self._segment]].tolist()
        self._cells: list[list[int]] = [[] for _ in pool.bins]
        for cell, index in enumerate(self.bin_of):
            self._cells[index].append(cell)
        self._above = [
            frozenset(network.above[1:, network.leaf[nodes[0]]].tolist()) - {NONE}
            for nodes in pool.bins
        ]
        wired = (group for group, route in start.routes.items() if route.tier != NVLINK)
        held: Ints = np.arange(len(start.nodes)) // segment
        racks: Ints = np.zeros(len(pool.bins), dtype=np.int64)
        if not pool.racks_within_leaves:
            held, racks = network.domain[start.nodes], network.domain[[b[0] for b in pool.bins]]
        self._reach = {rack: np.flatnonzero(racks == rack).tolist() for rack in set(racks.tolist())}
        """The bins between which a cell may move."""
        self._racks = racks.tolist()
        crowdings = (_Crowding(start, group, segment, held) for group in wired)
        self._groups = [group for group in crowdings if any(group.peers)]
        self.soft_s = sum(group.soft_s({}) for group in self._groups)

    def step(self, heat_s: float) -> None:
        """Move a cell to a peer's bin, in exchange for another if need be, or take that back."""
        rng, bin_of = self._rng, self.bin_of
        cell = rng.randrange(len(bin_of))
        home = bin_of[cell]
        away = [bin_of[p] for group in self._groups for p in group.peers[cell] if bin_of[p] != home]
        to = rng.choice(away) if away and rng.random() > STRAYS else home
        if to == home or self._racks[to] != self._racks[home]:
            to = rng.choice(self._reach[self._racks[home]])
        room, there = len(self._bins[to]) // self._segment, self._cells[to]
        if to == home or not room:
            return
        moves = [(cell, home, to)]
        if len(there) == room or (there and rng.random() < SWAPS):
            moves.append((rng.choice(there), to, home))
        added: list[dict[int, int]] = [{} for _ in self._groups]
        for moved, _, target in moves:
            self._move(moved, target, added)
        soft_s = sum(map(_Crowding.soft_s, self._groups, added))
        if soft_s - self.soft_s > heat_s * rng.expovariate(1):
            for moved, source, _ in moves:
                bin_of[moved] = source
            return
        self.soft_s = sum(g.soft_s(a, keep=True) for g, a in zip(self._groups, added, strict=True))
        for moved, source, target in moves:
            self._cells[source].remove(moved)
            self._cells[target].append(moved)

    def _move(self, cell: int, to: int, added: list[dict[int, int]]) -> None:
        above, bin_of = self._above, self.bin_of
        for switch in above[bin_of[cell]] ^ above[to]:
            sign = 1 if switch in above[to] else -1
            for group, loads in zip(self._groups, added, strict=True):
                # What the switch's uplinks gain when the cell comes under it.
                flows = 0
                for peer, (out, into) in group.peers[cell].items():
                    flows += -into if switch in above[bin_of[peer]] else out
                loads[switch] = loads.get(switch, 0) + sign * flows
        bin_of[cell] = to

    def nodes(self) -> Ints:
        order = np.empty((len(self.bin_of), self._segment), dtype=np.int64)
        for nodes, cells in zip(self._bins, self._cells, strict=True):
            order[sorted(cells)] = nodes[: len(cells) * self._segment].reshape(-1, self._segment)
        return order.ravel()
