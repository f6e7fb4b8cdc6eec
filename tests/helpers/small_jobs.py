"""Seeded small jobs of every kind, and brute force over their layouts."""

import itertools
import math
from functools import cache
from typing import get_args

from placer.cost.estimate import stage_memory
from placer.importers.files.cluster import load_cluster
from placer.spec.job import Job
from placer.spec.layout import DP_THEN_PP, PP_THEN_DP, Layout, RecomputeModule
from placer.spec.units import GIB
from placer.trainers import RULES, cost_model

MODULES = get_args(RecomputeModule)
BOTH = (False, True)


def small_job(rng, layers, experts=None):
    """Its widths range from those at which the host sets the pace to those of a real model."""
    hidden, heads = rng.choice((512, 2048, 6144)), rng.choice((4, 8, 16))
    model = {
        "layers": layers,
        "hidden": hidden,
        "ffn_hidden": hidden * rng.choice((1, 4)),
        "heads": heads,
        "kv_heads": heads // rng.choice((1, 2, 4)),
        "head_dim": 128,
        "vocab": rng.choice((1000, 32000, 250_000)),
        "gated_mlp": rng.random() < 0.8,
        "tied_embeddings": rng.random() < 0.3,
        "mtp_layers": rng.choice((0, 0, 0, 1)),
    }
    if rng.random() < 0.5 if experts is None else experts:
        dense_layers = min(layers - 1, rng.choice((0, 0, 1, 3)))
        model["moe"] = {
            "experts": rng.choice((2, 4, 16)),
            "top_k": 2,
            "expert_ffn_hidden": hidden // rng.choice((1, 4)),
            "shared_expert_ffn_hidden": rng.choice((0, hidden)),
            "dense_layers": dense_layers,
            "every": min(layers - dense_layers, rng.choice((1, 1, 2))),
        }
    if rng.random() < 0.25:
        dims = {"kv_lora_rank": 256, "qk_nope_dim": 128, "qk_rope_dim": 64, "v_head_dim": 128}
        model["mla"] = {"q_lora_rank": rng.choice((None, 512)), **dims}
    elif rng.random() < 0.3:
        model["sliding_window"] = {"tokens": 128, "full_every": rng.choice((None, 2, 3))}
    training = {
        "seq_len": rng.choice((512, 4096, 32768)),
        "global_batch": rng.choice((4, 8, 24, 96)),
        "precision": rng.choice(("bf16", "bf16", "fp8")),
        "grad_dtype": rng.choice(("fp32", "bf16")),
        "optimizer_dtype": rng.choice(("fp32", "fp32", "bf16")),
        "capacity_factor": rng.choice((None, None, 1.25)),
        "fused_attention": rng.random() < 0.9,
        "software_year": rng.choice((2026.5, 2026.5, 2022)),
    }
    return Job(model=model, training=training)


def job_of_kinds(rng, layers, kinds):
    """A small job whose model has these kinds of sublayer, in some way of training. Its blocks may
    be laid out as a hybrid pattern, and it may have prediction layers and a vision encoder."""
    base = small_job(rng, layers)
    sizes = ("layers", "hidden", "ffn_hidden", "heads", "kv_heads", "head_dim", "vocab")
    model = base.model.model_dump(include={*sizes, "mtp_layers", "tied_embeddings"})
    for kind in kinds:
        model |= kind.example_keys
    if "mixers" in model and rng.random() < 0.5:
        mixers, part = model.pop("mixers") * layers, "E" if "moe" in model else "-"
        blocks = [mixers[0], part, *(rng.choice((part, each)) for each in mixers[1 : layers - 1])]
        model["hybrid_pattern"] = "".join(blocks)
        model["mtp_pattern"] = mixers[0] + part
    training = base.training.model_dump(include={"seq_len", "global_batch", "precision"})
    targets = ["linear_proj", "linear_fc1", "in_proj", "linear_q_up_proj", "linear_qkv"]
    modes = (
        {},
        {"lora": {"rank": 16, "targets": targets}},
        {"optimizer": "muon"},
        {"optimizer_offload": rng.choice((0.5, 1))},
        {"precision": "fp8", "fp8_recipe": rng.choice(("delayed", "blockwise"))},
    )
    training |= rng.choice(modes) | {"document_len": rng.choice((None, 256))}
    if rng.random() < 0.3:
        model["vision"] = {"layers": 6, "hidden": 1024, "ffn_hidden": 4096, "heads": 16}
        training["vision"] = {"images": 2, "patches": 1024, "frozen": rng.random() < 0.4}
    return Job(model=model, training=training)


