"""Megatron's flags as a job and a layout, with Megatron's own defaults for those left out."""

from typing import Any, NamedTuple, TypeVar, get_args

from pydantic import BaseModel

from placer.errors import InputError
from placer.importers.files.validation import validated
from placer.spec.finding import Finding
from placer.spec.job import Job, MegatronRelease
from placer.spec.layout import DP_THEN_PP, Layout, RecomputeModule, even_stages
from placer.spec.model import MAX_LAYERS, Model
from placer.spec.training import Training
from placer.trainers.megatron.arguments.parser import parser
from placer.trainers.megatron.hybrids import symbols_per_layer
from placer.trainers.megatron.reading.given import Flags, Given, flag_for, keys_of, unresolved
from placer.trainers.megatron.reading.modes import mode_keys
from placer.trainers.megatron.reading.pattern import (
    PATTERN_FLAGS,
    Pattern,
    in_whole_layers,
    read_pattern,
)
from placer.trainers.megatron.reading.shape import model_keys, refuse_other_models
from placer.trainers.megatron.reading.stages import STAGE_FLAGS, stage_layers

T = TypeVar("T", bound=BaseModel)

_NEEDED = (
    ("--num-layers", "--encoder-num-layers"),
    ("--hidden-size",),
    ("--num-attention-heads",),
    ("--seq-length", "--encoder-seq-length"),
    ("--micro-batch-size",),
)


class Reading(NamedTuple):
    """A job and a layout from flags. The rules are yet to be applied."""

    job: Job
    """With no pins."""
    layout: Layout
    stand_ins: frozenset[str]
    """Layout keys that the flags give no sound value for. An error in `findings` says why."""
    findings: list[Finding]
    unused: Flags
    """The flags that had no part in the job or the layout."""


def read_flags(flags: Flags, gpus: int, place: str, release: MegatronRelease = "0.21") -> Reading:
    """The job and layout that flags ask for. `place` starts each message of an `InputError`."""
    given = Given(flags, place)
    refuse_other_models(given)
    pattern = read_pattern(given)
    needed = _NEEDED[given.has(*PATTERN_FLAGS) :]
    if missing := [names[0] for names in needed if not given.has(*names)]:
        raise given.refusal(
            f"Megatron is not given {', '.join(missing)}; if that comes from elsewhere, give "
            + " ".join(f"--set {flag[2:]}=N" for flag in missing)
        )
    model, training = model_keys(given, pattern), _training_keys(given)
    layout = _layout_keys(given, release, model)
    # FSDP needs it off, so there it is no choice of the job's.
    training["fused_grad_accumulation"] |= layout["sharding"] == "fsdp"
    for flag in STAGE_FLAGS:
        if flags.get(flag) and "account-for" not in flag:
            given.words(flag)
    if given.unresolved:
        raise unresolved(place, given.unresolved)
    stand_ins = _share_out(given, layout, gpus)
    at_once = layout["dp"] * layout["micro_batch"]
    batch = given.count("--global-batch-size") or at_once
    if given.has("--decrease-batch-size-if-needed"):
        batch = batch // at_once * at_once or batch
    typed = _typed(given, Model, "model", _without_shared_picks(model) if pattern else model)
    stand_ins |= _split_layers(given, layout, typed.layers, pattern)
    if pattern:
        typed = _paired(given, model, layout, pattern) or typed
    _note_checkpoints(given, typed, layout)
    job = Job(
        model=typed,
        training=_typed(given, Training, "training", training | {"global_batch": batch}),
        megatron_release=release,
    )
    unused = {name: words for name, words in flags.items() if name not in given.used}
    return Reading(job, Layout(**layout), frozenset(stand_ins), given.findings, unused)


def _without_shared_picks(model: dict[str, Any]) -> dict[str, Any]:
    return model | {"indexer": model["indexer"] | {"every": 1}} if "indexer" in model else model


