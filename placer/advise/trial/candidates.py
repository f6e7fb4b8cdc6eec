"""Which plans are worth a trial: those that could win, for different reasons."""

import math
from collections.abc import Sequence

import numpy as np

from placer.cost.estimate import group_traffic
from placer.cost.model import CostModel, Workload
from placer.cost.schedule import Floats
from placer.fabric.routes import Routes
from placer.spec.estimate import AXES, AXIS_OF

ROOMY_SHARE = 0.2
"""Of usable memory, what the roomy candidate leaves free."""
SCENARIOS = 2000
TRAFFIC_DOUBT, OVERLAP_DOUBT, BUBBLE_DOUBT = 0.5, 0.25, 0.25
"""Standard deviations: of the logarithm of an axis's exposed time, of the share of its hidden time
that shows after all, and of the logarithm of the bubble."""
KERNEL_DOUBT, FEATURE_DOUBT = 0.04, 0.03
"""Those of compute, as shares: for each doubling of a microbatch's work on one GPU, and for each
way in which layouts can differ. They only order the candidates, and enter no price."""


def scenarios(cost: CostModel, workload: Workload, routes: Routes) -> Floats:
    """Its step time in each of many worlds where the model is wrong. They are the same worlds for
    every layout, so layouts that are alike are wrong together."""
    layout, draws = workload.layout, np.random.default_rng(0).standard_normal((17, SCENARIOS))
    traffic, overlap, (bubble, kernels), features = np.split(draws, [5, 10, 12])
    step_s = workload.bubble_s * np.exp(BUBBLE_DOUBT * bubble)
    for group in group_traffic(cost, workload, routes):
        axis, hidden_s = AXES.index(AXIS_OF[group.group]), max(0, group.comm_s - group.exposed_s)
        step_s += group.exposed_s * np.exp(TRAFFIC_DOUBT * traffic[axis])
        step_s += hidden_s * OVERLAP_DOUBT * np.maximum(0, overlap[axis])
    has = [
        layout.recompute != "none",
        layout.sharding == "fsdp",
        layout.vpp > 1,
        layout.dispatcher != "alltoall",
        math.log2(layout.ep),
    ]
    off = KERNEL_DOUBT * math.log2(layout.micro_batch / (layout.tp * layout.cp)) * kernels
    off += FEATURE_DOUBT * (np.array(has) @ features)
    return np.asarray(step_s + workload.compute_s * np.exp(off))


def first_and_roomy(steps_s: Sequence[float], free_shares: Sequence[float]) -> list[int]:
    """The places of the two that are always tried: the first, and the quickest roomy one."""
    roomy = [place for place, free in enumerate(free_shares) if free >= ROOMY_SHARE]
    return sorted({0, min(roomy, key=steps_s.__getitem__, default=int(np.argmax(free_shares)))})


def worth_trying(times_s: Sequence[Floats], count: int, taken: Sequence[int]) -> list[int]:
    """Places in `times_s`, after those `taken`. Each in turn is the one that most lowers the
    expected step of the best. A near-twin of one that is taken lowers it by next to nothing."""
    chosen, every = list(taken), np.log(times_s)
    while len(chosen) < min(count, len(every)):
        expected = np.minimum(every, every[chosen].min(axis=0)).mean(axis=1)
        rest = (place for place in range(len(every)) if place not in chosen)
        chosen.append(min(rest, key=lambda place: (expected[place], every[place].mean())))
    return chosen
