"""DeepSeek-V4's attention: one key head, over a window and over keys that pool several tokens."""

from collections.abc import Sequence
from typing import Any, Self

from placer.cost.blocks.attention import mean_keys
from placer.cost.blocks.sparse_attention import all_keys, over_picked_keys, picking, scoring_flops
from placer.cost.blocks.sublayer import Sublayer, norm_parameters
from placer.cost.operations import Operations, Work, in_turn
from placer.cost.state import Parameters
from placer.spec.blocks import CompressedAttention as Sizes
from placer.spec.job import Job
from placer.spec.layout import Layout
from placer.spec.model import LayerTraits, Model
from placer.spec.profile import Profile
from placer.spec.rules import Rules
from placer.spec.training import LoraTarget, Training

POOLED_TOKENS = {"W": 0, "C": 4, "H": 128}
"""By symbol, the tokens that make one compressed key."""
POOLS = {"W": 0, "C": 2, "H": 1}
"""The pools that a token enters. Those of C overlap."""

RULES = Rules()


class CompressedAttention(Sublayer):
    example_keys = {
        "mixers": "CH",
        "compressed_attention": {"q_lora_rank": 256, "output_groups": 2, "output_rank": 256},
        "indexer": {"heads": 8, "head_dim": 128, "top_k": 64},
    }
    rules, bare_norm = RULES, True
    layout_keys = frozenset({"tp", "cp", "micro_batch", "sequence_parallel", "tp_overlap"})
    recompute_modules = {"mla_up_proj": 1}

    def __init__(self, model: Model, sizes: Sizes, symbol: str) -> None:
        super().__init__(model)
        self.sizes, self._pooled, self._pools = sizes, POOLED_TOKENS[symbol], POOLS[symbol]
        self._indexer = model.indexer if symbol == "C" else None
        self._width, self._pair_flops = model.heads * model.head_dim, 4 * model.head_dim
        self._key_dims = model.head_dim + (self._indexer.head_dim if self._indexer else 0)
        """Of a compressed key. The indexer compresses its own."""

    @classmethod
    def of(cls, model: Model, layer: LayerTraits) -> Self | None:
        sizes = model.compressed_attention
        return cls(model, sizes, layer.mixer) if layer.mixer in POOLS and sizes else None

    def parameters(self, layout: Layout) -> Parameters:
        model, sizes, indexer = self.model, self.sizes, self._indexer
        own = sizes.q_lora_rank * (model.hidden + self._width) + model.hidden * model.head_dim
        own += sizes.output_rank * (self._width + sizes.output_groups * model.hidden)
        own += norm_parameters(model, sizes.q_lora_rank + model.head_dim) + model.heads
        if self._pools:
            # A value and a gate for each pool, a bias for each place in it, and a norm.
            own += self._key_dims * (self._pools * (2 * model.hidden + self._pooled) + 1)
        if indexer:
            own += indexer.heads * (sizes.q_lora_rank * indexer.head_dim + model.hidden)
        return Parameters.all_trained(own)

    def mixing_flops(self, seq_len: int) -> float:
        return self.model.heads * self._pair_flops * self._mean_keys(seq_len)

    def flops_per_token(self, training: Training) -> float:
        indexer, scored = self._indexer, self._compressed_keys(training.attended_len) / 2
        return super().flops_per_token(training) + (
            scoring_flops(indexer, scored) if indexer else 0
        )

    def tp_widths(self) -> dict[str, int]:
        return {"the attention width": self._width}

    def lora_targets(self) -> dict[LoraTarget, int]:
        hidden, sizes = self.model.hidden, self.sizes
        return {
            "linear_q_down_proj": hidden + sizes.q_lora_rank,
            "linear_q_up_proj": sizes.q_lora_rank + self._width,
            "linear_proj": sizes.output_groups * sizes.output_rank + hidden,
        }

    def choices(self) -> dict[str, Sequence[Any]]:
        return {"tp": [1], "cp_comm": ["allgather"]}

    def work(self, ops: Operations) -> Work:
        model, sizes, tokens = self.model, self.sizes, ops.tokens
        query_bytes, groups = 2 * tokens * self._width, sizes.output_groups
        up = in_turn(
            ops.linear(tokens, sizes.q_lora_rank, self._width, name="linear_q_up_proj"),
            ops.norm(tokens * self._width),
            ops.linear(tokens, model.hidden, model.head_dim)._replace(saved_bytes=0.0),
            Work(saved_bytes=query_bytes),
        )
        keys = self._mean_keys(ops.training.attended_len)
        return in_turn(
            ops.linear(tokens, model.hidden, sizes.q_lora_rank, name="linear_q_down_proj"),
            ops.norm(tokens * (sizes.q_lora_rank + model.head_dim)),
            up.recomputed(0.0) if "mla_up_proj" in ops.layout.recompute_modules else up,
            *self._compressing(ops),
            over_picked_keys(ops, keys, self._pair_flops),
            # The output is rotated back, in a copy.
            ops.elementwise(2 * query_bytes, 2 * query_bytes, query_bytes),
            ops.linear(tokens, self._width / groups, sizes.output_rank, groups),
            ops.linear(tokens, groups * sizes.output_rank, model.hidden, name="linear_proj"),
        )

    def norm_output_bytes(self, ops: Operations) -> float:
        return ops.kernels.operand_bytes / 2 * ops.hidden_bytes * (not ops.frozen)

    def _compressing(self, ops: Operations) -> list[Work]:
        if not self._pools:
            return []
        tokens, hidden, indexer = ops.tokens, self.model.hidden, self._indexer
        width, seq_len = 2 * self._pools * self._key_dims, ops.training.attended_len
        parts = [
            ops.linear(tokens, hidden, width)._replace(saved_bytes=0.0),
            ops.elementwise(8 * tokens * width, 12 * tokens * width, 4 * tokens * width),
            all_keys(ops, 2 * tokens / self._pooled * self._key_dims),
        ]
        if indexer:
            scored = self._compressed_keys(seq_len) / 2
            parts += (
                ops.linear(tokens, self.sizes.q_lora_rank, indexer.heads * indexer.head_dim),
                ops.linear(tokens, hidden, indexer.heads)._replace(saved_bytes=0.0),
                picking(ops, indexer, scored, self._far_keys(seq_len), self._pair_flops),
            )
        return parts

    def _compressed_keys(self, seq_len: int) -> float:
        return seq_len / self._pooled if self._pooled else 0.0

    def _far_keys(self, seq_len: int) -> float:
        keys = self._compressed_keys(seq_len)
        return mean_keys(self._indexer.top_k, keys) if self._indexer else keys / 2

    def _mean_keys(self, seq_len: int) -> float:
        return mean_keys(self.sizes.window, seq_len) + self._far_keys(seq_len)


@RULES.reading("tp")
def compressed_attention_is_whole(job: Job, layout: Layout, profile: Profile) -> str | None:
    if job.model.compressed_attention and layout.tp > 1:
        return f"compressed attention has one key head, which tp {layout.tp} cannot split; use tp 1"
    return None
