"""Memory by stage and kind, against the limit."""

from itertools import groupby

from placer.report.html.svg import PAGE_WIDTH, Picture, ticks
from placer.report.terminal.text import counted
from placer.spec.estimate import StageMemory
from placer.spec.plan import PlanData

_LEFT, _RIGHT, _TOP = 170, 80, 22


def memory_picture(plan: PlanData) -> Picture:
    """Neighbours that hold the same share a row. Rows get thinner as they get more."""
    estimate = plan.estimate
    rows = [list(alike) for _, alike in groupby(plan.memory, key=lambda s: (s.layers, _kinds(s)))]
    pitch = max(3, min(24, 400 // len(rows)))
    foot = _TOP + pitch * len(rows)
    most_gib = max(estimate.peak_memory_gib, estimate.memory_limit_gib)
    per_gib = (PAGE_WIDTH - _LEFT - _RIGHT) / most_gib
    picture = Picture("Peak memory of one GPU in each stage", height=foot + 20)
    for gib in ticks(0, most_gib):
        x = _LEFT + gib * per_gib
        picture.line("grid", (x, _TOP), (x, foot))
        picture.text(x, foot + 10, f"{gib:,g} GiB", "small muted middle")
    for row, alike in enumerate(rows):
        stage, y = alike[0], _TOP + row * pitch
        name = f"stage {stage.pp_rank}"
        if len(alike) > 1:
            name = f"stages {stage.pp_rank}-{alike[-1].pp_rank}"
        height = pitch * 0.85
        kinds = _kinds(stage).items()
        parts = ((gib * per_gib, kind, f"{name}: {kind} {gib:,.1f} GiB") for kind, gib in kinds)
        picture.stack(_LEFT, y, height, parts)
        if row % -(-12 // pitch) == 0:
            middle, over = y + height / 2, stage.total_gib > estimate.memory_limit_gib
            picture.text(
                _LEFT - 6, middle, f"{name}, {counted(stage.layers, 'layer')}", "small end"
            )
            total = f"{stage.total_gib:,.1f} GiB"
            picture.text(PAGE_WIDTH, middle, total, "small end" + " over" * over)
    x = _LEFT + estimate.memory_limit_gib * per_gib
    picture.line("limit", (x, _TOP - 6), (x, foot))
    picture.text(x, 8, f"limit {estimate.memory_limit_gib:,.1f} GiB", "small middle over")
    fullest = max(plan.memory, key=lambda stage: stage.total_gib)
    picture.legend = [(kind, f"{kind} {gib:,.1f}") for kind, gib in _kinds(fullest).items()]
    picture.notes = [
        f"The figures of the legend are GiB on the fullest stage, {fullest.pp_rank}. The limit is "
        f"what is left for tensors of the GPU's {plan.cluster.profile.gpu.memory_mib / 1024:,.1f} "
        "GiB, after the runtime's overhead and a margin."
    ]
    return picture


def _kinds(stage: StageMemory) -> dict[str, float]:
    kinds = ("weights", "gradients", "optimizer", "activations", "workspace")
    return {kind: getattr(stage, f"{kind}_gib") for kind in kinds}
