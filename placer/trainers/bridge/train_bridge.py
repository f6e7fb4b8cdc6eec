"""Train a plan under Megatron-Bridge. placer writes this file, and launch.sbatch runs it.

Usage: train_bridge.py [--dry-run] [--mock=STEPS] [SECTION.FIELD=VALUE...]

  SECTION.FIELD=VALUE  Bridge's own overrides, such as dataset.data_path=/data/corpus,
                       checkpoint.save=/runs/a, optimizer.lr=3e-4 or train.train_iters=1000
  --mock=STEPS         run so many steps on made-up data, and write no checkpoint
  --dry-run            build the config and check it against the plan, but do not train

To change this file for good, use the `launch.bridge` section of model.yaml.
"""

import copy
import dataclasses
import difflib
import enum
import functools
import importlib
import math
import os
import pkgutil
import re
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Plan = dict[str, Any]

PLAN: Plan = {}

# Whole kinds of field that change time or memory. Whatever a recipe has in them is taken back to
# Bridge's default before the plan's settings go in, so fields of other releases are caught too.
RESET = re.compile(
    r"""
    model\..*(
        recompute | gradient_checkpointing | saved_activations | partial_activation | offload
      | cuda_graph | te_rng | fp[48] | quant_recipe | _in_bf16 | layers_bf16 | weight_format
      | _shards | overlap | defer | delay_wgrad | meta_device | deterministic | mlp_chunks
      | pipeline_stage | pipeline_split | vp_stage | mtp_standalone | layout_builder
      | hierarchical_context | dynamic_context | cp_(comm|partition|layout|mode) | pack(ing|ed)
      | seqlen_per | variable_seq | transformer_impl | attention_backend
      | force_(load|biased) | capacity | token_drop | padding_for | virtual_expert | paged_stash
      | op_fuser | interleave_size | megakernel | single_grouped | grouped_tensor | grouped_gemm_for
      | (hybrid|deep|nccl)ep | flex_dispatcher | (fwd|bwd)_dtype | freeze_
    ).*
    | optimizer\.(optimizer | .*(offload|dtype|remainders|layer_wise|graph|overlap|fp8|mxfp8).*)
    | ddp\.(?!check_for | average_in | _).*
    | train\.(rampup_batch | step_batch | decrease_batch | freeze_ | empty_unused).*
    | dist\.(gtp_.* | eval_context.* | use_decentralized_pg)
    | validation\.eval_(global|micro)_batch_size | rng\.te_rng_tracker
    """,
    re.VERBOSE,
)
# Those among them that you may set, since they move the estimate little.
TUNABLE = re.compile(
    r".*(num_sms|num_blocks|warmup_steps|amax|margin|bucket|nccl_ub|align_param|delay_wgrad"
    r"|deterministic|force_load|_in_bf16|layers_bf16|overlap_cfg|attention_backend|stash_|eval_)"
)
# What a run on made-up data takes none of. LoRA cannot start without its base weights.
NOT_MOCKED = re.compile(
    r"(dataset|tokenizer|logger|validation|scheduler|profiling)\."
    r"|train\.(train_|num_epochs|exit_|eval_)|checkpoint\.(?!pretrained_checkpoint)"
)
_ABSENT: Any = object()
_DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


class StopError(Exception):
    """Why nothing is trained."""


