"""Find a hardware profile, and merge in what it extends."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from placer.errors import InputError
from placer.importers.files.located import Keys, LocatedDict, merged, refusal, start_of, without
from placer.importers.files.spelling import closest, folded
from placer.importers.files.text import PathLike
from placer.importers.files.validation import conform, key_for, validated
from placer.importers.files.yaml_file import read_mapping
from placer.spec.profile import Profile
from placer.spec.units import shown

MAX_EXTENDS = 16

_EXAMPLE = "extends: hgx-h100"


def profile_dir() -> Path:
    """The shipped profiles: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).resolve().parents[2]
    inside = package / "hardware_profiles"
    return inside if inside.is_dir() else package.parent / "hardware_profiles"


def profile_names() -> list[str]:
    return sorted(path.stem for path in profile_dir().glob("[!_]*.yaml"))


def load_profile(
    source: PathLike | Mapping[str, Any] | Profile,
    relative_to: PathLike | None = None,
    *,
    under: Keys = (),
) -> Profile:
    """A shipped profile's name, a path or a mapping. Paths start from the folder `relative_to`.
    `under` is the key path of a mapping within its file, for messages."""
    if isinstance(source, Profile):
        return source
    folder = Path(relative_to or "")
    if isinstance(source, Mapping):
        keys = _extended(source, folder, (), under)
        keys.setdefault("name", "custom")
    else:
        keys = _from_file(find_profile(source, folder), ())
    defaults = profile_dir() / "_defaults.yaml"
    if defaults.is_file():
        keys = merged(_own_keys(read_mapping(defaults, _EXAMPLE), ()), keys)
    if isinstance(source, Mapping):
        keys.start = start_of(source)  # A mapping from no file must not blame one of ours.
    return validated(Profile, keys, under)


def find_profile(reference: Any, folder: Path) -> Path:
    """The file of a profile. A shipped name wins over a file of that name."""
    if not isinstance(reference, str | os.PathLike):
        raise InputError(f"write a profile's name or path, not {shown(reference)}")
    text, names = os.fspath(reference).strip(), profile_names()
    for name in names:
        if folded(name) == folded(text):
            return profile_dir() / f"{name}.yaml"
    try:
        path = folder / Path(text).expanduser()
        if path.is_file():
            return path
    except (OSError, RuntimeError):
        raise InputError(f"{shown(text)} is not a path that can be read") from None
    if "/" in text or text.lower().endswith((".yaml", ".yml", ".json")):
        raise InputError(f"no file is at {shown(str(path), 300)}; check the path")
    with_gpu = [name for name in names if folded(name).endswith(f"_{folded(text)}")]
    near = " or ".join(with_gpu) or closest(text, names)
    raise InputError(
        f"no profile is named {shown(text)}; {f'did you mean {near}? ' if near else ''}"
        f"Choose from {', '.join(names)}, or give the path to your own"
    )


def _from_file(path: Path, chain: tuple[Path, ...]) -> LocatedDict:
    data = read_mapping(path, _EXAMPLE)
    keys = _extended(data, path.parent, (*chain, path.resolve()), ())
    if key_for(data, "name") is None:
        keys["name"] = path.stem
    return keys


def _extended(
    data: Mapping[str, Any], folder: Path, chain: tuple[Path, ...], under: Keys
) -> LocatedDict:
    """`data` on top of what it extends. `chain` has the files that led here."""
    own, key = _own_keys(data, under), key_for(data, "extends")
    if key is None or data[key] is None:
        return own
    try:
        parent = find_profile(data[key], folder)
    except InputError as error:
        raise refusal(data, (key,), str(error), under) from None
    if parent.resolve() in chain:
        raise refusal(data, (key,), f"{parent} ends up extending itself; break the loop", under)
    if len(chain) > MAX_EXTENDS:
        raise refusal(data, (key,), f"is over the limit of {MAX_EXTENDS} profiles in a row", under)
    return merged(_from_file(parent, chain), own)


def _own_keys(data: Mapping[str, Any], under: Keys) -> LocatedDict:
    own = without(data, key_for(data, "extends"))
    return conform(Profile, own, under, keep_nulls=True)