@cache
def plain_cluster(profile, slow):
    fabric = {"kind": "ethernet", "nics_per_node": 1, "nic_speed": "25 Gb/s"} if slow else {}
    return load_cluster({"profile": profile, "nodes": 18, "fabric": fabric})


def cost_of(job, cluster):
    return cost_model(job, cluster.profile, cluster.fabric)


def peak_bytes(cost, layout):
    return max(stage.total_gib for stage in stage_memory(cost, layout)) * GIB


def with_room(cluster, room_bytes):
    """The cluster with GPUs on which tensors may use this much, to the MiB above."""
    profile = cluster.profile
    gpu = profile.gpu.model_copy(
        update={"memory_mib": math.ceil(room_bytes / 2**20), "reserved_mib": 0}
    )
    tuning = profile.tuning.model_copy(update={"runtime_gib": 0.0, "fragmentation": 0.0})
    return cluster.model_copy(
        update={"profile": profile.model_copy(update={"gpu": gpu, "tuning": tuning})}
    )


def every_layout(job, profile, gpus, **only):
    """Every legal layout on this many GPUs, with the keys in `only` held to those values. It knows
    the rules and nothing of the search. As there, TP stays in a node, with no library."""
    layers, moe = job.model.layers, job.model.moe
    counts = [n for n in range(1, gpus + 1) if gpus % n == 0]
    in_node = [n for n in counts if profile.gpus_per_node % n == 0 or gpus <= profile.gpus_per_node]
    # Recomputing what saves no bytes is left out here too.
    modules = [m for m in MODULES if m != "core_attn" or not job.training.fused_attention]
    choices = {
        "tp": lambda _: in_node,
        "cp": lambda x: [n for n in counts if gpus % (x.tp * n) == 0],
        "pp": lambda x: [n for n in counts if gpus % (x.tp * x.cp * n) == 0],
        "dp": lambda x: [gpus // (x.tp * x.cp * x.pp)],
        "micro_batch": lambda _: range(1, job.training.global_batch + 1),
        "ep": lambda _: counts,
        "etp": lambda _: in_node if moe else [1],
        "dispatcher": lambda x: ["alltoall", "allgather"] if x.ep * x.etp > 1 else ["alltoall"],
        "cp_comm": lambda _: ["allgather"] if job.model.indexer else ["p2p", "a2a"],
        "sequence_parallel": lambda _: BOTH,
        "tp_overlap": lambda _: BOTH,
        "ep_overlap": lambda _: BOTH,
        "sharding": lambda _: ["none", "optimizer", "fsdp"],
        "dp_overlap": lambda _: BOTH,
        "rank_order": lambda _: [DP_THEN_PP, PP_THEN_DP],
        "recompute": lambda _: ["none", "selective", "full"],
        "recompute_modules": lambda x: _subsets(modules) if x.recompute == "selective" else [()],
        "recompute_layers": lambda _: [None, *range(1, layers)],
        "vpp": lambda _: range(1, layers + 4),
        "pp_overlap": lambda _: BOTH,
        "stage_layers": lambda x: every_split(layers, x.pp * x.vpp),
    }
    layouts, decided = [Layout(stage_layers=[])], set()
    for key, values in choices.items():
        decided.add(key)
        rules = [r for r in RULES if r.reads <= decided and (key in r.reads or not r.reads)]
        tried = (
            layout.model_copy(update={key: value})
            for layout in layouts
            for value in values(layout)
            if value in only.get(key, [value])
        )
        layouts = [x for x in tried if not any(r.broken(job, x, profile) for r in rules)]
    return layouts


def every_split(layers, chunks):
    cuts = itertools.combinations_with_replacement(range(layers + 1), chunks - 1)
    return [[b - a for a, b in itertools.pairwise((0, *cut, layers))] for cut in cuts]


def _subsets(items):
    return [s for n in range(1, len(items) + 1) for s in itertools.combinations(items, n)]
