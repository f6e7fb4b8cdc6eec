"""Seeded legal plans that Megatron-LM can launch, for real Megatron to judge."""

import itertools
import random
from typing import get_args

from placer.spec.training import CrossEntropy
from placer.trainers.megatron.flags import megatron_refusals
from placer.trainers.megatron.program import obstacles
from placer.trainers.megatron.releases import has, lacking
from tests.helpers.random_kinds import BRIDGE_ONLY, KINDS, some_kinds
from tests.helpers.random_layouts import Trial, _job, legal_trial

TRAINED = [kind for kind in KINDS if kind not in BRIDGE_ONLY]


def varied(rng, trial):
    """The trial with other kernels, and a split as uneven as tight memory can make it."""
    job, layout, _ = trial
    kernels = {
        "attention_dropout": rng.choice((0.0, 0.1)),
        "hidden_dropout": rng.choice((0.0, 0.1)),
        "cross_entropy": rng.choice(get_args(CrossEntropy)),
        "fused_grad_accumulation": rng.random() < 0.8,
    }
    graphs = {"cuda_graphs": True} if layout.sharding == "fsdp" and rng.random() < 0.9 else {}
    for keys in (graphs, kernels):
        training = trial.job.training.model_copy(update=keys)
        trial = if_legal(trial, job=job.model_copy(update={"training": training}))
    if rng.random() < 0.5:
        cuts = sorted(rng.randint(0, job.model.layers) for _ in layout.stage_layers[1:])
        split = [end - start for start, end in itertools.pairwise((0, *cuts, job.model.layers))]
        trial = if_legal(trial, layout=layout.model_copy(update={"stage_layers": split}))
    return trial


def if_legal(trial, **change):
    changed = trial._replace(**change)
    return trial if changed.broken() else changed


def of_kind(rng, kind, release="0.21"):
    while True:
        trial = varied(rng, legal_trial(rng, release, some_kinds(rng, kind)))
        if not obstacles(trial.job, trial.cluster.profile):
            return trial


def with_graphed_experts(rng, release="0.21", **keys):
    while True:
        job, layout, cluster = legal_trial(rng, release)
        keys |= {"cuda_graphs": True, "precision": "mxfp8", "grad_dtype": "fp32"}
        job = job.model_copy(update={"training": job.training.model_copy(update=keys)})
        if job.model.moe and not (trial := Trial(job, layout, cluster)).broken():
            return trial


def launches(trial):
    return not (obstacles(trial.job, trial.cluster.profile) or megatron_refusals(trial.job))


def plans_for(release, plain, each_kind, seed=0):
    """So many plain transformers, and so many of each other kind that the release has."""
    rng = random.Random(seed)
    drawn = (varied(rng, legal_trial(rng, release)) for _ in itertools.count())
    trials = list(itertools.islice(filter(launches, drawn), plain))
    for kind in kinds_of(release) * each_kind:
        trials.append(next(filter(launches, (of_kind(rng, kind, release) for _ in range(99)))))
    graphs = [{"capacity_factor": 1.0, "iteration_graph": False}]
    graphs += [{"capacity_factor": None, "iteration_graph": True}] * has(release, "iteration_graph")
    for keys in graphs * each_kind:
        drawn = (with_graphed_experts(rng, release, **keys) for _ in range(99))
        trials.append(next(filter(launches, drawn)))
    return trials


def kinds_of(release):
    rng = random.Random(0)
    return [k for k in TRAINED if not all(lacking(_job(rng, release, {k})) for _ in range(50))]
