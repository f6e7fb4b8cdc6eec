"""`launch.template_file`, read into `launch.template` so that a saved plan stands alone."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from placer.errors import InputError
from placer.importers.files.conform import key_for
from placer.importers.files.located import merged, place_of, refusal, without
from placer.importers.files.text import PathLike, folder_of, read_text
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
    if not (text := read_text(path)).strip():
        raise InputError(f'{path}: is empty; start it with {{% extends "launch.sbatch" %}}')
    return text
