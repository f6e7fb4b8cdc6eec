"""A Hugging Face config.json as a model, or a refusal that names what cannot be priced."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from placer.cost.blocks.stack import count_parameters
from placer.importers.files.located import LocatedDict, refusal, start_of
from placer.importers.files.text import PathLike
from placer.importers.files.validation import validated
from placer.importers.huggingface.config import Config, is_config, read_model_file
from placer.importers.huggingface.families import FAMILIES, OTHER_NAMES, TEXT_MODELS, ModelKeys
from placer.spec.model import ImportedModel, Model
from placer.spec.units import shown

_READABLE = FAMILIES | OTHER_NAMES
_UNPRICED = {
    r"linear_(attn_config|num_\w+)": "linear attention",
    r"hybrid_override_pattern|(mamba|ssm)_\w+|state_size": "Mamba (state-space) layers",
    r"index_topk|blocksparse_\w+": "sparse attention",
    r"attention_chunk_size": "chunked attention",
    r"block_configs": "layers that each have their own shape",
    r"is_encoder_decoder|add_cross_attention|cross_attention_layers": "cross-attention",
    r"use_bidirectional_attention": "bidirectional attention",
}
"""Keys that give away what the cost model lacks, whatever the model_type."""
_PRICED_LAYERS = ("full_attention", "sliding_attention")


def import_model(config: PathLike | Mapping[str, Any]) -> ImportedModel:
    """A config.json, the folder that holds it, or its mapping."""
    data = config if isinstance(config, Mapping) else read_model_file(config)
    if not is_config(data):
        raise refusal(
            data, (), "this is not a Hugging Face config.json, which has a model_type; give that"
        )
    whole = Config(data)
    text, model_type = _text_model(whole)
    family = _READABLE[model_type]
    text.defaults = family.defaults
    keys = family.read(text)
    _refuse_unread_experts(text, model_type, keys)
    located = LocatedDict(start_of(data))
    located.update(keys)
    model = validated(Model, located)
    # By content, so that one model has one name wherever its file lies.
    name = f"{model_type.removesuffix('_text')}-{_short(count_parameters(model))}"
    return ImportedModel(model.model_copy(update={"name": name}), tuple(_notes(whole, text)))


def _text_model(whole: Config) -> tuple[Config, str]:
    """The mapping with the sizes, and a type that we read."""
    text = whole.section("text_config")
    model_type = whole.word("model_type") or _type_of_class(whole)
    for config in filter(None, (whole, text)):
        _refuse_unpriced(config, model_type)
    if model_type in TEXT_MODELS:
        if text is None:
            raise whole.refusal("text_config", "is missing; it holds the text model's sizes")
        return text, TEXT_MODELS[model_type]
    if model_type not in _READABLE:
        # No near name is offered: qwen3_5 is not a misspelt qwen3.
        raise whole.refusal(
            "model_type",
            f"{shown(model_type)} is not an architecture that placer knows. It reads "
            f"{', '.join(sorted({*FAMILIES, *TEXT_MODELS, 'kimi_k2'}))}. For another decoder-only "
            "transformer, write its sizes in a model.yaml",
        )
    return whole, model_type


def _type_of_class(config: Config) -> str:
    """LlamaForCausalLM is a llama."""
    for name in config.words("architectures"):
        for model_type in (*TEXT_MODELS, *FAMILIES):
            if re.fullmatch(model_type.replace("_", "") + "(for.+|(lmhead)?model)", name):
                return model_type
    raise config.refusal("model_type", "is missing; add it, since sizes do not tell the family")


def _refuse_unpriced(config: Config, model_type: str) -> None:
    found = [
        (key, what)
        for pattern, what in _UNPRICED.items()
        for key in config.stated_keys()
        if re.fullmatch(pattern, key)
    ]
    kinds = [kind for kind in config.words("layer_types") if kind not in _PRICED_LAYERS]
    for key, what in [*found, *(("layer_types", f"{shown(kind)} layers") for kind in kinds[:1])]:
        raise config.refusal(
            key,
            f"this {shown(model_type)} model has {what}, which placer cannot price; "
            "it plans decoder-only transformers with full or sliding-window attention",
        )


def _refuse_unread_experts(config: Config, model_type: str, keys: ModelKeys) -> None:
    if "moe" not in keys and (config.count("num_experts") or 0) > 1:
        raise config.refusal(
            "num_experts",
            f"a {model_type} model has no experts; correct model_type, or write `moe` in a "
            "model.yaml",
        )


def _notes(whole: Config, config: Config) -> Iterator[str]:
    if config is not whole:
        yield "Only the text model is read: the vision encoder is neither counted nor priced."
    if config.defaulted:
        stated = ", ".join(f"{key} {value}" for key, value in config.defaulted.items())
        yield f"Not in the file, so taken from transformers' defaults: {stated}."
    if mtp := config.count("num_nextn_predict_layers"):
        yield (
            "Multi-token prediction is left out, as it is from published counts; "
            f"to train with it, set `mtp_layers: {mtp}` under `model`."
        )
    if whole.has("quantization_config"):
        yield "quantization_config describes a checkpoint; training.precision sets the training's."
    if any(name.endswith("classification") for name in whole.words("architectures")):
        yield "The classification head is counted and priced as a language model's."


def _short(parameters: int) -> str:
    if parameters < 1e9:
        return f"{parameters / 1e6:.0f}m"
    return f"{parameters / 1e9:.1f}".removesuffix(".0") + "b"
