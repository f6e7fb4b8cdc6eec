"""Seeded random jobs and layouts, small enough for real Megatron to build in a moment."""

import random
from functools import cache
from typing import NamedTuple, get_args

from placer.errors import InputError
from placer.importers.files.cluster import load_cluster
from placer.spec.cluster import Cluster
from placer.spec.job import Job
from placer.spec.layout import (
    CpComm,
    Dispatcher,
    Layout,
    RankOrder,
    Recompute,
    RecomputeModule,
    Sharding,
    even_stages,
)
from placer.trainers import violations
from placer.trainers.megatron.program import untrainable
from placer.trainers.megatron.releases import has
from tests.helpers.random_kinds import KINDS, some_kinds

PROFILES = ("hgx-a100", "hgx-h100", "hgx-h100", "hgx-b200", "hgx-b200", "gb200-nvl72")
CHOICES = {
    "tp": (1, 1, 2, 2, 3, 4, 8),
    "pp": (1, 1, 2, 2, 3, 4, 8),
    "vpp": (1, 1, 2, 3),
    "cp": (1, 1, 1, 2, 2, 3, 4),
    "ep": (1, 2, 3, 4, 8),
    "etp": (1, 1, 1, 2, 3, 4),
    "dp": (1, 2, 3, 4),
    "micro_batch": (1, 1, 2, 3),
    "sequence_parallel": (False, True),
    "recompute": get_args(Recompute),
    "recompute_layers": (None, 1, 2),
    "recompute_modules": (
        (),
        *((module,) for module in get_args(RecomputeModule)),
        ("layernorm", "mlp"),
        ("gdn", "gdn_norm_out"),
        ("mhc", "mlp"),
    ),
    "sharding": ("optimizer", *get_args(Sharding)),
    "rank_order": get_args(RankOrder),
    "cp_comm": get_args(CpComm),
    "dispatcher": get_args(Dispatcher),
    "tp_overlap": (False, True),
    "dp_overlap": (False, True),
    "pp_overlap": (False, True),
    "ep_overlap": (False, True),
}
_RARE = [("sharding", "fsdp"), ("vpp", 2), ("vpp", 3), ("ep_overlap", True), ("ep", 4), ("cp", 2)]


class Trial(NamedTuple):
    job: Job
    layout: Layout
    cluster: Cluster

    def broken(self):
        return [name for name, _ in violations(self.job, self.layout, self.cluster.profile)]


@cache
def cluster_of(profile, sharp=False):
    return load_cluster({"profile": profile, "nodes": 18, "fabric": {"sharp": sharp}})


def legal_trial(rng, release="0.21", kinds=None):
    """A random job, and a walk from its plainest layout that takes only legal steps. `kinds` are
    keys of `KINDS` to give it; by default it is a plain transformer."""
    while True:
        job = _job(rng, release, kinds)
        plain = Layout(stage_layers=[job.model.layers])
        trial = Trial(job, plain, cluster_of(rng.choice(PROFILES), rng.random() < 0.1))
        if not trial.broken():
            break
    # A walk alone seldom reaches the choices that few layouts allow, so some are held once met.
    sought = dict(rng.sample(_RARE, 2))
    for _ in range(200):
        step = changed(rng, trial, rng.sample(list(CHOICES), rng.randint(1, 2)))
        if step.layout.gpus > 96 or step.broken():
            continue
        if all(
            getattr(step.layout, k) == v or getattr(trial.layout, k) != v for k, v in sought.items()
        ):
            trial = step
    return trial


def changed(rng, trial, keys):
    """The trial with these keys drawn again, and stages to suit a new pipeline."""
    update = {key: rng.choice(CHOICES[key]) for key in keys if key != "stage_layers"}
    if "tp" in update and rng.random() < 0.7:
        update.setdefault("sequence_parallel", update["tp"] > 1)
    if "vpp" in update and rng.random() < 0.7:
        update.setdefault("pp_overlap", update["vpp"] > 1)
    if "recompute" in update and rng.random() < 0.7:
        selective = update["recompute"] == "selective"
        update.setdefault("recompute_modules", ("core_attn",) if selective else ())
    if "recompute_modules" in update and rng.random() < 0.7:
        update.setdefault("recompute", "selective" if update["recompute_modules"] else "none")
    layout = trial.layout.model_copy(update=update)
    stages = layout.stage_layers
    if len(stages) != layout.pp * layout.vpp:
        stages = _stages(rng, trial.job.model.layers, layout.pp * layout.vpp)
    if "stage_layers" in keys:
        *others, last = stages
        stages = rng.choice(
            [[*others, last + 1], [*others, last, 0], [0] * len(others) + [sum(stages)]]
        )
    return trial._replace(layout=layout.model_copy(update={"stage_layers": stages}))


def _stages(rng, layers, chunks):
    stages = even_stages(layers, chunks)
    for _ in range(rng.choice((0, 0, 1, 3))):
        source, target = rng.randrange(chunks), rng.randrange(chunks)
        if stages[source]:
            stages[source] -= 1
            stages[target] += 1
    return stages


