"""The user's cluster file with a fitted profile. The rest stays as it was written."""

import re
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from placer.errors import InputError
from placer.importers.files.cluster import load_cluster
from placer.importers.files.located import place_of
from placer.importers.files.profiles import find_profile, profile_dir
from placer.importers.files.text import read_as_saved
from placer.importers.files.validation import key_for
from placer.importers.files.yaml_file import parse_yaml, tidied
from placer.planner.inputs import ClusterSource
from placer.report.terminal.calibration import COMMENT
from placer.spec.cluster import Cluster

Changes = Mapping[str, Mapping[str, Any]]
"""Sections of a profile, and the keys to set in each."""

_NUMBER = re.compile(r"0|[1-9][0-9]{0,11}|(0|[1-9][0-9]{0,11})\.[0-9]{0,8}[1-9]")


def cluster_file(source: ClusterSource, fitted: Cluster, changes: Changes) -> tuple[Any, str]:
    """A mapping and its text: the nearest to the source that reads back as `fitted`."""
    for text in _drafts(source, changes):
        try:
            mapping = _typed(parse_yaml(text, "cluster"))
            if load_cluster(mapping) == fitted:
                return mapping, text
        except InputError:
            continue
    resolved = fitted.model_dump(mode="json")
    return resolved, _dump(resolved)


def _drafts(source: ClusterSource, changes: Changes) -> Iterator[str]:
    if isinstance(source, Cluster):
        return
    if isinstance(source, Mapping):
        data, lines, folder = source, [], Path()
    elif not Path(source).expanduser().is_file():  # A pipe cannot be read twice.
        return
    else:
        text = tidied(read_as_saved(source), str(source))
        lines = [line for line in text.split("\n") if not line.startswith(COMMENT)]
        data, folder = parse_yaml("\n".join(lines), "cluster"), Path(source).expanduser().parent
    key = key_for(data, "profile")
    if key is None or not isinstance(data[key], str | Mapping):
        return
    written = data[key] if isinstance(data[key], Mapping) else {"extends": data[key]}
    new = _new_keys(written, changes, folder)
    profile = {**_typed(written), **new}
    if lines:
        if _line(written, next(iter(written))) > _line(data, key):
            yield _spliced(lines, written, new)
        yield _spliced(lines, data, {key: profile})
    try:
        yield _dump({**_typed(data), key: profile})
    except yaml.YAMLError:  # A mapping from Python may hold objects.
        return


def _new_keys(written: Mapping[str, Any], changes: Changes, folder: Path) -> dict[str, Any]:
    new: dict[str, Any] = {}
    if parent := written.get(key := key_for(written, "extends")):
        path = find_profile(parent, folder)
        if path.parent != profile_dir():
            new[key] = str(path.resolve())  # The new file may be saved anywhere.
    for section, values in changes.items():
        key = key_for(written, section) or section
        new[key] = {**_typed(written.get(key) or {}), **values}
    return new


def _line(mapping: Mapping[str, Any], key: str) -> int:
    place = place_of(mapping, key)
    return place.line - 1 if place else 0


def _spliced(lines: list[str], mapping: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    """The text with these keys of one block mapping replaced, or else added at its end."""
    lines, last = lines.copy(), max(_line(mapping, key) for key in mapping)
    indent = " " * _depth(lines[last])
    if added := {key: value for key, value in new.items() if key not in mapping}:
        lines.insert(_end(lines, last), textwrap.indent(_dump(added).rstrip(), indent))
    for key in sorted(new.keys() - added.keys(), key=lambda key: -_line(mapping, key)):
        start = _line(mapping, key)
        head, *rest = textwrap.indent(_dump({key: new[key]}), indent).splitlines()
        remark = re.search(r"\s+# .*", lines[start])
        lines[start : _end(lines, start)] = [head + (remark[0] if remark else ""), *rest]
    return "\n".join(lines).rstrip("\n") + "\n"


def _end(lines: list[str], start: int) -> int:
    """Past the last line of the entry that starts here."""
    end, depth = start + 1, _depth(lines[start])
    for number, line in enumerate(lines[start + 1 :], start + 1):
        if line.strip() and not line.lstrip().startswith("#"):
            if _depth(line) + line.lstrip().startswith("- ") <= depth:
                break
            end = number + 1
    return end


def _depth(line: str) -> int:
    return len(line) - len(line.lstrip())


def _typed(value: Any) -> Any:
    """Our YAML reader leaves every scalar as text."""
    if isinstance(value, Mapping):
        return {key: _typed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_typed(item) for item in value]
    if isinstance(value, str) and (value in ("true", "false") or _NUMBER.fullmatch(value)):
        return yaml.safe_load(value)
    return value


def _dump(mapping: Mapping[str, Any]) -> str:
    return yaml.safe_dump(mapping, sort_keys=False, width=100)
