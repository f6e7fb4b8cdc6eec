"""Hyper-connections: the residual is several streams, which are mixed around every block."""

from typing import Self

from placer.cost.blocks.sublayer import Sublayer
from placer.cost.operations import Operations, Work
from placer.cost.state import Parameters
from placer.spec.layout import Layout
from placer.spec.model import LayerTraits, Model

KERNELS = 8
"""Around one block: the projection and its norm, the gates, Sinkhorn, the read and the write."""


class HyperConnections(Sublayer):
    example_keys = {"residual_streams": 4}
    optional_name, has_norm = "hyper-connections", False
    layout_keys = frozenset()
    recompute_modules = {"mhc": 1}

    def __init__(self, model: Model, blocks: int) -> None:
        super().__init__(model)
        self._blocks = blocks

    @classmethod
    def of(cls, model: Model, layer: LayerTraits) -> Self | None:
        blocks = (layer.mixer is not None) + layer.feed_forward
        return cls(model, blocks) if model.residual_streams > 1 else None

    def parameters(self, layout: Layout) -> Parameters:
        """Each weighs the streams' read, their write and their mixing, and has a scale for each."""
        streams = self.model.residual_streams
        one = (streams * self.model.hidden + 1) * (streams**2 + 2 * streams) + 3
        return Parameters.all_trained(self._blocks * one)

    def tp_widths(self) -> dict[str, int]:
        return {}

    def work(self, ops: Operations) -> Work:
        streams, block, blocks = ops.residual_bytes, ops.hidden_bytes, self._blocks
        kernels, flops = ops.kernels, 2 * ops.own_tokens * self.met_parameters()
        # The streams are read for the weights, for the block's input and for the write.
        forward_s = kernels.elementwise_s(blocks * (4 * streams + 2 * block), blocks * KERNELS)
        forward_s += flops / kernels.wide_flops
        work = Work(forward_s, 2 * forward_s, blocks * (streams + block))
        recomputes = "mhc" in ops.layout.recompute_modules
        # Each layer is its own span of recompute, so it keeps its input and its blocks' outputs.
        return work.recomputed(streams + blocks * block) if recomputes else work


def contraction_parameters(model: Model) -> int:
    """What weighs the streams into one, before an output layer."""
    streams = model.residual_streams
    return streams**2 * model.hidden + streams + 1 if streams > 1 else 0