def refusal(plan: Plan, word: str) -> str | None:
    """What is wrong with an override, as far as that can be told without Bridge."""
    import yaml

    found = re.fullmatch(r"(?s)(\+*)([A-Za-z_][\w.]*)=(.*)|(~)([A-Za-z_][\w.]*)(=.*)?", word)
    if not found:
        return "which is not SECTION.FIELD=VALUE, such as optimizer.lr=3e-4; write it so"
    if re.search(r"\s\w+\.[\w.]+=", word) and not word.endswith(("'", '"')):
        return "which holds several overrides; give each by itself"
    path = (found[2] or found[5]).replace("model.transformer.", "model.")
    fixed = (plan["as_hybrid"] or {}) | plan["shape"] | plan["settings"]
    if path in fixed:
        try:
            agrees = found[3] is not None and _same(yaml.safe_load(found[3]), fixed[path])
        except (yaml.YAMLError, ValueError, RecursionError):
            agrees = False
        advice = "remove it, and change model.yaml instead"
        return None if agrees else f"but the plan has {path}={fixed[path]}; {advice}"
    if path == "peft" or any(key.startswith(f"{path}.") for key in fixed):
        return "which would replace settings of the plan; give its fields one by one"
    if path.startswith("peft.") and "peft.dim" not in fixed:
        return "but the plan trains every weight; remove it, or set training.lora"
    if re.fullmatch(r"dataset\.(enable_\w+_packing|pack_sequences\w+|inter_document\w+)", path):
        return "but the plan decides on packing; remove it, and set training.document_len instead"
    if _is_guarded(re.sub(r"^(mixed_precision|comm_overlap)\.", "model.", path)):
        return "which the estimate leaves out, so the plan would be for another job; remove it"
    return None


def _is_guarded(path: str) -> bool:
    return bool(RESET.fullmatch(path)) and not TUNABLE.match(path)


def build(plan: Plan, overrides: list[str], mock_steps: int | None) -> Any:
    """The config to train with: the recipe, then the plan, then your overrides."""
    cfg = _recipe(plan["recipe"]) if plan["recipe"] else _plain_recipe(plan)
    if plan["recipe"] or plan["hf_model"]:
        plan = _for_a_hybrid(plan) if _pattern(cfg.model) and not plan["pattern"] else plan
        _check_model(cfg, plan)
    _choose_data(cfg, plan, overrides, mock_steps)
    _reset(cfg, plan)
    _lay_details(cfg, plan)
    _lay(cfg, plan["settings"])
    _fit_data(cfg, plan, bool(mock_steps))
    guarded = {path: _plain(_get(cfg, path)) for path, _ in _fields(cfg) if _is_guarded(path)}
    if overrides:
        _override(cfg, overrides)
        _verify(cfg, guarded | _final_shape(cfg, plan) | plan["settings"], "your overrides")
    if mock_steps and not cfg.peft:
        cfg.checkpoint.pretrained_checkpoint = None
    elif cfg.peft or not _is_pretraining(cfg):
        _need_weights(cfg, plan)
    # Training finalizes the config itself, and that is not safe to do twice.
    final = copy.deepcopy(cfg)
    try:
        _bridge("training.config.runtime_config_update")(final)
    except (AssertionError, ValueError) as error:
        raise StopError(f"Megatron-Bridge refuses the config: {error}") from error
    settled = {path: value for path, value in plan["settings"].items() if _holds(plan, path)}
    _verify(final, settled, "Megatron-Bridge")
    return cfg


def _recipe(name: str) -> Any:
    names: list[str] = []
    for module in _recipe_modules():
        if callable(recipe := getattr(module, name, None)):
            try:
                return recipe()
            except (OSError, RuntimeError, TypeError, ValueError) as error:
                raise StopError(f"the recipe {name} could not be built: {error}") from error
        names += [each for each in dir(module) if each.endswith("_config")]
    near = " or ".join(difflib.get_close_matches(name, set(names), cutoff=0.4)) or "another"
    raise StopError(f"this Megatron-Bridge has no recipe {name}; in launch.bridge, try {near}")


def _recipe_modules() -> Iterator[Any]:
    yield importlib.import_module("megatron.bridge.recipes")
    try:
        benchmarks = importlib.import_module("megatron.bridge.perf_recipes")
    except ModuleNotFoundError:
        return
    for family in pkgutil.iter_modules(benchmarks.__path__, f"{benchmarks.__name__}."):
        yield importlib.import_module(family.name)


