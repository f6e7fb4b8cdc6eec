"""Flags for what changes the model, but hardly its cost.

Each is written only where the model states it. A user's own flag may then still change it.
"""

from collections.abc import Callable, Iterator

from placer.spec.job import MegatronRelease
from placer.spec.model import Model, Moe, RopeScaling, Variation
from placer.trainers.megatron.flags.derived import as_text, compressed, each_nth_layer, is_latent
from placer.trainers.megatron.flags.flag import Flag, Run, Value
from placer.trainers.megatron.hybrids import is_hybrid
from placer.trainers.megatron.releases import has, hybrid_lacks

_MLA_YARN_BETAS = (32, 1)
"""Fast and slow. Under MLA they are config fields with no flag."""
_MLA_YARN_POSITIONS = 4096
"""Megatron's default, which older releases have no flag to change."""
_LLAMA3_FACTOR = 8
"""The same: their pretrain_gpt.py takes the flag, and does not pass it on."""

POSITIONS = {"rope": "rope", "learned": "learned_absolute", "none": "none"}
_VARIATIONS: dict[Variation, str] = {
    "alibi": "ALiBi positions",
    "attention_scale": "scale of the attention scores",
    "local_rope": "separate RoPE in the windowed layers",
    "logit_softcap": "soft cap on logits",
    "multimodal_rope": "RoPE over an image's rows and columns",
    "other_rope_scaling": "kind of RoPE scaling",
    "scaled_embeddings": "factor on the embeddings",
    "scaled_residuals": "factor on each block's output",
}


def yarn_positions(run: Run) -> bool:
    """Outside MLA, YaRN is a position type of its own."""
    return not is_latent(run.model) and _in_flags(run.model, run.release, "yarn")


def position_field(run: Run) -> str:
    """A config takes YaRN in releases whose flags do not."""
    is_yarn = not is_latent(run.model) and _scaling(run.model, "yarn")
    return "yarn" if is_yarn else POSITIONS[run.model.position]


def lacking_details(model: Model, release: MegatronRelease) -> Iterator[str]:
    """What the model states and no flag gives, in a few words each."""
    moe = model.moe
    if model.post_norms:
        yield "norms after attention and the MLP"
    if model.parallel_attention:
        yield "attention in parallel with the MLP"
    if model.attention_out_bias and not model.linear_bias:
        yield "bias on attention's output"
    if model.qk_norm_across_heads:
        yield "QK norm over all heads at once"
    if model.qk_l2_norm and not _l2_norm(model):
        yield "L2 norm on queries and keys"
    if (model.qk_norm or _l2_norm(model)) and hybrid_lacks(model, release, "QK norms in a hybrid"):
        yield "norms on queries and keys"
    if model.glu_limit and not _glu_limit(model, release):
        yield "clamp on SwiGLU's inputs"
    if moe and moe.scores_on_input and moe.top_k > 1:
        yield "router's scores on the experts' inputs"
    if moe and moe.shared_expert_gate and not has(release, "a shared expert's gate"):
        yield "gate on the shared expert"
    if moe and moe.scoring == "sigmoid" and not moe.normalize_top_k and moe.top_k > 1:
        yield "unnormalised sigmoid routing"
    if model.rope_scaling and (lost := _lost_scaling(model, model.rope_scaling, release)):
        yield lost
    yield from (_VARIATIONS[variation] for variation in model.variations)


def _lost_scaling(model: Model, scaling: RopeScaling, release: MegatronRelease) -> str | None:
    if not _in_flags(model, release, scaling.kind):
        return f"{scaling.kind} RoPE scaling"
    if scaling.kind == "yarn":
        return "YaRN ramp" if is_latent(model) and _unusual_yarn(scaling, release) else None
    is_fixed = scaling.kind == "llama3" and not has(release, "a factor for llama3 RoPE scaling")
    if is_fixed and scaling.factor != _LLAMA3_FACTOR:
        return f"RoPE scaling by {scaling.factor:g} ({release} always takes {_LLAMA3_FACTOR})"
    return None


