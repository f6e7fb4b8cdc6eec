"""A verification in Prometheus' text format, for node_exporter's textfile collector."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import get_args

from placer.spec import hostlist
from placer.spec.finding import SEVERITIES
from placer.spec.verification import Status, Verification

_Sample = tuple[Mapping[str, str], float]


def prometheus_text(verification: Verification) -> str:
    items = verification.items
    severities = [found.severity for found in verification.findings]
    statuses = (
        ({"item": item.name, "status": status.replace(" ", "_")}, item.status == status)
        for item in items
        for status in get_args(Status)
    )
    measured, expected = (
        [
            ({"item": item.name, "unit": item.unit}, value)
            for item in items
            if (value := getattr(item, figure)) is not None
        ]
        for figure in ("measured", "expected")
    )
    findings = (({"severity": severity}, severities.count(severity)) for severity in SEVERITIES)
    nodes = hostlist.expand(verification.exclude) if verification.exclude else []
    return (
        _gauge("status", "1 for the status that a checklist item has.", statuses)
        + _gauge("measured", "The worst figure measured for an item.", measured)
        + _gauge("expected", "The figure expected of that measurement.", expected)
        + _gauge("findings", "Findings of each severity.", findings)
        + _gauge("node_faulty", "1 for a node to exclude.", (({"node": n}, 1) for n in nodes))
    )


def is_prometheus_file(path: Path) -> bool:
    """Whether a file holds nothing but the gauges of an earlier verification."""
    ours = re.compile(rb"# (HELP|TYPE) placer_verify_\w+ .*\n|placer_verify_\w+\{.*\} \S+\n")
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as lines:
                return all(map(ours.fullmatch, lines))
    return False


def _gauge(suffix: str, meaning: str, samples: Iterable[_Sample]) -> str:
    """No label needs escaping: each is a fixed word or a checked host name."""
    name = f"placer_verify_{suffix}"
    lines = [f"# HELP {name} {meaning}", f"# TYPE {name} gauge"]
    for labels, value in samples:
        pairs = ",".join(f'{key}="{text}"' for key, text in labels.items())
        lines.append(f"{name}{{{pairs}}} {value:.6g}")
    return "\n".join(lines) + "\n"
