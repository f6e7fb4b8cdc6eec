"""Multi-head latent attention: queries, keys and values come from low-rank projections."""

from typing import Self

from placer.cost.blocks.attention import Attention
from placer.cost.blocks.sublayer import norm_parameters
from placer.cost.operations import Operations, Work, in_turn
from placer.spec.job import Job
from placer.spec.layout import Layout
from placer.spec.model import LayerTraits, Mla, Model
from placer.spec.patterns import ATTENTION
from placer.spec.profile import Profile
from placer.spec.rules import Rules
from placer.spec.training import LoraTarget

_MLA_ROPE_POSITIONS = 4096
"""MLA builds a rotary table of this length at start-up, and cuts it up as it would a sequence."""

RULES = Rules()


class LatentAttention(Attention):
    example_keys = {
        "mla": {"kv_lora_rank": 256, "qk_nope_dim": 128, "qk_rope_dim": 64, "v_head_dim": 128}
    }
    rules, optional_name, bare_norm = RULES, "MLA", True
    recompute_modules = {"core_attn": 1, "mla_up_proj": 1}

    def __init__(self, model: Model, windowed: bool, mla: Mla) -> None:
        super().__init__(model, windowed)
        self.mla, self.kv_heads = mla, model.heads
        self.key_dim, self.value_dim = mla.qk_nope_dim + mla.qk_rope_dim, mla.v_head_dim
        self._ranks = (mla.q_lora_rank or 0) + mla.kv_lora_rank
        self._query_norm = 0 if mla.q_lora_rank else norm_parameters(model, model.hidden)
        """Where queries are projected directly, Megatron adds a norm that the model lacks."""

    @classmethod
    def of(cls, model: Model, layer: LayerTraits) -> Self | None:
        is_dense = layer.mixer == ATTENTION and not model.indexer
        return cls(model, layer.windowed, model.mla) if model.mla and is_dense else None

    def unbuilt_parameters(self) -> int:
        return super().unbuilt_parameters() - self._query_norm

    def tp_widths(self) -> dict[str, int]:
        heads = self.model.heads
        return {
            "the query width": heads * self.key_dim,
            "the key and value width": heads * (self.mla.qk_nope_dim + self.value_dim),
            "the attention width": heads * self.value_dim,
        }

    def lora_targets(self) -> dict[LoraTarget, int]:
        model, mla, widths = self.model, self.mla, self.tp_widths()
        targets: dict[LoraTarget, int] = {
            self._query_name: (mla.q_lora_rank or model.hidden) + widths["the query width"],
            "linear_kv_down_proj": model.hidden + mla.kv_lora_rank + mla.qk_rope_dim,
            "linear_kv_up_proj": mla.kv_lora_rank + widths["the key and value width"],
            "linear_proj": widths["the attention width"] + model.hidden,
        }
        if mla.q_lora_rank:
            targets["linear_q_down_proj"] = model.hidden + mla.q_lora_rank
        return targets

    def norm_output_bytes(self, ops: Operations) -> float:
        return ops.kernels.operand_bytes / 2 * ops.hidden_bytes * (not ops.frozen)

    @property
    def _query_name(self) -> LoraTarget:
        return "linear_q_up_proj" if self.mla.q_lora_rank else "linear_q_proj"

    def _projection_parameters(self, tp: int) -> int:
        """The down projections are whole on every GPU, and the up projections split by heads."""
        model, mla = self.model, self.mla
        down = model.hidden * (self._ranks + mla.qk_rope_dim)
        up = (mla.q_lora_rank or model.hidden) * self.key_dim
        up += mla.kv_lora_rank * (mla.qk_nope_dim + self.value_dim)
        norms = norm_parameters(model, self._ranks) + self._query_norm
        return down + norms + model.heads // tp * up

    def _projections(self, ops: Operations) -> Work:
        model, up = self.model, self._up(ops)
        if "mla_up_proj" in ops.layout.recompute_modules:
            up = up.recomputed(0.0)
        # The two down projections share their input, and are priced as one.
        width = self._ranks + self.mla.qk_rope_dim
        down = ops.linear(ops.own_tokens, model.hidden, width, name="linear_kv_down_proj")
        return in_turn(down, ops.norm(ops.own_tokens * self._ranks), up)

    def _up(self, ops: Operations) -> Work:
        """From the latents to what the core reads."""
        mla, (query, kv) = self.mla, self._query_and_kv_elements(ops)
        width = self.model.heads * (mla.qk_nope_dim + self.value_dim)
        return in_turn(
            self._query_up(ops),
            ops.column_linear(mla.kv_lora_rank, width, name="linear_kv_up_proj"),
            ops.elementwise(4 * (query + kv), 4 * (query + kv), 2 * (query + kv)),
        )

    def _query_up(self, ops: Operations) -> Work:
        inputs, outputs = self.mla.q_lora_rank or self.model.hidden, self.model.heads * self.key_dim
        return ops.column_linear(inputs, outputs, name=self._query_name)


@RULES.reading("tp_overlap")
def tp_overlap_lacks_mla(job: Job, layout: Layout, profile: Profile) -> str | None:
    # TELinear clears tp_comm_overlap on the shared config when it meets a latent projection.
    if layout.tp_overlap and job.model.mla is not None:
        return "Megatron turns tp_overlap off in a model with MLA; set it to false"
    return None


@RULES.reading("cp")
def cp_divides_mla_positions(job: Job, layout: Layout, profile: Profile) -> str | None:
    # Megatron builds the table even in a model that uses no positions.
    if job.model.mla is None or _MLA_ROPE_POSITIONS % (2 * layout.cp) == 0:
        return None
    return (
        f"MLA cannot cut its {_MLA_ROPE_POSITIONS} rotary positions into 2 x cp {layout.cp} "
        f"pieces; use a power of two up to {_MLA_ROPE_POSITIONS // 2}"
    )
