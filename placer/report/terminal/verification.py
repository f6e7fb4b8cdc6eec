"""The acceptance checklist, and what was found."""

from collections.abc import Iterator

from placer.report.terminal.blocks import ALARM, Block, line, table
from placer.report.terminal.findings import findings_report
from placer.report.terminal.text import figure
from placer.spec.verification import ChecklistItem, Verification

_HEADS = ("item", "status", "measured", "expected", "to measure it")
_SINGULAR = {"leaves": "leaf", "groups": "group", "metrics": "metric"}


def verification_report(verification: Verification) -> Iterator[Block]:
    yield table(_HEADS, map(_row, verification.items), words=("item", "status", "to measure it"))
    yield line("")
    yield from findings_report([f for f in verification.findings if f.code != "not-measured"])
    if verification.exclude:
        yield line(f"--exclude {verification.exclude}", ALARM)


def _row(item: ChecklistItem) -> tuple[str, ...]:
    if item.measured is None or item.expected is None:
        return item.name, item.status, "", "", item.detail
    status = "FAIL" if item.status == "fail" else item.status
    return item.name, status, _value(item.measured, item.unit), _value(item.expected, item.unit), ""


def _value(value: float, unit: str) -> str:
    if not unit:
        return "yes" if value else "no"
    if value == 1 and unit in _SINGULAR:
        return f"1 {_SINGULAR[unit]}"
    return f"{f'{value:,.0f}' if value.is_integer() else figure(value)} {unit}"
