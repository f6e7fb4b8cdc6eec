"""The output of preflight.sbatch: its table, and the logs of its runs."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from placer.advise.verify.result import Judged, Place, Result, some
from placer.importers.captures.nccl_tests import NcclTest
from placer.importers.captures.preflight import PreflightRow
from placer.report.terminal.text import figure, size
from placer.schedulers.slurm.preflight import PASS_SHARE, Probe
from placer.spec.finding import warning


def as_row(test: NcclTest, probes: Sequence[Probe]) -> tuple[Place, PreflightRow] | None:
    """The row that the script prints for this log, if it is the log of one of the probes."""
    for probe in probes:
        group, program, message_bytes = probe[:3]
        if Path(test.file).stem == f"{group}-{program}-{message_bytes}":
            measured: float | None = test.rows[-1].bus_bytes_per_s / 1e9
            verdict = ""
            if test.wrong_values or test.ranks not in (None, probe.ranks):
                measured, verdict = None, f"got wrong values, or did not run on {probe.ranks} ranks"
            return Place(test.file, test.line), PreflightRow(
                test.line, group, program, message_bytes, probe.bus_gb_per_s, measured, verdict
            )
    return None


def judge_preflight(
    rows: Sequence[tuple[Place, PreflightRow]], probes: Sequence[Probe] | None
) -> Iterator[Judged]:
    """Without a plan's probes, by the figures that the script itself expected."""
    planned = {(str(p.group), p.program, p.message_bytes): p.bus_gb_per_s for p in probes or ()}
    unseen = dict(planned)
    for place, row in rows:
        key = row.group, row.program, row.message_bytes
        what = f"{place}: {row.program} of {size(row.message_bytes)} on the {row.group} groups"
        if probes is not None and key not in planned:
            yield warning("other-plan", f"{what} is no part of this plan, so it is left out.")
            continue
        unseen.pop(key, None)
        expected, measured = planned.get(key, row.expected_gb_per_s), row.measured_gb_per_s
        if measured is None:
            yield Result("preflight", 0, expected, "GB/s", f"{what} gave no figure", row.verdict)
            continue
        text = f"{what} gives {figure(measured)} GB/s; the plan assumes {figure(expected)}"
        slow = measured < PASS_SHARE * expected
        cause = "a slow node or crowded uplinks; run nccl-tests on each node, then on pairs"
        yield Result("preflight", measured, expected, "GB/s", text, cause if slow else None)
    if rows and unseen:
        groups = some([key[0] for key in unseen])
        yield warning("preflight-incomplete", f"The preflight output lacks the groups {groups}.")
