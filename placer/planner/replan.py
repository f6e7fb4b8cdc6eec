"""Plan the same run again without some nodes."""

from placer.errors import NoPlanError
from placer.fabric.network import Network
from placer.importers.files.text import PathLike
from placer.planner import inputs
from placer.planner.plan import Plan, PlanSource, as_plan
from placer.planner.shrink import CHECKPOINT_KEYS, shrink
from placer.planner.solve import Run
from placer.search.candidates import is_below
from placer.search.clock import Clock
from placer.search.placement.repair import repair
from placer.search.placement.search import Progress, improve
from placer.search.solver import Solution
from placer.spec import hostlist
from placer.spec.cluster import Cluster
from placer.spec.plan import Change, PlanData


def replan(
    plan: PlanSource,
    exclude: inputs.HostsSource,
    *,
    headroom: float | str | None = None,
    time_limit: float | None = None,
    out: PathLike | None = None,
    progress: Progress | None = None,
) -> Plan:
    """A plan that resumes the run without these nodes, at the same global batch.

    With spares it keeps the layout and moves the fewest nodes. Without, it prefers to change only
    DP, with the plan's own `headroom` unless another is given. `change` says what was done.
    Raises `NoPlanError` if nothing fits on the nodes left.
    """
    old = as_plan(plan)
    inputs.check_time_limit(time_limit)
    lists = [exclude] if isinstance(exclude, str) else exclude
    dead = {host for each in lists for host in inputs.known_hosts([each], old.cluster, "--exclude")}
    cluster, notes = _without(old, dead)
    share = inputs.read_headroom(headroom, old.solver.headroom if old.solver else None)
    run = Run(old.job, Network(cluster), Clock(time_limit), progress, share)
    with run.clock.catching_interrupt():
        new, more = _with_spares(old, run) or shrink(old, run)
    keys = [key for key, value in new.layout if value != getattr(old.layout, key)]
    change = Change(
        moved_nodes=len(set(enumerate(new.hosts)) - set(enumerate(old.hosts))),
        layout_keys=keys,
        reshard_checkpoint=any(key in CHECKPOINT_KEYS for key in keys),
        notes=notes + more,
    )
    new = new.model_copy(update={"change": change})
    if out is not None:
        new.write(out)
    return new


def _without(old: PlanData, dead: set[str]) -> tuple[Cluster, list[str]]:
    """The plan's own hosts stay usable, even those that its cluster lists as busy."""
    cluster = old.cluster
    excluded = (set(cluster.exclude) - set(old.hosts)) | dead
    if len(excluded) == len(cluster.nodes):
        raise NoPlanError("No usable node is left; exclude fewer, or solve on another cluster.")
    notes = []
    if busy := [node for node in cluster.exclude if node not in excluded]:
        notes.append(
            f"The cluster excluded {hostlist.summarize(busy)}, which the plan ran on, so they "
            "count as usable; name them in --exclude if they are not."
        )
    exclude = tuple(node for node in cluster.nodes if node in excluded)
    return cluster.model_copy(update={"exclude": exclude}), notes


def _with_spares(old: PlanData, run: Run) -> tuple[Plan, list[str]] | None:
    placement, network = run.placement(), run.network
    candidate = placement.candidate(run.cost.workload(old.layout))
    nodes = network.numbers(old.hosts)
    if not candidate.traffic.keeps_segments(nodes):
        candidate = candidate.in_segments_of(1)
    mended = repair(candidate, nodes, network.usable, run.clock)
    if mended is None:
        return None
    afresh, bound_s = improve(placement, candidate, mended)
    plan = run.plan(Solution([mended], bound_s))
    notes = [_replacements(old.hosts, plan.hosts)]
    if is_below(afresh.value_s, mended.value_s):
        notes.append(
            f"Ordering all nodes afresh would save {1 - afresh.value_s / mended.value_s:.2%} of "
            "the step; `placer solve` does that, with this layout pinned."
        )
    else:
        notes.append("Ordering all nodes afresh found nothing faster.")
    notes.append("The gap is against other placements of this layout; no other was searched.")
    return plan, notes


def _replacements(old: list[str], new: list[str]) -> str:
    swaps = [(gone, come) for gone, come in zip(old, new, strict=True) if gone != come]
    if not swaps:
        return "The plan uses none of the excluded nodes."
    gone, come = (hostlist.summarize(hosts) for hosts in zip(*swaps, strict=True))
    return f"The ranks of {gone} move to {come}."
