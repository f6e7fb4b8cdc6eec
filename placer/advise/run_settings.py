"""A run's columns and notes as a job and a layout. Its names play no part: only `framework`, `year`
and `notes` are read as text."""

import re
from typing import Any, get_args

from placer.errors import InputError
from placer.importers.files.job import load_job
from placer.importers.files.runs import Run
from placer.spec.job import Job
from placer.spec.layout import Dispatcher, Layout, RecomputeModule, even_stages
from placer.spec.training import NEWEST_SOFTWARE_YEAR

OVERLAP_SINCE_YEAR = 2023.0
"""Before this, neither Megatron nor DeepSpeed's pipeline hid data- or pipeline-parallel traffic."""
BF16_MOMENTS_SINCE_YEAR = 2025.25
"""From NeMo 25.04 on, NVIDIA's expert recipes use the precision-aware optimizer if they must."""


def software_year(run: Run) -> float:
    """From a release such as nemo-25.04 or 2024.07, or else the middle of the run's year."""
    for match in re.finditer(r"(?<![\d.])(?:20)?(2\d)[.-](0[1-9]|1[0-2])(?!\d)", run.framework):
        year = 2000 + int(match[1]) + (int(match[2]) - 0.5) / 12
        if run.year is None or abs(year - run.year) < 2:
            return year
    if run.year is None:
        return NEWEST_SOFTWARE_YEAR
    return max(2019, run.year + 0.5 if run.year == int(run.year) else run.year)


def micro_batch_is_unknown(run: Run) -> bool:
    return bool(_noted(run, "micro.?batch not published"))


def may_have_bf16_moments(run: Run) -> bool:
    recent = _is_tuned_recipe(run) and software_year(run) >= BF16_MOMENTS_SINCE_YEAR
    return recent and run.experts > 1 and run.optimizer_dtype is None


def job_of(run: Run) -> Job:
    return load_job({"model": _model(run), "training": _training(run)})


def _is_tuned_recipe(run: Run) -> bool:
    return bool(re.search("nemo|bridge", run.framework, re.IGNORECASE))


def _noted(run: Run, pattern: str) -> re.Match[str] | None:
    """A match in the notes, in lower case, that is not denied."""
    notes = run.notes.lower()
    for match in re.finditer(pattern, notes):
        denied = re.search(r"\b(no|non|not|without)[ -]$", notes[: match.start()])
        if not denied and not re.match(r"\w* (off|disabled)\b", notes[match.end() :]):
            return match
    return None


def _model(run: Run) -> dict[str, Any]:
    shape = {"layers", "hidden", "ffn_hidden", "heads", "kv_heads", "head_dim", "vocab"}
    model = run.model_dump(include=shape | {"gated_mlp", "tied_embeddings"}, exclude_none=True)
    if not run.gated_mlp and run.kv_heads in (None, run.heads):
        model |= {"norm": "layernorm", "position": "learned"}  # GPT's shape, so GPT's parts
    if run.experts > 1:
        alternating = bool(_noted(run, "layers alternate"))
        model["moe"] = {
            "experts": run.experts,
            "top_k": run.top_k,
            "expert_ffn_hidden": run.expert_ffn_hidden or run.ffn_hidden,
            "shared_expert_ffn_hidden": run.shared_expert_ffn_hidden,
            "dense_layers": 0 if alternating else run.dense_layers,
            "every": 2 if alternating else 1,
        }
    if run.attention == "mla":
        dims = {"kv_lora_rank", "qk_nope_dim", "qk_rope_dim", "v_head_dim"}
        model["mla"] = run.model_dump(include=dims) | {"q_lora_rank": run.q_lora_rank or None}
    if mtp := _noted(run, r"mtp=(\d+)"):
        model["mtp_layers"] = int(mtp[1])
    if window := _noted(run, r"(\d+)-token sliding window"):
        every = 2 if _noted(run, "every other layer") else None
        model["sliding_window"] = {"tokens": int(window[1]), "full_every": every}
    return model


def _training(run: Run) -> dict[str, Any]:
    training = run.model_dump(
        include={"seq_len", "global_batch", "precision", "grad_dtype", "optimizer_dtype"},
        exclude_none=True,
    )
    if run.grad_dtype in ("bf16", "fp16"):
        training["grad_dtype"] = "fp16" if run.precision == "fp16" else "bf16"
    if run.experts > 1 and _noted(run, "token drop|capacity"):
        factor = _noted(run, r"capacity(?: factor)? (\d+(?:\.\d+)?)")
        training["capacity_factor"] = float(factor[1]) if factor else 1.0
    quantized = run.precision not in ("bf16", "fp16")
    return training | {
        "software_year": software_year(run),
        "fused_attention": run.flash_attention,
        "fp8_attention": quantized and run.flash_attention and bool(_noted(run, "fp8 attention")),
        "cuda_graphs": bool(_noted(run, "cuda graph")),
    }


