"""Where a plan's ranks lie in this cluster."""

from collections import Counter
from collections.abc import Iterator

from placer.advise.verify.result import Judged, Result
from placer.fabric.network import Network
from placer.planner.evaluate import evaluate
from placer.report.terminal.text import counted, percent
from placer.spec.finding import warning
from placer.spec.plan import PlanData
from placer.spec.ranks import rank_groups

SCATTER_COST = 0.01
"""The share of a step that an order may lose to the packed one."""


def judge_tensor_groups(plan: PlanData, network: Network) -> Result:
    groups = rank_groups(plan.layout, "tp")
    domains = network.domain[network.numbers(plan.hosts)][groups // plan.gpus_per_node]
    whole = int((domains == domains[:, :1]).all(axis=1).sum())
    text = f"{whole} of {len(groups)} TP groups of {plan.layout.tp} lie in one NVLink domain"
    cause = "TP is wider than a domain, or the order cuts across racks; solve on this cluster"
    return Result(
        "tp-in-nvlink", whole, len(groups), "groups", text, cause if whole < len(groups) else None
    )


def judge_packing(plan: PlanData, network: Network) -> Iterator[Judged]:
    """Against the same layout on the fullest leaves, since a solve may spread a job for a gain."""
    cluster, count = network.cluster, len(plan.hosts)
    if count > 1 and len(network.switches) == 1 and any("leaf" in s for s in cluster.assumed):
        return
    leaf = {node: int(network.leaf[number]) for node, number in network.index.items()}
    free = list(dict.fromkeys([*cluster.usable_nodes(), *plan.hosts]))
    room = Counter(leaf[node] for node in free)
    packed = sorted(free, key=lambda node: (-room[leaf[node]], leaf[node]))[:count]
    used, fewest = (len({leaf[node] for node in order}) for order in (plan.hosts, packed))
    text = f"The plan's nodes lie under {counted(used, 'leaf', 'leaves')}, and {fewest} could do"
    loss = 0.0
    if used > 1:
        whole = cluster.model_copy(update={"exclude": ()})
        planned_s, packed_s = (
            evaluate(plan.job, whole, plan.layout, hosts=order).estimate.step_s
            for order in (plan.hosts, packed)
        )
        loss = planned_s / packed_s - 1
    cause = None
    if loss > SCATTER_COST:
        text += f"; this order makes a step {percent(loss)} longer than a packed one"
        cause = "nodes or an order chosen without the wiring; use `placer solve` or `placer place`"
    elif used > fewest:
        yield warning("spread", f"{text}. That costs no time, unless other jobs fill the spine.")
    yield Result("packing", used, fewest, "leaves", text, cause)