def _plain_recipe(plan: Plan) -> Any:
    """What all of Bridge's recipes start from, around the plan's model."""
    lora, source = "peft.dim" in plan["settings"], plan["hf_model"]
    base = "_pretrain" if plan["task"] == "pretrain" else "_peft" if lora else "_sft"
    cfg = _bridge(f"recipes.common.{base}_common{'_vlm' * bool(plan['vision'])}")()
    cfg.model = _hf_model(source) if source else _own_model(plan)
    if plan["vision"]:
        cfg.dataset.hf_processor_path = source
    elif source or plan["task"] == "sft":
        cfg.tokenizer.tokenizer_model = source
    else:
        _null_tokenizer(cfg, plan)
    return cfg


def _hf_model(source: str) -> Any:
    try:
        bridge = _bridge("AutoBridge").from_hf_pretrained(source)
    except (OSError, ValueError) as error:
        raise StopError(f"launch.bridge.hf_model {source!r} cannot be read: {error}") from error
    try:
        return bridge.get_model_config()
    except (AttributeError, NotImplementedError):  # Older releases and families have providers.
        return bridge.to_megatron_provider(load_weights=False)


def _own_model(plan: Plan) -> Any:
    """The model that Megatron-LM would build from the plan's flags."""
    fields = {path[6:]: value for path, value in plan["shape"].items()}
    if plan["pattern"]:
        hybrids = ("hybrid.hybrid_provider.Hybrid", "mamba.mamba_provider.Mamba")
        kind = _bridge(*(f"models.{each}ModelProvider" for each in hybrids))
    else:
        kind = _bridge("models.gpt_provider.GPTModelProvider")
    if fields["multi_latent_attention"]:
        latent = "hybrid_mla_provider.HybridMLA" if plan["pattern"] else "mla_provider.MLA"
        kind = _bridge(f"models.{latent}ModelProvider")
    model = kind(**{key: fields[key] for key in ("num_layers", "hidden_size")})
    if fields["multi_latent_attention"]:
        model.rotary_scaling_factor = 1.0  # As Megatron-LM's flag has it.
    model.bias_dropout_fusion = model.masked_softmax_fusion = model.persist_layer_norm = True
    model.bias_activation_fusion = fields["add_bias_linear"] or fields["activation_func"] == "silu"
    model.apply_rope_fusion = fields["position_embedding_type"] == "rope"
    specs = "megatron.core.models.gpt."
    if fields.get("experimental_attention_variant") and not plan["pattern"]:
        variants = importlib.import_module(f"{specs}experimental_attention_variant_module_specs")
        spec = variants.get_transformer_block_with_experimental_attention_variant_spec
        model.transformer_layer_spec = spec
    elif fields["num_moe_experts"] and not plan["pattern"]:
        spec = importlib.import_module(f"{specs}gpt_layer_specs").get_gpt_decoder_block_spec
        model.transformer_layer_spec = functools.partial(spec, use_transformer_engine=True)
    _lay(types.SimpleNamespace(model=model), plan["shape"])
    return model


def _pattern(model: Any) -> str | None:
    """A hybrid's layers, without its stages and prediction layers."""
    names = "hybrid_layer_pattern", "hybrid_override_pattern"
    return _unmarked(next(filter(None, (getattr(model, name, None) for name in names)), ""))


def _unmarked(pattern: str) -> str | None:
    return pattern.partition("/")[0].replace("|", "") or None


def _for_a_hybrid(plan: Plan) -> Plan:
    """The plan for the same model as a hybrid, whose pattern says which layer is what."""
    if plan["settings"]["model.overlap_moe_expert_parallel_comm"]:
        raise StopError(
            "this Megatron-Bridge builds the model as a hybrid, which has no EP overlap; solve "
            "again with `ep_overlap: false` under layout"
        )
    by_layer = re.compile(r".*(_freq|_offset|attention_variant)")
    shape = {path: value for path, value in plan["shape"].items() if not by_layer.fullmatch(path)}
    shape["model.num_layers"] *= 2
    details = {path: value for path, value in plan["details"].items() if "_freq" not in path}
    settings = plan["settings"] | plan["as_hybrid"]
    pattern = _unmarked(settings["model.hybrid_layer_pattern"])
    return plan | {"shape": shape, "details": details, "settings": settings, "pattern": pattern}


