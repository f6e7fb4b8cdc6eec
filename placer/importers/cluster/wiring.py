"""The nodes, and where each is: from sinfo, ibnetdiscover and Slurm's topologies together."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from placer.importers.captures.names import natural
from placer.importers.cluster.evidence import Evidence
from placer.importers.cluster.ib_hosts import Rails, find_rails
from placer.importers.cluster.ib_wiring import ib_roots
from placer.importers.cluster.notes import Notes
from placer.importers.cluster.roster import Roster
from placer.importers.cluster.slurm_wiring import slurm_roots
from placer.importers.cluster.tree import Branch, commonest, leaves_of, pruned
from placer.importers.files.wiring import in_runs
from placer.spec.hostlist import summarize

_SWITCHES, _DOMAINS = "fabric.switches", "nvlink_domains"


class Wiring(NamedTuple):
    nodes: list[str]
    roots: list[Branch]
    blocks: list[Branch]
    rails: Rails | None


def find_wiring(
    evidence: Evidence, roster: Roster | None, hcas: Sequence[str], notes: Notes
) -> Wiring:
    """The cables win over Slurm's tree, and that over its blocks."""
    for topology in (topology for found in evidence.topologies for topology in found):
        for warning in topology.warnings:
            notes.warn(warning)
    wanted = set(roster.nodes if roster else ())
    tree = slurm_roots(evidence.topologies, "switches", wanted, notes)
    blocks = slurm_roots(evidence.topologies, "blocks", wanted, notes)
    listed = wanted or _nodes(tree) | _nodes(blocks)
    rails = find_rails(evidence.subnet, listed, hcas, notes) if evidence.subnet else None
    cabled = ib_roots(evidence.subnet, rails, notes) if rails else []
    nodes = listed or _nodes(cabled)
    known = nodes | (roster.others if roster else set())
    if unknown := (_nodes(tree) | _nodes(blocks) | _nodes(cabled)) - known:
        names = summarize(sorted(unknown, key=natural))
        notes.leave_out(f"{names}: cabled, but not listed by {'sinfo' if roster else 'Slurm'}")
    tree, blocks, cabled = (pruned(roots, nodes) for roots in (tree, blocks, cabled))
    own_blocks = [Branch(block.name, list(block.nodes)) for block in leaves_of(blocks)]
    roots = cabled or tree or blocks
    ordered = sorted(nodes, key=natural)
    if cabled:
        _place_beside_mates(cabled, leaves_of(tree) + own_blocks, notes)
    elif roots:
        sentence = "Slurm does not know link capacities, so no switch was assumed oversubscribed."
        if not tree:
            sentence = f"Each of Slurm's blocks was assumed to be a leaf. {sentence}"
        notes.assume(_SWITCHES, sentence)
    if roots and (loose := sorted(nodes - _nodes(roots), key=natural)):
        notes.warn(f"{summarize(loose)} on no leaf")
        notes.assume(_SWITCHES, f"{summarize(loose)}, on no leaf, were assumed to share one.")
        roots = [*roots, Branch("unplaced", loose, comment="assumed")]
    return Wiring(ordered, roots, own_blocks, rails)


def _nodes(roots: list[Branch]) -> set[str]:
    return {node for leaf in leaves_of(roots) for node in leaf.nodes}


def _place_beside_mates(cabled: list[Branch], units: list[Branch], notes: Notes) -> None:
    """A node whose adapters bear no name goes where the rest of its Slurm leaf or block is."""
    leaf_of = {node: leaf for leaf in leaves_of(cabled) for node in leaf.nodes}
    placed = []
    for unit in units:
        if mates := Counter(leaf_of[node] for node in unit.nodes if node in leaf_of):
            missing, leaf = [node for node in unit.nodes if node not in leaf_of], commonest(mates)
            leaf.nodes += missing
            leaf_of |= dict.fromkeys(missing, leaf)
            placed += missing
    if placed:
        notes.assume(
            _SWITCHES,
            f"ibnetdiscover does not show {summarize(placed)}: each was assumed to be healthy, "
            "and cabled like its neighbours in Slurm's topology.",
        )


def racks(wiring: Wiring, rack_nodes: int, notes: Notes) -> list[Branch]:
    """The NVLink domains: Slurm's blocks, or else cut from leaves that could hold one."""
    units, what = wiring.blocks, "Slurm's blocks"
    if not units:
        units, what = leaves_of(wiring.roots), "the leaves"
        if max((len(leaf.nodes) for leaf in units), default=0) < rack_nodes:
            return []
    found = []
    for unit in units:
        runs = in_runs(tuple(unit.nodes), rack_nodes, f"{unit.name}-")
        found += [
            Branch(name if len(runs) > 1 else unit.name, [*run]) for name, run in runs.items()
        ]
    if len(found) > len(units) or not wiring.blocks:
        sentence = f"Each of {what} was assumed to hold NVLink racks of up to {rack_nodes} nodes"
        notes.assume(_DOMAINS, f"{sentence}, in the order listed.")
    racked = _nodes(found)
    if alone := [node for node in wiring.nodes if node not in racked]:
        notes.assume(_DOMAINS, f"No block has {summarize(alone)}: each was assumed to be alone.")
    return found
