"""Slurm's trees and blocks as one tree, with each node in one place."""

from collections.abc import Collection, Sequence
from typing import Literal

from placer.importers.captures.slurm_topology import SlurmTopology
from placer.importers.cluster.notes import Notes
from placer.importers.cluster.tree import Branch, bundles, leaves_of, pruned
from placer.spec.hostlist import summarize

Form = Literal["switches", "blocks"]


def slurm_roots(
    captures: Sequence[Sequence[SlurmTopology]], form: Form, wanted: Collection[str], notes: Notes
) -> list[Branch]:
    """The top switches of all files. Where two files place a node, the first counts."""
    roots: list[Branch] = []
    mates: dict[str, frozenset[str]] = {}
    for alternatives in captures:
        if not (topology := _choose(alternatives, form, wanted, notes)):
            continue
        found = _tree(topology, notes) if form == "switches" else _blocks(topology, notes)
        new, moved = dict[str, frozenset[str]](), []
        for leaf in leaves_of(found):
            together, earlier = frozenset(leaf.nodes), {mates.get(node) for node in leaf.nodes}
            new |= {node: together for node in leaf.nodes if node not in mates}
            moved += [node for node in leaf.nodes if node in mates] * (earlier != {together})
        if moved:
            notes.warn(
                f"{topology.file} places {summarize(moved)} unlike an earlier file, which wins"
            )
        mates |= new
        roots += pruned(found, new)
    return roots


def _choose(
    alternatives: Sequence[SlurmTopology], form: Form, wanted: Collection[str], notes: Notes
) -> SlurmTopology | None:
    """A job runs under one topology: that with most of the wanted nodes, or else the default."""
    fitting = [topology for topology in alternatives if getattr(topology, form)]
    covered = [
        len({node for unit in getattr(t, form).values() for node in unit.nodes if node in wanted})
        for t in fitting
    ]
    chosen = fitting.pop(covered.index(max(covered))) if fitting else None
    if chosen and fitting:
        others = summarize([topology.name for topology in fitting])
        notes.warn(f"{chosen.file}: took the topology {chosen.name}, and left out {others}")
    return chosen


def _tree(topology: SlurmTopology, notes: Notes) -> list[Branch]:
    heights = topology.heights()
    leaves: dict[str, dict[str, None]] = {}
    parents: dict[str, list[str]] = {}
    for name, unit in topology.switches.items():
        for node in unit.nodes:
            leaves.setdefault(node, {})[name] = None
        for child in unit.children:
            parents.setdefault(child, []).append(name)
    if several := [node for node, above in leaves.items() if len(above) > 1]:
        notes.warn(
            f"{topology.file}: {summarize(several)} on more than one leaf. Leaves that serve the "
            "same nodes count as one; any other node stays with one of its leaves"
        )
        sentence = f"Slurm has {summarize(several)} on several leaves; one was assumed for each."
        notes.assume("fabric.switches", sentence)
    nodes = list(leaves)
    tops = {
        _merged(bundle.switches, nodes=[nodes[i] for i in bundle.members]): bundle.switches
        for bundle in bundles([tuple(above) for above in leaves.values()])
    }
    # Each goes under its lowest parents, so only switches of one tier are ever merged.
    for height in range(1, max(heights.values()) + 1):
        above = {
            branch: tuple(
                sorted({p for s in own for p in parents.get(s, ()) if heights[p] == height})
            )
            for branch, own in tops.items()
        }
        below = [branch for branch in tops if above[branch]]
        for bundle in bundles([above[branch] for branch in below]):
            tops[_merged(bundle.switches, [below[i] for i in bundle.members])] = bundle.switches
        for branch in below:
            del tops[branch]
    if len(tops) > 1:
        names = summarize([branch.name for branch in tops])
        notes.warn(f"{topology.file}: no switch joins {names}, so Slurm runs no job across them")
    return list(tops)


def _merged(names: list[str], children: Sequence[Branch] = (), nodes: Sequence[str] = ()) -> Branch:
    comment = f"stands for {summarize(names)}" if len(names) > 1 else ""
    return Branch(names[0], list(nodes), list(children), comment=comment)


def _blocks(topology: SlurmTopology, notes: Notes) -> list[Branch]:
    """Each larger block size joins neighbours in the file's order, as a switch would."""
    seen: set[str] = set()
    tier, twice = [], []
    for name, unit in topology.blocks.items():
        twice += [node for node in unit.nodes if node in seen]
        tier.append(Branch(name, [node for node in dict.fromkeys(unit.nodes) if node not in seen]))
        seen.update(unit.nodes)
    if twice:
        notes.warn(f"{topology.file}: {summarize(twice)} in two blocks; the first counts")
    for smaller, size in zip(topology.block_sizes, topology.block_sizes[1:], strict=False):
        if len(tier) > 1:
            runs = [tier[at : at + size // smaller] for at in range(0, len(tier), size // smaller)]
            tier = [Branch(f"blocks{size}-{n}", children=run) for n, run in enumerate(runs, 1)]
    return pruned(tier, seen)
