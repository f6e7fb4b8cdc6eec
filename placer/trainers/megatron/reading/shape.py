"""The model that a job's flags describe."""

import ast
from typing import Any

from placer.spec.finding import warning
from placer.spec.model import MAX_LAYERS
from placer.spec.units import shown
from placer.trainers.megatron.reading.given import Given, keys_of

_OTHER_MODELS = {
    "--hybrid-layer-pattern": "a hybrid of Mamba and attention",
    "--hybrid-override-pattern": "a hybrid of Mamba and attention",
    "--is-hybrid-model": "a hybrid of Mamba and attention",
    "--experimental-attention-variant": "linear or sparse attention",
    "--moe-latent-size": "latent experts",
    "--decoder-num-layers": "an encoder and a decoder",
    "--decoder-seq-length": "an encoder and a decoder",
    "--vision-model-type": "a vision encoder",
    "--heterogeneous-layers-config-path": "layers of several shapes",
    "--yaml-cfg": "a model that is described outside the flags",
}
_TOKENIZER_VOCABS = {"GPT2BPETokenizer": 50_257, "Llama2Tokenizer": 32_000}
ASSUMED_VOCAB = 32_000
"""On the small side, so that a guess does not raise a false alarm about memory."""


def refuse_other_models(given: Given) -> None:
    for flag, what in _OTHER_MODELS.items():
        if given.has(flag):
            raise given.refusal(f"{flag} asks for {what}, which placer cannot price")
    if "mamba" in " ".join(given.flags.get("--spec", ())).lower():
        raise given.refusal("--spec asks for Mamba layers, which placer cannot price")


def model_keys(given: Given) -> dict[str, Any]:
    keys = keys_of(given, "model") | _mlp(given)
    layers = given.count("--num-layers") or given.count("--encoder-num-layers")
    hidden = given.count("--hidden-size")
    if layers:
        keys["layers"] = layers
    if hidden:
        narrowed = int(4 * hidden * 2 / 3 / 64) * 64
        keys.setdefault("ffn_hidden", narrowed if given.has("--swiglu") else 4 * hidden)
    if given.has("--use-rotary-position-embeddings"):
        keys["position"] = "rope"
    elif given.has("--no-position-embedding") and keys["position"] == "learned":
        keys["position"] = "none"
    keys["max_positions"] = given.count("--max-position-embeddings", needed=False)
    keys["vocab"] = _vocab(given)
    keys["qkv_bias"] = given.has("--add-qkv-bias") and not keys["linear_bias"]
    keys["mtp_layers"] = given.count("--mtp-num-layers", least=0) or 0
    if (rope_base := given.text("--rotary-base", needed=False)) and keys["position"] == "rope":
        keys["rope_base"] = rope_base
    _attention(given, keys, min(layers or 1, MAX_LAYERS))
    if given.count("--num-experts", least=0):
        keys["moe"] = _experts(given, keys.get("ffn_hidden"), min(layers or 1, MAX_LAYERS))
    return keys


def _mlp(given: Given) -> dict[str, Any]:
    if given.has("--swiglu", "--glu-activation"):
        return {"gated_mlp": True, "activation": "silu"}
    if given.has("--quick-geglu"):
        return {"gated_mlp": True, "activation": "quick_gelu"}
    return {
        "gated_mlp": False,
        "activation": "squared_relu" if given.has("--squared-relu") else "gelu",
    }


def _vocab(given: Given) -> int:
    for flag in ("--vocab-size", "--padded-vocab-size", "--pad-vocab-size-to"):
        if vocab := given.count(flag, least=0, needed=False):
            return vocab
    # Older releases' pretrain_gpt.py takes GPT-2's tokenizer unless told otherwise.
    usual = "GPT2BPETokenizer" if given.has("--merge-file") else ""
    if vocab := _TOKENIZER_VOCABS.get(given.text("--tokenizer-type", needed=False) or usual):
        return vocab
    message = (
        f"the tokenizer sets the vocabulary, so {ASSUMED_VOCAB:,} tokens are assumed, and the last "
        "stage may need more memory and time than is shown; give --set vocab-size=N"
    )
    given.findings.append(warning("vocab-assumed", message))
    return ASSUMED_VOCAB


