"""One small job as each front end spells it."""

import json
import shlex

CONFIG = {
    "model_type": "qwen3_moe",
    "num_hidden_layers": 12,
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "head_dim": 64,
    "vocab_size": 32000,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": False,
    "num_experts": 8,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 512,
    "norm_topk_prob": True,
}
SHAPE = {
    "--num-layers": "12",
    "--hidden-size": "1024",
    "--ffn-hidden-size": "3072",
    "--num-attention-heads": "16",
    "--group-query-attention": "",
    "--num-query-groups": "4",
    "--qk-layernorm": "",
    "--vocab-size": "32000",
    "--swiglu": "",
    "--normalization": "RMSNorm",
    "--position-embedding-type": "rope",
    "--disable-bias-linear": "",
    "--untie-embeddings-and-output-weights": "",
    "--num-experts": "8",
    "--moe-router-topk": "2",
    "--moe-ffn-hidden-size": "512",
}
SPLIT = {
    "--tensor-model-parallel-size": "2",
    "--sequence-parallel": "",
    "--pipeline-model-parallel-size": "2",
    "--expert-model-parallel-size": "4",
    "--expert-tensor-parallel-size": "1",
    "--micro-batch-size": "1",
    "--global-batch-size": "64",
    "--recompute-granularity": "full",
    "--recompute-method": "uniform",
    "--recompute-num-layers": "1",
}
REST = {
    "--seq-length": "2048",
    "--max-position-embeddings": "2048",
    "--bf16": "",
    "--use-distributed-optimizer": "",
    "--moe-token-dispatcher-type": "alltoall",
}
ACTOR = "actor_rollout_ref.actor"
ENGINE, TRANSFORMER = f"{ACTOR}.megatron", f"{ACTOR}.megatron.override_transformer_config"


def _underscored(flags, prefix=""):
    return {prefix + flag[2:].replace("-", "_"): value or "true" for flag, value in flags.items()}


def _words(settings, joiner):
    def one(key, value):
        values = value if isinstance(value, list) else value.split()
        return joiner.join([key, *map(shlex.quote, values)])

    return " \\\n  ".join(one(key, value) for key, value in settings.items())


def _scalar(value):
    values = value if isinstance(value, list) else [value or "true"]
    return values[0] if len(values) == 1 else json.dumps(values)


def _nested(settings):
    sections = {}
    for key, value in settings.items():
        section, _, name = key.rpartition(".")
        sections.setdefault(section, []).append(f"{'  ' * bool(section)}{name}: {_scalar(value)}\n")
    return "".join(f"{s}:\n" * bool(s) + "".join(lines) for s, lines in sections.items())


def swift(settings, mode="sft"):
    return f"#!/bin/bash\nNNODES=2 NPROC_PER_NODE=8 \\\nmegatron {mode} {_words(settings, ' ')}\n"


def slime(settings):
    return (
        "#!/bin/bash\n"
        """ENV='{"env_vars": {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}}'\n"""
        f'ray job submit --runtime-env-json="$ENV" -- python3 train.py {_words(settings, " ")}\n'
    )


def verl(settings):
    return f"#!/bin/bash\npython3 -m verl.trainer.main_ppo {_words(settings, '=')}\n"


def _listed(section):
    head = "ENV_VARS:\n  CUDA_DEVICE_MAX_CONNECTIONS: 1\n"
    return lambda settings: head + _nested({f"{section}.{k}": v for k, v in settings.items()})


_FIELDS = {
    "num_layers": "12",
    "hidden_size": "1024",
    "ffn_hidden_size": "3072",
    "num_attention_heads": "16",
    "num_query_groups": "4",
    "qk_layernorm": "True",
    "normalization": "RMSNorm",
    "add_bias_linear": "False",
    "num_moe_experts": "8",
    "moe_router_topk": "2",
    "moe_ffn_hidden_size": "512",
    "moe_token_dispatcher_type": "alltoall",
    "recompute_granularity": "full",
    "recompute_method": "uniform",
    "recompute_num_layers": "1",
}
_DEGREES = _underscored(dict(list(SPLIT.items())[:5]))

FRONT_ENDS = {
    "swift": (
        swift,
        {"--model": "./base", "--max_length": "2048", **_underscored(SPLIT, "--")},
    ),
    "slime": (
        slime,
        {
            "--actor-num-nodes": "2",
            "--rollout-max-prompt-len": "512",
            "--rollout-max-response-len": "1536",
            **SHAPE,
            **SPLIT,
        },
    ),
    "verl": (
        verl,
        {
            "model_engine": "megatron",
            "actor_rollout_ref.model.path": "./base",
            "trainer.nnodes": "2",
            "data.max_response_length": "1536",
            "actor_rollout_ref.rollout.n": "4",
            f"{ACTOR}.ppo_mini_batch_size": "16",
            f"{ACTOR}.ppo_micro_batch_size_per_gpu": "1",
            **_underscored(dict(list(SPLIT.items())[:5]), f"{ENGINE}."),
            **_underscored(dict(list(SPLIT.items())[-3:]), f"++{TRANSFORMER}."),
        },
    ),
    "model_args": (_listed("MODEL_ARGS"), {**SHAPE, **SPLIT, **REST}),
    "recipe": (_listed("ARGS"), _underscored({**SHAPE, **SPLIT, **REST})),
    "yaml_cfg": (
        _nested,
        {
            **{f"language_model.{name}": value for name, value in _FIELDS.items()},
            "language_model.activation_func": "swiglu",
            **{f"model_parallel.{name}": value for name, value in _DEGREES.items()},
            "model_parallel.bf16": "True",
            **_underscored({flag: SHAPE[flag] for flag in list(SHAPE)[7:13:3]}),
            "untie_embeddings_and_output_weights": "True",
            "seq_length": "2048",
            "micro_batch_size": "1",
            "global_batch_size": "64",
            "use_distributed_optimizer": "True",
        },
    ),
    "bridge": (
        _nested,
        {
            "model._target_": "megatron.bridge.models.gpt_provider.GPTModelProvider",
            **{f"model.{name}": value for name, value in (_FIELDS | _DEGREES).items()},
            "model.activation_func": "{_call_: false, _target_: torch.nn.functional.silu}",
            "model.attention_backend": "{_args_: [5], _name_: auto, _target_: a.AttnBackend}",
            "model.gated_linear_unit": "true",
            "model.position_embedding_type": "rope",
            "model.share_embeddings_and_output_weights": "false",
            "model.vocab_size": "32000",
            "model.seq_length": "2048",
            "model.fp8": "null",
            "train.micro_batch_size": "1",
            "train.global_batch_size": "64",
        },
    ),
}
"""What writes each file, and its settings."""


def write_model(folder, **changed):
    (folder / "base").mkdir(exist_ok=True)
    (folder / "base/config.json").write_text(json.dumps(CONFIG | changed))


def text_of(name, changed=None):
    """None removes a setting."""
    write, settings = FRONT_ENDS[name]
    return write({k: v for k, v in (settings | (changed or {})).items() if v is not None})
