"""The CP-SAT model for large jobs, whose size does not grow with the number of leaves.

The grid is cut into bands, each filled column by column, so a leaf takes one run of cells that
starts at some row. A run is an arc from that row to the row where the next begins, and its load on
the leaf's uplinks is known beforehand. The model counts the leaves that take each arc.
"""

import itertools
from collections import Counter
from typing import NamedTuple

import networkx as nx
import numpy as np
from ortools.sat.python import cp_model

from placer.fabric.routes import Route, Routes, connections, flow_bytes_per_s
from placer.search.candidates import TOLERANCE, Candidate, Placed
from placer.search.clock import Clock
from placer.search.placement import cpsat
from placer.search.placement.grid import Bands, banded
from placer.search.placement.pools import Pool
from placer.spec.estimate import GroupName
from placer.spec.ranks import Ints

WORK_LIMIT = 0.15


class _Arc(NamedTuple):
    band: int
    row: int
    cells: int
    ports: float
    """The uplinks of the leaves that may take it."""


def solve_bands(
    incumbent: Placed, below_s: float, pool: Pool, bands: Bands, clock: Clock
) -> Placed | None:
    """A placement of the incumbent's layout that is expected to cost less than `below_s`."""
    model = _Model(incumbent, below_s, pool, bands)
    if not model.arcs:
        return None
    outcome = cpsat.run(model.model, WORK_LIMIT, clock)
    return model.decode(outcome.solver) if outcome.found else None


