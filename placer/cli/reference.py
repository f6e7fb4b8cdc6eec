"""The commands that show what placer ships: `profiles` and `schema`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from placer.cli import streams
from placer.cli.options import Json
from placer.errors import InputError

if TYPE_CHECKING:
    from placer import Model, Profile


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
    from placer import Model
    from placer.report.terminal.profiles import preset_yaml, profile_yaml

    found = _find(name)
    if as_json:
        preset = isinstance(found, Model) and _preset_json(found)
        streams.print_json(preset or found.model_dump(mode="json"))
    else:
        streams.print_text(preset_yaml(found) if isinstance(found, Model) else profile_yaml(found))


def _find(name: str) -> "Model | Profile":
    from placer.importers.files.presets import load_preset
    from placer.importers.files.profiles import find_profile, load_profile

    try:
        return load_preset(name)
    except InputError as no_preset:
        try:
            find_profile(name, Path())
        except InputError as no_profile:
            raise InputError(f"{no_profile}\n{no_preset}") from None
    return load_profile(name)


def _preset_json(model: "Model") -> dict[str, Any]:
    from placer.spec.parameters import count_parameters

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
