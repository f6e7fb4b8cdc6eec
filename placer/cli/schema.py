"""`placer schema`."""

from typing import Annotated, Literal

import typer

from placer.cli import streams
from placer.cli.options import Json


def schema(
    kind: Annotated[
        Literal["model", "cluster", "profile"],
        typer.Argument(metavar="KIND", help="model, cluster or profile."),
    ],
    as_json: Json = False,
) -> None:
    """Print the JSON Schema of a YAML file, for editors."""
    from placer.importers.files.schemas import schema_of

    streams.print_json(schema_of(kind))