def layout_of(run: Run, job: Job) -> Layout:
    """It is not held to Megatron's rules, since other frameworks ran some of these."""
    replica, routed = run.tp * run.pp * run.cp, job.model.moe is not None
    dp = run.dp or run.gpus // replica
    etp = (run.etp or 1) if routed else 1
    _check_products(run, dp, etp)
    vpp = run.vpp or (max(2, run.layers // run.pp // 2) if _noted(run, "interleaved") else 1)
    vpp = vpp if run.pp > 1 else 1
    sequence_parallel = run.tp > 1 and run.sequence_parallel is not False
    # Megatron-LM's overlaps are flags: a run that left the one with a column off likely left all.
    plain = "megatron" in run.framework.lower() and not _is_tuned_recipe(run)
    overlaps = job.training.software_year >= OVERLAP_SINCE_YEAR
    dp_overlap = overlaps and (run.tp_overlap or not plain)
    named: list[Dispatcher] = [name for name in get_args(Dispatcher) if _noted(run, name)]
    return Layout(
        tp=run.tp,
        pp=run.pp,
        vpp=vpp,
        cp=run.cp,
        ep=run.ep,
        etp=etp,
        dp=dp,
        micro_batch=run.micro_batch,
        sequence_parallel=sequence_parallel,
        # A pipeline under FSDP keeps its weights gathered, as the distributed optimizer does.
        sharding="optimizer" if run.sharding == "fsdp" and run.pp > 1 else run.sharding,
        stage_layers=_stages(run, job, run.pp * vpp),
        cp_comm="a2a"
        if _noted(run, r"(all-to-all|a2a) (context|cp)\b|\bcp[ _a-z]*[ =](a2a|all-to-all)")
        else "p2p",
        dispatcher=named[0] if named and routed else "alltoall",
        tp_overlap=run.tp_overlap and sequence_parallel and job.model.mla is None,
        dp_overlap=dp_overlap if run.dp_overlap is None else run.dp_overlap,
        pp_overlap=overlaps and vpp > 1,
        ep_overlap=run.ep > 1 and bool(_noted(run, "(all-to-all|a2a) overlap")),
        **_recompute(run, job),
    )


def _check_products(run: Run, dp: int, etp: int) -> None:
    if (ranks := run.tp * run.pp * run.cp * dp) != run.gpus:
        raise InputError(
            f"tp {run.tp} x pp {run.pp} x cp {run.cp} x dp {dp} = {ranks}, but gpus is {run.gpus}"
        )
    if run.global_batch < dp * run.micro_batch:
        raise InputError(
            f"dp {dp} x micro_batch {run.micro_batch} is over global_batch {run.global_batch}"
        )
    if run.gpus // run.pp % (etp * run.ep):
        raise InputError(
            f"etp {etp} x ep {run.ep} does not divide a stage's {run.gpus // run.pp} GPUs"
        )
    if max(run.experts, 1) % run.ep:
        raise InputError(f"ep {run.ep} does not divide the {run.experts} experts")
    if run.pp * (run.vpp or 1) > run.layers + 4 and run.pp > 1:
        raise InputError(
            f"pp {run.pp} x vpp {run.vpp} is more chunks than {run.layers} layers fill"
        )


def _stages(run: Run, job: Job, chunks: int) -> list[int]:
    """The table has no column for the split, so it is taken to be the usual one."""
    if _noted(run, "layer slot") and run.layers + 2 >= chunks:
        stages = sorted(even_stages(run.layers + 2, chunks))
        stages[0] -= 1
        stages[-1] -= 1
        return stages
    # Extra prediction layers weigh on the last chunk, so it gets only what the others leave.
    full = -(-run.layers // chunks)
    if job.model.mtp_layers and run.layers >= full * (chunks - 1):
        return [*[full] * (chunks - 1), run.layers - full * (chunks - 1)]
    return even_stages(run.layers, chunks)


def _recompute(run: Run, job: Job) -> dict[str, Any]:
    """The note's clause on recompute may name modules, or else a count of layers."""
    clause = _noted(run, r"(?:\d+ (?:of \d+ )?layers? (?:\w+ ){0,2})?recomput(?:(?!offload)[^;])*")
    words = re.findall(r"[a-z_]+\d*|\d+", clause[0]) if clause else []
    modules = [word for word in words if word in get_args(RecomputeModule)]
    counts = [int(word) for word in words if word.isdigit()]
    if counts and counts[0] and not modules:
        return {"recompute": "full", "recompute_layers": counts[0]}
    if run.recompute != "selective":
        return {"recompute": run.recompute}
    usual = "mla_up_proj" if job.model.mla else "core_attn"
    return {"recompute": "selective", "recompute_modules": tuple(modules or [usual])}