def _check_model(cfg: Any, plan: Plan) -> None:
    """The estimate holds for one model only."""
    model, differences = cfg.model, []
    own = _final_shape(cfg, plan)
    pattern = _pattern(model)
    if pattern and not own["model.num_layers"]:
        own["model.num_layers"] = len(pattern)
    pairs = [(path[6:], own[path], planned) for path, planned in plan["shape"].items()]
    for name, has, planned in [*pairs, ("hybrid pattern", pattern, plan["pattern"])]:
        if not _is_alike(name, has, planned, own):
            differences.append(
                f"{name} {None if has is _ABSENT else has!s:.60}, not {planned!s:.60}"
            )
    if hasattr(model, "freeze_vision_model") != bool(plan["vision"]):
        differences.append(
            "no vision encoder" if plan["vision"] else "a vision encoder, with no training.vision"
        )
    elif plan["vision"]:
        encoder = getattr(model, "vision_config", None)
        depth = getattr(encoder, "depth", None) or getattr(encoder, "num_hidden_layers", None)
        if depth not in (None, plan["vision"]["layers"]):
            differences.append(f"{depth} vision layers, not {plan['vision']['layers']}")
    if differences:
        raise StopError(
            f"{plan['recipe'] or plan['hf_model']} is another model than was planned. It has "
            f"{'; '.join(differences)}. Name the planned one in launch.bridge, or plan for this one"
        )


def _final_shape(cfg: Any, plan: Plan) -> Plan:
    return {path: _plain(_get(cfg, path)) for path in plan["shape"]}


