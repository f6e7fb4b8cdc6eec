"""Changes that give a job a plan. Each has been tried before it is offered."""

import bisect
from collections.abc import Callable, Iterator

from placer.cost.model import CostModel
from placer.search.clock import Clock
from placer.search.feasibility import first_fit
from placer.search.layout.space import Sizes
from placer.spec.cluster import Cluster
from placer.spec.job import Job
from placer.spec.layout import Layout
from placer.spec.pins import Pins
from placer.trainers import cost_model

MOST_NODES_TRIED = 4096


def remedies(cost: CostModel, cluster: Cluster, sizes: Sizes, clock: Clock) -> Iterator[str]:
    """Once the clock is up, nothing more is tried."""

    def with_job(job: Job) -> Layout | None:
        changed = cost_model(job, cluster.profile, cluster.fabric, cluster.libraries)
        return None if clock.is_up() else first_fit(changed, cluster, sizes)

    def fits_on(other: Sizes) -> bool:
        return not clock.is_up() and first_fit(cost, cluster, other) is not None

    yield from _fewer_pins(cost.job, with_job)
    size = _other_size(cluster, sizes, fits_on)
    if size and not clock.stopped:
        yield size
    yield from _other_numerics(cost.job, with_job)


def _fewer_pins(job: Job, fit: Callable[[Job], Layout | None]) -> Iterator[str]:
    pinned, enough = [key for key, values in job.layout if values is not None], False
    for key in pinned:
        pins = job.layout.model_copy(update={key: None})
        if layout := fit(job.model_copy(update={"layout": pins})):
            enough, value = True, layout.model_dump(mode="json")[key]
            works = "" if value in (None, []) else f": {key} {str(value).lower()} works"
            yield f"drop the pin on {key}{works}"
    if len(pinned) > 1 and not enough and fit(job.model_copy(update={"layout": Pins()})):
        yield f"drop the pins on {', '.join(pinned)}"


def _other_size(cluster: Cluster, sizes: Sizes, fits_on: Callable[[Sizes], bool]) -> str | None:
    """The most that work below the size asked for, or else the fewest above it."""
    node_gpus, usable = cluster.profile.gpus_per_node, len(cluster.usable_nodes())
    nodes = sizes.most // node_gpus

    def fits_nodes(least: int, most: int) -> bool:
        return fits_on(Sizes(least * node_gpus, most * node_gpus, node_gpus))

    count = None
    if nodes > 1 and sizes.least == sizes.most and fits_nodes(1, nodes):
        count = (
            bisect.bisect_left(range(nodes), True, 1, key=lambda n: not fits_nodes(n, nodes)) - 1
        )
    elif fits_on(Sizes(1, node_gpus, 1)):
        below = range(min(sizes.most, node_gpus) - 1, 0, -1)
        counts = (*below, *range(sizes.most + 1, node_gpus + 1))
        gpus = next((n for n in counts if fits_on(Sizes.exactly(n))), None)
        return f"use {gpus} GPU{'s' * (gpus > 1)} (--gpus {gpus})" if gpus else None
    count = count or _fewest_nodes(nodes + 1, usable, fits_nodes)
    if count is None:
        return None
    more = f", {count - usable} more than the cluster has usable" if count > usable else ""
    return f"use {count} node{'s' * (count > 1)}{more}"


def _fewest_nodes(least: int, usable: int, fits: Callable[[int, int], bool]) -> int | None:
    """Doubles, then bisects. No range spans the cluster's end, past which racks do not count."""
    low = high = least
    while not fits(low, high):
        low, high = high + 1, min(2 * high, usable) if high < usable else 2 * high
        if low > max(MOST_NODES_TRIED, 2 * least):
            return None
    return bisect.bisect_left(range(high), True, low, key=lambda most: fits(low, most))


def _other_numerics(job: Job, fit: Callable[[Job], Layout | None]) -> Iterator[str]:
    training = job.training

    def works(keys: dict[str, object]) -> bool:
        changed = training.model_copy(update=keys)
        return changed != training and bool(fit(job.model_copy(update={"training": changed})))

    lighter: dict[str, object] = {}
    if training.optimizer == "adam" and not training.optimizer_offload:
        lighter["optimizer_dtype"] = "bf16"
    if training.precision != "fp16":
        lighter["grad_dtype"] = "bf16"
    if keys := next(filter(works, (*({k: v} for k, v in lighter.items()), lighter)), None):
        yield f"set {' and '.join(f'{k}: {v}' for k, v in keys.items())}, which changes numerics"
    if training.quantized and works(
        {"precision": "bf16", "fp8_attention": False, "fp8_recipe": "tensorwise"}
    ):
        yield "set precision: bf16"
    if training.optimizer == "adam" and works({"optimizer_offload": 1.0}):
        yield "set optimizer_offload: 1, which keeps the optimizer's state in host memory"
