"""The commands that judge a job or measurements: `check`, `verify`, `calibrate`, `accuracy`."""

from pathlib import Path
from typing import Annotated

import typer

import placer
from placer.cli import streams
from placer.cli.options import ClusterFile, Json, TimeLimit, path
from placer.cli.progress import show_progress
from placer.errors import InputError


def check(
    script: Annotated[
        Path,
        typer.Argument(parser=path, metavar="SCRIPT", help="A Megatron launch script, or a log."),
    ],
    cluster: ClusterFile,
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- ARGS...]", help="The script's own arguments: $1 and onward."),
    ] = None,
    *,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="NAME=VALUE",
            help="A shell variable (TP=8), or a flag of Megatron's (vocab-size=128256).",
        ),
    ] = None,
    nodes: Annotated[
        int | None, typer.Option(metavar="N", help="The job has N nodes, whatever the file says.")
    ] = None,
    megatron_release: Annotated[
        str, typer.Option(metavar="0.21|0.15", help="The release whose rules and defaults apply.")
    ] = "0.21",
    time_limit: TimeLimit = None,
    as_json: Json = False,
) -> None:
    """Audit a job that exists, and show it beside the best plan.

    The script is read, and never run. The exit status is 1 if there is an error among the
    findings.
    """
    from placer.spec.finding import has_error

    with show_progress("reading the job") as progress:
        audit = placer.check(
            script,
            cluster,
            arguments or (),
            set=_pairs(settings or []),
            nodes=nodes,
            megatron_release=megatron_release,
            time_limit=time_limit,
            progress=progress,
        )
    if as_json:
        streams.print_json(audit.model_dump(mode="json"))
    else:
        from placer.report.terminal.findings import audit_report

        streams.print_report(audit_report(audit))
    if has_error(audit.findings):
        raise typer.Exit(1)


def _pairs(settings: list[str]) -> dict[str, str]:
    if bare := [setting for setting in settings if "=" not in setting]:
        raise InputError(f"--set {bare[0]} has no value; write --set {bare[0]}=VALUE")
    return dict(setting.split("=", 1) for setting in settings)


def verify(
    cluster: ClusterFile,
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            parser=path,
            metavar="FILE...",
            help="Output of nccl-tests, nvidia-smi, NCCL, Megatron or preflight.sbatch.",
        ),
    ] = None,
    *,
    plan: Annotated[
        Path | None,
        typer.Option("--plan", parser=path, metavar="PLAN", help="Judge this plan.json too."),
    ] = None,
    prometheus: Annotated[
        Path | None,
        typer.Option(parser=path, metavar="FILE.prom", help="Write the results for Prometheus."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Judge a cluster's measurements: each item passes, fails or is not measured.

    Files are told apart by content. The exit status is 1 if there is an error among the findings.
    """
    from placer.spec.finding import has_error

    verification = placer.verify(cluster, files or (), plan=plan, prometheus=prometheus)
    if as_json:
        streams.print_json(verification.model_dump(mode="json"))
    else:
        from placer.report.terminal.findings import verification_report

        streams.print_report(verification_report(verification))
    if has_error(verification.findings):
        raise typer.Exit(1)


def calibrate(
    cluster: ClusterFile,
    files: Annotated[
        list[Path],
        typer.Argument(parser=path, metavar="FILE...", help="Measurements, in any order."),
    ],
    as_json: Json = False,
) -> None:
    """Print a cluster file that is fitted to measurements of the cluster.

    Links are fitted to the output of nccl-tests, and then compute to Megatron logs or to a table
    of runs. Each file's kind is told by its content. Redirect to a new file, not to CLUSTER.
    """
    from placer.advise.calibration import calibrate as fitting
    from placer.report.terminal.calibration import summary_lines

    found = fitting.calibrate(cluster, files)
    for line in summary_lines(found):
        streams.tell(line)
    for warning in found.warnings:
        streams.tell(f"warning: {warning}")
    if as_json:
        streams.print_json(found.model_dump(mode="json"))
    else:
        streams.print_text(found.yaml)


def accuracy(
    runs: Annotated[Path, typer.Argument(parser=path, metavar="RUNS.csv", help="A table of runs.")],
    as_json: Json = False,
) -> None:
    """Predict every row of a table of runs, and score those that were measured.

    The columns are those of measured/runs.csv. Measurements may be blank.
    """
    from placer.advise.accuracy import accuracy as predict
    from placer.spec.accuracy import BadRun

    result = predict(runs)
    for row in result.runs:
        if isinstance(row, BadRun):
            streams.tell(f"warning: {row.error}")
    if as_json:
        streams.print_json(result.model_dump(mode="json"))
    else:
        from placer.report.terminal.accuracy import accuracy_report

        streams.print_report(accuracy_report(result))
