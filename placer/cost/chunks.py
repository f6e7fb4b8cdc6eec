"""A model's blocks, priced for one microbatch, and the chunks that pipeline ranks run."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from placer.cost.blocks import ends, layer
from placer.cost.blocks.layer import LayerKind
from placer.cost.blocks.stack import Stack
from placer.cost.operations import Operations, Work, in_turn
from placer.cost.state import Parameters
from placer.cost.traffic import Transfer, merged
from placer.spec.layout import Layout


class Block:
    """A layer, the embedding or the head."""

    def __init__(
        self, work: Work, parameters: Parameters, exposed_s: Callable[[Transfer], float]
    ) -> None:
        self.forward_s, self.backward_s = work.forward_s, work.backward_s
        self.saved_bytes, self.parameters = work.saved_bytes, parameters
        self.transfers = merged(work.forward_transfers + work.backward_transfers)
        self.total_s = work.forward_s + work.backward_s + sum(map(exposed_s, self.transfers))
        """Both passes, with the traffic that even the best placement leaves exposed."""
        self.waited_forward_s = self.total_s * work.forward_s / self.compute_s
        """The forward pass with its share of that traffic."""

    @property
    def compute_s(self) -> float:
        return self.forward_s + self.backward_s


class Chunk(NamedTuple):
    """Blocks in a row, such as those that one pipeline rank runs without a send in between."""

    blocks: tuple[tuple[Block, float], ...]
    forward_s: float
    backward_s: float
    total_s: float
    waited_forward_s: float
    saved_bytes: float
    parameters: Parameters

    @classmethod
    def of(cls, blocks: Sequence[tuple[Block, float]]) -> "Chunk":
        forward_s = backward_s = total_s = waited_s = saved_bytes = 0.0
        parameters = Parameters()
        for block, count in blocks:
            forward_s += count * block.forward_s
            backward_s += count * block.backward_s
            total_s += count * block.total_s
            waited_s += count * block.waited_forward_s
            saved_bytes += count * block.saved_bytes
            parameters += block.parameters * count
        return cls(tuple(blocks), forward_s, backward_s, total_s, waited_s, saved_bytes, parameters)

    @property
    def compute_s(self) -> float:
        return self.forward_s + self.backward_s


def parameters_of(chunks: Sequence[Chunk]) -> Parameters:
    return sum((chunk.parameters for chunk in chunks[1:]), chunks[0].parameters)


class Blocks:
    """A model's blocks under one choice of the layout keys that they depend on. Each is built
    when first asked for."""

    def __init__(
        self, ops: Operations, stack: Stack, exposed_s: Callable[[Transfer], float]
    ) -> None:
        self.ops, self.stack, self._exposed_s = ops, stack, exposed_s
        self._work = {kind: layer.layer(ops, kind) for kind in stack.every_kind}
        self._layers: dict[tuple[LayerKind, bool], Block] = {}
        self._ends: dict[tuple[bool, bool], tuple[Block, Block]] = {}
        self._runs: dict[tuple[int, int, int], Chunk] = {}
        self.distinct_weights = {
            kind: 0 if ops.frozen else sum(part.distinct_weights(ops.layout) for part in kind)
            for kind in stack.counts
        }
        self.buffer_bytes = max(part.buffer_bytes(ops) for part in stack.sublayers)

    def layer(self, kind: LayerKind, recomputed: bool = False) -> Block:
        if (kind, recomputed) not in self._layers:
            work = self._work[kind]
            parameters = kind.parameters(self.ops.layout, self.ops.training.lora)
            if recomputed:
                work = layer.checkpointed(self.ops, work)
            self._layers[kind, recomputed] = Block(work, parameters, self._exposed_s)
        return self._layers[kind, recomputed]

    def ends(self, apart: bool, recomputed: int = 0) -> tuple[Block, Block]:
        """The embedding and the head, on one rank or `apart`, where each chunk recomputes so many
        layers."""
        ops, stack = self.ops, self.stack
        again = recomputed >= len(stack.kinds) and bool(stack.mtp_kinds or ops.training.vision)
        if (apart, again) not in self._ends:
            first, last = stack.end_parameters(ops.layout, ops.vocab, ops.training, apart)
            predicting = in_turn(Work(), *map(self._work.__getitem__, stack.mtp_kinds))
            self._ends[apart, again] = (
                Block(ends.first_block(ops, again), first, self._exposed_s),
                Block(ends.head(ops, predicting, again), last, self._exposed_s),
            )
        return self._ends[apart, again]

    def chunks(self, layout: Layout) -> list[Chunk]:
        """A layout's chunks in model order."""
        runs, start, recomputed = [], 0, layout.recomputed(len(self.stack.kinds))
        for count in layout.stage_layers:
            runs.append(self.run(start, count, recomputed))
            start += count
        embedding, head = self.ends(layout.pp > 1, recomputed)
        runs[0] = Chunk.of([(embedding, 1), *runs[0].blocks])
        runs[-1] = Chunk.of([*runs[-1].blocks, (head, 1)])
        return runs

    def mean_layers(self, layout: Layout) -> Chunk:
        """All the layers, with as many recomputed as an even split has. No split changes it."""
        layers, chunks = len(self.stack.kinds), layout.pp * layout.vpp
        count = layout.recomputed(layers)
        return (
            self.run(0, layers, count)
            if chunks == 1
            else self._layers_with(count * chunks / layers)
        )

    def _layers_with(self, recomputed_share: float) -> Chunk:
        if not 0 < recomputed_share < 1:
            return self.run(
                0, len(self.stack.kinds), len(self.stack.kinds) * bool(recomputed_share)
            )
        shares = ((True, recomputed_share), (False, 1 - recomputed_share))
        counts = self.stack.counts.items()
        return Chunk.of([(self.layer(k, again), n * s) for again, s in shares for k, n in counts])

    def run(self, start: int, count: int, recomputed: int) -> Chunk:
        """`count` layers from `start`, of which the first `recomputed` keep only their input."""
        key = (start if len(self.stack.counts) > 1 else 0, count, min(recomputed, count))
        if key not in self._runs:
            kinds = self.stack.kinds[start : start + count]
            blocks = [
                (self.layer(kind, again), number)
                for again, part in ((True, kinds[:recomputed]), (False, kinds[recomputed:]))
                for kind, number in Counter(part).items()
            ]
            self._runs[key] = Chunk.of(blocks)
        return self._runs[key]

    @property
    def all_layers(self) -> Chunk:
        return self.run(0, len(self.stack.kinds), 0)
