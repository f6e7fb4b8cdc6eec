"""From priced placements to a plan."""

import numpy as np

from placer.cost.blocks.stack import count_parameters
from placer.cost.estimate import estimate, group_traffic, stage_memory
from placer.planner.assumptions import assumptions
from placer.planner.hints import hints
from placer.planner.likely_error import likely_error
from placer.planner.losers import why_lost
from placer.planner.plan import Plan
from placer.search.candidates import Placed
from placer.spec.estimate import Estimate
from placer.spec.plan import Alternative, PlacementReport, SolverReport
from placer.trainers.megatron.flags import megatron_args


def assemble(plans: list[Placed], solver: SolverReport | None = None) -> Plan:
    """The first is the plan, and the rest are its runners-up."""
    best = plans[0]
    cost, workload, traffic, objective = best.candidate
    job, cluster, layout = cost.job, traffic.network.cluster, workload.layout
    won, error = _estimate(best), likely_error(job, cluster.profile)
    alternatives = []
    for other in plans[1:]:
        lost, other_layout = _estimate(other), other.candidate.workload.layout
        alternatives.append(
            Alternative(
                layout=other_layout,
                estimate=lost,
                why_lost=why_lost(layout, won, other_layout, lost, objective),
                within_error=abs(lost.step_s / won.step_s - 1) <= error.median,
            )
        )
    return Plan(
        parameters=count_parameters(job.model, job.training.seq_len),
        layout=layout,
        gpus_per_node=traffic.gpus_per_node,
        hosts=traffic.network.names(best.nodes),
        estimate=won,
        solver=solver,
        megatron_args=megatron_args(job, layout, cluster),
        alternatives=alternatives,
        memory=stage_memory(cost, layout),
        groups=group_traffic(cost, workload, best.routes),
        placement=_placement(best, won),
        likely_error=error,
        assumptions=assumptions(best, won),
        hints=hints(best),
        job=job,
        cluster=cluster,
    )


def _estimate(placed: Placed) -> Estimate:
    return estimate(placed.candidate.cost, placed.candidate.workload, placed.routes)


def _placement(best: Placed, won: Estimate) -> PlacementReport:
    traffic = best.candidate.traffic
    default_s = _estimate(Placed.of(best.candidate, traffic.default_order(best.nodes))).step_s
    return PlacementReport(
        default_order_step_s=default_s,
        gain=1 - won.step_s / default_s,
        leaves=len(np.unique(traffic.network.leaf[best.nodes])),
        segment_nodes=traffic.segment_nodes,
        busiest_link=traffic.busiest_link(best.nodes),
    )
