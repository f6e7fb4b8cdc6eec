"""Well-known models by name. Each is a YAML file in model_presets/, with its source."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from placer.errors import InputError
from placer.importers.files.spelling import closest
from placer.importers.files.validation import validated
from placer.importers.files.yaml_file import read_mapping
from placer.spec.model import Model
from placer.spec.units import shown

_FOLDER = Path(__file__).with_name("model_presets")
_PUBLISHER = re.compile(r"^(meta-llama/(meta-)?|mistralai/|deepseek-ai/|qwen/|nvidia/(nvidia-)?)")


def preset_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


def load_preset(name: str) -> Model:
    return validated(Model, preset_keys(name))


def find_preset(name: str) -> str | None:
    return next((preset for preset in preset_names() if _bare(preset) == _bare(name)), None)


def preset_keys(name: str) -> Mapping[str, Any]:
    """The preset as it is written, so that its defaults still follow a key that is changed."""
    if preset := find_preset(name):
        return read_mapping(_FOLDER / f"{preset}.yaml", "layers: 80")
    names = preset_names()
    near = closest(name, names)
    raise InputError(
        f"no preset is named {shown(name)}; {f'did you mean {near}? ' if near else ''}"
        f"Choose from {', '.join(names)}, or give the model's sizes or the path to its config.json"
    )


def _bare(name: str) -> str:
    """One form for llama3-70b, Llama-3.1-70B and meta-llama/Meta-Llama-3.1-70B."""
    name = _PUBLISHER.sub("", name.strip().lower())
    name = re.sub(r"[\s_-]", "", name.removesuffix("-v0.1"))
    return re.sub(r"^llama3\.?1", "llama3", name)
