"""How much network a whole plan needs, with the conclusions as sentences."""

from collections.abc import Iterator
from contextlib import closing

from placer.advise.bandwidth import changes, fabrics
from placer.advise.bandwidth.acceptance import acceptance
from placer.advise.bandwidth.demand import demands, hungriest_of
from placer.advise.bandwidth.derivation import FP8_CAVEAT, amount, large_count
from placer.advise.bandwidth.fabrics import CLOSE_ENOUGH, Stalls, least
from placer.advise.bandwidth.solving import Solved, Solver
from placer.errors import InputError
from placer.fabric.routes import NVLINK
from placer.importers.files.cluster import load_cluster
from placer.planner import inputs
from placer.planner.likely_error import likely_error
from placer.report.terminal.text import counted, figure, percent, seconds, size
from placer.search.solver import Progress
from placer.spec.sizing import NOTABLE_GAP, Demand, FabricResult, ScalePoint, Sizing

DEFAULT_TOKENS = 1e12


def bandwidth(
    model: inputs.JobSource,
    cluster: inputs.ClusterSource,
    *,
    nodes: int | None = None,
    seq_len: int | str | None = None,
    global_batch: int | str | None = None,
    layout: inputs.LayoutSource = None,
    tokens: float | str = DEFAULT_TOKENS,
    gpu_hour_price: float | str | None = None,
    stalls_per_node_hour: float | str | None = None,
    stall_time: float | str | None = None,
    time_limit: float | None = None,
    workers: int = 1,
    progress: Progress | None = None,
) -> Sizing:
    """The traffic of the best plan, and the same job solved on other fabrics with as many nodes.

    `time_limit` is seconds for each search: by default 5, and none for the first. Several
    `workers` are new processes, so the calling script needs an `if __name__ == "__main__"`.
    Raises `NoPlanError` if nothing fits.
    """
    budget, price = large_count("--tokens", tokens, "15e12 or 15T"), None
    if gpu_hour_price is not None:
        price = amount("--gpu-hour-price", gpu_hour_price, "2.50", zero=True)
    stalls = _stalls(stalls_per_node_hour, stall_time)
    inputs.check_time_limit(time_limit)
    inputs.check_count("--workers", workers)
    job, given = inputs.pinned_job(model, layout, seq_len, global_batch), load_cluster(cluster)
    gpus = inputs.asked_gpus(given, nodes, None)
    rows: list[FabricResult] = []
    terms = None
    with closing(Solver(time_limit, progress, workers)) as solver:
        plan = solver.best("the cluster as given", job, given, gpus)
        used = len(plan.placed.nodes)
        if any(route.tier != NVLINK for route in plan.placed.routes.values()):
            solved = fabrics.solve_each(solver, plan, stalls)
            plan = solved[fabrics.own_choice(given)]
            rows = fabrics.results(solved, stalls.stretch(used) if stalls else 1, budget, price)
            chosen = fabrics.least(rows)
            terms = acceptance(chosen, solved[chosen.fabric], stalls)
        what_if = list(changes.what_ifs(solver, plan))
        scaling = changes.scaling(solver, plan, used)
    traffic = demands(plan.placed, plan.placed.candidate.workload, plan.estimate.step_s)
    hungriest = hungriest_of(traffic)
    below_at = changes.first_inefficient(scaling)
    return Sizing(
        answer=[
            *(about_fabrics(rows) if rows else ()),
            about_traffic(hungriest),
            *about_scaling(scaling, below_at),
        ],
        nodes=used,
        gpus=plan.layout.gpus,
        layout=plan.layout,
        step_s=plan.estimate.step_s,
        traffic=traffic,
        hungriest=hungriest.group if hungriest else None,
        tokens=budget,
        gpu_hour_price=price,
        fabrics=rows,
        least_fabric=terms.fabric if terms else None,
        what_if=what_if,
        scaling=scaling,
        below_90_percent_at_nodes=below_at,
        acceptance=terms,
        notes=[
            *(_fabric_notes(plan, rows, stalls) if rows else ()),
            *_plan_notes(plan, solver, nodes),
        ],
    )


def _stalls(per_node_hour: float | str | None, length_s: float | str | None) -> Stalls | None:
    if per_node_hour is None and length_s is None:
        return None
    if per_node_hour is None or length_s is None:
        raise InputError(
            "lossy RoCE needs both --stalls-per-node-hour and --stall-time, since neither has a "
            "default; give both, or neither"
        )
    return Stalls(
        amount("--stalls-per-node-hour", per_node_hour, "0.5", zero=True),
        amount("--stall-time", length_s, "0.2, in seconds", zero=True),
    )


