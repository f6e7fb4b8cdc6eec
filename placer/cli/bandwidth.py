"""`placer bandwidth`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import placer
from placer.cli import streams
from placer.cli.options import GlobalBatch, Json, Nodes, SeqLen, path, with_layout_flags
from placer.cli.progress import show_progress
from placer.errors import InputError

FORMS = "give either MODEL and CLUSTER, or numbers as in `--params 7e9 --ranks 8 --step-time 1`"


def _option(metavar: str, meaning: str) -> Any:
    return typer.Option(metavar=metavar, help=meaning)


@with_layout_flags
def bandwidth(
    model: Annotated[
        Path | None, typer.Argument(parser=path, metavar="[MODEL]", help="As for solve.")
    ] = None,
    cluster: Annotated[
        Path | None, typer.Argument(parser=path, metavar="[CLUSTER]", help="As for solve.")
    ] = None,
    *,
    layout: dict[str, Any],
    nodes: Nodes = None,
    seq_len: SeqLen = None,
    global_batch: GlobalBatch = None,
    tokens: Annotated[str | None, _option("N", "The token budget, as 15T; 1T by default.")] = None,
    gpu_hour_price: Annotated[str | None, _option("PRICE", "In any currency.")] = None,
    stalls_per_node_hour: Annotated[
        str | None, _option("RATE", "How often one node of a lossy RoCE fabric stalls.")
    ] = None,
    stall_time: Annotated[str | None, _option("SECONDS", "How long a stall lasts.")] = None,
    time_limit: Annotated[
        float | None, _option("SECONDS", "For each search; 5 by default.")
    ] = None,
    workers: Annotated[
        int | None, _option("N", "Searches at once; by default one a core, up to 8.")
    ] = None,
    params: Annotated[str | None, _option("N", "Parameters, as 7e9 or 7B, with no MODEL.")] = None,
    ranks: Annotated[int | None, _option("N", "With --params: data-parallel ranks.")] = None,
    step_time: Annotated[str | None, _option("SECONDS", "With --params: a step's compute.")] = None,
    grad_dtype: Annotated[
        str | None, _option("TYPE", "With --params: bf16, the default, or fp32, fp16 or fp8.")
    ] = None,
    accumulation: Annotated[int | None, _option("N", "With --params: microbatches a step.")] = None,
    nics_per_node: Annotated[
        int | None, _option("N", "With --params: by default, one for each ring.")
    ] = None,
    steps: Annotated[int | None, _option("N", "With --params: add up this many steps.")] = None,
    as_json: Json = False,
) -> None:
    """Say how much network a job needs.

    With MODEL and CLUSTER: each group's traffic, and the least fabric that is within 5% of the
    best. With --params, --ranks and --step-time: the data-parallel arithmetic, step by step, which
    also takes --tp and --sharding.
    """
    for_plan = _given(
        nodes=nodes,
        seq_len=seq_len,
        global_batch=global_batch,
        tokens=tokens,
        gpu_hour_price=gpu_hour_price,
        stalls_per_node_hour=stalls_per_node_hour,
        stall_time=stall_time,
        time_limit=time_limit,
        workers=workers,
    )
    for_params = _given(
        params=params,
        ranks=ranks,
        step_time=step_time,
        grad_dtype=grad_dtype,
        accumulation=accumulation,
        nics_per_node=nics_per_node,
        steps=steps,
    )
    if model is None:
        _derive(for_params, layout, for_plan, as_json)
    elif for_params:
        raise InputError(
            f"{_flags(for_params)} cannot go with MODEL, whose files say that; {FORMS}"
        )
    elif cluster is None:
        raise InputError(f"CLUSTER is missing; {FORMS}")
    else:
        _size(model, cluster, {**for_plan, "layout": layout}, as_json)


def _derive(
    options: dict[str, Any], layout: dict[str, Any], for_plan: dict[str, Any], as_json: bool
) -> None:
    from placer.importers.files.job import load_pins
    from placer.report.terminal.bandwidth import derivation_report

    if missing := [key for key in ("params", "ranks", "step_time") if key not in options]:
        raise InputError(f"missing {_flags(missing)}; {FORMS}")
    if stray := [key for key in (*for_plan, *layout) if key not in ("tp", "sharding")]:
        raise InputError(f"{_flags(stray)} cannot go with --params; {FORMS}")
    pins = load_pins(layout)
    for key in layout:
        options[key], *others = getattr(pins, key)
        if others:
            raise InputError(f"--{key} takes one value with --params, since nothing is searched")
    found = placer.derive_bandwidth(**options)
    if as_json:
        streams.print_json(found.model_dump(mode="json"))
    else:
        streams.print_report(derivation_report(found))


def _size(model: Path, cluster: Path, options: dict[str, Any], as_json: bool) -> None:
    from placer.advise.bandwidth.solving import default_workers
    from placer.report.terminal.bandwidth import sizing_report

    options.setdefault("workers", default_workers())
    with show_progress("reading the inputs") as progress:
        found = placer.bandwidth(model, cluster, progress=progress, **options)
    if as_json:
        streams.print_json(found.model_dump(mode="json"))
    else:
        streams.print_report(sizing_report(found))


def _given(**options: Any) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


def _flags(keys: list[str] | dict[str, Any]) -> str:
    return ", ".join("--" + key.replace("_", "-") for key in keys)
