"""The searches behind a sizing, which may run in several processes."""

import contextlib
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple, TypeVar

from placer.cost.estimate import estimate
from placer.cost.model import DEFAULT_HEADROOM, CostModel
from placer.fabric.job_traffic import JobTraffic
from placer.fabric.network import Network
from placer.planner.solve import Run
from placer.search.candidates import Candidate, Placed
from placer.search.clock import Clock
from placer.search.layout.space import Sizes
from placer.search.solver import Progress
from placer.spec.cluster import Cluster
from placer.spec.estimate import Estimate
from placer.spec.job import Job
from placer.spec.layout import Layout
from placer.spec.ranks import Ints
from placer.trainers import cost_model, violations

K = TypeVar("K")

LATER_LIMIT_S = 5.0
"""For each search after the first, unless a limit is given."""
WORTH_WORKERS_S = 0.15
"""If the first search is quicker, the rest end before more processes would have paid."""
MOST_DEFAULT_WORKERS = 8
"""A login node has many cores, and many users."""


class Question(NamedTuple):
    name: str
    job: Job
    cluster: Cluster
    gpus: int


class _Choice(NamedTuple):
    """What a search chose, apart from any fabric, and plain enough to pass between processes."""

    layout: Layout
    nodes: Ints
    segment_nodes: int
    gap: float
    headroom: float

    @classmethod
    def of(cls, placed: Placed, gap: float = 0.0) -> "_Choice":
        cost, workload, traffic, _ = placed.candidate
        return cls(workload.layout, placed.nodes, traffic.segment_nodes, gap, cost.headroom)

    def priced(self, cost: CostModel, network: Network) -> "Solved":
        workload = cost.workload(self.layout)
        traffic = JobTraffic(cost.job.model, self.layout, network, self.segment_nodes)
        placed = Placed.of(Candidate(cost, workload, traffic), self.nodes)
        return Solved(placed, estimate(cost, workload, placed.routes), self.gap)


class Solved(NamedTuple):
    placed: Placed
    estimate: Estimate
    gap: float

    @property
    def layout(self) -> Layout:
        return self.placed.candidate.workload.layout

    @property
    def job(self) -> Job:
        return self.placed.candidate.cost.job

    @property
    def network(self) -> Network:
        return self.placed.candidate.traffic.network

    @property
    def cluster(self) -> Cluster:
        return self.network.cluster

    def or_better(self, others: Iterable["Solved"]) -> "Solved":
        """This plan, or a faster one that another search found and this one, cut short, missed.
        Otherwise a better fabric could look the slower."""
        if not self.gap:
            return self
        cost = self.placed.candidate.cost
        best, bound_s = self, self.estimate.step_s * (1 - self.gap)
        for other in others:
            if violations(self.job, other.layout, cost.profile, cost.fabric):
                continue
            tried = _Choice.of(other.placed).priced(cost, self.network)
            if cost.fits(other.layout) and tried.estimate.step_s < best.estimate.step_s:
                best = tried._replace(gap=max(0.0, 1 - bound_s / tried.estimate.step_s))
        return best


class Solver:
    """Runs `solve`'s search. Ctrl-C is not caught: it must end them all, not just this one."""

    def __init__(
        self,
        limit_s: float | None,
        progress: Progress | None,
        workers: int = 1,
        headroom: float = DEFAULT_HEADROOM,
    ) -> None:
        self._limit_s, self._progress = limit_s, progress or (lambda _: None)
        self._workers, self._headroom = workers, headroom
        self._pool: ProcessPoolExecutor | None = None
        self.gaps: list[float] = []
        """The optimality gap of each search so far."""

    def best(self, name: str, job: Job, cluster: Cluster, gpus: int | None) -> Solved:
        """The first search: on `gpus`, or as many as is fastest. Raises `NoPlanError`."""
        self._announce(name)
        run = Run(job, Network(cluster), Clock(self._limit_s), None, self._headroom)
        started_s = time.process_time()
        choice = _search(run, Sizes.exactly(gpus) if gpus else run.any_size())
        if self._workers > 1 and time.process_time() - started_s >= WORTH_WORKERS_S:
            # Not forked, since the progress line has a thread.
            context = multiprocessing.get_context("spawn")
            self._pool = ProcessPoolExecutor(self._workers, context, _prepare_worker)
        self.gaps.append(choice.gap)
        return choice.priced(run.cost.with_headroom(choice.headroom), run.network)

    def each(self, questions: Mapping[K, Question]) -> dict[K, Solved]:
        """The best plan for each question, leaving out those for which nothing fits."""
        limit_s = LATER_LIMIT_S if self._limit_s is None else self._limit_s
        map_all = self._pool.map if self._pool else map
        with _interrupts_ignored():
            answers = map_all(partial(_answer, limit_s, self._headroom), questions.values())
        solved = {}
        for key, (name, job, cluster, _) in questions.items():
            self._announce(name)
            if choice := next(answers):
                self.gaps.append(choice.gap)
                cost = cost_model(job, cluster.profile, cluster.fabric)
                solved[key] = choice.priced(cost.with_headroom(choice.headroom), Network(cluster))
        return solved

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def _announce(self, name: str) -> None:
        self._progress(f"search {len(self.gaps) + 1}: {name}")


def _answer(limit_s: float, headroom: float, question: Question) -> _Choice | None:
    run = Run(question.job, Network(question.cluster), Clock(limit_s), None, headroom)
    sizes = Sizes.exactly(question.gpus)
    # Asked first, since a refusal would search for a remedy that nobody reads.
    return _search(run, sizes) if run.roomy_cost(sizes) else None


def _search(run: Run, sizes: Sizes) -> _Choice:
    solution = run.likely_best(sizes)
    return _Choice.of(solution.plans[0], solution.gap)


def default_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MOST_DEFAULT_WORKERS)


@contextlib.contextmanager
def _interrupts_ignored() -> Iterator[None]:
    """Ignore Ctrl-C. A new process inherits that, and prints no traceback while it imports."""
    with contextlib.ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            undo.callback(
                signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_IGN)
            )
        yield


def _prepare_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """If the parent is killed, the pool's queue would keep this process waiting for good."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
