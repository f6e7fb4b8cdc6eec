"""The dense feed-forward part: two linear layers around an activation, gated or not."""

from typing import Self

from placer.cost.blocks.sublayer import Sublayer
from placer.cost.operations import Operations, Work, in_turn
from placer.cost.state import Parameters
from placer.spec.layout import Layout
from placer.spec.model import LayerTraits, Model
from placer.spec.training import LoraTarget


class Mlp(Sublayer):
    layout_keys = frozenset({"tp", "sequence_parallel", "tp_overlap"})
    recompute_modules = {"mlp": 1}

    def __init__(self, model: Model, width: int) -> None:
        super().__init__(model)
        self.width = width

    @classmethod
    def of(cls, model: Model, layer: LayerTraits) -> Self | None:
        return cls(model, model.ffn_hidden) if layer.feed_forward and not layer.routed else None

    def parameters(self, layout: Layout) -> Parameters:
        return Parameters.all_trained(
            mlp_parameters(self.model, self.model.hidden, self.width, layout.tp)
        )

    def tp_widths(self) -> dict[str, int]:
        return {"ffn_hidden": self.width}

    def lora_targets(self) -> dict[LoraTarget, int]:
        return mlp_targets(self.model, self.model.hidden, self.width)

    def work(self, ops: Operations) -> Work:
        work = self.unrecomputed(ops)
        # Transformer Engine fuses the norm into the MLP, so the input that is kept is the norm's.
        return work.recomputed(0.0) if "mlp" in ops.layout.recompute_modules else work

    def unrecomputed(self, ops: Operations) -> Work:
        hidden = self.model.hidden
        return in_turn(
            ops.column_linear(
                hidden, self.width * (2 if self.model.gated_mlp else 1), name="linear_fc1"
            ),
            ops.activation(ops.tokens * self.width / ops.layout.tp),
            ops.row_linear(self.width, hidden, name="linear_fc2"),
        )


def mlp_parameters(model: Model, hidden: int, width: int, ways: int) -> int:
    """One GPU's share of an MLP split `ways` ways. The output's bias is not split."""
    up = (2 if model.gated_mlp else 1) * width // ways
    biases = up + hidden if model.linear_bias else 0
    return (up + width // ways) * hidden + biases


def mlp_targets(model: Model, hidden: int, width: int) -> dict[LoraTarget, int]:
    up = (2 if model.gated_mlp else 1) * width
    return {"linear_fc1": hidden + up, "linear_fc2": width + hidden}