def _l2_norm(model: Model) -> bool:
    """Megatron refuses it under MLA, and builds it in place of a learned norm."""
    return model.qk_l2_norm and not (model.qk_norm or is_latent(model))


def _glu_limit(model: Model, release: MegatronRelease) -> float | None:
    """Megatron clamps a SwiGLU only in a model with experts."""
    clamps = model.activation != "silu" or (model.moe and has(release, "clamped SwiGLU"))
    return model.glu_limit if clamps else None


def _without_rope(run: Run) -> int | list[int] | None:
    every = run.model.no_rope_every
    return each_nth_layer(run.model, every, 1) if every else None


def _unusual_yarn(yarn: RopeScaling, release: MegatronRelease) -> bool:
    is_fixed = not has(release, "YaRN's positions under MLA")
    positions = is_fixed and yarn.original_positions != _MLA_YARN_POSITIONS
    return positions or (yarn.beta_fast, yarn.beta_slow) != _MLA_YARN_BETAS or not yarn.truncate


def _in_flags(model: Model, release: MegatronRelease, kind: str) -> bool:
    needs = {"yarn": "YaRN outside MLA", "linear": "linear RoPE scaling"}.get(kind)
    return bool(_scaling(model, kind)) and (is_latent(model) or not needs or has(release, needs))


def _scaling(model: Model, kind: str) -> RopeScaling | None:
    """The model's RoPE scaling, if it is of this kind and Megatron has it."""
    scaling = model.rope_scaling
    if scaling is None or scaling.kind != kind:
        return None
    if kind == "yarn":
        return scaling if is_latent(model) or not model.mtp_layers else None
    takes = scaling.factor.is_integer() if kind == "linear" else not is_hybrid(model)
    return scaling if takes and not is_latent(model) else None


def _detail(name: str | None, field: str | None, value: Callable[[Run], Value]) -> Flag:
    """`value` is None where the model does not state it."""
    return Flag(
        name,
        value,
        f"model.{field}" if field else "",
        when=lambda run: value(run) is not None,
        harmless=lambda run, own: True,
    )


def _router(value: Callable[[Moe], Value]) -> Callable[[Run], Value]:
    return lambda run: value(run.model.moe) if run.model.moe else None


def _rope(kind: str, value: Callable[[RopeScaling], Value]) -> Callable[[Run], Value]:
    def stated(run: Run) -> Value:
        scaling = _scaling(run.model, kind)
        return value(scaling) if scaling else None

    return stated


def _plain_yarn(value: Callable[[RopeScaling], Value]) -> Callable[[Run], Value]:
    return lambda run: None if is_latent(run.model) else _rope("yarn", value)(run)


def _mla_yarn(value: Callable[[RopeScaling], Value]) -> Callable[[Run], Value]:
    return lambda run: _rope("yarn", value)(run) if is_latent(run.model) else None


def _any_yarn(name: str, field: str, value: Callable[[RopeScaling], Value]) -> list[Flag]:
    """One flag, whose field has a prefix outside MLA."""
    return [
        _detail(name, None, _rope("yarn", value))._replace(
            when=lambda run: _in_flags(run.model, run.release, "yarn")
        ),
        _detail(None, field, _mla_yarn(value)),
        _detail(None, f"yarn_{field}", _plain_yarn(value)),
    ]


def _field_first(flag: Flag) -> list[Flag]:
    """A field that every release has, and a flag for it that came later."""
    return [flag._replace(fields=""), flag._replace(name=None)]