def _is_alike(name: str, has: Any, planned: Any, own: Plan) -> bool:
    """Whether two values of a field give one cost. Megatron derives a size that is left out."""
    layers, is_latent = own["model.num_layers"], own["model.multi_latent_attention"]
    if name in ("kv_channels", "num_query_groups", "ffn_hidden_size", "moe_ffn_hidden_size"):
        return has in (None, planned) or (is_latent is True and "ffn" not in name)
    if name == "vocab_size":  # It may be padded.
        return has is None or abs(has - planned) <= max(2048, planned // 100)
    if name == "activation_func":
        return bool(has == planned or ("gelu" in str(has) and "gelu" in planned))
    if name == "position_embedding_type":
        return bool(has == planned or {has, planned} <= {"rope", "mrope", "yarn"})
    if name == "add_qkv_bias":
        return bool(planned == (has or own["model.add_bias_linear"]))
    if name.startswith("window") and isinstance(own["model.window_size"], int):
        # Gemma's has the token itself in the window, and its own field for the period.
        return name != "window_size" or [has - 1, 0] == planned
    if name in ("moe_layer_freq", "linear_attention_freq", "window_attn_skip_freq"):
        return bool(_marks(name, has, layers) == _marks(name, planned, layers))
    return _same(has, planned) or (has is _ABSENT and not planned)


def _marks(name: str, every: Any, layers: int) -> Any:
    """A period of layers as Megatron writes it out."""
    if not isinstance(every, int):
        return every
    if name == "moe_layer_freq":
        return [int(n % every == 0) for n in range(layers)]
    return [int(n % every > 0) for n in range(1, layers + 1)]


def _is_pretraining(cfg: Any) -> bool:
    return isinstance(cfg.dataset, _bridge("training.config.GPTDatasetConfig"))


def _choose_data(cfg: Any, plan: Plan, overrides: list[str], mock_steps: int | None) -> None:
    task = "pretrain" if _is_pretraining(cfg) else "sft"
    if plan["recipe"] and not plan["vision"] and plan["task"] not in (None, task):
        raise StopError(
            f"the data of {plan['recipe']} is for {task}, but launch.bridge.task is "
            f"{plan['task']}; name another recipe, or remove the task"
        )
    if type(cfg.dataset).__name__ == "MockGPTDatasetConfig":  # It would pass over your data.
        cfg.dataset = _bridge("recipes.common._pretrain_common")().dataset
    if mock_steps:
        _mock(cfg, plan, mock_steps)
    elif any(word.lstrip("+").startswith("dataset.dataset_root=") for word in overrides):
        # Bridge takes one source only, and the recipe's is a dataset on the Hub.
        for path, default in _fields(cfg):
            if path.startswith("dataset.hf_") and "processor" not in path:
                _put(cfg, path, default)
    elif not any(re.match(r"\+*dataset\..*(path|blend|source|hf_|name)", w) for w in overrides):
        data = "made-up data" if task == "pretrain" else "the recipe's sample data"
        _say(f"no override names your data, so this run is on {data}")


def _mock(cfg: Any, plan: Plan, steps: int) -> None:
    seq_length, vision = plan["settings"]["dataset.seq_length"], plan["vision"]
    if vision:
        kinds = "builders.MockVLMSFTDatasetConfig", "vlm_datasets.MockVLMConversationProvider"
        encoder = getattr(cfg.model, "vision_config", None)
        side = math.isqrt(vision["patches"]) * getattr(encoder, "patch_size", 14)
        processor = getattr(cfg.dataset, "hf_processor_path", None) or cfg.model.hf_model_id
        keys = {"hf_processor_path": processor, "num_images": vision["images"]}
        kind = _bridge(*(f"data.{each}" for each in kinds))
        cfg.dataset = kind(seq_length=seq_length, image_size=(side, side), **keys)
        _put_if_there(cfg, {"dataset.pad_to_max_length": True})
    else:
        cfg.dataset = _bridge("recipes.common._pretrain_common")().dataset
    _null_tokenizer(cfg, plan)
    logger = type(cfg.logger)(log_interval=1)
    cfg.logger, cfg.checkpoint.save, cfg.checkpoint.load = logger, None, None
    _put_if_there(cfg, {"train.train_iters": steps, "checkpoint.async_save": False})
    for section in ("validation", "train"):  # Older releases have them in the second.
        _put_if_there(cfg, {f"{section}.eval_iters": 0, f"{section}.eval_interval": steps + 1})
    for path, default in _fields(cfg):
        if re.fullmatch(
            r"train.(train_samples|num_epochs)|scheduler.*_(iters|samples|steps)", path
        ):
            _put(cfg, path, default)


def _null_tokenizer(cfg: Any, plan: Plan) -> None:
    # Some releases add a token to this size.
    size = plan["settings"]["model.vocab_size"] - 1
    cfg.tokenizer = type(cfg.tokenizer)(tokenizer_type="NullTokenizer", vocab_size=size)


def _reset(cfg: Any, plan: Plan) -> None:
    for path, default in _fields(cfg):
        if RESET.fullmatch(path) and default is not dataclasses.MISSING:
            _put(cfg, path, default)
    # Bridge copies these two over the other sections.
    cfg.mixed_precision = _bridge("training.mixed_precision.MixedPrecisionConfig")()
    cfg.comm_overlap = _bridge("training.comm_overlap.CommOverlapConfig")(tp_comm_overlap=False)
    if hasattr(cfg, "env_vars"):
        cfg.env_vars = {}
    if cfg.checkpoint.ckpt_format == "fsdp_dtensor":
        cfg.checkpoint.ckpt_format = "torch_dist"
    if "peft.dim" in plan["settings"]:
        kept = ("alpha", "dropout") if hasattr(cfg.peft, "dropout") else ()
        cfg.peft = _bridge("peft.lora.LoRA")(**{key: getattr(cfg.peft, key) for key in kept})
    else:
        cfg.peft = None
    if cfg.tokenizer.tokenizer_type == "NullTokenizer":
        vocab = plan["settings"]["model.vocab_size"]
        cfg.tokenizer.vocab_size = min(cfg.tokenizer.vocab_size or vocab, vocab - 1)


def _lay_details(cfg: Any, plan: Plan) -> None:
    """These change no cost. Weights that are loaded keep what they were trained with."""
    is_named = plan["recipe"] or plan["hf_model"]
    keeps = is_named and (cfg.peft or plan["vision"] or not _is_pretraining(cfg))
    for path, planned in plan["details"].items():
        has = _plain(_get(cfg, path))
        if _same(has, planned) or (is_named and has is _ABSENT):
            continue
        if keeps:
            _say(f"{path} stays {has}, as the weights have it, where the plan has {planned}")
        else:
            _put(cfg, path, planned)


def _lay(cfg: Any, settings: Plan) -> None:
    """A release may lack a field that is off, or that it has in another section."""
    lacking = [path for path in settings if _get(cfg, path) is _ABSENT]
    laid = {path.partition(".")[2] for path in settings if path not in lacking}
    if needed := [p for p in lacking if settings[p] and p.partition(".")[2] not in laid]:
        raise StopError(
            f"this Megatron-Bridge has no {', '.join(needed)} for this model, which the plan "
            "needs; solve again with its Megatron Core as megatron_release, or use a newer one"
        )
    _put_if_there(cfg, settings)


def _fit_data(cfg: Any, plan: Plan, is_mock: bool) -> None:
    """Documents are packed just if that was priced, and to the plan's sizes."""
    data, model, packs = cfg.dataset, cfg.model, plan["packed"] and not is_mock
    specs = next((key for key in _PACKING_SPECS if hasattr(data, key)), None)
    switches = ("enable_in_batch_packing", "enable_global_batch_packing", "pack_sequences_in_batch")
    _put_if_there(cfg, {f"dataset.{switch}": False for switch in switches})
    _put_if_there(cfg, {"dataset.defer_in_batch_packing_to_step": False})
    _put_if_there(cfg, {"dataset.micro_batch_size": cfg.train.micro_batch_size})
    if specs:
        usual = _bridge("recipes.common._sft_common")().dataset
        own = getattr(data, specs) or getattr(usual, specs)
        cp, tp = model.context_parallel_size, model.tensor_model_parallel_size
        own.packed_sequence_size = data.seq_length
        own.pad_seq_to_mult = math.lcm(2 * cp, cp * tp) if cp > 1 else 1
        setattr(data, specs, own if packs else None)
        _put_if_there(cfg, {"dataset.enable_offline_packing": packs})
        if packs or model.cuda_graph_impl != "none":
            data.dataset_kwargs = (data.dataset_kwargs or {}) | {"pad_to_max_length": True}
    elif hasattr(data, "packing_buffer_size"):
        data.packing_buffer_size = (data.packing_buffer_size or 100) if packs else None
    elif hasattr(data, "inter_document_masking"):
        data.inter_document_masking = packs
    elif packs:
        raise StopError(
            f"the plan is for packed documents, but this Megatron-Bridge's {type(data).__name__} "
            "cannot pack one sequence at a time; remove training.document_len, and solve again"
        )
    # Bridge's rule for samples of unequal length.
    if not _is_pretraining(cfg) and (model.context_parallel_size > 1 or (packs and not specs)):
        model.calculate_per_token_loss = True
    if model.calculate_per_token_loss:
        cfg.ddp.average_in_collective = False


_PACKING_SPECS = ("offline_packing_specs", "packed_sequence_specs")


def _override(cfg: Any, overrides: list[str]) -> None:
    loader = _bridge("training.utils.omegaconf_utils.process_config_with_overrides")
    try:
        loader(cfg, cli_overrides=overrides)
    except Exception as error:  # Hydra's and OmegaConf's have no common base.
        raise StopError(f"Megatron-Bridge cannot apply your overrides: {error}") from error


def _need_weights(cfg: Any, plan: Plan) -> None:
    checkpoint, source = cfg.checkpoint, plan["hf_model"]
    if not checkpoint.pretrained_checkpoint and source and any(Path(source).glob("*.safetensors")):
        checkpoint.pretrained_checkpoint = source
    resumes = checkpoint.load and not cfg.peft and Path(checkpoint.load).is_dir()
    from_scratch = plan["task"] == "pretrain" or "pretrain" in (plan["recipe"] or "")
    if not (checkpoint.pretrained_checkpoint or resumes or (from_scratch and not cfg.peft)):
        raise StopError("fine-tuning needs weights; give checkpoint.pretrained_checkpoint=FOLDER")
    if cfg.tokenizer.tokenizer_type == "HuggingFaceTokenizer" and not cfg.tokenizer.tokenizer_model:
        raise StopError("fine-tuning needs a tokenizer; give tokenizer.tokenizer_model=NAME")


def _holds(plan: Plan, path: str) -> bool:
    """Whether a setting is still to be read as given once Megatron has derived the rest."""
    value, settings = plan["settings"][path], plan["settings"]
    if path.endswith(".use_distributed_optimizer"):  # Muon shards by layers instead.
        return bool(settings.get("optimizer.optimizer") != "muon")
    return value is not None or path != "model.recompute_modules"


def _verify(cfg: Any, planned: Plan, who: str) -> None:
    found = {path: _plain(_get(cfg, path)) for path in planned}
    changes = [
        f"{path} {found[path]}, where the plan has {value}"
        for path, value in planned.items()
        if found[path] is not _ABSENT and not _same(found[path], value)
    ]
    if changes:
        raise StopError(f"{who} made {'; '.join(changes)}. That is another job than was planned")


def _step(cfg: Any, plan: Plan) -> Any:
    """The forward step of the model's family."""
    model, name = type(cfg.model).__name__, "training.gpt_step"
    if plan["vision"] and model.startswith("Qwen3") and "Energon" not in type(cfg.dataset).__name__:
        steps = "models.qwen_vl.qwen3_vl_step", "training.vlm_step"
        return _bridge(*(f"{each}.forward_step" for each in steps))
    if plan["vision"]:
        name = "training.vlm_step"
    elif plan["shape"].get("model.experimental_attention_variant") == "dsv4_hybrid":
        name = "models.deepseek.deepseek_v4_step"
    return _bridge(f"{name}.forward_step")


def _bridge(*paths: str) -> Any:
    """The first of these names that this release has."""
    for path in paths:
        module, _, name = f"megatron.bridge.{path}".rpartition(".")
        try:
            return getattr(importlib.import_module(module), name)
        except ModuleNotFoundError as error:
            if not (error.name or "").startswith("megatron.bridge."):
                raise StopError(f"Megatron-Bridge cannot be imported here: {error}") from error
        except AttributeError:
            continue
    raise StopError(
        f"this Megatron-Bridge has no {paths[0]}, which the plan needs; use a newer one"
    )


def _fields(cfg: Any) -> Iterator[tuple[str, Any]]:
    """Each field's path, with the default of the class that first declared it."""
    for section in dataclasses.fields(cfg):
        own = getattr(cfg, section.name)
        for owner in (own, getattr(own, "transformer", None)):
            declared: dict[str, dataclasses.Field[Any]] = {}
            for kind in type(owner).__mro__:
                declared |= vars(kind).get("__dataclass_fields__", {})
            for name, field in declared.items():
                makes = field.default_factory
                if field.init and hasattr(owner, name):
                    default = field.default if makes is dataclasses.MISSING else makes()
                    yield f"{section.name}.{name}", default


def _get(cfg: Any, path: str) -> Any:
    return functools.reduce(lambda owner, key: getattr(owner, key, _ABSENT), path.split("."), cfg)


def _put_if_there(cfg: Any, settings: Plan) -> None:
    for path, value in settings.items():
        if _get(cfg, path) is not _ABSENT:
            _put(cfg, path, value)


def _put(cfg: Any, path: str, value: Any) -> None:
    section, name = path.split(".")
    setattr(getattr(cfg, section), name, _object(name, value))


def _object(name: str, value: Any) -> Any:
    """What the plan gives by name."""
    if not isinstance(value, str):
        return tuple(value) if name == "window_size" and value else copy.copy(value)
    if re.fullmatch(r".*(params|pipeline|grads|avg|avg_sq)_dtype", name):
        return getattr(importlib.import_module("torch"), _DTYPES.get(value, value))
    if name == "attention_backend":
        return importlib.import_module("megatron.core.transformer.enums").AttnBackend[value]
    if name == "activation_func":
        homes = {
            "squared_relu": "megatron.core.activations",
            "quick_gelu": "megatron.core.fusions.fused_bias_geglu",
        }
        return getattr(importlib.import_module(homes.get(value, "torch.nn.functional")), value)
    return value


def _plain(value: Any) -> Any:
    """A field's value as the plan would give it."""
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if type(value).__name__ == "dtype":
        return str(value).removeprefix("torch.")
    if hasattr(value, "input_data"):  # A parsed pipeline layout keeps its text.
        return value.input_data
    return getattr(value, "__name__", value)


def _same(one: Any, other: Any) -> bool:
    def meaning(value: Any) -> Any:
        if isinstance(value, str):
            names = _DTYPES | {"gated_delta_net": "gdn"}
            return names.get(value, value.removeprefix("torch."))
        if isinstance(value, list) and value and all(isinstance(item, str) for item in value):
            return sorted(value)
        return value or None

    return bool(meaning(one) == meaning(other))


def _say(text: str) -> None:
    if os.environ.get("RANK", "0") == "0":
        print(f"placer: {text}", file=sys.stderr, flush=True)


def read_arguments(plan: Plan, words: list[str]) -> tuple[list[str], int | None]:
    """The overrides, and the steps of a run on made-up data."""
    overrides, mock_steps = [], None
    for word in words:
        if steps := re.fullmatch(r"--mock=([1-9][0-9]{0,8})", word):
            mock_steps = int(steps[1])
        elif word != "--dry-run":
            overrides.append(word)
    for word in overrides:
        if why := refusal(plan, word):
            raise StopError(f"has {word!r}, {why}")
    return overrides, mock_steps


def main(plan: Plan, words: list[str]) -> None:
    try:
        overrides, mock_steps = read_arguments(plan, words)
    except StopError as error:
        raise StopError(f"the command line {error}") from None
    if mock_steps and (dropped := [w for w in overrides if NOT_MOCKED.match(w.lstrip("+~"))]):
        _say(f"--mock leaves out {', '.join(word.partition('=')[0] for word in dropped)}")
        overrides = [word for word in overrides if word not in dropped]
    is_dry, gpus = "--dry-run" in words, str(plan["gpus"])
    if is_dry:
        os.environ["WORLD_SIZE"] = gpus
    elif (ranks := os.environ.get("WORLD_SIZE", "1")) != gpus:
        raise StopError(f"the plan is for {gpus} ranks, not {ranks}; start it with launch.sbatch")
    for name, value in plan["env"].items():
        os.environ.setdefault(name, value)
    cfg = build(plan, overrides, mock_steps)
    step = _step(cfg, plan)
    _say("the config agrees with the plan")
    if not is_dry:
        loop = "finetune" if cfg.checkpoint.pretrained_checkpoint else "pretrain"
        _bridge(f"training.{loop}.{loop}")(cfg, step)


if __name__ == "__main__":
    if {"-h", "--help"} & set(sys.argv):
        print(__doc__)
        sys.exit()
    try:
        main(PLAN, [*PLAN["arguments"], *sys.argv[1:]])
    except StopError as error:
        sys.exit(f"placer: error: {error}")
