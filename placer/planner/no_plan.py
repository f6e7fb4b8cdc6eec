"""When the search finds nothing: what binds, and the smallest changes that work."""

import itertools
import math
from collections.abc import Iterator

from placer.cost.model import CostModel
from placer.planner.lightest import lightest_layout
from placer.planner.remedies import remedies
from placer.search.clock import Clock
from placer.search.feasibility import first_in, space_on
from placer.search.layout.space import Sizes, Space
from placer.spec.cluster import Cluster
from placer.spec.estimate import StageMemory
from placer.spec.layout import Layout
from placer.spec.units import GIB
from placer.trainers import cost_model

MOST_REASONS = 3
DEGREES = ("tp", "cp", "pp", "dp")


def explain(cost: CostModel, cluster: Cluster, sizes: Sizes, clock: Clock) -> str:
    where = f"{sizes.most} GPU{'s' * (sizes.most > 1)}"
    where = f"up to {where}" if sizes.least < sizes.most else where
    boundless = cost_model(cost.job, cluster.profile, cluster.fabric, cluster.libraries)
    boundless.limit_bytes = 2.0**100
    space = space_on(cost, cluster, sizes)
    legal = first_in(boundless, space)
    if legal is None:
        reasons = itertools.islice(_reasons(space), MOST_REASONS)
        lines = [f"No legal layout uses {where}.", *(f"- {reason}" for reason in reasons)]
    else:
        lightest = lightest_layout(cost, space, legal)
        lines = [f"Nothing fits in memory on {where}.", _what_binds(*lightest, cost)]
    if changes := list(remedies(cost, cluster, sizes, clock)):
        lines += ["The smallest changes that work, each alone:", *(f"- {c}" for c in changes)]
    elif clock.stopped:
        lines.append("The search for a change that works was cut short.")
    return "\n".join(lines)


def _what_binds(layout: Layout, rank: StageMemory, cost: CostModel) -> str:
    state_gib = rank.weights_gib + rank.gradients_gib + rank.optimizer_gib
    limit_gib = cost.limit_bytes / GIB
    degrees = ", ".join(f"{key} {getattr(layout, key)}" for key in DEGREES)
    degrees += f", ep {layout.ep}" if cost.job.model.moe else ""
    return (
        f"The lightest layout tried ({degrees}, recompute {layout.recompute}, sharding "
        f"{layout.sharding}) needs {rank.total_gib:.1f} GiB a GPU, which is "
        f"{rank.total_gib - limit_gib:.1f} GiB over the {limit_gib:.1f} GiB that tensors may use: "
        f"{state_gib:.0f} GiB of model state (weights, gradients, optimizer) and "
        f"{rank.total_gib - state_gib:.0f} GiB of activations and workspace."
    )


def _reasons(space: Space) -> Iterator[str]:
    """`space` has been walked to its end."""
    pinned = {key: values for key in DEGREES if (values := getattr(space.pins, key))}
    products = [
        _product_fault(dict(zip(pinned, values, strict=True)), space.sizes)
        for values in itertools.product(*pinned.values())
    ]
    reasons = space.legality.reasons()
    if space.grids_found or (reasons and not space.splits_found):
        yield from reasons
    elif all(products):
        yield from filter(None, products)
    elif reasons and (space.pins.dp or space.pins.micro_batch):
        yield from reasons
    else:
        yield _no_product(space)


def _product_fault(degrees: dict[str, int], sizes: Sizes) -> str | None:
    product, whole = math.prod(degrees.values()), len(degrees) == len(DEGREES)
    terms = " x ".join(f"{key} {value}" for key, value in degrees.items())
    terms += f" = {product}" if len(degrees) > 1 else ""
    if product > sizes.most:
        return f"{terms} is more than the {sizes.most} GPUs; lower a degree, or add nodes"
    if sizes.least == sizes.most and (product != sizes.most if whole else sizes.most % product):
        verb = "is not" if whole else "does not divide"
        return f"{terms} {verb} the {sizes.most} GPUs; change a degree or the nodes"
    if whole and product % sizes.step:
        return f"{terms} does not fill whole nodes of {sizes.step} GPUs; change a degree"
    if math.lcm(product, sizes.step) > sizes.most:
        return f"no multiple of {terms} fills whole nodes within {sizes.most} GPUs"
    return None


def _no_product(space: Space) -> str:
    sizes, job = space.sizes, space.job
    pinned = ", ".join(
        f"{key} {' or '.join(map(str, values))}"
        for key in (*DEGREES, "micro_batch")
        if (values := getattr(space.pins, key))
    )
    target = sizes.most if sizes.least == sizes.most else f"whole nodes of {sizes.step}"
    return (
        f"no tp x cp x pp x dp{f' with {pinned}' if pinned else ''} makes {target} GPUs, where tp "
        f"divides the {job.model.heads} heads, 2 x cp divides seq_len {job.training.seq_len}, "
        f"pp is at most {space.most_chunks}, and dp x micro_batch divides global_batch "
        f"{job.training.global_batch}"
    )
