"""When each pipeline rank runs each pass, in Megatron's order."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from placer.cost.pipeline import critical_path
from placer.cost.schedule import Schedule
from placer.spec.plan import PlanData
from placer.trainers import cost_model

_FEWEST_PLAYED = 12


class Pass(NamedTuple):
    backward: bool
    microbatch: int
    chunk: int
    start_s: float
    end_s: float


class Step(NamedTuple):
    """The passes' length, `skipped_s`, `reduce_s` and `update_s` add up to the estimate."""

    ranks: list[list[Pass]]
    exposed_share: float
    """Of each pass, spent waiting for traffic."""
    skipped: int
    """Microbatches of the steady phase that are left out."""
    skipped_s: float
    reduce_s: float
    """Exposed traffic that comes once a step."""
    update_s: float
    stretch: float
    """By which the passes were scaled to meet the estimate, which is a closed form."""


def step_passes(plan: PlanData) -> Step:
    layout, estimate = plan.layout, plan.estimate
    cost = cost_model(plan.job, plan.cluster.profile, plan.cluster.fabric)
    chunks, slowed = cost.blocks(layout).chunks(layout), cost.straggling(layout.gpus)
    microbatches = layout.microbatches(plan.job.training.global_batch)
    scheduling_s = cost.scheduling_s(layout, layout.vpp)
    schedule = cost.schedule(layout, layout.vpp)
    busy, _ = critical_path(schedule, chunks)
    busy_s = scheduling_s + slowed * sum(n * c.compute_s for n, c in busy)
    busy_s = min(busy_s, estimate.compute_s)

    once = ("embedding",) if layout.sharding == "fsdp" else ("embedding", "dp", "edp")
    reduce_s = sum(group.exposed_s for group in plan.groups if group.group in once)
    waits_s = max(0.0, estimate.exposed_comm_s - reduce_s)
    pipeline_s = busy_s + estimate.bubble_s + waits_s
    exposed_share = waits_s / pipeline_s

    def length_s(compute_s: float) -> float:
        overhead_s = scheduling_s / (2 * microbatches * layout.vpp)
        return (compute_s * slowed + overhead_s) / (1 - exposed_share)

    played = _played(layout.pp, microbatches)
    forward_s = [length_s(chunk.forward_s) for chunk in chunks.each]
    backward_s = [length_s(chunk.backward_s) for chunk in chunks.each]
    ranks = play(replace(schedule, microbatches=played), forward_s, backward_s)
    skipped_s = busy_s / (1 - exposed_share) * (1 - played / microbatches)
    stretch = pipeline_s / (ranks[0][-1].end_s + skipped_s)
    return Step(
        [[Pass(*p[:3], p.start_s * stretch, p.end_s * stretch) for p in rank] for rank in ranks],
        exposed_share,
        microbatches - played,
        skipped_s * stretch,
        reduce_s,
        estimate.compute_s - busy_s,
        stretch,
    )


def play(
    schedule: Schedule, forward_s: Sequence[float], backward_s: Sequence[float]
) -> list[list[Pass]]:
    """Each pass starts once its rank is free and its input is made. Times are by chunk."""
    orders = [schedule.pass_order(rank) for rank in range(schedule.pp)]
    ranks: list[list[Pass]] = [[] for _ in orders]
    ended_s = {(False, microbatch, -1): 0.0 for microbatch in range(schedule.microbatches)}
    last, waking = len(forward_s) - 1, [0]
    while waking:
        rank = waking.pop()
        done = ranks[rank]
        while len(done) < len(orders[rank]):
            backward, microbatch, chunk = key = orders[rank][len(done)]
            way = -1 if backward else 1
            needs = (False, microbatch, last) if chunk - way > last else (*key[:2], chunk - way)
            if needs not in ended_s:
                break
            start_s = max(ended_s[needs], done[-1].end_s if done else 0.0)
            ended_s[key] = start_s + (backward_s if backward else forward_s)[chunk]
            done.append(Pass(*key, start_s, ended_s[key]))
            waking.append((rank + way) % schedule.pp)
    return ranks


def _played(pp: int, microbatches: int) -> int:
    """Enough to fill the pipeline, run steadily and drain it. Whole rounds of `pp` are skipped."""
    enough = pp * max(2, -(-_FEWEST_PLAYED // pp)) + microbatches % pp
    return enough if microbatches > 1.5 * enough else microbatches
