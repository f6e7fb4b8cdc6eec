"""A seeded local search over a tiling's runs: which leaf or rack comes next, and for how long.

Moving one node at a time cannot take a whole leaf to a pipeline's end, where it has half the sends,
nor give a rack to another stage without first leaving a scrap of it in each.
"""

import functools
import math
import random

import numpy as np

from placer.fabric.job_traffic import JobTraffic
from placer.fabric.routes import loaded_route
from placer.search.candidates import Placed
from placer.search.clock import Clock
from placer.search.placement.grid import band_counts, band_heights, banded, block_widths, grid_of
from placer.search.placement.pools import Pool
from placer.spec.ranks import Ints

MOVES, MOST_RUNS = 700, 48
"""The moves tried, and the most runs among which so few find anything."""
SOFTNESS, SOFT_SHARE = 4, 0.3
"""The power of the norm that stands for the worst uplink, and its weight beside the price."""
MOST_SPLITS, TURNS = 4, 0.25
"""How many more runs than bins there may be, and how often a move reorders a rack's nodes."""
HEAT = 0.02
"""The first temperature, as a share of the distance to the bound."""

Runs = list[tuple[int, int]]
"""Bins in turn, each with the segments that it gives there. Each bin has one, if only empty."""


def reorder_runs(start: Placed, pool: Pool, enough_s: float, clock: Clock, seed: int) -> Placed:
    """`start`, whose nodes are in the pool, or a placement that the cost model prices lower."""
    traffic, bins = start.candidate.traffic, pool.racks if pool.network.has_racks else pool.bins
    segment, where = traffic.segment_nodes, np.zeros(len(pool.network.leaf), dtype=np.int64)
    for index, nodes in enumerate(bins):
        where[nodes] = index
    bin_of = where[start.nodes]
    curve = min(_curves(traffic), key=lambda each: np.count_nonzero(np.diff(bin_of[each])))
    used, takes = dict.fromkeys(bin_of[curve].tolist()), np.bincount(bin_of, minlength=len(bins))
    if not 1 < len(used) <= MOST_RUNS or not traffic.keeps_segments(start.nodes):
        return start
    runs = [(i, int(takes[i]) // segment) for i in used | dict.fromkeys(range(len(bins)))]
    room, rng = [len(nodes) // segment for nodes in bins], random.Random(seed)
    # Where a rack straddles leaves, the order of its own nodes matters too.
    orders = [bins]
    if not pool.racks_within_leaves:
        orders += [pool.spread_racks, [rack[::-1] for rack in bins]]
    price, best, energy_s = _Price(start), start, math.inf
    heat_s = HEAT * (start.value_s - enough_s)
    for move in range(MOVES):
        if best.value_s <= enough_s or clock.is_up():
            break
        if move < len(orders):
            trial = runs, orders[move]
        elif len(orders) > 1 and rng.random() < TURNS:
            index = rng.choice([index for index, take in runs if take])
            trial = runs, [*bins[:index], rng.choice(orders)[index], *bins[index + 1 :]]
        else:
            trial = _neighbour(runs, room, rng), bins
        nodes = np.empty_like(start.nodes)
        nodes[curve] = _dealt(*trial, segment)
        allowed_s = energy_s + heat_s * (1 - move / MOVES) * rng.expovariate(1)
        value_s, soft_s = price.of(nodes, allowed_s)
        if value_s < best.value_s and traffic.keeps_segments(nodes):
            best = min(best, Placed.of(start.candidate, nodes), key=lambda each: each.value_s)
        if soft_s <= allowed_s:
            (runs, bins), energy_s = trial, soft_s
    return best


def _dealt(runs: Runs, bins: list[Ints], segment: int) -> Ints:
    given, dealt = [0] * len(bins), []
    for index, take in runs:
        if take:
            dealt.append(bins[index][given[index] : given[index] + take * segment])
            given[index] += take * segment
    return np.concatenate(dealt)


def _curves(traffic: JobTraffic) -> list[Ints]:
    curves, grid = [np.arange(traffic.positions, dtype=np.int64)], grid_of(traffic)
    if grid is not None:
        rows, widths = len(grid), block_widths(traffic, grid.shape[1])
        curves += [
            banded(grid, band_heights(rows, n), w) for w in widths for n in band_counts(rows)
        ]
    return curves


def _neighbour(runs: Runs, room: list[int], rng: random.Random) -> Runs:
    """One run moves, swaps, reverses a stretch, splits, or hands segments to another."""
    runs, kind, left = list(runs), rng.randrange(6), list(room)
    for index, take in runs:
        left[index] -= take
    first = rng.choice([at for at, (_, take) in enumerate(runs) if take])
    giver, had = runs[first]
    roomy = [at for at, (i, _) in enumerate(runs) if (left[i] or i == giver) and at != first]
    second = rng.choice(roomy) if kind == 0 and roomy else rng.randrange(len(runs))
    taker, has = runs[second]
    if kind == 0 and roomy:
        most = had if taker == giver else min(had, left[taker])
        given = rng.choice([1, most, rng.randint(1, most)])
        runs[first], runs[second] = (giver, had - given), (taker, has + given)
    elif kind <= 2 and -left[giver] <= had - has <= left[taker]:
        runs[first], runs[second] = (taker, had), (giver, has)
    elif kind <= 2:
        runs[first], runs[second] = runs[second], runs[first]
    elif kind == 3:
        runs.insert(second, runs.pop(first))
    elif kind == 4 and had > 1 and len(runs) < len(room) + MOST_SPLITS:
        given = rng.randrange(1, had)
        runs[first] = giver, had - given
        runs.insert(second + rng.randrange(2), (giver, given))
    else:
        stretch = slice(min(first, second), max(first, second) + 1)
        runs[stretch] = runs[stretch][::-1]
    return runs


class _Price:
    def __init__(self, start: Placed) -> None:
        self._traffic = traffic = start.candidate.traffic
        self._term_s = term_s = functools.cache(start.candidate.term_s)
        self._known: dict[bytes, tuple[float, float]] = {}
        # Groups inside a node, or inside a segment, cost the same wherever they are.
        segment, cost, layout = traffic.segment_nodes, start.candidate.cost, traffic.layout
        groups = [
            g
            for g, f in traffic.flows.items()
            if (f.source // segment != f.target // segment).any()
        ]
        least_s = {group: term_s(group, cost.ideal_route(layout, group)) for group in groups}
        lost_s = {group: term_s(group, start.routes[group]) - least_s[group] for group in groups}
        self._least_s = {g: least_s[g] for g in sorted(groups, key=lambda group: -lost_s[group])}
        self._floor_s = start.value_s - sum(lost_s.values())

    def of(self, nodes: Ints, allowed_s: float) -> tuple[float, float]:
        """The price, and one that also falls when any crowded uplink is eased. Both may be given
        as infinite once the second is past `allowed_s`."""
        if (key := nodes.tobytes()) in self._known:
            return self._known[key]
        value_s, soft_s, traffic = self._floor_s, 0.0, self._traffic
        for group, least_s in self._least_s.items():
            if value_s + soft_s > allowed_s:
                return math.inf, math.inf
            flows = traffic.flows[group]
            route, shares = loaded_route(flows, traffic.network, nodes, traffic.gpus_per_node)
            value_s += (term_s := self._term_s(group, route)) - least_s
            if shares:
                crowding = sum((route.uplink_bytes_per_s / each) ** SOFTNESS for each in shares)
                lost_s = term_s - self._term_s(group, route._replace(uplink_bytes_per_s=math.inf))
                soft_s += SOFT_SHARE * lost_s * crowding ** (1 / SOFTNESS)
        return self._known.setdefault(key, (value_s, value_s + soft_s))
