"""The plan's node order and Slurm's default one: who holds which stage, and the uplinks' loads."""

from typing import NamedTuple

import numpy as np

from placer.fabric.job_traffic import JobTraffic
from placer.fabric.network import Network
from placer.spec.plan import LinkLoad, PlanData
from placer.spec.ranks import Ints, rank_groups


class Order(NamedTuple):
    title: str
    step_s: float
    hosts: list[str]
    stages: dict[int, list[int]]
    """By node number, the pipeline stage of each GPU in use."""
    uplinks: dict[int, LinkLoad]
    """By switch number."""

    @property
    def busiest_link(self) -> LinkLoad | None:
        return max(self.uplinks.values(), key=lambda link: link.share, default=None)


def both_orders(plan: PlanData, network: Network) -> list[Order]:
    traffic = JobTraffic(plan.job.model, plan.layout, network)
    stage_of = np.empty(plan.layout.gpus, dtype=np.int64)
    stage_of[rank_groups(plan.layout, "pp")] = np.arange(plan.layout.pp)
    by_position = stage_of.reshape(-1, plan.gpus_per_node).tolist()

    def order(title: str, step_s: float, nodes: Ints) -> Order:
        stages = dict(zip(nodes.tolist(), by_position, strict=True))
        return Order(title, step_s, network.names(nodes), stages, traffic.link_loads(nodes))

    planned = network.numbers(plan.hosts)
    listed = traffic.default_order(planned)
    return [
        order("This plan", plan.estimate.step_s, planned),
        order("Slurm's default order", plan.placement.default_order_step_s, listed),
    ]
