"""The commands that show what placer ships: `profiles` and `schema`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import placer
from placer.cli import streams
from placer.cli.options import Json
from placer.errors import InputError


def profiles(
    name: Annotated[
        str | None,
        typer.Argument(metavar="[NAME]", help="A profile, a preset, or the path to your profile."),
    ] = None,
    as_json: Json = False,
) -> None:
    """List the hardware profiles and model presets, or show one."""
    if name is None:
        _list(as_json)
    else:
        _show(name, as_json)


def _list(as_json: bool) -> None:
    from placer.importers.files.presets import load_preset, preset_names
    from placer.importers.files.profiles import load_profile, profile_names
    from placer.report.terminal.profiles import catalogue

    hardware = [load_profile(name) for name in profile_names()]
    models = [load_preset(name) for name in preset_names()]
    if as_json:
        streams.print_json(
            {
                "profiles": [profile.model_dump(mode="json") for profile in hardware],
                "presets": [{"name": model.name} | _preset_json(model) for model in models],
            }
        )
    else:
        streams.print_report(catalogue(hardware, models))


def _show(name: str, as_json: bool) -> None:
    from placer.importers.files.presets import load_preset
    from placer.importers.files.profiles import find_profile, load_profile
    from placer.report.terminal.profiles import preset_yaml, profile_yaml

    try:
        model = load_preset(name)
    except InputError as no_preset:
        try:
            find_profile(name, Path())
        except InputError as no_profile:
            raise InputError(f"{no_profile}\n{no_preset}") from None
        profile = load_profile(name)
        value, text = profile.model_dump(mode="json"), profile_yaml(profile)
    else:
        value, text = _preset_json(model), preset_yaml(model)
    if as_json:
        streams.print_json(value)
    else:
        streams.print_text(text)


def _preset_json(model: "placer.Model") -> dict[str, Any]:
    from placer.cost.blocks.stack import count_parameters

    return {"model": model.model_dump(mode="json"), "parameters": count_parameters(model)}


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
