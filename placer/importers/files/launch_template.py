"""`launch.template_file`, read into `launch.template` so that a saved plan stands alone."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from placer.errors import InputError
from placer.importers.files.conform import key_for
from placer.importers.files.located import merged, place_of, refusal, without
from placer.importers.files.text import (
    INVISIBLE,
    NO_BREAK_SPACES,
    PathLike,
    folder_of,
    plain_spaces,
    read_as_saved,
    without_colours,
)
from placer.spec.units import shown


def with_template(
    job: Mapping[str, Any], source: PathLike | Mapping[str, Any]
) -> Mapping[str, Any]:
    """The path starts from the folder of `source`, or for a mapping from the working directory."""
    section = key_for(job, "launch")
    launch = job.get(section)
    if not isinstance(launch, Mapping) or (key := key_for(launch, "template_file")) is None:
        return job
    resolved, inlined = merged(job, {}), without(launch, key)
    if launch[key] is not None:
        folder = folder_of(source)
        try:
            text = _read(launch, key, folder)
        except InputError as error:
            raise refusal(job, (section, key), str(error)) from None
        inlined.put(key_for(launch, "template") or "template", text, place_of(launch, key))
    resolved[section] = inlined
    return resolved


def _read(launch: Mapping[str, Any], key: str, folder: Path) -> str:
    if launch.get(key_for(launch, "template")) is not None:
        raise InputError("`template` is given too; keep one of the two")
    if not isinstance(launch[key], str | os.PathLike):
        raise InputError(f"write a file's path, not {shown(launch[key])}")
    path = Path(launch[key])
    if not str(path).startswith("~"):
        path = folder / path
    if not (text := read_as_saved(path)).strip():
        raise InputError(f'{path}: is empty; start it with {{% extends "launch.sbatch" %}}')
    # A capture from a terminal opens with a colour, and a web page may replace every space.
    if text.startswith("\x1b") or " " not in text:
        return plain_spaces(without_colours(text))
    # Web pages indent with no-break spaces, which bash would take for part of a command.
    return re.sub(
        f"(?m)^[ \t{NO_BREAK_SPACES}{INVISIBLE}]+", lambda indent: plain_spaces(indent[0]), text
    )
