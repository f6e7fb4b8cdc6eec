"""Changes that the search may not make unasked, each priced on the plan's own layout and nodes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from placer.cost.estimate import estimate
from placer.search.candidates import Placed
from placer.spec.job import Job
from placer.spec.layout import Layout
from placer.trainers import cost_model, violations

LEAST_GAIN = 0.02
LEAST_DISPATCHER_GAIN = 0.1
"""About the error on expert runs. Below it the other dispatcher may well be the slower one."""


class _Change(NamedTuple):
    what: str
    price: str
    training: dict[str, Any]
    layout: dict[str, Any]
    least_gain: float = LEAST_GAIN


def hints(placed: Placed) -> list[str]:
    cost, workload, traffic, _ = placed.candidate
    cluster = traffic.network.cluster
    step_s = estimate(cost, workload, placed.routes).step_s
    found = []
    for change in _changes(cost.job, workload.layout):
        training = cost.job.training.model_copy(update=change.training)
        job = cost.job.model_copy(update={"training": training})
        layout = workload.layout.model_copy(update=change.layout)
        if violations(job, layout, cluster.profile):
            continue
        other = cost_model(job, cluster.profile, cluster.fabric)
        changed = estimate(other, other.workload(layout), placed.routes)
        if changed.fits and (gain := 1 - changed.step_s / step_s) >= change.least_gain:
            found.append(
                f"{change.what} would save about {gain:.0%} on this layout; {change.price}."
            )
    return found


def _changes(job: Job, layout: Layout) -> Iterator[_Change]:
    training = job.training
    if training.precision == "bf16":
        yield _Change("precision: fp8", "it changes numerics", {"precision": "fp8"}, {})
    if training.grad_dtype == "fp32" and training.precision != "fp16":
        yield _Change("grad_dtype: bf16", "it changes numerics", {"grad_dtype": "bf16"}, {})
    if layout.ep > 1 and layout.dispatcher == "alltoall":
        for name in ("hybridep", "deepep"):
            price, keys = "it needs the DeepEP library", {"dispatcher": name}
            yield _Change(f"--dispatcher {name}", price, {}, keys, LEAST_DISPATCHER_GAIN)
