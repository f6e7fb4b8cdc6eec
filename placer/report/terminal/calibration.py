"""What a calibration found, as lines for a terminal or for a cluster file's head."""

from placer.report.terminal.text import printable
from placer.spec.calibration import Calibration
from placer.spec.tuning import SCALES

COMMENT = "#| "
"""Marks the lines that the next calibration replaces."""


def summary_lines(found: Calibration) -> list[str]:
    lines = [
        f"{SCALES[scale.name]}: x{scale.before:g} -> x{scale.after:g}, from {scale.evidence}"
        for scale in found.scales
    ]
    fitted = {scale.name for scale in found.scales}
    if rest := [name for scale, name in SCALES.items() if scale not in fitted]:
        lines.append(f"left as they were: {', '.join(rest)}")
    return lines + [
        f"median error {error.before:.1%} before, {error.after:.1%} after: {error.what}"
        for error in found.errors
    ]


def heading(found: Calibration) -> str:
    lines = ["Fitted by `placer calibrate`.", *summary_lines(found)]
    lines += [f"warning: {warning}" for warning in found.warnings]
    return "".join(f"{COMMENT}{printable(line)}\n" for line in lines)
