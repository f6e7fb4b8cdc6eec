"""The answer in a sentence, and a layout's short name."""

from placer.report import phrases
from placer.report.terminal.text import counted, figure, percent, seconds
from placer.spec.layout import Layout
from placer.spec.plan import PlanData


def answer(plan: PlanData) -> str:
    estimate, gain = plan.estimate, plan.placement.gain
    where = f"{degrees(plan.layout)} on {counted(plan.layout.gpus, 'GPU')}"
    step = (
        f"{seconds(estimate.step_s)} a step (likely error {percent(plan.likely_error.median)}) "
        f"at {percent(estimate.mfu)} MFU"
    )
    order = f"its node order {phrases.order_worth(gain)} Slurm's default."
    headroom_gib = estimate.memory_limit_gib - estimate.peak_memory_gib
    if estimate.fits:
        spare = f"{figure(headroom_gib)} GiB of memory to spare"
        return f"{where} should take {step}, with {spare}; {order}"
    return (
        f"{where} does not fit in memory, by {figure(-headroom_gib)} GiB; if it fitted, it would "
        f"take {step}, and {order}"
    )


def degrees(layout: Layout) -> str:
    return phrases.degrees(layout) or "No parallelism"
