"""The exact CP-SAT model: one boolean for each position and bin, and one for each layout.

It chooses the degrees and the mapping together. Each kind of group picks one route; a route has
the cost model's own price, and limits the flows that may leave each switch.
"""

import bisect
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from ortools.sat.python import cp_model

from placer.fabric.flows import Flows
from placer.fabric.job_traffic import JobTraffic
from placer.fabric.network import NONE
from placer.fabric.routes import (
    NVLINK,
    Route,
    ample_bytes_per_s,
    connections,
    flow_bytes_per_s,
    uncrowded_if_ample,
    unshared_route,
)
from placer.search.candidates import TOLERANCE, Candidate, Placed
from placer.search.clock import Clock
from placer.search.placement import cpsat
from placer.search.placement.pools import Pool
from placer.spec.estimate import GroupName

Literal = cp_model.IntVar


class Result(NamedTuple):
    better: Placed | None
    proved: bool
    """Whether no placement of these layouts on the pool beats both `better` and the incumbent."""


def solve_exactly(
    candidates: list[Candidate], pool: Pool, incumbent_s: float, work_limit: float, clock: Clock
) -> Result:
    model = _Model(candidates, pool, incumbent_s)
    outcome = cpsat.run(model.model, work_limit, clock)
    if not outcome.found:
        return Result(None, outcome.proved)
    better = model.decode(outcome.solver)
    # The proof is of the solver's objective, so it holds only if the cost model agrees.
    objective_s = outcome.solver.objective_value / cpsat.TICKS * incumbent_s
    return Result(
        better, outcome.proved and better.value_s <= objective_s + TOLERANCE * incumbent_s
    )


def find_below(
    candidate: Candidate, pool: Pool, target_s: float, work_limit: float, clock: Clock
) -> Placed | None:
    """Any placement under `target_s`. A target near the bound leaves few routes to choose from."""
    model = _Model([candidate], pool, target_s)
    outcome = cpsat.run(model.model, work_limit, clock, first=True)
    return model.decode(outcome.solver) if outcome.found else None


