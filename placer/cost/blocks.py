"""The blocks that a model is made of, priced for one microbatch, and chunks of them."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from placer.cost import layers
from placer.cost.operations import Operations, Work
from placer.cost.traffic import Transfer, merged
from placer.spec.layout import Layout
from placer.spec.model import LayerKind
from placer.spec.parameters import Share, embedding_share, head_share, layer_share

BLOCK_KEYS = (
    "tp",
    "cp",
    "ep",
    "etp",
    "micro_batch",
    "sequence_parallel",
    "recompute_modules",
    "cp_comm",
    "dispatcher",
    "tp_overlap",
    "ep_overlap",
)
"""The layout keys that blocks depend on."""


class Block:
    """A layer, the embedding or the head."""

    __slots__ = ("backward_s", "forward_s", "saved_bytes", "share", "total_s", "transfers")

    def __init__(self, work: Work, share: Share, exposed_s: Callable[[Transfer], float]) -> None:
        self.forward_s, self.backward_s = work.forward_s, work.backward_s
        self.saved_bytes, self.share = work.saved_bytes, share
        self.transfers = merged(work.forward_transfers + work.backward_transfers)
        self.total_s = work.forward_s + work.backward_s + sum(map(exposed_s, self.transfers))
        """Both passes, with the traffic that even the best placement leaves exposed."""


class Chunk(NamedTuple):
    """What one pipeline rank runs without a send in between."""

    blocks: tuple[tuple[Block, int], ...]
    forward_s: float
    backward_s: float
    total_s: float
    saved_bytes: float
    dense: int
    expert: int

    @classmethod
    def of(cls, blocks: Sequence[tuple[Block, int]]) -> "Chunk":
        forward_s = backward_s = total_s = saved_bytes = 0.0
        dense = expert = 0
        for block, count in blocks:
            forward_s += count * block.forward_s
            backward_s += count * block.backward_s
            total_s += count * block.total_s
            saved_bytes += count * block.saved_bytes
            dense += count * block.share.dense
            expert += count * block.share.expert
        return cls(tuple(blocks), forward_s, backward_s, total_s, saved_bytes, dense, expert)


class Chunks(NamedTuple):
    """A layout's chunks in model order."""

    each: list[Chunk]
    pace: Chunk
    """The slowest run of layers in any of them, without the embedding or the head."""


class Blocks:
    """A model's blocks under one choice of `BLOCK_KEYS`, each built when first asked for."""

    def __init__(
        self, ops: Operations, kinds: list[LayerKind], exposed_s: Callable[[Transfer], float]
    ) -> None:
        self._ops, self._kinds, self._exposed_s = ops, kinds, exposed_s
        self._work = {kind: layers.layer(ops, kind) for kind in dict.fromkeys(kinds)}
        self._layers: dict[tuple[LayerKind, bool], Block] = {}
        self._ends: dict[bool, tuple[Block, Block]] = {}
        self._runs: dict[tuple[int, int, int], Chunk] = {}
        self.logit_bytes = layers.logit_bytes(ops)
        self.hidden_bytes = ops.hidden_bytes
        """One activation between layers, which is also what a pipeline sends."""

    def layer(self, kind: LayerKind, recomputed: bool = False) -> Block:
        if (kind, recomputed) not in self._layers:
            work, layout = self._work[kind], self._ops.layout
            share = layer_share(self._ops.model, kind.routed, layout.tp, layout.ep, layout.etp)
            if recomputed:
                work = layers.checkpointed(self._ops, work)
            self._layers[kind, recomputed] = Block(work, share, self._exposed_s)
        return self._layers[kind, recomputed]

    def ends(self, apart: bool) -> tuple[Block, Block]:
        """The embedding and the head, on one rank or `apart`."""
        if apart not in self._ends:
            ops, layout = self._ops, self._ops.layout
            model, seq_len = ops.model, ops.training.seq_len
            first = embedding_share(model, seq_len, layout.tp)
            last = head_share(model, seq_len, layout.tp, layout.ep, layout.etp, apart)
            self._ends[apart] = (
                Block(layers.embedding(ops), first, self._exposed_s),
                Block(layers.head(ops, self._work[self._kinds[-1]]), last, self._exposed_s),
            )
        return self._ends[apart]

    def chunks(self, layout: Layout) -> Chunks:
        most = (layout.recompute_layers or len(self._kinds)) if layout.recompute == "full" else 0
        runs, start = [], 0
        for count in layout.stage_layers:
            runs.append(self.run(start, count, most))
            start += count
        pace = max(runs, key=lambda run: run.total_s)
        embedding, head = self.ends(layout.pp > 1)
        runs[0] = Chunk.of([(embedding, 1), *runs[0].blocks])
        runs[-1] = Chunk.of([*runs[-1].blocks, (head, 1)])
        return Chunks(runs, pace)

    def run(self, start: int, count: int, recomputed: int) -> Chunk:
        """`count` layers from `start`, of which the first `recomputed` keep only their input."""
        key = (start if len(self._work) > 1 else 0, count, min(recomputed, count))
        if key not in self._runs:
            kinds = self._kinds[start : start + count]
            blocks = [
                (self.layer(kind, again), number)
                for again, part in ((True, kinds[:recomputed]), (False, kinds[recomputed:]))
                for kind, number in Counter(part).items()
            ]
            self._runs[key] = Chunk.of(blocks)
        return self._runs[key]