def _job(rng, release, kinds=None):
    def chance(share):
        return rng.random() < share

    heads, kv_heads = rng.choice([(8, 8), (8, 2), (8, 1), (12, 4), (12, 6), (16, 8), (24, 24)])
    model = {
        "layers": rng.choice((4, 5, 6, 8, 12)),
        "hidden": rng.choice((384, 768)),
        "ffn_hidden": rng.choice((768, 1024, 1536, 1100)),
        "heads": heads,
        "kv_heads": kv_heads,
        "head_dim": rng.choice((32, 64)),
        "vocab": rng.choice((1000, 2048, 3001)),
        "gated_mlp": chance(0.75),
        "tied_embeddings": chance(0.3),
        "mtp_layers": rng.choice((0, 0, 0, 0, 1, 2)),
        "norm": rng.choice(("rmsnorm", "rmsnorm", "layernorm")),
        "position": rng.choice(("rope", "rope", "rope", "learned", "none")),
        "max_positions": rng.choice((None, 2048)),
        "rope_base": rng.choice((None, 5e5)),
        "linear_bias": chance(0.2),
        "qkv_bias": chance(0.2),
        "qk_norm": chance(0.2),
    }
    if chance(0.25):
        model["activation"] = rng.choice(("silu", "gelu", "squared_relu"))
    if chance(0.5):
        model["moe"] = {
            "experts": rng.choice((4, 6, 8)),
            "top_k": rng.choice((1, 2)),
            "expert_ffn_hidden": rng.choice((192, 256)),
            "shared_expert_ffn_hidden": rng.choice((0, 384)),
            "dense_layers": rng.choice((0, 0, 1, 2)),
            "every": rng.choice((1, 1, 2)),
        }
    if chance(0.25):
        dims = {"kv_lora_rank": 64, "qk_nope_dim": 64, "qk_rope_dim": 32, "v_head_dim": 64}
        model["mla"] = {"q_lora_rank": rng.choice((None, 96)), **dims}
    elif chance(0.2):
        model["sliding_window"] = {"tokens": 128, "full_every": rng.choice((None, 2))}
    precision = rng.choice(("bf16", "bf16", "bf16", "fp16", "fp8", "fp8", "mxfp8", "nvfp4"))
    training = {
        "seq_len": rng.choice((768, 1024, 1536, 1028)),
        "global_batch": rng.choice((8, 24, 48, 64)),
        "precision": precision,
        "grad_dtype": rng.choice(("fp32", "fp16" if precision == "fp16" else "bf16")),
        "optimizer_dtype": "bf16" if chance(0.2) else "fp32",
        "capacity_factor": 1.25 if chance(0.2) else None,
        "fused_attention": chance(0.9),
        "cuda_graphs": chance(0.15),
    }
    if training["cuda_graphs"] and has(release, "iteration_graph") and model["layers"] > 5:
        training["iteration_graph"] = True
    for kind in sorted(kinds or (), key=list(KINDS).index):
        KINDS[kind](rng, model, training)
    try:
        return Job(model=model, training=training, megatron_release=release)
    except InputError:
        if not kinds:
            raise
        return _job(rng, release, kinds)


def illegal_trial(rng, rule, release="0.21"):
    """A trial that breaks this rule and, where one is found, no other; None if none breaks it."""
    return _illegal(rng, rule, release, False) or _illegal(rng, rule, release, True)


def _illegal(rng, rule, release, of_any_kind):
    best, pool = None, (kinds_pool if of_any_kind else legal_pool)(release)
    for turn, legal in enumerate(rng.sample(pool, len(pool)) * 2):
        # A rule for a rare model may find none in the pool, so a second round draws new jobs.
        is_first_round = turn < len(pool)
        if best and not is_first_round:
            break
        for _ in range(6):
            keys = sorted(rule.reads) or list(CHOICES)
            trial = changed(rng, legal, rng.sample(keys, rng.randint(1, min(len(keys), 3))))
            if not (rule.reads and is_first_round):
                trial = trial._replace(job=_job(rng, release, of_any_kind and some_kinds(rng)))
            if trial.layout.gpus > 200 or not rule.broken(*trial[:2], trial.cluster.profile):
                continue
            if release == "0.21" and any(untrainable(trial.job, trial.cluster.profile)):
                continue
            if best is None or len(trial.broken()) < len(best.broken()):
                best = trial
            if len(best.broken()) == 1:
                return best
    return best


@cache
def legal_pool(release):
    rng = random.Random(0)
    return [legal_trial(rng, release) for _ in range(120)]


@cache
def kinds_pool(release):
    """Each kind of block and mode of training in turn, often with others."""
    rng = random.Random(0)
    return [legal_trial(rng, release, some_kinds(rng, kind)) for kind in list(KINDS) * 6]
