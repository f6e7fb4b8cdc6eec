"""Replacing dead nodes with spares, while every other node keeps its rank."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from placer.search.candidates import Candidate, Placed
from placer.search.clock import Clock
from placer.search.placement.pools import Pool, split_by
from placer.spec.ranks import Ints

MOST_LISTED = 600
"""Up to this many ways to fill the vacancies, every one is priced."""
NEAREST_KINDS = 12
"""Past that, each vacancy tries this many kinds of spare."""

Picks = tuple[int, ...]
"""For each vacancy, the kind of spare that fills it."""
UNFILLED = -1


def repair(candidate: Candidate, old: Ints, usable: Ints, clock: Clock) -> Placed | None:
    """The old order with the fewest nodes changed, or None if the spares are too few.

    A segment whose rack has no spare moves whole to another rack.
    """
    network, segment = candidate.traffic.network, candidate.traffic.segment_nodes
    if not Pool(network, usable, network.healthy_nics).holds(len(old), segment):
        return None
    nodes, vacant = _mend_in_racks(candidate, old.reshape(-1, segment), usable)
    if not len(vacant):
        return Placed.of(candidate, nodes.ravel())
    spares = np.setdiff1d(usable, np.delete(nodes, vacant, axis=0))
    return _Vacancies(candidate, nodes, vacant, spares, clock).filled()


def _mend_in_racks(candidate: Candidate, segments: Ints, usable: Ints) -> tuple[Ints, Ints]:
    """The segments after each rack has mended what it can, and those that are still vacant."""
    network, nodes, size = candidate.traffic.network, segments.copy(), segments.shape[1]
    dead = ~np.isin(segments, usable)
    broken = np.flatnonzero(dead.any(axis=1))
    if size == 1 or not len(broken):
        return nodes, broken
    racks, vacant = network.domain[segments[:, 0]], []
    for damaged in split_by(broken, racks[broken]):
        rack = racks[damaged[0]]
        alive = usable[network.domain[usable] == rack]
        room = len(alive) // size - (int((racks == rack).sum()) - len(damaged))
        # The worst hit leave, and their live nodes become spares for the rest.
        kept, evicted = np.split(damaged[np.argsort(dead[damaged].sum(1), kind="stable")], [room])
        vacant += evicted.tolist()
        spares = np.setdiff1d(alive, np.delete(segments, evicted, axis=0)).tolist()
        for row, column in np.argwhere(dead[kept]).tolist():
            trials = []
            for spare in spares:
                nodes[kept[row], column] = spare
                trials.append((_score(Placed.of(candidate, nodes.ravel())), spare))
            nodes[kept[row], column] = best = min(trials)[1]
            spares.remove(best)
    return nodes, np.array(sorted(vacant), dtype=np.int64)


def _score(placed: Placed) -> tuple[float, float, int]:
    """Of equal steps, the healthier nodes and the fewer crossings leave more room for the next."""
    network = placed.candidate.traffic.network
    health = (network.nic_ports[placed.nodes] * network.nic_bytes_per_s[placed.nodes]).sum()
    return placed.value_s, -float(health), placed.crossings()


class _Vacancies:
    """Whole segments to fill. Spare segments that no flow can tell apart are of one kind."""

    def __init__(
        self, candidate: Candidate, nodes: Ints, vacant: Ints, spares: Ints, clock: Clock
    ) -> None:
        self.candidate, self.nodes, self.vacant, self.clock = candidate, nodes, vacant, clock
        self.network = candidate.traffic.network
        self.kinds = self._kinds_of(spares, nodes.shape[1])

    def filled(self) -> Placed:
        kinds, vacancies = len(self.kinds), len(self.vacant)
        if kinds ** min(vacancies, MOST_LISTED) <= MOST_LISTED:
            return self._placed(self._best(itertools.product(range(kinds), repeat=vacancies)))
        picks = (UNFILLED,) * vacancies
        # What one leaf lost is best replaced by one leaf, so those vacancies are filled together.
        leaves = self.network.leaf[self.nodes[self.vacant, 0]]
        for together in split_by(np.arange(vacancies, dtype=np.int64), leaves):
            picks = self._best(self._fillings(picks, together.tolist()))
        for alone in range(vacancies if vacancies * NEAREST_KINDS <= MOST_LISTED else 0):
            picks = self._best([picks, *self._fillings(picks, [alone])])
        return self._placed(picks)

    def _kinds_of(self, spares: Ints, size: int) -> list[list[Ints]]:
        network, kinds = self.network, dict[bytes, list[Ints]]()
        traits = np.column_stack([-network.nic_bytes_per_s, -network.nic_ports, network.leaf])
        spares = spares[np.lexsort(traits[spares].T[::-1])]
        racks = split_by(spares, network.domain[spares]) if network.has_racks else [spares]
        for index, rack in enumerate(racks):
            for segment in rack[: len(rack) // size * size].reshape(-1, size):
                kinds.setdefault(b"%d " % index + traits[segment].tobytes(), []).append(segment)
        return list(kinds.values())

    def _fillings(self, picks: Picks, vacancies: list[int]) -> Iterator[Picks]:
        """One for each near kind: it fills what it can, and the next nearest fill the rest."""
        used = Counter(kind for index, kind in enumerate(picks) if index not in vacancies)
        left = {kind: len(spares) - used[kind] for kind, spares in enumerate(self.kinds)}
        nearest = [kind for kind in self._nearest(picks, vacancies) if left[kind]]
        for first in nearest[:NEAREST_KINDS]:
            order = [first, *(kind for kind in nearest if kind != first)]
            offered = (kind for kind in order for _ in range(left[kind]))
            filling = dict(zip(vacancies, offered, strict=False))
            yield tuple(filling.get(index, kind) for index, kind in enumerate(picks))

    def _nearest(self, picks: Picks, vacancies: list[int]) -> list[int]:
        """Healthy kinds first, then those under the same switches as the vacancies' peers."""
        network, nodes, size = self.network, self._order(picks), self.nodes.shape[1]
        peers = [self.vacant[vacancies] * size]
        for flows in self.candidate.traffic.flows.values():
            peers.append(flows.target[np.isin(flows.source // size, self.vacant[vacancies])])
        paths = network.above[:, network.leaf[nodes[np.concatenate(peers)]]]
        peers_under = np.bincount(paths[paths >= 0], minlength=len(network.switches))

        def nearness(kind: int) -> tuple[float, list[int], int]:
            segment = self.kinds[kind][0]
            ports, bytes_per_s = network.weakest_nics(segment)
            path = network.above[:, network.leaf[segment[0]]]
            return (
                ports * bytes_per_s,
                peers_under[path[path >= 0][::-1]].tolist(),
                len(self.kinds[kind]),
            )

        return sorted(range(len(self.kinds)), key=nearness, reverse=True)

    def _best(self, choices: Iterable[Picks]) -> Picks:
        scored: list[tuple[tuple[float, float, int], Picks]] = []
        for picks in choices:
            used = Counter(kind for kind in picks if kind != UNFILLED)
            if all(count <= len(self.kinds[kind]) for kind, count in used.items()):
                scored.append((_score(self._placed(picks)), picks))
                if self.clock.is_up():
                    break
        return min(scored)[1]

    def _order(self, picks: Picks) -> Ints:
        """An unfilled vacancy keeps its old nodes, which is the best guess at where it will be."""
        nodes, unused = self.nodes.copy(), [iter(spares) for spares in self.kinds]
        for row, kind in zip(self.vacant.tolist(), picks, strict=True):
            if kind != UNFILLED:
                nodes[row] = next(unused[kind])
        return nodes.ravel()

    def _placed(self, picks: Picks) -> Placed:
        return Placed.of(self.candidate, self._order(picks))
