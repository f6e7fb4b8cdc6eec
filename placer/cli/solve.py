"""`placer solve`."""

from typing import Annotated, Any, Literal

import typer

import placer
from placer.cli.options import (
    ClusterFile,
    GlobalBatch,
    Gpus,
    Json,
    ModelFile,
    Nodes,
    Out,
    SeqLen,
    TimeLimit,
)
from placer.cli.pins import with_layout_flags
from placer.cli.plans import deliver
from placer.cli.progress import show_progress


@with_layout_flags
def solve(
    model: ModelFile,
    cluster: ClusterFile,
    *,
    layout: dict[str, Any],
    nodes: Nodes = None,
    gpus: Gpus = None,
    seq_len: SeqLen = None,
    global_batch: GlobalBatch = None,
    top: Annotated[
        int, typer.Option(metavar="K", help="Report K layouts, the winner among them.")
    ] = 5,
    objective: Annotated[
        Literal["step-time", "exposed-comm"], typer.Option(help="What to minimise.")
    ] = "step-time",
    time_limit: TimeLimit = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Choose the layout, the nodes and their order.

    Without --nodes or --gpus it takes as many nodes as is fastest. A layout flag pins a choice
    (--tp 8) or narrows it (--tp 4,8), and wins over model.yaml. Ctrl-C ends the search with the
    best plan so far.
    """
    from placer.importers.files.job import load_job
    from placer.planner.early import checked_inputs

    job = load_job(model, seq_len=seq_len, global_batch=global_batch)
    with show_progress("starting the search") as progress:
        plan = placer.solve(
            *checked_inputs(job, cluster, out),
            nodes=nodes,
            gpus=gpus,
            top=top,
            objective=objective,
            layout=layout,
            time_limit=time_limit,
            progress=progress,
        )
    deliver(plan, out, as_json)
