"""An audit's findings."""

from collections.abc import Iterator, Sequence

from placer.report.terminal.blocks import ALARM, Block, Fact, facts, line
from placer.report.terminal.text import counted
from placer.spec.finding import Finding, worst_first

_STYLES = {"error": ALARM, "warning": "yellow", "info": ""}


def findings_report(findings: Sequence[Finding]) -> Iterator[Block]:
    """The worst first, and then a count."""
    for found in worst_first(findings):
        text = f"[{found.code}] {found.message}"
        yield facts([Fact(found.severity, text, _STYLES[found.severity])])
    severities = [found.severity for found in findings]
    counts = (counted(severities.count(severity), severity) for severity in ("error", "warning"))
    yield line(", ".join(counts), "bold")