class _Model:
    def __init__(self, incumbent: Placed, below_s: float, pool: Pool, bands: Bands) -> None:
        self.candidate: Candidate = incumbent.candidate
        self.pool, self.bands, network = pool, bands, pool.network
        self.columns = bands.grid.shape[1] // bands.width
        self.leaves: dict[float, list[Ints]] = {}
        for nodes in pool.bins:
            self.leaves.setdefault(network.uplink_ports[network.leaf[nodes[0]]], []).append(nodes)
        # Tiers are taken as the incumbent has them: only the leaves' uplinks are modelled.
        self.routes: Routes = incumbent.routes
        self._prices: dict[tuple[int, int, float], float] = {}
        others = (g for g in self.routes if g not in (*bands.along, *bands.across))
        self.room_s = below_s * (1 - TOLERANCE) - self.candidate.fixed_s
        self.room_s -= sum(self.candidate.term_s(g, self._uncrowded(g)) for g in others)

        self.model = cp_model.CpModel()
        self.arcs = self._affordable_arcs()
        self.taken = {
            arc: self.model.new_int_var(0, self._most_takers(arc), f"leaves_on_{arc}")
            for arc in self.arcs
        }
        if self.arcs:
            self._fill_bands_with_runs()
            self._connect_each_walk()
            self._fit_runs_in_leaves()
            self._minimize_worst_loads(below_s / cpsat.TICKS)

    def _uncrowded(self, group: GroupName) -> Route:
        return self.routes[group]._replace(uplink_bytes_per_s=np.inf)

    def _price_s(self, side: int, cuts: int, ports: float) -> float:
        """What the groups along (side 0) or across (side 1) cost when a leaf has these cuts."""
        if (side, cuts, ports) not in self._prices:
            network, traffic = self.pool.network, self.candidate.traffic
            leaf = int(network.leaf[self.leaves[ports][0][0]])
            total_s = 0.0
            for group in (self.bands.along, self.bands.across)[side]:
                flows, route = traffic.flows[group], self._uncrowded(group)
                if cuts:
                    load = cuts * self._flows_a_cut(side, group)
                    spread = connections(network, flows, route.local_ranks)
                    route = route._replace(
                        uplink_bytes_per_s=flow_bytes_per_s(network, leaf, load, spread)
                    )
                total_s += self.candidate.term_s(group, route)
            self._prices[side, cuts, ports] = total_s
        return self._prices[side, cuts, ports]

    def _flows_a_cut(self, side: int, group: GroupName) -> int:
        """The flows that leave one cell, in one direction where they go both ways."""
        flows, grid, width = self.candidate.traffic.flows[group], self.bands.grid, self.bands.width
        cell = grid[0, :width]
        leaving = np.isin(flows.source, cell) & ~np.isin(flows.target, cell)
        neighbours = len(np.unique(flows.target[leaving & (flows.source == cell[0])]))
        both_ways = flows.pattern in ("chain", "loop") and neighbours > 1
        return max(1, int(flows.count[leaving].sum()) // (2 if both_ways else 1))

    def _cuts(self, height: int, row: int, cells: int) -> tuple[int, int]:
        """The cuts of rows and of columns around a run."""
        rows, columns = len(self.bands.grid), (row + cells - 1) // height + 1
        cut_rows = 0 if cells == height * self.columns else min(cells, height)
        if height == rows:
            ends = (row > 0) + ((row + cells) % height > 0)
            columns = min(columns, ends)
        return cut_rows * self._sides(self.bands.along), columns * self._sides(self.bands.across)

    def _sides(self, groups: tuple[GroupName, ...]) -> int:
        """A ring leaves a run once. Sends leave it at both ends."""
        flows = self.candidate.traffic.flows
        return 2 if "pp" in groups and flows["pp"].ranks > 2 * flows["pp"].visit_ranks.max() else 1

    def _affordable_arcs(self) -> dict[_Arc, tuple[float, float]]:
        """The arcs that could beat the incumbent, each with its price along and across."""
        arcs = {}
        for ports, leaves in self.leaves.items():
            most = max(map(len, leaves)) // self.bands.width
            for band, height in enumerate(self.bands.heights):
                lengths = range(1, min(most, height * self.columns) + 1)
                for row, cells in itertools.product(range(height), lengths):
                    cuts = self._cuts(height, row, cells)
                    prices = (self._price_s(0, cuts[0], ports), self._price_s(1, cuts[1], ports))
                    if sum(prices) < self.room_s:
                        arcs[_Arc(band, row, cells, ports)] = prices
        return arcs

    def _most_takers(self, arc: _Arc) -> int:
        cells = self.bands.heights[arc.band] * self.columns
        large = sum(len(nodes) >= arc.cells * self.bands.width for nodes in self.leaves[arc.ports])
        return min(large, cells // arc.cells)

    def _end(self, arc: _Arc) -> int:
        return (arc.row + arc.cells) % self.bands.heights[arc.band]

    def _fill_bands_with_runs(self) -> None:
        for band, height in enumerate(self.bands.heights):
            arcs = [arc for arc in self.arcs if arc.band == band]
            self.model.add(sum(a.cells * self.taken[a] for a in arcs) == height * self.columns)
            for row in range(height):
                out = sum(self.taken[arc] for arc in arcs if arc.row == row)
                self.model.add(out == sum(self.taken[a] for a in arcs if self._end(a) == row))

    def _connect_each_walk(self) -> None:
        """Each row in use, but the first, has an arc to or from a lower one."""
        for band, height in enumerate(self.bands.heights):
            arcs = [arc for arc in self.arcs if arc.band == band]
            for row in range(1, height):
                out = [self.taken[arc] for arc in arcs if arc.row == row]
                down = [
                    self.taken[arc]
                    for arc in arcs
                    if max(arc.row, self._end(arc)) == row != min(arc.row, self._end(arc))
                ]
                self.model.add(sum(out) <= len(self.pool.bins) * sum(down))

    def _fit_runs_in_leaves(self) -> None:
        for ports, leaves in self.leaves.items():
            sizes = [len(nodes) // self.bands.width for nodes in leaves]
            for smaller in {0, *sizes}:
                longer = [
                    y for arc, y in self.taken.items() if arc.ports == ports and arc.cells > smaller
                ]
                self.model.add(sum(longer) <= sum(size > smaller for size in sizes))

    def _minimize_worst_loads(self, tick_s: float) -> None:
        """Each side climbs a ladder of prices, to the rung of the dearest arc in use."""
        terms: list[cp_model.LinearExprT] = []
        for side in (0, 1):
            prices = sorted({both[side] for both in self.arcs.values()})
            terms.append(round(prices[0] / tick_s))
            for lower, price in itertools.pairwise(prices):
                reached = self.model.new_bool_var(f"side_{side}_costs_{price}")
                dear = [self.taken[arc] for arc, both in self.arcs.items() if both[side] >= price]
                self.model.add(sum(dear) == 0).only_enforce_if(~reached)
                terms.append(round((price - lower) / tick_s) * reached)
        self.model.add(sum(terms) <= int(self.room_s / tick_s))
        self.model.minimize(sum(terms))

    def decode(self, solver: cp_model.CpSolver) -> Placed:
        """Walk an Euler circuit of each band's arcs, and hand out leaves along it."""
        runs: list[_Arc] = []
        for band in range(len(self.bands.heights)):
            graph: nx.MultiDiGraph[int] = nx.MultiDiGraph()
            for arc, taken in self.taken.items():
                for _ in range(solver.value(taken) if arc.band == band else 0):
                    graph.add_edge(arc.row, self._end(arc), arc=arc)
            circuit = nx.eulerian_circuit(graph, source=0, keys=True)
            runs += [graph.edges[edge]["arc"] for edge in circuit]
        dealers = {
            ports: _Dealer(leaves, [r.cells * self.bands.width for r in runs if r.ports == ports])
            for ports, leaves in self.leaves.items()
        }
        nodes = np.concatenate(
            [dealers[run.ports].deal(run.cells * self.bands.width) for run in runs]
        )
        placed = np.empty_like(nodes)
        placed[banded(self.bands.grid, self.bands.heights, self.bands.width)] = nodes
        return Placed.of(self.candidate, placed)


class _Dealer:
    """Gives each run the first leaf, in the tree's order, that longer runs can spare. Neighbours in
    the grid then tend to share a pod."""

    def __init__(self, leaves: list[Ints], lengths: list[int]) -> None:
        self._leaves = list(leaves)
        sizes, wanted = Counter(map(len, leaves)), Counter(lengths)
        self._surplus = [
            sum(n for size, n in sizes.items() if size >= least)
            - sum(n for length, n in wanted.items() if length >= least)
            for least in range(max(sizes) + 1)
        ]
        """Leaves of at least each size, less the runs that need one."""

    def deal(self, length: int) -> Ints:
        largest = length
        while largest + 1 < len(self._surplus) and self._surplus[largest + 1] > 0:
            largest += 1
        pick = next(i for i, nodes in enumerate(self._leaves) if length <= len(nodes) <= largest)
        nodes = self._leaves.pop(pick)
        for size in range(length + 1, len(nodes) + 1):
            self._surplus[size] -= 1
        return nodes[:length]
