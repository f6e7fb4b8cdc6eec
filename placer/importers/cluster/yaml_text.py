"""An imported cluster as YAML that a person will read and correct."""

import json
import re
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from placer.importers.cluster.fabric import FABRIC_KEYS
from placer.importers.cluster.notes import Notes
from placer.importers.files.text import one_line
from placer.spec.cluster import Cluster

_WIDTH = 100
_PLAIN = re.compile(r"[A-Za-z][\w./-]*|\d+(\.\d+)? Gb/s", re.ASCII)
_NOT_TEXT = ("y", "n", "yes", "no", "on", "off", "true", "false", "null")


def cluster_yaml(mapping: Mapping[str, Any], cluster: Cluster, notes: Notes) -> str:
    lines = _comment("Written by `placer import cluster`. Check what is marked as assumed.")
    for what in notes.left_out:
        lines += _comment(f"Left out {what}.")
    for key in ("profile", "nodes", "exclude", "fabric", "nvlink_domains", "degraded"):
        if key == "fabric":
            lines += _fabric(mapping.get(key, {}), cluster, notes)
        elif key in mapping:
            lines += _entry(key, mapping[key], key, "", notes)
    for sentence in cluster.assumed[len(notes.assumed) :]:
        lines += _comment(f"Also assumed, as long as this file says no more: {sentence}")
    if notes.assumed:
        lines += _comment("Each plan repeats these. Remove one when you have checked it.")
        lines.append("assumed:")
        for sentence in notes.assumed:
            lines += _wrapped(f"- {_scalar(sentence)}", "  ", "    ")
    return "\n".join([*lines, ""])


def _fabric(stated: Mapping[str, Any], cluster: Cluster, notes: Notes) -> Iterator[str]:
    """What follows the profile is shown, but commented out, so that it goes on following it."""
    resolved = cluster.fabric.model_dump(mode="json", exclude={"switches"})
    yield "fabric:" if stated else "# fabric:"
    for key in FABRIC_KEYS:
        if key in stated:
            yield from _entry(key, stated[key], f"fabric.{key}", "  ", notes)
        else:
            yield f"  # {key}: {_scalar(resolved[key])}  # assumed: the profile's"
    if "switches" in stated:
        yield from _entry("switches", stated["switches"], "fabric.switches", "  ", notes)


def _entry(key: str, value: Any, path: str, indent: str, notes: Notes) -> Iterator[str]:
    mark = f"  # {one_line(note)}" if (note := notes.comments.get(path)) else ""
    if isinstance(value, Mapping):
        yield f"{indent}{key}:{mark}"
        for inner, item in value.items():
            yield from _entry(inner, item, f"{path}.{inner}", indent + "  ", notes)
    elif isinstance(value, list) and isinstance(value[0], Mapping):
        yield f"{indent}{key}:{mark}"
        for item in value:
            yield from _comment(notes.comments.get(f"{path}.{item.get('name')}", ""), indent + "  ")
            yield from _wrapped(f"- {_flow(item)}", indent + "  ", indent + "      ")
    elif isinstance(value, list):
        *lines, last = _wrapped(f"{key}: {_flow(value)}", indent, indent + " " * (len(key) + 3))
        yield from (*lines, last + mark)
    else:
        yield f"{indent}{key}: {_scalar(value)}{mark}"


def _flow(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {_flow(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(_flow, value))}]" if isinstance(value, list) else _scalar(value)


def _scalar(value: Any) -> str:
    """Quoted wherever any YAML reader could take it for something else."""
    if not isinstance(value, str):
        return json.dumps(value)
    if _PLAIN.fullmatch(value) and value.lower() not in _NOT_TEXT:
        return value
    escaped = value.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + re.sub(r"[^ -~]|(?<= ) ", lambda odd: f"\\U{ord(odd[0]):08x}", escaped) + '"'


def _wrapped(text: str, first: str, rest: str) -> list[str]:
    return textwrap.wrap(
        text,
        _WIDTH,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _comment(text: str, indent: str = "") -> list[str]:
    return _wrapped(one_line(text), f"{indent}# ", f"{indent}#   ")
