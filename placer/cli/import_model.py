"""`placer import model`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from placer.cli import streams
from placer.cli.options import GlobalBatch, Json, SeqLen, path


def import_model(
    config: Annotated[
        Path,
        typer.Argument(
            parser=path, metavar="CONFIG", help="A Hugging Face config.json, or its folder."
        ),
    ],
    seq_len: SeqLen = None,
    global_batch: GlobalBatch = None,
    as_json: Json = False,
) -> None:
    """Print the model.yaml for a Hugging Face config.json.

    With --seq-len and --global-batch it has a `training` section too, and solves as it stands.
    """
    from placer.cost.blocks.stack import count_parameters
    from placer.importers.files.job import load_job
    from placer.importers.huggingface import model as hugging_face
    from placer.report.model_yaml import model_yaml

    imported, training = hugging_face.import_model(config), None
    if seq_len is not None or global_batch is not None:
        job = load_job({"model": imported.model}, seq_len=seq_len, global_batch=global_batch)
        training = job.training
    if not as_json:
        streams.print_text(model_yaml(imported, training))
        return
    answer: dict[str, Any] = {
        "model": imported.model.model_dump(mode="json"),
        "parameters": count_parameters(imported.model),
        "notes": imported.notes,
    }
    if training is not None:
        answer["training"] = training.model_dump(mode="json")
    streams.print_json(answer)
