"""What mixers with a recurrent state share. Their work is linear in the sequence, and both tensor
and context parallelism deal out their heads."""

from placer.cost.blocks.sublayer import Sublayer
from placer.cost.kernels import slower_of
from placer.cost.operations import Operations, Work
from placer.spec.model import Model
from placer.spec.training import LoraTarget

FORWARD_KERNELS, BACKWARD_OVER_FORWARD = 6, 3
"""The backward pass first makes the chunks' states again, and then has two products for each one of
the forward pass."""


class Recurrent(Sublayer):
    layout_keys = frozenset({"tp", "cp", "micro_batch", "sequence_parallel", "tp_overlap"})

    def __init__(self, model: Model, projected_width: int, inner_width: int) -> None:
        super().__init__(model)
        self.projected_width, self.inner_width = projected_width, inner_width
        self.projection_parameters = model.hidden * (projected_width + inner_width)

    def tp_widths(self) -> dict[str, int]:
        name = type(self).__name__
        return {
            f"the {name} input projection's width": self.projected_width,
            f"the {name} inner width": self.inner_width,
        }

    def lora_targets(self) -> dict[LoraTarget, int]:
        hidden = self.model.hidden
        return {"in_proj": hidden + self.projected_width, "out_proj": self.inner_width + hidden}

    def host_us(self, ops: Operations) -> tuple[float, float]:
        return ops.kernels.tuning.host_scan_us * ops.kernels.graphed_launches, 0.0

    def way_in(self, ops: Operations) -> Work:
        return ops.column_linear(self.model.hidden, self.projected_width, name="in_proj")

    def way_out(self, ops: Operations) -> Work:
        return ops.row_linear(self.inner_width, self.model.hidden, name="out_proj")

    def scan(self, ops: Operations, moved_bytes: float, serial_s: float = 0.0) -> Work:
        """The recurrence, whose forward pass moves so many bytes, and has a chain of steps that no
        split of the heads shortens."""
        flops = self.mixing_flops(ops.training.seq_len) * ops.tokens / ops.layout.tp
        forward_s = slower_of(
            ops.kernels.chunked_scan_s(flops, moved_bytes, FORWARD_KERNELS), serial_s
        )
        return Work(forward_s, BACKWARD_OVER_FORWARD * forward_s)
