"""Other ways to order nodes. They share the cost model with placer, and nothing of its search."""

import random
from collections.abc import Callable, Iterator

import numpy as np

from placer.fabric.job_traffic import JobTraffic
from placer.search.candidates import Candidate
from placer.spec.ranks import Ints, rank_groups

ANNEALING_MOVES, FEWER_MOVES_ABOVE_NODES = 5000, 256
FIRST_HEAT = 0.0003
CROSSING_WEIGHT = 0.01


def step_s(candidate: Candidate, nodes: Ints) -> float:
    return candidate.value_s(candidate.traffic.routes(nodes))


def _whole_segments(traffic: JobTraffic, nodes: Ints) -> Ints:
    """These nodes as rows of one segment each, less those that their racks cannot group."""
    size, racks = traffic.segment_nodes, dict[int, list[int]]()
    for node in nodes.tolist():
        racks.setdefault(traffic.network.domain[node], []).append(node)
    kept = [node for rack in racks.values() for node in rack[: len(rack) // size * size]]
    return np.array(kept).reshape(-1, size)


def by_name(traffic: JobTraffic) -> Ints:
    network = traffic.network
    listed = network.numbers(sorted(network.cluster.usable_nodes()))
    if traffic.segment_nodes > 1:
        listed = _whole_segments(traffic, listed).ravel()
    return listed[: traffic.positions]


def _fullest_leaves_first(traffic: JobTraffic) -> Ints:
    network, usable = traffic.network, traffic.network.usable
    leaf = network.leaf[usable]
    return _whole_segments(traffic, usable[np.lexsort((leaf, -np.bincount(leaf)[leaf]))])


def leaf_by_leaf(traffic: JobTraffic) -> Ints:
    return _fullest_leaves_first(traffic).ravel()[: traffic.positions]


def _curves(traffic: JobTraffic) -> Iterator[Ints]:
    """Segments in bands of stages, each band pipeline by pipeline."""
    cells = rank_groups(traffic.layout, "pp") // (traffic.gpus_per_node * traffic.segment_nodes)
    stages = traffic.layout.pp
    for height in (height for height in range(1, stages + 1) if stages % height == 0):
        walk = np.concatenate([band.ravel() for band in np.split(cells, stages // height, axis=1)])
        yield walk[np.sort(np.unique(walk, return_index=True)[1])]


def _along(curve: Ints, segments: Ints) -> Ints:
    nodes = np.empty_like(segments[: len(curve)])
    nodes[curve] = segments[: len(curve)]
    return nodes.ravel()


def _best_curve(candidate: Candidate, segments: Ints) -> Ints:
    curves = _curves(candidate.traffic)
    return min(curves, key=lambda curve: step_s(candidate, _along(curve, segments)))


def best_tiling(candidate: Candidate) -> Ints:
    segments = _fullest_leaves_first(candidate.traffic)
    return _along(_best_curve(candidate, segments), segments)


def annealed(candidate: Candidate, seed: int) -> Ints:
    """From the best tiling, by swapping and shifting runs of segments, spare ones included."""
    traffic, rng = candidate.traffic, random.Random(seed)
    segments = _fullest_leaves_first(traffic)
    curve = _best_curve(candidate, segments)
    best = _along(curve, segments)
    best_s = step_s(candidate, best)
    # The step alone is flat under most moves, so crowded uplinks count a little as well.
    scale_s = best_s * CROSSING_WEIGHT / max(_crowding(traffic, best), 1)
    energy_s = best_s + scale_s * _crowding(traffic, best)
    moves = ANNEALING_MOVES * FEWER_MOVES_ABOVE_NODES // max(len(best), FEWER_MOVES_ABOVE_NODES)
    for move in range(moves):
        trial = _neighbour(segments, len(curve), rng.randrange)
        nodes = _along(curve, trial)
        trial_s = step_s(candidate, nodes)
        if trial_s < best_s:
            best, best_s = nodes, trial_s
        allowed_s = energy_s + best_s * FIRST_HEAT * 0.01 ** (move / moves) * rng.expovariate(1)
        if (
            trial_s < allowed_s
            and (new_s := trial_s + scale_s * _crowding(traffic, nodes)) < allowed_s
        ):
            segments, energy_s = trial, new_s
    return best


def _crowding(traffic: JobTraffic, nodes: Ints) -> float:
    return sum(float(np.linalg.norm(loads, 4)) for loads in traffic.loads(nodes).values())


def _neighbour(segments: Ints, used: int, below: Callable[[int], int]) -> Ints:
    first, second = sorted((below(used), below(len(segments))))
    length = min(2 ** max(0, below(6) - 2), second - first, len(segments) - second)
    head, run, middle, other, tail = np.split(
        segments, [first, first + length, second, second + length]
    )
    parts = [other, middle, run] if below(2) else [middle, other, run]
    return np.concatenate([head, *parts, tail])
