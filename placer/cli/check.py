"""`placer check`."""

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
        from placer.report.terminal.audit import audit_report

        streams.print_report(audit_report(audit))
    if has_error(audit.findings):
        raise typer.Exit(1)


def _pairs(settings: list[str]) -> dict[str, str]:
    if bare := [setting for setting in settings if "=" not in setting]:
        raise InputError(f"--set {bare[0]} has no value; write --set {bare[0]}=VALUE")
    return dict(setting.split("=", 1) for setting in settings)
