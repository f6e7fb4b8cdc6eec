"""Changes that the search may not make unasked, with what each would gain."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from placer.search.candidates import Placed
from placer.spec.job import Job
from placer.spec.layout import Layout
from placer.trainers import cost_model, violations

LEAST_GAIN = 0.02


class _Change(NamedTuple):
    what: str
    price: str
    training: dict[str, Any]


def hints(placed: Placed) -> list[str]:
    """Changes to the training, each priced on the plan's own layout and nodes."""
    cost, workload, _, _ = placed.candidate
    layout, step_s, found = workload.layout, workload.step_s(placed.routes), []
    for change in _changes(cost.job):
        training = cost.job.training.model_copy(update=change.training)
        job = cost.job.model_copy(update={"training": training})
        if violations(job, layout, cost.profile, cost.fabric):
            continue
        other = cost_model(job, cost.profile, cost.fabric)
        gain = 1 - other.workload(layout).step_s(placed.routes) / step_s
        if gain >= LEAST_GAIN and other.fits(layout):
            found.append(
                f"{change.what} would save about {gain:.0%} on this layout; {change.price}."
            )
    return found


def library_hint(step_s: float, faster: Layout, faster_s: float) -> str:
    """For a plan that a search with a dispatcher's library would give."""
    name = faster.dispatcher
    return (
        f"--dispatcher {name} would save about {1 - faster_s / step_s:.0%}, at {faster_s:.3g} s "
        f"with ep {faster.ep}; it needs the DeepEP library. If the site has that, put "
        f"`libraries: [{name}]` in cluster.yaml."
    )


def _changes(job: Job) -> Iterator[_Change]:
    training = job.training
    if training.precision == "bf16":
        yield _Change("precision: fp8", "it changes numerics", {"precision": "fp8"})
    if training.grad_dtype == "fp32" and training.precision != "fp16":
        yield _Change("grad_dtype: bf16", "it changes numerics", {"grad_dtype": "bf16"})
    if not training.cuda_graphs:
        price = "CUDA graphs need static shapes, and memory that is not priced"
        yield _Change("cuda_graphs: true", price, {"cuda_graphs": True})
