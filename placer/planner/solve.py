"""Choose the layout and the mapping."""

from typing import get_args

from placer.errors import InputError, NoPlanError
from placer.fabric.network import Network
from placer.importers.files.text import PathLike
from placer.planner import inputs
from placer.planner.assemble import assemble
from placer.planner.early import checked_inputs
from placer.planner.no_plan import explain
from placer.planner.plan import Plan
from placer.search.clock import Clock
from placer.search.feasibility import first_fit
from placer.search.layout.space import Sizes, Space
from placer.search.layout.tree import LayoutTree
from placer.search.placement.search import PlacementSearch
from placer.search.solver import Progress, Solution, search
from placer.spec.job import Job
from placer.spec.plan import Objective, SolverReport
from placer.trainers import cost_model

DEFAULT_TOP = 5


def solve(
    model: inputs.JobSource,
    cluster: inputs.ClusterSource,
    *,
    nodes: int | None = None,
    gpus: int | None = None,
    seq_len: int | str | None = None,
    global_batch: int | str | None = None,
    top: int = DEFAULT_TOP,
    objective: Objective = "step-time",
    layout: inputs.LayoutSource = None,
    time_limit: float | None = None,
    out: PathLike | None = None,
    progress: Progress | None = None,
) -> Plan:
    """The best plan on exactly `nodes` nodes, or else on as many as is fastest.

    `top` counts the winner. After `time_limit` seconds, or Ctrl-C, the best plan so far is returned
    with its gap. Raises `NoPlanError` if nothing fits.
    """
    if objective not in get_args(Objective):
        raise InputError(f"--objective must be step-time or exposed-comm, not {objective!r}")
    inputs.check_count("--top", top)
    inputs.check_time_limit(time_limit)
    job = inputs.pinned_job(model, layout, seq_len, global_batch)
    job, resolved = checked_inputs(job, cluster, out)
    asked = inputs.asked_gpus(resolved, nodes, gpus)
    run = Run(job, Network(resolved), Clock(time_limit), progress)
    with run.clock.catching_interrupt():
        if asked is None and objective != "step-time":
            # Alone, this objective would choose the fewest nodes that fit.
            asked = run.best(run.any_size(), "step-time", 1).plans[0].candidate.workload.layout.gpus
        solution = run.best(Sizes.exactly(asked) if asked else run.any_size(), objective, top)
    plan = run.plan(solution)
    if out is not None:
        plan.write(out)
    return plan


class Run:
    """Searches of one job on the usable nodes of one cluster."""

    def __init__(self, job: Job, network: Network, clock: Clock, progress: Progress | None) -> None:
        self.network, self.clock, self.progress = network, clock, progress or (lambda _: None)
        self.cost = cost_model(job, network.cluster.profile, network.cluster.fabric)
        self._priced = 0

    def any_size(self) -> Sizes:
        node_gpus = self.cost.profile.gpus_per_node
        return Sizes(node_gpus, len(self.network.usable) * node_gpus, node_gpus)

    def best(self, sizes: Sizes, objective: Objective, top: int) -> Solution:
        cost, cluster, solution = self.cost, self.network.cluster, None
        # Where nothing fits, no bound ends the search, so the narrower question comes first.
        if first_fit(cost, cluster, sizes):
            placement = self.placement(objective)
            tree = LayoutTree(cost, Space(cost, sizes, placement.pools), objective)
            solution = search(tree, placement, top, self.progress)
            self._priced += tree.priced
        if solution is None:
            self.progress("nothing fits: looking for the smallest change that works")
            raise NoPlanError(explain(cost, cluster, sizes, self.clock))
        return solution

    def placement(self, objective: Objective = "step-time") -> PlacementSearch:
        return PlacementSearch(self.cost, self.network, self.network.usable, objective, self.clock)

    def plan(self, solution: Solution) -> Plan:
        best = solution.plans[0]
        report = SolverReport(
            status="feasible" if solution.gap else "optimal",
            gap=solution.gap,
            bound_s=solution.bound_s if solution.gap else best.value_s,
            objective=best.candidate.objective,
            layouts_priced=max(self._priced, 1),
            stopped_early=solution.cut_short or self.clock.stopped,
        )
        return assemble(solution.plans, report)
