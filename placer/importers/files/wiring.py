"""Switches as people write them, made into one tree. Each guess is added to `assumed`."""

import statistics
from collections.abc import Sequence

from placer.spec.cluster import Hosts, Switch, check_links
from placer.spec.hostlist import summarize


def in_runs(nodes: Hosts, size: int, prefix: str) -> dict[str, Hosts]:
    """Each `size` nodes as listed, named prefix1, prefix2, ..."""
    starts = range(0, len(nodes), size)
    return {f"{prefix}{n}": nodes[start : start + size] for n, start in enumerate(starts, 1)}


def even_leaves(
    nodes: Hosts, nodes_per_leaf: int, oversubscription: float, assumed: list[str]
) -> list[Switch]:
    """The shorthand: leaves filled in the order listed, under one spine."""
    leaves = [
        Switch(name=name, nodes=run, oversubscription=oversubscription)
        for name, run in in_runs(nodes, nodes_per_leaf, "leaf").items()
    ]
    if len(leaves) == 1:
        return leaves
    assumed.append(
        f"Each {nodes_per_leaf} nodes, in the order listed, were assumed to share a leaf, "
        "with one spine over all leaves."
    )
    return [*leaves, Switch(name="spine", switches=tuple(leaf.name for leaf in leaves))]


def one_tree(written: Sequence[Switch], assumed: list[str]) -> list[Switch]:
    """Merge parallel spines, and join what has no common parent."""
    check_links(written)
    switches = list(written)
    # Merging one tier can make the tier above it parallel.
    while len(fewer := _merge_parallel(switches, assumed)) < len(switches):
        switches = fewer
    children = {child for switch in switches for child in switch.switches}
    tops = tuple(switch.name for switch in switches if switch.name not in children)
    if len(tops) < 2:
        return switches
    taken, name = {switch.name for switch in written}, "root"
    while name in taken:
        name += "_"
    assumed.append(f"No switch joins {summarize(tops)}: one non-blocking switch was assumed to.")
    return [*switches, Switch(name=name, switches=tops)]


def _merge_parallel(switches: list[Switch], assumed: list[str]) -> list[Switch]:
    """Switches over the same children become the first of them."""
    parallel: dict[frozenset[str] | str, list[Switch]] = {}
    for switch in switches:
        parallel.setdefault(frozenset(switch.switches) or switch.name, []).append(switch)
    if len(parallel) == len(switches):
        return switches
    kept = {switch.name: group[0].name for group in parallel.values() for switch in group}
    result = []
    for first, *others in parallel.values():
        changes: dict[str, object] = {
            "switches": tuple(dict.fromkeys(kept[child] for child in first.switches))
        }
        if others:
            # With equal downlinks, the uplinks add up to the harmonic mean of the ratios.
            ratios = [switch.oversubscription for switch in (first, *others)]
            changes["oversubscription"] = max(1.0, statistics.harmonic_mean(ratios))
            names = summarize([switch.name for switch in (first, *others)])
            assumed.append(f"{names} join the same switches, and count as one: {first.name}.")
        result.append(first.model_copy(update=changes))
    return result
