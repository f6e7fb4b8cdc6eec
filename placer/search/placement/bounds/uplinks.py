"""The area bound: routes that no placement on a pool can beat.

A switch whose uplinks may carry the flows of a cut rows and d cut columns holds at most a x d cells
of a grid, unless it holds whole rows or whole columns. Routes at which the switches cannot hold the
job are out of reach. docs/placement.md has the argument.
"""

import functools
import math
from collections.abc import Iterator

import numpy as np

from placer.fabric.flows import Flows
from placer.fabric.job_traffic import JobTraffic
from placer.fabric.network import Network
from placer.fabric.routes import (
    Route,
    Routes,
    connections,
    flow_bytes_per_s,
    uncrowded_if_ample,
    unshared_route,
)
from placer.search.placement.bounds.lines import Bools, GroupLines, Lines, best_levels, staircase
from placer.search.placement.bounds.racks import local_front
from placer.search.placement.pools import Pool, SwitchKinds
from placer.spec.estimate import GroupName
from placer.spec.ranks import Ints


def route_front(traffic: JobTraffic, pool: Pool) -> Iterator[Routes]:
    """Every placement that keeps its segments whole has routes that are no better, group by group,
    than one of these."""
    group_lines = GroupLines.of(traffic)
    # In a rack that straddles leaves, flows pass between them with no uplink.
    bounded = len(pool.network.switches) > 1 and pool.racks_within_leaves
    uplinks = _Uplinks(traffic, group_lines, pool) if bounded else None
    for local in local_front(traffic, group_lines, pool):
        routes = {
            group: unshared_route(flows.ranks, local[group], pool.nics, traffic.gpus_per_node)
            for group, flows in traffic.flows.items()
        }
        yield from uplinks.front(routes) if uplinks else [routes]