def _paired(
    given: Given, keys: dict[str, Any], layout: dict[str, Any], pattern: Pattern
) -> Model | None:
    """The hybrid in whole layers, if nothing that counts symbols parts a mixer from what follows
    it. The layout's counts are then halved."""
    checkpoint = given.count("--recompute-num-layers") if layout.get("recompute") == "full" else 0
    counts = [*layout["stage_layers"], checkpoint or 0]
    by_symbol = (given.text("--window-attn-skip-freq") or "").isdecimal()
    model = None if by_symbol or any(n % 2 for n in counts) else in_whole_layers(keys, pattern)
    if model:
        layout["stage_layers"] = [count // 2 for count in layout["stage_layers"]]
        layout["recompute_layers"] = layout.get("recompute_layers", 0) // 2 or None
    elif keys != _without_shared_picks(keys):
        given.priced_as("--dsa-indexer-topk-freq in this pattern", "an indexer in every layer")
    return model


def _note_checkpoints(given: Given, model: Model, layout: dict[str, Any]) -> None:
    is_uniform = layout.get("recompute") == "full" and given.text("--recompute-method") == "uniform"
    layers = given.count("--recompute-num-layers") or 1
    if is_uniform and layers > symbols_per_layer(model):
        given.priced_as(f"A checkpoint every {layers} layers", "one at each layer")


def _typed(given: Given, kind: type[T], section: str, keys: dict[str, Any]) -> T:
    """A fault is told by the flag's name."""
    try:
        return validated(kind, keys, under=(section,))
    except InputError as fault:
        path, _, why = str(fault).partition("\n")[0].partition(": ")
        raise given.refusal(f"{flag_for(path) or path}: {why}") from None


def _training_keys(given: Given) -> dict[str, Any]:
    keys = keys_of(given, "training")
    keys.setdefault("seq_len", given.count("--encoder-seq-length"))
    keys["precision"] = _precision(given)
    if keys["precision"] == "fp16":
        keys["grad_dtype"] = "fp32" if given.has("--accumulate-allreduce-grads-in-fp32") else "fp16"
    else:
        in_bf16 = given.has("--grad-reduce-in-bf16") or (
            given.text("--main-grads-dtype") == "bf16"
            and not given.has("--accumulate-allreduce-grads-in-fp32")
        )
        keys["grad_dtype"] = "bf16" if in_bf16 else "fp32"
    moments = {given.text(flag) or "fp32" for flag in ("--exp-avg-dtype", "--exp-avg-sq-dtype")}
    if given.has("--use-precision-aware-optimizer") and "fp32" not in moments:
        keys["optimizer_dtype"] = "bf16"
    keys["cross_entropy"] = "unfused"
    if given.has("--cross-entropy-loss-fusion"):
        kernels = {"native": "native", "te": "te"}
        keys["cross_entropy"] = given.one_of("--cross-entropy-fusion-impl", kernels) or "native"
    if given.has("--enable-cuda-graph", "--external-cuda-graph"):
        keys["cuda_graphs"] = True
    graphed = ("--cuda-graph-impl", "--cuda-graph-modules", "--cuda-graph-scope")
    if keys.get("cuda_graphs") and any("full_iteration" in given.flags.get(f, ()) for f in graphed):
        keys["iteration_graph"] = True
    if given.text("--transformer-impl") == "local" and not given.has("--use-flash-attn"):
        keys["fused_attention"] = False
    if given.count("--num-experts", least=0) and given.has("--moe-router-force-load-balancing"):
        keys["router_imbalance"] = 1
    return keys | mode_keys(given, keys)


def _precision(given: Given) -> str:
    if given.text("--fp4-format"):
        return "nvfp4"
    if given.text("--fp8-format") or given.has("--fp8-hybrid", "--fp8-e4m3"):
        return "mxfp8" if given.text("--fp8-recipe") == "mxfp8" else "fp8"
    if not given.has("--bf16", "--fp16"):
        given.priced_as("With neither --bf16 nor --fp16 Megatron trains in fp32, which", "bf16")
    return "fp16" if given.has("--fp16") and not given.has("--bf16") else "bf16"


def _layout_keys(given: Given, release: MegatronRelease, model: dict[str, Any]) -> dict[str, Any]:
    keys = keys_of(given, "layout")
    if "moe" in model:
        keys.setdefault("etp", keys["tp"])
        keys["dispatcher"] = _dispatcher(given, release)
    else:
        # A dense job may size Megatron's unused expert grid so that the second order takes CP.
        aligned = keys["cp"] > 1 and keys.get("etp") == keys["tp"] * keys["cp"]
        if aligned and keys["rank_order"] != DP_THEN_PP:
            given.priced_as("--use-tp-pp-dp-mapping with CP", "the default order")
            keys["rank_order"] = DP_THEN_PP
        keys["etp"] = 1
    kinds = set(given.words("--cp-comm-type")) if keys["cp"] > 1 else set()
    gathers = "indexer" in model and kinds <= {"allgather", "all_gather"}
    if kinds and (gathers or "compressed_attention" in model):
        keys["cp_comm"] = "allgather"
    elif kinds:
        keys["cp_comm"] = "a2a" if kinds == {"a2a"} else "p2p"
        if kinds != {keys["cp_comm"]}:
            given.priced_as(f"--cp-comm-type {' '.join(sorted(kinds))}", "p2p")
    if keys["sequence_parallel"] and keys["tp"] == 1:
        keys["sequence_parallel"] = False
    _sharding(given, keys, release)
    _recompute(given, keys)
    return keys


def _dispatcher(given: Given, release: MegatronRelease) -> str:
    kinds = {kind: kind for kind in ("alltoall", "allgather", "flex")} | {
        "alltoall_seq": "alltoall"
    }
    kind = given.one_of("--moe-token-dispatcher-type", kinds)
    if kind != "flex":
        return kind or parser(release)["--moe-token-dispatcher-type"].default
    backend = given.text("--moe-flex-dispatcher-backend")
    return "deepep" if given.has("--moe-enable-deepep") or backend != "hybridep" else "hybridep"


def _sharding(given: Given, keys: dict[str, Any], release: MegatronRelease) -> None:
    if given.flags.get("--optimizer") == ("dist_muon",):
        keys["sharding"] = "optimizer"
    if given.has("--use-custom-fsdp"):
        keys["sharding"] = "fsdp"
    flag, strategy = "--data-parallel-sharding-strategy", None
    if keys["sharding"] == "fsdp":
        strategy = given.text(flag) or parser(release)[flag].default
    if strategy not in (None, "optim_grads_params"):
        keys["sharding"] = "none" if strategy == "no_shard" else "optimizer"
        keys["dp_overlap"] = True
        given.priced_as(f"FSDP with strategy {strategy}", f"sharding {keys['sharding']}")
    if given.has("--use-torch-fsdp2"):
        keys["sharding"] = "fsdp"
        given.priced_as("--use-torch-fsdp2", "Megatron-FSDP")
    if given.has("--deepspeed"):
        stage = given.count("--zero-stage", least=0, needed=False)
        keys["sharding"] = "optimizer" if stage or given.has("--bf16") else keys["sharding"]
        given.priced_as("DeepSpeed's engine", f"Megatron's own, with sharding {keys['sharding']}")
    if keys["sharding"] == "fsdp":
        keys["dp_overlap"] = True


def _recompute(given: Given, keys: dict[str, Any]) -> None:
    method, layers = given.text("--recompute-method"), given.count("--recompute-num-layers")
    if given.has("--recompute-activations"):
        keys["recompute"] = "selective"
    if given.has("--checkpoint-activations"):
        keys["recompute"], method, layers = "full", "uniform", 1
    if keys.get("recompute") == "full":
        if method == "block":
            keys["recompute_layers"] = layers
        return
    modules = set(given.words("--recompute-modules") if "recompute" in keys else ())
    modules |= {"moe"} if given.has("--moe-layer-recompute") else set()
    if not given.count("--num-experts", least=0):
        modules -= {"moe"}
    priced = tuple(module for module in get_args(RecomputeModule) if module in modules)
    if others := modules.difference(priced):
        given.priced_as(f"Recompute of {', '.join(sorted(others))}", "none")
    keys |= {"recompute": "selective" if priced else "none", "recompute_modules": priced}


def _share_out(given: Given, keys: dict[str, Any], gpus: int) -> set[str]:
    tp, cp, pp = keys["tp"], keys["cp"], keys["pp"]
    keys["dp"], left_over = divmod(gpus, tp * cp * pp)
    if not left_over:
        return set()
    keys["dp"] = 1
    given.illegal(
        "degrees-divide-gpus",
        f"tp {tp} x cp {cp} x pp {pp} = {tp * cp * pp} does not divide the job's {gpus} GPUs; "
        "change a degree or the nodes",
    )
    return {"dp"}


def _split_layers(
    given: Given, keys: dict[str, Any], layers: int, pattern: Pattern | None
) -> set[str]:
    pp = keys["pp"]
    if pp > MAX_LAYERS:
        raise given.refusal(f"--pipeline-model-parallel-size is over the limit of {MAX_LAYERS:,}")
    stages = stage_layers(given, layers, pp, pattern)
    keys["stage_layers"] = stages or even_stages(layers, pp)
    keys["vpp"] = len(keys["stage_layers"]) // pp
    keys["pp_overlap"] &= keys["vpp"] > 1
    return set() if stages else {"stage_layers", "vpp"}