# fmt: off
DETAILS = [
    _detail("--norm-epsilon", "layernorm_epsilon", lambda run: run.model.norm_epsilon),
    _detail("--apply-layernorm-1p", "layernorm_zero_centered_gamma",
            lambda run: run.model.zero_centered_norm or None),
    _detail("--activation-func-clamp-value", "activation_func_clamp_value",
            lambda run: _glu_limit(run.model, run.release)),
    _detail("--glu-linear-offset", "glu_linear_offset", lambda run: run.model.glu_offset),
    _detail("--softmax-type", "softmax_type",
            lambda run: "learnable" if run.model.attention_sinks else None),
    _detail("--qk-l2-norm", "qk_l2_norm", lambda run: _l2_norm(run.model) or None),
    _detail("--no-rope-freq", "no_rope_freq",
            lambda run: as_text(_without_rope(run)))._replace(field_value=_without_rope),
    _detail("--csa-compress-rotary-base", "csa_compress_rotary_base", compressed("rope_base")),
    _detail("--rotary-percent", "rotary_percent",
            lambda run: run.model.rope_fraction if run.model.rope_fraction < 1 else None),

    _detail("--rotary-seq-len-interpolation-factor", "seq_len_interpolation_factor",
            _rope("linear", lambda linear: int(linear.factor))),
    _detail("--use-rope-scaling", "rope_scaling", _rope("llama3", lambda _: True)),
    _detail("--rope-scaling-factor", "rope_scaling_factor",
            _rope("llama3", lambda llama3: llama3.factor)),

    *_any_yarn("--rotary-scaling-factor", "rotary_scaling_factor", lambda yarn: yarn.factor),
    *_any_yarn("--mscale", "mscale", lambda yarn: yarn.mscale),
    *_any_yarn("--mscale-all-dim", "mscale_all_dim", lambda yarn: yarn.mscale_all_dim or 0.0),
    *_field_first(_detail(
        "--yarn-original-max-position-embeddings", "yarn_original_max_position_embeddings",
        _plain_yarn(lambda yarn: yarn.original_positions))),
    *_field_first(_detail(
        "--yarn-beta-fast", "yarn_beta_fast", _plain_yarn(lambda yarn: yarn.beta_fast))),
    *_field_first(_detail(
        "--yarn-beta-slow", "yarn_beta_slow", _plain_yarn(lambda yarn: yarn.beta_slow))),
    *_field_first(_detail(
        "--no-yarn-correction-range-round-to-int", "yarn_correction_range_round_to_int",
        _plain_yarn(lambda yarn: yarn.truncate))._replace(negated=True)),
    _detail("--rope-type", "rope_type", _mla_yarn(lambda _: "yarn")),
    *_field_first(_detail(
        "--original-max-position-embeddings", "original_max_position_embeddings",
        _mla_yarn(lambda yarn: yarn.original_positions))._replace(default=_MLA_YARN_POSITIONS)),
    _detail(None, "beta_fast", _mla_yarn(lambda yarn: yarn.beta_fast)),
    _detail(None, "beta_slow", _mla_yarn(lambda yarn: yarn.beta_slow)),

    _detail("--moe-router-score-function", "moe_router_score_function",
            _router(lambda moe: None if moe.scoring == "softmax" else moe.scoring)),
    _detail("--moe-router-topk-scaling-factor", "moe_router_topk_scaling_factor",
            _router(lambda moe: moe.routed_scale)),
    _detail("--moe-router-enable-expert-bias", "moe_router_enable_expert_bias",
            _router(lambda moe: moe.balancing_bias or None)),
    _detail("--moe-router-num-groups", "moe_router_num_groups", _router(lambda moe: moe.groups)),
    _detail("--moe-router-group-topk", "moe_router_group_topk",
            _router(lambda moe: moe.group_top_k)),
    _detail("--moe-apply-probs-on-input", "moe_apply_probs_on_input",
            _router(lambda moe: (moe.scores_on_input and moe.top_k == 1) or None)),
    _detail("--moe-shared-expert-gate", "moe_shared_expert_gate",
            _router(lambda moe: moe.shared_expert_gate or None)),
]
# fmt: on