def _attention(given: Given, keys: dict[str, Any], layers: int) -> None:
    groups = keys.pop("kv_heads")
    keys["qk_norm"] = given.has("--qk-layernorm")
    if given.has("--multi-latent-attention"):
        keys |= {"mla": keys_of(given, "model.mla"), "qk_norm": False}
        if given.has("--group-query-attention"):
            message = "Megatron refuses --group-query-attention with MLA; remove it"
            given.illegal("mla-lacks-query-groups", message)
    elif given.has("--group-query-attention"):
        keys["kv_heads"] = groups
    elif kv_heads := given.count("--num-key-value-heads"):
        keys["kv_heads"] = kv_heads
    elif given.has("--num-query-groups") and groups != keys.get("heads"):
        message = (
            f"--num-query-groups {groups} is ignored without --group-query-attention, so every "
            "head has its own keys and values; add that flag if the model is meant to share them"
        )
        given.findings.append(warning("flag-ignored", message))
    if window := given.text("--window-size"):
        left = window.strip("()[]").split(",")[0].strip()
        if left.isdecimal() and len(left) < 10:
            keys["sliding_window"] = {
                "tokens": int(left) + 1,
                "full_every": _full_every(given, layers),
            }


def _full_every(given: Given, layers: int) -> int | None:
    flag = "--window-attn-skip-freq"
    pattern = _pattern(given, flag)
    if not isinstance(pattern, list):
        return pattern
    return max(layers // pattern.count(0), 1) if 0 in pattern else None


def _experts(given: Given, ffn_hidden: object, layers: int) -> dict[str, Any]:
    keys = keys_of(given, "model.moe")
    keys.setdefault("expert_ffn_hidden", ffn_hidden)
    keys["shared_expert_ffn_hidden"] = given.count("--moe-shared-expert-intermediate-size", 0) or 0
    pattern = _pattern(given, "--moe-layer-freq") or 1
    routed = (
        pattern if isinstance(pattern, list) else [int(i % pattern == 0) for i in range(layers)]
    )
    if len(routed) != layers and not given.unresolved:
        message = f"--moe-layer-freq lists {len(routed)} layers, but the model has {layers}"
        given.illegal("layer-pattern-matches-depth", f"{message}; list one entry for each")
    return keys | _routed_layers(given, [bool(each) for each in routed[:layers]], layers)


def _routed_layers(given: Given, routed: list[bool], layers: int) -> dict[str, int]:
    numbers = [number for number, is_routed in enumerate(routed, 1) if is_routed] or [layers]
    every = numbers[1] - numbers[0] if len(numbers) > 1 else layers - numbers[0] + 1
    if numbers[0] >= every and numbers == list(range(numbers[0], layers + 1, every)):
        return {"dense_layers": numbers[0] - every, "every": every}
    every = layers // len(numbers)
    given.priced_as("--moe-layer-freq", f"{len(numbers)} expert layers at even steps from the last")
    return {"dense_layers": layers - every * len(numbers), "every": every}


def _pattern(given: Given, flag: str) -> int | list[int] | None:
    """A number, or a list such as `([0]*3+[1]*58)`, which Megatron hands to `eval`."""
    text = "".join(given.words(flag))
    if not text:
        return None
    try:
        if len(text) > 4 * MAX_LAYERS or text.strip("()[]+*, 0123456789"):
            raise ValueError(text)
        return _evaluated(ast.parse(text.strip(), mode="eval").body)
    except (ValueError, SyntaxError, RecursionError, MemoryError):
        raise given.refusal(
            f"{flag} is {shown(text)}; write a number, or as [0]*3+[1]*58"
        ) from None


def _evaluated(node: ast.expr) -> int | list[int]:
    match node:
        case ast.Constant(value=int(number)) if number <= MAX_LAYERS:
            return number
        case ast.List(elts=items):
            return [int(bool(_evaluated(item))) for item in items]
        case ast.BinOp(left=left, op=sign, right=right):
            match _evaluated(left), sign, _evaluated(right):
                case list(first), ast.Add(), list(second) if len(first + second) <= MAX_LAYERS:
                    return first + second
                case (list(part), ast.Mult(), int(times)) | (int(times), ast.Mult(), list(part)):
                    if len(part) * times <= MAX_LAYERS:
                        return part * times
    raise ValueError(node)
