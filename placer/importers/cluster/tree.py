"""A switch tree under construction, and the rule by which parallel switches become one."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(eq=False)
class Branch:
    """One switch of the cluster file. Its name is not yet clean, nor unique."""

    name: str
    nodes: list[str] = field(default_factory=list)
    children: list["Branch"] = field(default_factory=list)
    oversubscription: float | None = None
    comment: str = ""

    def walk(self) -> list["Branch"]:
        """This switch and all below it, children first."""
        return [*(below for child in self.children for below in child.walk()), self]


def leaves_of(roots: list[Branch]) -> list[Branch]:
    return [branch for root in roots for branch in root.walk() if branch.nodes]


def pruned(roots: list[Branch], keep: Collection[str]) -> list[Branch]:
    """The tree with only these nodes, and no switch that is left empty."""
    for root in roots:
        root.nodes = [node for node in root.nodes if node in keep]
        root.children = pruned(root.children, keep)
    return [root for root in roots if root.nodes or root.children]


class Bundle(NamedTuple):
    """Switches that serve the same things: a group's rail leaves, or parallel spines."""

    switches: list[str]
    members: list[int]
    """Positions in the list that was bundled."""


def bundles(uplinks: list[tuple[str, ...]]) -> list[Bundle]:
    """Group things by the switches that each is cabled to. The commonest cabling is settled
    first, so that one missing or stray cable does not split or join whole groups."""
    counts = Counter(uplinks)
    found: list[Bundle] = []
    owner: dict[str, int] = {}
    home: dict[tuple[str, ...], int] = {}
    for cabling in sorted(counts, key=lambda cabling: (-counts[cabling], len(cabling))):
        shared = Counter(owner[switch] for switch in cabling if switch in owner)
        free = [switch for switch in cabling if switch not in owner]
        index, overlap = shared.most_common(1)[0] if shared else (0, 0)
        if free and overlap <= len(free):
            index = len(found)
            found.append(Bundle([], []))
        found[index].switches.extend(free)
        owner |= dict.fromkeys(free, index)
        home[cabling] = index
    for position, cabling in enumerate(uplinks):
        found[home[cabling]].members.append(position)
    return sorted(found, key=lambda bundle: bundle.members[0])