class _Model:
    def __init__(self, candidates: list[Candidate], pool: Pool, incumbent_s: float) -> None:
        self.candidates, self.pool, self.network = candidates, pool, pool.network
        self.model = model = cp_model.CpModel()
        self.positions = max(candidate.traffic.positions for candidate in candidates)
        self.chosen = [model.new_bool_var(f"layout_{i}") for i in range(len(candidates))]
        self.holds = [
            [model.new_bool_var(f"position_{at}_in_bin_{i}") for i in range(len(pool.bins))]
            for at in range(self.positions)
        ]
        self.switches = [s for s in range(1, len(pool.free)) if pool.free[s]]
        self._index_bins()
        self._leaves: dict[tuple[int, int, int, bool], Literal] = {}
        self._same_rack: dict[tuple[int, int], Literal] = {}
        self._routes: dict[tuple[JobTraffic, GroupName, Route], Literal] = {}
        self._loads: dict[tuple[JobTraffic, GroupName], Mapping[int, cp_model.IntVar]] = {}

        self._choose_one_layout()
        self._give_each_position_a_bin()
        self._keep_segments_in_racks()
        self._minimize_objective(incumbent_s)

    def decode(self, solver: cp_model.CpSolver) -> Placed:
        candidate = self.candidates[[solver.value(each) for each in self.chosen].index(1)]
        unused = [iter(nodes.tolist()) for nodes in self.pool.bins]
        rows = self.holds[: candidate.traffic.positions]
        nodes = [next(unused[[solver.value(each) for each in row].index(1)]) for row in rows]
        return Placed.of(candidate, np.array(nodes, dtype=np.int64))

    def _index_bins(self) -> None:
        network = self.network
        self._bins_under: dict[int, list[int]] = {switch: [] for switch in self.switches}
        racks: dict[int, list[int]] = {}
        for index, nodes in enumerate(self.pool.bins):
            racks.setdefault(int(network.domain[nodes[0]]), []).append(index)
            for switch in network.above[1:, network.leaf[nodes[0]]].tolist():
                if switch != NONE:
                    self._bins_under[switch].append(index)
        self._racks = list(racks.values()) if network.has_racks else []

    def _in(self, position: int, bins: list[int]) -> cp_model.LinearExpr:
        return cp_model.LinearExpr.sum([self.holds[position][index] for index in bins])

    def _choose_one_layout(self) -> None:
        self.model.add_exactly_one(self.chosen)

    def _give_each_position_a_bin(self) -> None:
        """A layout on fewer nodes ignores the last positions, which take whatever is left."""
        for row in self.holds:
            self.model.add_exactly_one(row)
        for index, nodes in enumerate(self.pool.bins):
            self.model.add(sum(row[index] for row in self.holds) <= len(nodes))

    def _keep_segments_in_racks(self) -> None:
        for candidate, chosen in zip(self.candidates, self.chosen, strict=True):
            traffic = candidate.traffic
            for position in range(traffic.positions):
                if position % traffic.segment_nodes:
                    self.model.add_implication(chosen, self._share_a_rack(position - 1, position))

    def _minimize_objective(self, incumbent_s: float) -> None:
        """Only values under the incumbent's count: ties would scatter a job that fits one leaf."""
        tick_s = incumbent_s / cpsat.TICKS
        terms = []
        for candidate, chosen in zip(self.candidates, self.chosen, strict=True):
            terms.append(round(candidate.fixed_s / tick_s) * chosen)
            for group in candidate.traffic.groups:
                picks: list[Literal] = []
                for route in self._route_choices(candidate.traffic.flows[group], candidate.traffic):
                    term_s = candidate.term_s(group, uncrowded_if_ample(route))
                    if candidate.fixed_s + term_s < incumbent_s:
                        picks.append(pick := self.model.new_bool_var(f"{group}_route_{len(picks)}"))
                        self.model.add_implication(
                            pick, self._gets(candidate.traffic, group, route)
                        )
                        terms.append(round(term_s / tick_s) * pick)
                self.model.add_exactly_one([*picks, ~chosen])
        self.model.add(sum(terms) <= round(cpsat.TICKS * (1 - TOLERANCE / 2)))
        self.model.minimize(sum(terms))

    def _route_choices(self, flows: Flows, traffic: JobTraffic) -> Iterator[Route]:
        """Every route that a placement could give these flows."""
        network, fewest = self.network, int(flows.visit_ranks.min())
        locals_ = [fewest]
        if network.has_racks:
            step = math.gcd(*flows.visit_ranks.tolist())
            locals_ = [*range(fewest, flows.ranks // 2 + 1, step), flows.ranks]
        for local in locals_:
            route = unshared_route(flows.ranks, local, self.pool.nics, traffic.gpus_per_node)
            yield route
            if route.tier == NVLINK:
                continue
            spread, ample = connections(network, flows, local), ample_bytes_per_s(route)
            rates = {
                min(ample, flow_bytes_per_s(network, switch, load, spread))
                for switch in self.switches
                for load in self._load_range(flows, switch)
            }
            tiers = {int(network.tier[network.parent[switch]]) for switch in self.switches}
            for tier, rate in itertools.product(sorted(tiers), sorted(rates)):
                yield route._replace(tier=tier, uplink_bytes_per_s=rate)

    def _load_range(self, flows: Flows, switch: int) -> range:
        step = math.gcd(*flows.count.tolist())
        sent = np.sort(np.bincount(flows.source, flows.count))[::-1]
        return range(step, int(sent[: self.pool.free[switch]].sum()) + 1, step)

    def _gets(self, traffic: JobTraffic, group: GroupName, route: Route) -> Literal:
        """True only if the group's route is this one or better."""
        if (traffic, group, route) not in self._routes:
            self._routes[traffic, group, route] = gets = self.model.new_bool_var(f"{group}_gets")
            flows, network = traffic.flows[group], self.network
            if route.local_ranks > flows.visit_ranks.min():
                self._enough_in_each_rack(flows, route.local_ranks, gets)
            spread = connections(network, flows, route.local_ranks)
            for switch, load in self._uplink_loads(traffic, group).items():
                loads, allowed = self._load_range(flows, switch), 0
                if network.tier[network.parent[switch]] <= route.tier:
                    rates = [-flow_bytes_per_s(network, switch, each, spread) for each in loads]
                    allowed = loads.step * bisect.bisect_right(rates, -route.uplink_bytes_per_s)
                self.model.add(load <= allowed).only_enforce_if(gets)
        return self._routes[traffic, group, route]

    def _enough_in_each_rack(self, flows: Flows, least: int, condition: Literal) -> None:
        none_or_enough = cp_model.Domain.from_intervals([[0, 0], [least, flows.ranks]])
        visits = zip(flows.visit_position.tolist(), flows.visit_ranks.tolist(), strict=True)
        by_group = itertools.groupby(zip(flows.visit_group, visits, strict=True), lambda v: v[0])
        groups = dict.fromkeys(tuple(visit for _, visit in group) for _, group in by_group)
        for group, rack in itertools.product(groups, self._racks):
            inside = cp_model.LinearExpr.sum([ranks * self._in(p, rack) for p, ranks in group])
            self.model.add_linear_expression_in_domain(inside, none_or_enough).only_enforce_if(
                condition
            )

    def _uplink_loads(self, traffic: JobTraffic, group: GroupName) -> Mapping[int, cp_model.IntVar]:
        if (traffic, group) not in self._loads:
            flows = traffic.flows[group]
            edges = list(
                zip(
                    flows.source.tolist(),
                    flows.target.tolist(),
                    flows.off_rail.tolist(),
                    strict=True,
                )
            )
            loads = {}
            for switch in self.switches if edges else ():
                leaving = [self._leaves_switch(*edge, switch) for edge in edges]
                loads[switch] = self.model.new_int_var(
                    0, int(flows.count.sum()), f"{group}_load_on_{switch}"
                )
                self.model.add(
                    loads[switch] == cp_model.LinearExpr.weighted_sum(leaving, flows.count.tolist())
                )
            self._loads[traffic, group] = loads
        return self._loads[traffic, group]

    def _leaves_switch(self, source: int, target: int, off_rail: bool, switch: int) -> Literal:
        """True whenever a flow between these positions takes the switch's uplinks."""
        off_rail = off_rail and not self.network.children[switch]
        if (key := (source, target, switch, off_rail)) not in self._leaves:
            self._leaves[key] = leaves = self.model.new_bool_var(
                f"{source}_{target}_leaves_{switch}"
            )
            bins = self._bins_under[switch]
            spared = [] if off_rail else [self.holds[target][index] for index in bins]
            if self._racks and (off_rail or not self.pool.racks_within_leaves):
                spared.append(self._share_a_rack(source, target))
            self.model.add(leaves + sum(spared) >= self._in(source, bins))
        return self._leaves[key]

    def _share_a_rack(self, first: int, second: int) -> Literal:
        """True only if the two positions share a rack."""
        if (key := (min(first, second), max(first, second))) not in self._same_rack:
            self._same_rack[key] = same = self.model.new_bool_var(f"{first}_{second}_share_a_rack")
            for rack in self._racks:
                self.model.add(self._in(first, rack) == self._in(second, rack)).only_enforce_if(
                    same
                )
        return self._same_rack[key]
