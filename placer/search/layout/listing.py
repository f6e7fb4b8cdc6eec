"""Which splits of the layers to price: promising ones, their neighbours, or all that could win.

Splits are the columns of an array, each the layers before every cut, from 0 to the model's depth.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from placer.cost.splits import FlatSplits, InterleavedSplits, Splits
from placer.spec.layout import even_stages
from placer.spec.ranks import Ints

MOST_LISTED = 20_000
"""The listing of every split that could win is given up when it has this many beginnings."""
FEW_CHUNKS = 32


def as_cuts(splits: Sequence[Sequence[int]]) -> Ints:
    return np.cumsum([(0, *split) for split in dict.fromkeys(map(tuple, splits))], axis=1).T


def promising(splits: Splits) -> Ints:
    """The even split first."""
    found = [even_stages(splits.layers, splits.chunks)]
    if isinstance(splits, FlatSplits):
        found += (_by_table(splits, evenly) for evenly in (False, True))
    elif isinstance(splits, InterleavedSplits):
        found += _in_rows(splits)
    return splits.stack.at_starts(as_cuts(found))


def _by_table(splits: FlatSplits, evenly: bool) -> list[int]:
    """A split that meets the bound. Each stage leaves the least to the rest, or is nearest even."""
    start, split = 0, []
    for rank, (starts, _, table_s) in enumerate(splits.tables):
        bounds_s = table_s[start - starts[0]]
        even = (splits.layers - start) / (splits.pp - rank)
        off_even = np.abs(np.arange(len(bounds_s)) - even - 0.49)
        within = bounds_s <= (splits.least_path_s if evenly else bounds_s.min())
        split.append(int(np.where(within, off_even, np.inf).argmin()))
        start += split[-1]
    return split


def _in_rows(splits: InterleavedSplits) -> Iterator[list[int]]:
    """The ranks' loads, dealt to their chunks so that neighbours in the model are alike: a step is
    quickest if the chunks that run at one time take the same time. The lighter ones go first,
    where activations wait longest and gradients are not hidden, or else at both ends."""
    stack, pp, vpp = splits.stack, splits.pp, splits.vpp
    only_leading = stack.leading_layers == splits.layers - splits.typical.layers and stack.is_even
    chunk = np.arange(splits.chunks).reshape(vpp, pp)
    orders = chunk, np.minimum(chunk, splits.chunks - 1 - chunk) + 0.5 * (chunk > pp)
    head = round(splits.paths.head.total_s / splits.paths.layer_s)
    for apart in {only_leading, only_leading and not stack.leading_layers}:
        if (loads := splits.loads(apart)) is None:
            continue
        size = -(-loads.max() // vpp)
        # The head takes the place of some layers in the last chunk.
        places = min(head, size)
        loads[-1] += places
        for order in orders:
            turn = np.argsort(np.argsort(-order, axis=0), axis=0)
            spread = loads // vpp + (turn < loads % vpp)
            packed = np.clip(loads - turn * max(size, -(-loads[-1] // vpp)), 0, None)
            for rows in (
                spread,
                packed - np.clip(packed - max(size, -(-loads[-1] // vpp)), 0, None),
            ):
                split = rows.ravel().tolist()
                split[0] += stack.leading_layers * apart
                for _ in range(places):
                    split[next(c for c in range(len(split) - 1, -1, -pp) if split[c])] -= 1
                yield split


def lighter_first_rows(splits: Splits, split: list[int]) -> Ints:
    """Each rank's first chunk cut to one layer or halved, as its gradients come last. The layers
    go to its smallest other chunks."""
    found = []
    for kept in (0, 0.5):
        rows = np.array(split).reshape(splits.vpp, splits.pp)
        for own in rows.T:
            for _ in range(own[0] - max(1, int(own[0] * kept))):
                own[0] -= 1
                own[len(own) - 1 - own[:0:-1].argmin()] += 1
        found.append(rows.ravel().tolist())
    return splits.stack.at_starts(as_cuts(found))


def neighbours(split: Sequence[int], pp: int) -> Ints:
    """The splits in which one chunk has a layer fewer, and another a layer more. Among many chunks,
    the two lie near the model's ends, and on one rank or the next unless one is the very end."""
    sizes, chunk = np.array(split), np.arange(len(split))
    source, target = np.meshgrid(chunk[sizes > 0], chunk)
    wanted = source != target
    if len(split) > FEW_CHUNKS:
        inward = np.minimum(chunk, len(split) - 1 - chunk)
        wanted &= np.maximum(inward[source], inward[target]) < 2 * pp
        wanted &= ((source - target + 1) % pp <= 2) | (inward[source] * inward[target] == 0)
    cut = np.arange(len(split) + 1)[:, None]
    return np.asarray(
        np.append(0, sizes.cumsum())[:, None] + (cut > target[wanted]) - (cut > source[wanted])
    )


def every(splits: Splits, most_s: float) -> Ints | None:
    """Each split that may fit and may have a critical path of `most_s`, or None if too many do.
    They are built a chunk at a time, and a beginning is dropped once it cannot be finished."""
    cuts, starts = np.zeros((1, 1), dtype=np.int64), np.flatnonzero(splits.stack.may_start)
    loads_s, rooms = np.zeros((2, splits.pp, 1))
    loads_s[0] += splits.paths.embedding.total_s
    loads_s[-1] += splits.paths.head.total_s
    for chunk in range(splits.chunks):
        rank, ends = chunk % splits.pp, starts[-1:] if chunk == splits.chunks - 1 else starts
        # What no split can do is found once for each start, and not for each beginning.
        start, end = (
            each.ravel() for each in np.meshgrid(np.unique(cuts[-1]), ends, indexing="ij")
        )
        start, end = start[start <= end], end[start <= end]
        own_s, room = splits.chunk_load(chunk, start, end)
        alone_s = own_s * (np.arange(splits.pp) == rank)[:, None]
        possible = (room <= 1) & splits.may_finish(chunk, start, end, alone_s, most_s)
        start, end, own_s, room = start[possible], end[possible], own_s[possible], room[possible]
        begun, run = np.nonzero(cuts[-1][:, None] == start)
        loads_s, rooms = loads_s[:, begun], rooms[:, begun]
        loads_s[rank] += own_s[run]
        rooms[rank] += room[run]
        kept = (rooms[rank] <= 1) & splits.may_finish(chunk, start[run], end[run], loads_s, most_s)
        if np.count_nonzero(kept) > MOST_LISTED:
            return None
        cuts = np.vstack([cuts[:, begun[kept]], end[run[kept]]])
        loads_s, rooms = loads_s[:, kept], rooms[:, kept]
    return cuts
