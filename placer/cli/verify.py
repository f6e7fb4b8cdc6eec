"""`placer verify`."""

from pathlib import Path
from typing import Annotated

import typer

import placer
from placer.cli import streams
from placer.cli.options import ClusterFile, Json, path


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
        from placer.report.terminal.verification import verification_report

        streams.print_report(verification_report(verification))
    if has_error(verification.findings):
        raise typer.Exit(1)
