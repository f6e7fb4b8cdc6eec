"""Read model.yaml with its preset and launch template, and layout pins from anywhere."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from placer.errors import InputError
from placer.importers.files.located import (
    Keys,
    LocatedDict,
    merged,
    place_of,
    refusal,
    start_of,
    without,
)
from placer.importers.files.presets import find_preset, preset_keys
from placer.importers.files.text import (
    INVISIBLE,
    NO_BREAK_SPACES,
    PathLike,
    folder_of,
    plain_spaces,
    read_as_saved,
    without_colours,
)
from placer.importers.files.validation import conform, key_for, validated
from placer.importers.files.yaml_file import read_mapping
from placer.importers.huggingface.config import is_config, read_model_file
from placer.spec.job import Job
from placer.spec.layout import Layout
from placer.spec.model import Model
from placer.spec.pins import Pins
from placer.spec.training import Training
from placer.spec.units import shown

_OPTIONS = {"seq_len": "TOKENS", "global_batch": "SEQUENCES"}


def load_job(
    source: PathLike | Mapping[str, Any] | Job | Model,
    *,
    seq_len: int | str | None = None,
    global_batch: int | str | None = None,
) -> Job:
    """A model.yaml, a Hugging Face config.json, the mapping of either, a preset's name, a `Job`
    or a `Model`. `seq_len` and `global_batch` win over the source's."""
    options = {"seq_len": seq_len, "global_batch": global_batch}
    options = {key: value for key, value in options.items() if value is not None}
    if isinstance(source, Job):
        if not options:
            return source
        source = dict(source)
    elif isinstance(source, Model):
        source = {"model": source}
    notes: list[str] = []
    data = _read(source, notes)
    model_key = key_for(data, "model")
    if model_key is None and (key_for(data, "profile") or key_for(data, "nodes")):
        raise refusal(data, (), "this is a cluster, not a model; give the model first")
    if key_for(data, "estimate") and key_for(data, "job"):
        raise refusal(data, (), "this is a plan, not a model; give a model.yaml")
    resolved = merged(data, {})
    if model_key is not None:
        folder = folder_of(source)
        model = _with_preset(data, model_key, folder, notes)
        resolved.put(model_key, model, place_of(data, model_key))
    if isinstance(layout := data.get("layout"), Layout):
        resolved["layout"] = load_pins(layout)
    job = _validated_job(_with_template(resolved, source), options)
    return job.model_copy(update={"assumed": (*job.assumed, *notes)}) if notes else job


def load_pins(source: Mapping[str, Any] | Pins | Layout | None) -> Pins:
    """Layout pins. In a mapping, None leaves a choice open. A `Layout` pins every choice."""
    if source is None or isinstance(source, Pins):
        return source or Pins()
    if isinstance(source, Layout):
        source = source.model_dump()
    if not isinstance(source, Mapping):
        raise InputError(f"layout: write a mapping such as {{'tp': 8}}, not {shown(source)}")
    return validated(Pins, source, under=("layout",))


def _read(source: PathLike | Mapping[str, Any], notes: list[str]) -> Mapping[str, Any]:
    """The source's keys, in the form of a model.yaml."""
    if not isinstance(source, str | os.PathLike):
        data = read_mapping(source, "model: llama3-70b")
    elif _is_path(os.fspath(source), Path()):
        data = read_model_file(source)
    else:
        try:
            return {"model": _unlocated(preset_keys(os.fspath(source)))}
        except InputError as error:
            raise InputError(f"{os.fspath(source)}: no such file, and {error}") from None
    if not is_config(data):
        return data
    job = LocatedDict(start_of(data))
    job["model"] = _config_keys(data, notes)
    return job


def _is_path(text: str, folder: Path) -> bool:
    """Whether text is a path, not a preset. A file wins, and a folder only with a config."""
    if text.lower().endswith((".yaml", ".yml", ".json")):
        return True
    try:
        path = folder / Path(text).expanduser()
        if path.is_dir() and not (path / "config.json").exists():
            return find_preset(text) is None
        return path.exists()
    except (OSError, RuntimeError):
        return True  # Reading it says what is wrong.


