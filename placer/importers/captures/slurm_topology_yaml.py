"""Slurm's topology.yaml and `scontrol show topoconf`: a list of named topologies."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from placer.errors import InputError
from placer.importers.captures.capture import Capture
from placer.importers.captures.names import Expander
from placer.importers.captures.slurm_topology import SlurmTopology, Unit
from placer.importers.files.located import LocatedDict
from placer.importers.files.spelling import advice, folded
from placer.importers.files.yaml_file import parse_yaml
from placer.spec.units import shown

_FORMS = ("tree", "block", "flat", "ring", "torus3d")
_TRUE = ("true", "yes", "on", "y", "1")


def parse_slurm_topology_yaml(capture: Capture) -> list[SlurmTopology]:
    """The cluster's default comes first. One that is neither tree nor blocks has no units."""
    entries = parse_yaml(capture.text(), capture.file)
    if not isinstance(entries, list) or not all(isinstance(e, LocatedDict) for e in entries):
        message = "a topology.yaml is a list, in which each entry starts with `- topology: NAME`"
        raise capture.refusal(capture.lines[0][0], message)
    expand = Expander()
    found = [_topology(entry, capture.file, expand) for entry in entries]
    return [topology for topology, _ in sorted(found, key=lambda pair: not pair[1])]


def _topology(entry: LocatedDict, file: str, expand: Expander) -> tuple[SlurmTopology, bool]:
    topology = SlurmTopology(file)
    keys = _keys(entry, ("topology", "cluster_default", *_FORMS), topology)
    with _at(entry):
        topology.name = _text(keys, "topology")
        forms = [form for form in _FORMS if keys.get(form) and str(keys[form]).lower() != "false"]
        if len(forms) != 1:
            raise InputError(f"a topology needs exactly one of {', '.join(_FORMS)}")
        if forms[0] in ("tree", "block") and not isinstance(keys[forms[0]], LocatedDict):
            raise InputError(f"write `key: value` lines under {forms[0]}")
    if forms == ["tree"]:
        _read_tree(keys["tree"], topology, expand)
    elif forms == ["block"]:
        _read_blocks(keys["block"], topology, expand)
    elif forms != ["flat"]:
        topology.warnings.append(f"{entry.start}: a {forms[0]} cannot be priced, and is left out")
    return topology, str(keys.get("cluster_default")).lower() in _TRUE


def _read_tree(tree: LocatedDict, topology: SlurmTopology, expand: Expander) -> None:
    for entry in _entries(tree, _keys(tree, ("switches",), topology), "switches"):
        keys = _keys(entry, ("switch", "children", "nodes"), topology)
        with _at(entry):
            unit = Unit(_line(entry), expand(_text(keys, "nodes")), expand(_text(keys, "children")))
            topology.add(topology.switches, _text(keys, "switch"), unit)
    topology.heights()


def _read_blocks(section: LocatedDict, topology: SlurmTopology, expand: Expander) -> None:
    outer = _keys(section, ("block_sizes", "blocks"), topology)
    if sizes := outer.get("block_sizes"):
        with _at(section):
            words = sizes if isinstance(sizes, list) else str(sizes).split(",")
            topology.set_block_sizes([str(word) for word in words])
    for entry in _entries(section, outer, "blocks"):
        keys = _keys(entry, ("block", "nodes"), topology)
        with _at(entry):
            unit = Unit(_line(entry), expand(_text(keys, "nodes")))
            topology.add(topology.blocks, _text(keys, "block"), unit)


def _keys(entry: LocatedDict, known: tuple[str, ...], topology: SlurmTopology) -> dict[str, Any]:
    """Slurm passes over an unknown key, so that is only a warning."""
    keys: dict[str, Any] = {}
    for key, value in entry.items():
        if folded(key) in keys:
            raise InputError(f"{entry.places[key]}: the key {shown(key)} is repeated; keep one")
        if folded(key) in known:
            keys[folded(key)] = value
        elif len(topology.warnings) < 100:
            place = entry.places[key]
            topology.warnings.append(f"{place}: {shown(key)} is ignored; {advice(key, known)}")
    return keys


def _entries(section: LocatedDict, keys: Mapping[str, Any], key: str) -> list[LocatedDict]:
    entries = keys.get(key)
    if not isinstance(entries, list) or not all(isinstance(e, LocatedDict) for e in entries):
        raise InputError(f"{section.start}: write `{key}:` here, with a `- ` before each entry")
    return entries


def _text(keys: Mapping[str, Any], key: str) -> str:
    if not isinstance(text := keys.get(key) or "", str):
        raise InputError(f"Slurm takes one string for {key}, as in gpu[01-04], not {shown(text)}")
    return text


def _line(entry: LocatedDict) -> int:
    return entry.start.line if entry.start else 1


@contextmanager
def _at(entry: LocatedDict) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{entry.start}: {error}") from None
