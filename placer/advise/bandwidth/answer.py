"""A sizing's conclusions, as sentences."""

from collections.abc import Iterator

from placer.advise.bandwidth.comparison import CLOSE_ENOUGH, least
from placer.report.terminal.text import counted, figure, percent, seconds, size
from placer.spec.sizing import Demand, FabricResult, ScalePoint


def about_fabrics(rows: list[FabricResult]) -> Iterator[str]:
    chosen, fastest = least(rows), min(rows, key=lambda row: row.step_s)
    against = "" if chosen is fastest else f", against {seconds(fastest.step_s)} on {fastest.name}"
    yield (
        f"The least fabric within {CLOSE_ENOUGH:.0%} of the best is {chosen.name}: "
        f"{seconds(chosen.step_s)} a step{against}."
    )
    if lesser := next(filter(_may_do, rows[: rows.index(chosen)]), None):
        yield f"{lesser.name} may do too: its search ended without a proof."
    if chosen.pcie_caveat and (driven := [row for row in rows if not row.pcie_caveat]):
        yield f"That outruns this host's PCIe. Of those that do not, {_behind(least(driven))}."
    own = next(row for row in rows if row.fabric.as_given and not row.fabric.lossy)
    if own is not chosen:
        yield f"{_behind(own)}."
    slow_rows = [row for row in rows if row.fabric.nic_gbps == 100]
    slow = least(slow_rows)
    verdict = _verdict(slow, slow_rows, "Yes", "No")
    yield f"Is 100G enough? {verdict}: {_behind(slow)}."
    others = [row for row in rows if row.fabric.kind != "infiniband"]
    others = [row for row in others if chosen.pcie_caveat or not row.pcie_caveat] or others
    other = least(others)
    verdict = _verdict(other, others, "No", "Yes")
    lossless = ", if it is lossless" * (other.fabric.kind == "roce" and not other.fabric.lossy)
    yield f"Is InfiniBand needed? {verdict}: {_behind(other)}{lossless}."


def _may_do(row: FabricResult) -> bool:
    """Whether the best plan that its search left possible would be close enough."""
    return (1 + row.slowdown) * (1 - row.gap) <= 1 + CLOSE_ENOUGH


def _verdict(best: FabricResult, rows: list[FabricResult], close: str, far: str) -> str:
    if best.slowdown <= CLOSE_ENOUGH:
        return close
    return "Not settled, as a search was cut short" if any(map(_may_do, rows)) else far


def _behind(row: FabricResult) -> str:
    if not row.slowdown:
        return f"{row.name} is as fast as any"
    return f"{row.name} takes {percent(row.slowdown)} longer than the best"


def about_traffic(hungriest: Demand | None) -> str:
    if hungriest is None:
        return "No traffic leaves NVLink, so this plan asks nothing of the fabric."
    sends = (
        f"The hungriest form that leaves NVLink is {hungriest.group.upper()}: "
        f"{size(hungriest.tier_bytes)} a GPU a step."
    )
    if hungriest.hiding_gbps is None:
        return f"{sends} Nothing runs beside it, so no rate hides it."
    if hungriest.hiding_nic_gbps is None:
        return f"{sends} No NIC hides it: latency or NVLink alone outlasts its window."
    rate = f"A NIC of {figure(hungriest.hiding_nic_gbps)} Gb/s for each GPU would hide"
    if not hungriest.windowless_share:
        return f"{sends} {rate} it."
    return f"{sends} {rate} all but the {percent(hungriest.windowless_share)} that has no window."


def about_scaling(points: list[ScalePoint], below_at: int | None) -> Iterator[str]:
    if below_at:
        yield f"At this batch, scaling efficiency falls below 90% at {counted(below_at, 'node')}."
    elif len(points) > 1:
        yield f"Scaling efficiency holds at 90% or more up to {counted(points[-1].nodes, 'node')}."
