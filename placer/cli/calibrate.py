"""`placer calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

from placer.cli import streams
from placer.cli.options import ClusterFile, Json, path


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