class _Ladder:
    """One group's shares of the uplinks, from best to worst. At level 0 no line is cut."""

    def __init__(self, kinds: SwitchKinds, flows: Flows, lines: Lines, spread: int) -> None:
        self.kinds, self.lines, self._all_to_all = kinds, lines, flows.pattern == "pairs"
        # An all-to-all line that is cut in half counts as several cuts.
        most = np.minimum(kinds.free, lines.cells if self._all_to_all else lines.number)
        shares = [
            _shares(kinds.network, switch, lines.cut_flows, spread, cuts)
            for switch, cuts in zip(kinds.switches[:-1], most.tolist(), strict=False)
        ]
        rates = np.unique(np.concatenate(shares))[::-1]
        self.rates: list[float] = [math.inf, *rates.tolist()]
        self.cuts: Ints = np.zeros((len(most), len(self.rates)), dtype=np.int64)
        """How many cuts each kind of switch may make at each level."""
        for kind, each in enumerate(shares):
            allowed = np.searchsorted(-each, -rates * (1 - 1e-12), side="right")
            self.cuts[kind, 1:] = np.where(allowed == len(each), lines.cells, allowed)
        self.levels = range(int(self._holds(self.cuts).argmax()), len(self.rates))
        """The levels at which the switches hold the lines, were they the only traffic."""
        tiers = np.unique(kinds.parent_tier[:-1])
        up_to = np.where(kinds.parent_tier[:, None] <= tiers, lines.cells, 0)
        self.tier = int(tiers[self._holds(up_to).argmax()])
        """The lowest tier that the flows could reach once a line is cut."""

    def _holds(self, cuts: Ints) -> Bools:
        span = self.lines.span

        def most(kinds: slice, free: Ints) -> Ints:
            whole, part = np.divmod(free, span)
            if not self._all_to_all:
                return np.where(cuts[kinds] > 0, free, whole * span)
            # A part of y cells sends to the span - y others, so it must be small or nearly whole.
            sizes = np.arange(span // 2 + 1)
            costs = sizes * (span - sizes) // (span - 1)
            small = np.searchsorted(costs, cuts[kinds], side="right") - 1
            return np.where(part >= span - small, free, whole * span + np.minimum(part, small))

        return self.kinds.held(most, cuts.shape[1]) >= self.lines.cells


def _shares(network: Network, switch: int, cut_flows: int, spread: int, most: int) -> np.ndarray:
    """One flow's share of the switch's uplinks under 1, 2, ... cuts."""
    loads = range(cut_flows, cut_flows * most + 1, cut_flows)
    return np.array([flow_bytes_per_s(network, switch, load, spread) for load in loads])


def _holds_grids(rows: _Ladder, columns: _Ladder, row_level: Ints, column_level: Ints) -> Bools:
    width, height = rows.lines.span, columns.lines.span
    grid = width * height

    def most(kinds: slice, free: Ints) -> Ints:
        cut_rows, cut_columns = rows.cuts[kinds, row_level], columns.cuts[kinds, column_level]
        area, part = cut_rows * cut_columns, free % grid
        # Whole grids, with a tile added or taken away; or whole rows; or whole columns.
        tiled = np.where(part >= grid - area, free, free - part + np.minimum(part, area))
        by_rows = np.where(cut_rows > 0, free, free - free % width) * (cut_columns >= width)
        by_columns = np.where(cut_columns > 0, free, free - free % height) * (cut_rows >= height)
        return np.asarray(np.maximum(tiled, np.maximum(by_rows, by_columns)))

    return rows.kinds.held(most, len(row_level)) >= rows.lines.cells


def _off_rail_bytes_per_s(traffic: JobTraffic, group: GroupName, route: Route, pool: Pool) -> float:
    """The best share for flows that change rail, which load a leaf's uplinks wherever they go."""
    flows, network = traffic.flows[group], pool.network
    if network.has_racks or not flows.off_rail.any():
        return math.inf
    sent = np.bincount(flows.source, flows.count * flows.off_rail, traffic.positions)
    least_loads = np.cumsum(np.sort(sent)).astype(np.int64).tolist()
    spread = connections(network, flows, route.local_ranks)
    # What each leaf's first, second, ... node leaves to a flow. The job takes the best of these.
    shares = [
        flow_bytes_per_s(network, network.leaf[nodes[0]], load, spread) if load else math.inf
        for nodes in pool.bins
        for load in least_loads[: len(nodes)]
    ]
    return sorted(shares)[-traffic.positions]


class _Uplinks:
    """The bound on the uplinks, for any bound on the ranks that share a domain."""

    def __init__(self, traffic: JobTraffic, group_lines: GroupLines, pool: Pool) -> None:
        self.traffic, self.group_lines, self.pool = traffic, group_lines, pool
        self._ladders: dict[tuple[GroupName, int], _Ladder] = {}
        self._stairs: dict[tuple[_Ladder, _Ladder], Ints] = {}

    def front(self, uncut: Routes) -> Iterator[Routes]:
        cut = {group: self._off_nvlink(uncut[group]) for group in self.group_lines.lines}
        ladders = {group: self._ladder(group, route) for group, route in cut.items()}
        stairs = {
            (a, b): self._staircase(ladders[a], ladders[b]) for a, b in self.group_lines.grids
        }
        off_rail = {
            group: _off_rail_bytes_per_s(self.traffic, group, route, self.pool)
            for group, route in cut.items()
        }
        for levels in best_levels({group: each.levels for group, each in ladders.items()}, stairs):
            routes = dict(uncut)
            for group, level in levels.items():
                rate = min(ladders[group].rates[level], off_rail[group])
                if rate < math.inf:
                    route = cut[group]._replace(tier=ladders[group].tier, uplink_bytes_per_s=rate)
                    routes[group] = uncrowded_if_ample(route)
            yield routes

    def _off_nvlink(self, route: Route) -> Route:
        """A group that could stay in a rack may also leave it, to the gain of another."""
        local = min(route.local_ranks, route.ranks // 2)
        return unshared_route(route.ranks, local, self.pool.nics, self.traffic.gpus_per_node)

    def _ladder(self, group: GroupName, route: Route) -> _Ladder:
        network, flows = self.pool.network, self.traffic.flows[group]
        adaptive = network.cluster.fabric.adaptive_routing
        spread = 1 if adaptive else connections(network, flows, route.local_ranks)
        if (group, spread) not in self._ladders:
            kinds = self.pool.switch_kinds(self.traffic.segment_nodes)
            self._ladders[group, spread] = _Ladder(
                kinds, flows, self.group_lines.lines[group], spread
            )
        return self._ladders[group, spread]

    def _staircase(self, rows: _Ladder, columns: _Ladder) -> Ints:
        if (rows, columns) not in self._stairs:
            holds = functools.partial(_holds_grids, rows, columns)
            self._stairs[rows, columns] = staircase(len(rows.rates), len(columns.rates), holds)
        return self._stairs[rows, columns]
