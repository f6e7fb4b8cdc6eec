"""`placer import cluster`."""

from pathlib import Path
from typing import Annotated

import typer

from placer.cli import streams
from placer.cli.options import Json, path


def import_cluster(
    files: Annotated[
        list[Path],
        typer.Argument(parser=path, metavar="FILE...", help="Saved output, in any order."),
    ],
    profile: Annotated[
        str | None,
        typer.Option(metavar="P", help="A profile's name or path. Left out, the files decide."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Print a cluster.yaml from what Slurm, nvidia-smi and NCCL show.

    Reads topology.conf, topology.yaml, NCCL topology XML, and the output of scontrol show
    topology, sinfo, ibnetdiscover, nvidia-smi topo -m, nvidia-smi -L and ibdev2netdev. Each
    file's kind is told by its content.
    """
    from placer.importers.cluster import merge

    imported = merge.import_cluster(files, profile)
    for warning in imported.warnings:
        streams.tell(f"warning: {warning}")
    if as_json:
        streams.print_json(imported.mapping)
    else:
        streams.print_text(imported.yaml)