def _fabric_notes(plan: Solved, rows: list[FabricResult], stalls: Stalls | None) -> Iterator[str]:
    yield fabrics.ORDER
    yield f"{fabrics.wiring_note(plan.cluster)} Ethernet is TCP, with no RDMA."
    static = {row.fabric.kind for row in rows if not row.fabric.adaptive_routing}
    if static and fabrics.has_uplinks(plan.cluster):
        kinds = " and ".join(name for kind, name in fabrics.KIND_NAMES.items() if kind in static)
        yield f"Routing is static on {kinds}. To try otherwise, set kind and adaptive_routing."
    if stalls:
        nodes = len(plan.placed.nodes)
        yield (
            f"One stall holds every rank, so a lossy step is the lossless one x (1 + {nodes:,} "
            f"nodes x {stalls.per_node_hour:g} stalls an hour x {stalls.length_s:g} s / 3,600 s) "
            f"= x {stalls.stretch(nodes):.4g}."
        )
    else:
        yield "RoCE is taken as lossless. For loss, give --stalls-per-node-hour and --stall-time."
    yield "Days and cost count training steps and GPUs alone: no restarts, and no fabric price."


def _plan_notes(plan: Solved, solver: Solver, asked_nodes: int | None) -> Iterator[str]:
    yield FP8_CAVEAT
    yield "A larger batch changes how the model converges, which is not priced."
    used, usable = len(plan.placed.nodes), len(plan.cluster.usable_nodes())
    if asked_nodes is None and used < usable:
        yield f"{used:,} of {usable:,} nodes is fastest on your fabric; --nodes sizes for more."
    if short := [gap for gap in solver.gaps if gap > NOTABLE_GAP]:
        yield (
            f"{len(short)} of {len(solver.gaps)} searches ended without a proof: a plan up to "
            f"{percent(max(short))} faster may exist. Raise --time-limit, or pin the layout."
        )
    error = likely_error(plan.job, plan.cluster.profile)
    yield (
        f"A step time is likely off by {percent(error.median)} ({error.basis}). Slow fabrics, "
        "TCP and crowded uplinks are little tested by such runs."
    )
    yield from plan.job.assumed
    yield from plan.cluster.assumed


def about_fabrics(rows: list[FabricResult]) -> Iterator[str]:
    chosen, fastest = least(rows), min(rows, key=lambda row: row.step_s)
    against = "" if chosen is fastest else f", against {seconds(fastest.step_s)} on {fastest.name}"
    yield (
        f"The least fabric within {CLOSE_ENOUGH:.0%} of the best is {chosen.name}: "
        f"{seconds(chosen.step_s)} a step{against}."
    )
    if lesser := next(filter(_may_do, rows[: rows.index(chosen)]), None):
        yield f"{lesser.name} may do too: its search ended without a proof."
    if chosen.pcie_caveat and (driven := [row for row in rows if not row.pcie_caveat]):
        yield f"That outruns this host's PCIe. Of those that do not, {_behind(least(driven))}."
    own = next(row for row in rows if row.fabric.as_given and not row.fabric.lossy)
    if own is not chosen:
        yield f"{_behind(own)}."
    slow_rows = [row for row in rows if row.fabric.nic_gbps == 100]
    slow = least(slow_rows)
    verdict = _verdict(slow, slow_rows, "Yes", "No")
    yield f"Is 100G enough? {verdict}: {_behind(slow)}."
    others = [row for row in rows if row.fabric.kind != "infiniband"]
    others = [row for row in others if chosen.pcie_caveat or not row.pcie_caveat] or others
    other = least(others)
    verdict = _verdict(other, others, "No", "Yes")
    lossless = ", if it is lossless" * (other.fabric.kind == "roce" and not other.fabric.lossy)
    yield f"Is InfiniBand needed? {verdict}: {_behind(other)}{lossless}."


def _may_do(row: FabricResult) -> bool:
    """Whether the best plan that its search left possible would be close enough."""
    return (1 + row.slowdown) * (1 - row.gap) <= 1 + CLOSE_ENOUGH


def _verdict(best: FabricResult, rows: list[FabricResult], close: str, far: str) -> str:
    if best.slowdown <= CLOSE_ENOUGH:
        return close
    return "Not settled, as a search was cut short" if any(map(_may_do, rows)) else far


def _behind(row: FabricResult) -> str:
    if not row.slowdown:
        return f"{row.name} is as fast as any"
    return f"{row.name} takes {percent(row.slowdown)} longer than the best"


def about_traffic(hungriest: Demand | None) -> str:
    if hungriest is None:
        return "No traffic leaves NVLink, so this plan asks nothing of the fabric."
    sends = (
        f"The hungriest form that leaves NVLink is {hungriest.group.upper()}: "
        f"{size(hungriest.tier_bytes)} a GPU a step."
    )
    if hungriest.hiding_gbps is None:
        return f"{sends} Nothing runs beside it, so no rate hides it."
    if hungriest.hiding_nic_gbps is None:
        return f"{sends} No NIC hides it: latency or NVLink alone outlasts its window."
    rate = f"A NIC of {figure(hungriest.hiding_nic_gbps)} Gb/s for each GPU would hide"
    if not hungriest.windowless_share:
        return f"{sends} {rate} it."
    return f"{sends} {rate} all but the {percent(hungriest.windowless_share)} that has no window."


def about_scaling(points: list[ScalePoint], below_at: int | None) -> Iterator[str]:
    if below_at:
        yield f"At this batch, scaling efficiency falls below 90% at {counted(below_at, 'node')}."
    elif len(points) > 1:
        yield f"Scaling efficiency holds at 90% or more up to {counted(points[-1].nodes, 'node')}."
