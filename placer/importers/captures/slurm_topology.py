"""Slurm's topology.conf and `scontrol show topology`, in tree or block form."""

import graphlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from placer.errors import InputError
from placer.importers.captures.capture import Capture, Line
from placer.importers.captures.names import Expander
from placer.importers.files.spelling import advice
from placer.spec.cluster import MAX_ENTRIES, MAX_TIERS
from placer.spec.units import shown

_PAIR = re.compile(r'\s*+(\w++)\s*+=(?:\s*+(?!\w++=)(?:"([^"]*+)"|(\S++)))?')
_KEYS = {
    "SwitchName": ("Nodes", "Switches", "LinkSpeed", "Level"),
    "BlockName": ("Nodes", "BlockIndex", "BlockSize"),
    "AggregatedBlock": ("Nodes", "BlockIndex", "BlockSize"),
    "BlockSizes": (),
}


class Unit(NamedTuple):
    """A switch or a block."""

    line: int
    nodes: tuple[str, ...] = ()
    children: tuple[str, ...] = ()


@dataclass
class SlurmTopology:
    """A tree or blocks. Its methods refuse what is fatal to Slurm."""

    file: str
    name: str = ""
    """Only topology.yaml names its topologies."""
    switches: dict[str, Unit] = field(default_factory=dict)
    blocks: dict[str, Unit] = field(default_factory=dict)
    block_sizes: tuple[int, ...] = ()
    warnings: list[str] = field(default_factory=list)

    def add(self, units: dict[str, Unit], name: str, unit: Unit) -> None:
        if not name:
            raise InputError("the name is missing; add it")
        if name in units:
            raise InputError(f"{shown(name)} is also on line {units[name].line}; rename one")
        if unit.nodes and unit.children:
            raise InputError(f"{shown(name)} has both nodes and switches; Slurm takes only one")
        if len(units) >= MAX_ENTRIES - 1:
            raise InputError(f"is over the limit of {MAX_ENTRIES:,} switches or blocks")
        if not unit.nodes and not unit.children:
            self.warnings.append(f"{self.file}:{unit.line}: {shown(name)} is empty, and left out")
        units[name] = unit

    def set_block_sizes(self, words: list[str]) -> None:
        sizes = [int(word) if re.fullmatch(r"\s*[0-9]{1,9}\s*", word) else 0 for word in words]
        rise = sizes == sorted(sizes) and all(sizes)
        if not rise or any(n % sizes[0] or (n // sizes[0]).bit_count() != 1 for n in sizes):
            raise InputError(
                f"the block sizes {shown(','.join(words))} must rise, each the first times a "
                "power of two, as in 18,36,144"
            )
        self.block_sizes = tuple(sorted(set(sizes)))

    def heights(self) -> dict[str, int]:
        """Each switch's tier, where a leaf's is 0."""
        for unit in self.switches.values():
            if missing := [child for child in unit.children if child not in self.switches]:
                message = f"no switch is named {shown(missing[0])}; add it, or correct the name"
                raise InputError(f"{self.file}:{unit.line}: {message}")
        below = {name: unit.children for name, unit in self.switches.items()}
        heights: dict[str, int] = {}
        try:
            for name in graphlib.TopologicalSorter(below).static_order():
                heights[name] = 1 + max((heights[child] for child in below[name]), default=-1)
                if heights[name] >= MAX_TIERS - 1:
                    place = f"{self.file}:{self.switches[name].line}"
                    raise InputError(f"{place}: is over the limit of {MAX_TIERS} tiers")
        except graphlib.CycleError as error:
            name = error.args[1][0]
            message = f"{shown(name)} is below itself; list only lower switches under a switch"
            raise InputError(f"{self.file}:{self.switches[name].line}: {message}") from None
        return heights


def parse_slurm_topology(capture: Capture) -> SlurmTopology:
    topology, expand = SlurmTopology(capture.file), Expander()
    shown_sizes: set[str] = set()
    for number, line in _statements(capture):
        try:
            keys = _pairs(line, f"{capture.file}:{number}", topology.warnings)
            _apply(topology, keys, number, expand)
            if "BlockSize" in keys:
                shown_sizes.add(keys["BlockSize"])
                topology.set_block_sizes(sorted(shown_sizes, key=lambda size: (len(size), size)))
            if topology.switches and topology.blocks and not shown_sizes:
                raise InputError("switches and blocks are mixed; Slurm takes one form a file")
        except InputError as error:
            raise capture.refusal(number, str(error)) from None
    topology.heights()
    return topology


def _statements(capture: Capture) -> Iterator[Line]:
    """Without comments, and with continued lines joined."""
    first, parts = 0, list[str]()
    for number, line in capture.lines:
        text = line.partition("#")[0].rstrip()
        first = first if parts else number
        parts.append(text.removesuffix("\\"))
        if not text.endswith("\\"):
            if statement := "".join(parts).strip():
                yield first, statement
            parts = []
    if statement := "".join(parts).strip():
        yield first, statement


def _pairs(line: str, place: str, warnings: list[str]) -> dict[str, str]:
    """A line's values, under the keys as the manual spells them."""
    if line.lower().startswith("include "):
        raise InputError("Include is not followed; give the output of `scontrol show topology`")
    if line.lower().startswith("ringname"):
        raise InputError(
            "a ring cannot be priced; give a tree or blocks, or ibnetdiscover's output"
        )
    keys: dict[str, str] = {}
    known, end = list(_KEYS), 0
    while end < len(line):
        if not (found := _PAIR.match(line, end)):
            stray = shown(line[end:].strip())
            raise InputError(f"{stray} is not Key=value; remove it, or any space inside a list")
        if not (key := next((key for key in known if key.lower() == found[1].lower()), None)):
            raise InputError(f"{shown(found[1])} is not a key here; {advice(found[1], known)}")
        if key in keys and key in _KEYS:
            raise InputError(f"{key} is here twice; start a new line for each")
        if key in keys:
            warnings.append(f"{place}: {key} is given twice; as in Slurm, the last counts")
        known = known if keys else [key, *_KEYS[key]]
        keys[key], end = found[2] or found[3] or "", found.end()
    return keys


def _apply(topology: SlurmTopology, keys: dict[str, str], number: int, expand: Expander) -> None:
    if "SwitchName" in keys:
        children = expand(keys.get("Switches", ""))
        # scontrol, which alone prints a level, also lists every node below a higher switch.
        nodes = () if children and "Level" in keys else expand(keys.get("Nodes", ""))
        topology.add(topology.switches, keys["SwitchName"], Unit(number, nodes, children))
    elif "BlockName" in keys:
        topology.add(
            topology.blocks, keys["BlockName"], Unit(number, expand(keys.get("Nodes", "")))
        )
    elif "BlockSizes" in keys:
        topology.set_block_sizes(keys["BlockSizes"].split(","))
