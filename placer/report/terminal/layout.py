"""A layout in words."""

from collections.abc import Iterator

from placer.report.terminal.blocks import Fact
from placer.report.terminal.text import counted, runs
from placer.spec.job import Job
from placer.spec.layout import DP_THEN_PP, Layout

_SHARDING = {"none": "no sharding", "optimizer": "distributed optimizer", "fsdp": "FSDP"}


def layout_facts(layout: Layout, job: Job) -> Iterator[Fact]:
    """Every choice that is priced. Grids read from the fastest-changing rank to the slowest."""
    dense = _grid(layout, f"TP {layout.tp} x CP {layout.cp}", f"DP {layout.dp}")
    yield Fact("Layout", f"{dense}, in rank order {layout.rank_order}", "bold")
    if job.model.moe:
        experts = _grid(layout, f"ETP {layout.etp} x EP {layout.ep}", f"EDP {layout.edp}")
        yield Fact("Experts", f"{experts}, with the {layout.dispatcher} dispatcher", "bold")
    microbatches = layout.microbatches(job.training.global_batch)
    yield Fact(
        "Schedule",
        f"{counted(microbatches, 'microbatch', 'microbatches')} of "
        f"{counted(layout.micro_batch, 'sequence')}; {_stages(layout)}",
    )
    yield Fact("Options", "; ".join(_options(layout)))


def _grid(layout: Layout, inner: str, data: str) -> str:
    outer = [data, f"PP {layout.pp}"]
    return " x ".join([inner, *(outer if layout.rank_order == DP_THEN_PP else outer[::-1])])


def _stages(layout: Layout) -> str:
    if len(layout.stage_layers) == 1:
        return "no pipeline"
    split = runs(layout.stage_layers)
    if layout.vpp == 1:
        return f"layers by stage: {split}"
    return f"VPP {layout.vpp}; layers by chunk: {split}"


def _options(layout: Layout) -> Iterator[str]:
    if layout.tp > 1:
        yield "sequence parallel" if layout.sequence_parallel else "no sequence parallel"
    yield _recompute(layout)
    yield _SHARDING[layout.sharding]
    if layout.cp > 1:
        yield f"CP by {layout.cp_comm}"
    overlaps = {
        "TP": layout.tp_overlap,
        "EP": layout.ep_overlap,
        "PP": layout.pp_overlap,
        "DP": layout.dp_overlap,
    }
    overlapped = ", ".join(axis for axis, on in overlaps.items() if on)
    yield f"overlap of {overlapped}" if overlapped else "no overlap"


def _recompute(layout: Layout) -> str:
    if layout.recompute == "none":
        return "no recompute"
    if layout.recompute == "selective":
        return f"recompute of {', '.join(layout.recompute_modules)}"
    if layout.recompute_layers:
        return f"full recompute of {counted(layout.recompute_layers, 'layer')} a chunk"
    return "full recompute"