def _validated_job(data: Mapping[str, Any], options: Mapping[str, Any]) -> Job:
    key = key_for(data, "training") or "training"
    training = data.get(key) or {}
    if isinstance(training, Training):
        training = dict(training)
    if isinstance(training, Mapping):
        named = {key_for(training, name) or name: value for name, value in options.items()}
        data = merged(data, {})
        data.put(key, merged(training, named), place_of(data, key))
    try:
        return validated(Job, data)
    except InputError as error:
        raise InputError(_naming_flags(str(error), options)) from None


def _naming_flags(message: str, options: Mapping[str, Any]) -> str:
    """A fault in an option is laid to its flag, and a key that is missing may be given by one."""
    for key, meaning in _OPTIONS.items():
        flag = "--" + key.replace("_", "-")
        if key in options:
            message = re.sub(rf"(?m)^(.*: )?training\.{key}:", f"{flag}:", message)
        missing = f"training.{key}: is missing; "
        message = message.replace(
            f"{missing}add it", f"{missing}give {flag} {meaning}, or add it to a model.yaml"
        )
    return message


def _with_preset(data: Mapping[str, Any], key: str, folder: Path, notes: list[str]) -> Any:
    """The `model` section, on top of the preset or config.json that it names, if any."""
    model = data[key]
    if isinstance(model, str | os.PathLike):
        return _preset(model, data, (key,), folder, notes)
    if not isinstance(model, Mapping):
        return model
    preset_key = key_for(model, "preset")
    if preset_key is None:
        return model
    changes = conform(Model, without(model, preset_key), ("model",), keep_nulls=True)
    return merged(_preset(model[preset_key], data, (key, preset_key), folder, notes), changes)


def _preset(
    name: Any, data: Mapping[str, Any], keys: Keys, folder: Path, notes: list[str]
) -> dict[str, Any]:
    if not isinstance(name, str | os.PathLike):
        raise refusal(data, keys, f"write a preset's name, such as llama3-70b, not {shown(name)}")
    text = os.fspath(name).strip()
    try:
        # Here a preset wins, so that a stored model.yaml means the same beside any download.
        if find_preset(text) is None and _is_path(text, folder):
            return _config_keys(text if text.startswith("~") else folder / text, notes)
        return _unlocated(preset_keys(text))
    except InputError as error:
        raise refusal(data, keys, str(error)) from None


def _config_keys(source: PathLike | Mapping[str, Any], notes: list[str]) -> dict[str, Any]:
    from placer.importers.huggingface.model import import_model

    imported = import_model(source)
    notes += imported.notes
    return imported.model.model_dump(exclude_unset=True)


def _unlocated(keys: Mapping[str, Any]) -> dict[str, Any]:
    """A clash with a preset is to be mended in the user's file, so no line of ours is named."""
    return {k: _unlocated(v) if isinstance(v, Mapping) else v for k, v in keys.items()}


def _with_template(
    job: Mapping[str, Any], source: PathLike | Mapping[str, Any]
) -> Mapping[str, Any]:
    """The job with `launch.template_file` read in, so that a saved plan stands alone."""
    section = key_for(job, "launch")
    launch = job.get(section)
    if not isinstance(launch, Mapping) or (key := key_for(launch, "template_file")) is None:
        return job
    resolved, inlined = merged(job, {}), without(launch, key)
    if launch[key] is not None:
        folder = folder_of(source)
        try:
            text = _template_text(launch, key, folder)
        except InputError as error:
            raise refusal(job, (section, key), str(error)) from None
        inlined.put(key_for(launch, "template") or "template", text, place_of(launch, key))
    resolved[section] = inlined
    return resolved


def _template_text(launch: Mapping[str, Any], key: str, folder: Path) -> str:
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
