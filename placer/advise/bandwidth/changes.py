"""What a larger batch, narrower gradients or another node count would change."""

from collections.abc import Iterator

from placer.advise.bandwidth.demand import demands, leaving_nvlink
from placer.advise.bandwidth.derivation import GRADIENT_BYTES
from placer.advise.bandwidth.solving import Question, Solved, Solver
from placer.cost.estimate import estimate
from placer.cost.model import Workload
from placer.cost.traffic import Transfer
from placer.spec.estimate import AXIS_OF
from placer.spec.sizing import ScalePoint, WhatIf
from placer.spec.training import MAX_GLOBAL_BATCH

BATCH_FACTORS = (2, 4)
EFFICIENT = 0.9
WIDEST_SCALING = 16
"""Node counts are tried from the plan's over this, up to the plan's times this."""


def what_ifs(solver: Solver, plan: Solved) -> Iterator[WhatIf]:
    training = plan.job.training
    batches = (factor * training.global_batch for factor in BATCH_FACTORS)
    trainings = {
        f"global batch {batch:,}": training.model_copy(update={"global_batch": batch})
        for batch in batches
        if batch <= MAX_GLOBAL_BATCH
    }
    half = "fp16" if training.precision == "fp16" else "bf16"
    halved = f"{half} gradients"
    if training.grad_dtype == "fp32":
        trainings[halved] = training.model_copy(update={"grad_dtype": half})
    jobs = {name: plan.job.model_copy(update={"training": t}) for name, t in trainings.items()}
    found = solver.each(
        {name: Question(name, job, plan.cluster, plan.layout.gpus) for name, job in jobs.items()}
    )
    solved = {"as planned": plan} | {name: each.or_better([plan]) for name, each in found.items()}
    yield from (_what_if(name, other, plan) for name, other in solved.items())
    narrowest = solved.get(halved, plan)
    yield _what_if("fp8 gradients (bytes only)", narrowest, plan, _with_fp8_gradients(narrowest))


def _what_if(name: str, other: Solved, plan: Solved, workload: Workload | None = None) -> WhatIf:
    placed = other.placed
    workload = workload or placed.candidate.workload
    priced = estimate(placed.candidate.cost, workload, placed.routes)
    leaving = leaving_nvlink(demands(placed, workload, priced.step_s))
    return WhatIf(
        name=name,
        layout=other.layout,
        step_s=priced.step_s,
        exposed_dp_s=priced.exposed_by["dp"],
        fabric_mean_gbps=sum(demand.mean_gbps for demand in leaving),
        speedup=priced.tokens_per_s_per_gpu / plan.estimate.tokens_per_s_per_gpu - 1,
    )


def _with_fp8_gradients(plan: Solved) -> Workload:
    """The workload with fp8 gradients. Only reductions shrink: gathered weights stay."""
    share = GRADIENT_BYTES["fp8"] / GRADIENT_BYTES[plan.job.training.grad_dtype]

    def narrowed(transfer: Transfer) -> Transfer:
        if AXIS_OF[transfer.group] != "dp" or transfer.collective == "all_gather":
            return transfer
        return transfer._replace(buffer_bytes=share * transfer.buffer_bytes)

    workload = plan.placed.candidate.workload
    transfers = {group: list(map(narrowed, each)) for group, each in workload.transfers.items()}
    return workload._replace(transfers=transfers)


def scaling(solver: Solver, plan: Solved, nodes: int) -> list[ScalePoint]:
    """Scaling efficiency at the plan's node count, and the powers of two around it that fit."""
    cluster = plan.cluster
    most = min(len(cluster.usable_nodes()), nodes * WIDEST_SCALING)
    node_gpus = cluster.profile.gpus_per_node
    questions = {
        count: Question(f"a node count of {count}", plan.job, cluster, count * node_gpus)
        for count in (2**power for power in range(most.bit_length()))
        if count != nodes and count * WIDEST_SCALING >= nodes
    }
    solved = {nodes: plan, **solver.each(questions)}
    priced = {count: each.estimate for count, each in solved.items()}
    # Not the fewest nodes: short of memory, they may be slow, and would flatter the rest.
    best = max(each.tokens_per_s_per_gpu for each in priced.values())
    return [
        ScalePoint(
            nodes=count,
            step_s=each.step_s,
            tokens_per_s_per_gpu=each.tokens_per_s_per_gpu,
            efficiency=each.tokens_per_s_per_gpu / best,
        )
        for count, each in sorted(priced.items())
    ]


def first_inefficient(points: list[ScalePoint]) -> int | None:
    """The fewest nodes, past the most efficient count, at which efficiency is under 90%."""
    peak = max(points, key=lambda point: point.efficiency)
    later = (point for point in points if point.nodes > peak.nodes)
    return next((point.nodes for point in later if point.efficiency < EFFICIENT), None)
