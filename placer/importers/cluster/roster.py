"""From sinfo: the nodes of one GPU type, and which of them a job can have now."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from placer.errors import InputError
from placer.importers.captures.capture import natural
from placer.importers.captures.sinfo import Gpus, Sinfo, SinfoRow
from placer.importers.cluster.gpus import family
from placer.importers.cluster.notes import Notes
from placer.spec.hostlist import summarize

_NO_GPUS = Gpus("", 0)
_WITHOUT_GPUS = re.compile(
    r"(?!.*gpu)(?:.*[-_])?(?:cpu|login|dtn|xfer|transfer|storage)", re.IGNORECASE
)
"""A partition's name."""


class Roster(NamedTuple):
    nodes: list[str]
    gpus: Gpus
    others: frozenset[str]
    """The nodes that are listed too, with other GPUs or none."""
    is_hinted: bool
    """Whether only a partition, a feature or the hosts' names give the GPU."""


def choose_nodes(
    listings: Sequence[Sinfo], wanted: str | None, per_node: int | None, notes: Notes
) -> Roster | None:
    """The nodes of one GPU type: the nearest to `per_node` GPUs of the `wanted` name."""
    rows = [row for listing in listings if not listing.faults_only for row in listing.rows]
    if not rows:
        return None
    groups = _by_gpus(rows)
    others = groups.pop(_NO_GPUS, [])
    if not groups:
        raise InputError(
            f"sinfo shows no GPU on {summarize(others)}; list the GPU partition, or leave the "
            "GRES column out if Slurm does not track GPUs here"
        )
    if others:
        notes.leave_out(f"{summarize(others)}: no GPUs")
    best = max(groups, key=lambda gpus: (*_fit(gpus, wanted, per_node), len(groups[gpus])))
    for gpus, nodes in groups.items():
        if gpus != best:
            others += nodes
            notes.leave_out(
                f"{summarize(nodes)}, with {_described(gpus)}, and kept those with "
                f"{_described(best)}: a job has one GPU type. Choose another with --profile"
            )
    chosen = set(groups[best])
    if all(row.gpus is None for row in rows if chosen.intersection(row.nodes)):
        sentence = "sinfo had no GRES column, so its nodes were assumed to have the same GPUs."
        notes.assume("nodes", sentence)
    is_hinted = bool(best.model) and all(row.gpus != best for row in rows)
    return Roster(groups[best], best, frozenset(others), is_hinted)


def _by_gpus(rows: Sequence[SinfoRow]) -> dict[Gpus, list[str]]:
    gres = {node: row.gpus for row in rows if row.gpus for node in row.nodes}
    hints: dict[str, str] = {}
    for row in rows:
        # Many sites name the GPU only in a feature or a partition.
        if hint := next(filter(family, [*row.features.split(","), row.partition]), None):
            hints |= {node: hint.lower() for node in row.nodes if node not in hints}
    maybe = {n for row in rows if not _WITHOUT_GPUS.match(row.partition) for n in row.nodes}
    groups: dict[Gpus, list[str]] = {}
    names: dict[tuple[str | None, bool], str] = {}
    for node in sorted({node for row in rows for node in row.nodes}, key=natural):
        gpus = gres.get(node) or (Gpus("", None) if node in maybe else _NO_GPUS)
        if gpus.per_node == 0:
            gpus = _NO_GPUS
        elif not gpus.model and (hint := hints.get(node) or _gpu_in_name(node)):
            # The partitions h100 and h100-debug are one type.
            gpus = gpus._replace(model=names.setdefault((family(hint), "40" in hint), hint))
        groups.setdefault(gpus, []).append(node)
    return groups


def _gpu_in_name(node: str) -> str | None:
    """The GPU in a name such as h100-07. The last digits count nodes: h100 may follow h099."""
    return family(node.rstrip("0123456789"))


def _fit(gpus: Gpus, wanted: str | None, per_node: int | None) -> tuple[bool, ...]:
    known = family(gpus.model)
    if wanted is None:
        return (known is not None or not gpus.model,)
    return (
        known == family(wanted),
        not gpus.model,
        known is not None,
        ("40" in gpus.model) == ("40" in wanted),
        gpus.per_node == per_node,
    )


def _described(gpus: Gpus) -> str:
    return f"{gpus.per_node or ''} {gpus.model or 'untyped'} GPUs".lstrip()


def unusable(listings: Sequence[Sinfo], nodes: Sequence[str], notes: Notes) -> list[str]:
    """Down, drained and busy nodes, as far as that leaves any."""
    states: dict[str | None, set[str]] = {"down": set(), "busy": set()}
    for row in (row for listing in listings for row in listing.rows):
        states.get(row.state, set()).update(row.nodes)
    if listings and not any(row.state for listing in listings for row in listing.rows):
        notes.assume("nodes", "sinfo showed no states, so every node was assumed to be free.")
    down = [node for node in nodes if node in states["down"]]
    busy = [node for node in nodes if node in states["busy"] and node not in states["down"]]
    if len(down) == len(nodes):
        notes.assume("nodes", "Every node is down or drained; all were assumed to come back.")
        return []
    if len(down) + len(busy) == len(nodes):
        notes.assume("nodes", "No node is idle, so the busy ones were assumed to become free.")
        busy = []
    told = {"down or drained": down, "busy": busy}
    notes.comments["exclude"] = "; ".join(f"{k}: {summarize(v)}" for k, v in told.items() if v)
    out = {*down, *busy}
    return [node for node in nodes if node in out]
