"""The stated bound holds over every split of the layers, by brute force under tight memory.

PLACER_FUZZ=25 runs 25 times as many seeds, and `-rP` prints how often the optimum is proved.
"""

import itertools
import math
import os
import random
from collections import Counter

import numpy as np
import pytest

import placer
from placer.cost.blocks import CONNECTIONS, FEED_FORWARDS, MIXERS
from placer.fabric.job_traffic import JobTraffic
from placer.fabric.network import Network
from placer.importers.files.cluster import load_cluster
from placer.spec.job import Job
from placer.spec.layout import Layout, even_stages
from placer.trainers import RULES
from tests.helpers.joined_layers import no_stage_starts_at
from tests.helpers.small_jobs import cost_of, every_split, job_of_kinds, small_job, with_room

BATCHES, SEEDS = 4 * int(os.environ.get("PLACER_FUZZ", "1")), 80
MOST_LAYOUTS, MOST_IN_A_LARGE_CASE = 350, 7000
ROUNDING = 1e-6
NODE = load_cluster({"profile": "hgx-h100", "nodes": 1})
OPEN_KEYS = {"stage_layers", "recompute", "recompute_layers"}
SPLIT_RULES = [rule for rule in RULES if rule.reads & OPEN_KEYS]


def draw(rng, sizes, any_kind=False):
    """A job and a legal layout, with the counts of recomputed layers to try: 0 is none, and None is
    all. `sizes` is the range of how many layouts brute force may have to list."""
    while True:
        pp, vpp, layers = rng.randint(2, 4), rng.randint(1, 3), rng.randint(3, 10)
        counts = rng.choice(([0], [0], [rng.randint(1, 3)], [0, *range(1, layers), None]))
        if math.comb(layers + pp * vpp - 1, layers) * min(len(counts), 5) not in sizes:
            continue
        job, tp, dp = small_job(rng, layers), *rng.choice(((1, 1), (1, 2), (1, 2), (2, 1)))
        if any_kind:
            kinds = (
                rng.choice(MIXERS),
                rng.choice(FEED_FORWARDS),
                *CONNECTIONS[: rng.random() < 0.2],
            )
            job = job_of_kinds(rng, layers, kinds)
        microbatches = pp * rng.choice((1, 2, 4, 16)) if vpp > 1 else rng.choice((1, 2, 3, 8, 60))
        model = job.model.model_dump(exclude_unset=True)
        if not any_kind and job.model.mla is None and rng.random() < 0.3:
            model["sliding_window"] = {"tokens": 128, "full_every": rng.choice((2, 3))}
        training = job.training.model_copy(update={"global_batch": microbatches * dp})
        job, ep = Job(model=model, training=training), rng.choice((1, dp)) if job.model.moe else 1
        layout = Layout(
            tp=tp,
            pp=pp,
            vpp=vpp,
            dp=dp,
            ep=ep,
            stage_layers=even_stages(layers, pp * vpp),
            sequence_parallel=tp > 1,
            sharding=rng.choice(("none", "optimizer")),
            dp_overlap=rng.random() < 0.7,
            pp_overlap=vpp > 1,
            ep_overlap=ep > 1 and counts == [0] and rng.random() < 0.5,
        )
        if not any(rule.broken(job, layout, NODE.profile) for rule in RULES):
            return job, layout, counts


def legal_layouts(job, layout, counts, trait):
    """`trait` marks the layers before which no stage may start."""
    layers = job.model.layers
    kinds = enumerate(job.model.layer_kinds())
    barred = {n for n, kind in kinds if not kind.indexed or (trait and getattr(kind, trait))}
    for split, count in itertools.product(every_split(layers, layout.pp * layout.vpp), counts):
        if None in counts and (count or 0) >= max(split):
            continue  # It is the same as recomputing all.
        keys = {"recompute": "none" if count == 0 else "full", "recompute_layers": count or None}
        each = layout.model_copy(update=keys | {"stage_layers": split})
        broken = {rule.name for rule in SPLIT_RULES if rule.broken(job, each, NODE.profile)}
        is_parted = bool((barred - {0}) & set(itertools.accumulate(split)))
        assert is_parted == ("stages-start-where-they-may" in broken)
        if not broken:
            yield each


def pins_of(layout, counts):
    pins = {key: value for key, value in layout if key not in {*OPEN_KEYS, "recompute_modules"}}
    if len(counts) > 1:
        return pins | {"recompute": ["none", "full"]}
    return pins | ({"recompute_layers": counts} if counts[0] else {"recompute": "none"})


def tight_cluster(rng, cost, ranked):
    """GPUs too small for some of these layouts, and most often for the first."""
    footprints = {each.recompute: each for each in ranked}
    footprints = {kind: cost.footprint(each) for kind, each in footprints.items()}
    peaks = [
        max(map(sum, footprints[each.recompute].ranks(cost.blocks(each).chunks(each))))
        for each in ranked
    ]
    below = sorted({peak for peak in peaks if peak < peaks[0]}) if rng.random() < 0.85 else []
    return with_room(NODE, rng.choice(below or sorted(peaks)[: len(peaks) // 2 + 1]))


def check(seed, sizes, any_kind=False):
    """Holds `solve` to brute force. Returns what kind of case it was and how it ended, or nothing
    if no split is legal."""
    rng = random.Random(seed)
    job, layout, counts = draw(rng, sizes, any_kind)
    kinds = job.model.layer_kinds()
    unlike = [name for name in ("routed", "windowed") if len({getattr(k, name) for k in kinds}) > 1]
    trait = rng.choice(unlike) if unlike and not any_kind and rng.random() < 0.5 else None
    objective = "exposed-comm" if rng.random() < 0.15 else "step-time"
    network = Network(NODE)
    routes = JobTraffic(job.model, layout, network).routes(np.array(network.usable))
    options = {"gpus": layout.gpus, "layout": pins_of(layout, counts), "top": 1, "headroom": 0}

    with no_stage_starts_at(trait):
        cost = cost_of(job, NODE)

        def price_s(each):
            workload = cost.workload(each)
            return (workload.step_s if objective == "step-time" else workload.exposed_s)(routes)

        priced = [(price_s(each), each) for each in legal_layouts(job, layout, counts, trait)]
        if not priced:
            with pytest.raises(placer.NoPlanError):
                placer.solve(job, NODE, **options)
            return {}
        priced.sort(key=lambda pair: pair[0])
        cluster = tight_cluster(rng, cost, [each for _, each in priced])
        fits = cost_of(job, cluster).fits
        best_s, best = next(pair for pair in priced if fits(pair[1]))
        plan = placer.solve(job, cluster, objective=objective, **options)
        found_s, solver = price_s(plan.layout), plan.solver
        case = f"seed {seed}: {objective} of {plan.layout} against {best}"
        assert fits(plan.layout), case
        assert not any(rule.broken(job, plan.layout, cluster.profile) for rule in RULES), case

    stated_s = plan.estimate.step_s if objective == "step-time" else plan.estimate.exposed_comm_s
    assert stated_s == pytest.approx(found_s), case
    assert solver.bound_s <= best_s * (1 + ROUNDING), case
    assert found_s >= best_s * (1 - ROUNDING), case
    if solver.status == "optimal":
        assert found_s == pytest.approx(best_s, rel=ROUNDING), case
    return {
        "cases": True,
        "proved": solver.status == "optimal",
        "found": found_s <= best_s * (1 + ROUNDING),
        "some do not fit": not all(fits(each) for _, each in priced),
        "the quickest does not fit": best_s > priced[0][0] * (1 + ROUNDING),
        "interleaved": layout.vpp > 1,
        "unlike layers": len(set(kinds)) > 1,
        "prediction layers or images": bool(job.model.mtp_layers or job.training.vision),
        "barred cuts": bool(trait),
        "partly recomputed": 0 < (best.recompute_layers or 0) < max(best.stage_layers),
    }


@pytest.mark.parametrize("batch", range(BATCHES))
def test_no_split_that_fits_beats_the_bound(batch):
    seen = Counter()
    for seed in range(batch * SEEDS, (batch + 1) * SEEDS):
        seen.update({name: int(is_so) for name, is_so in check(seed, range(MOST_LAYOUTS)).items()})
    print(dict(seen))
    least_shares = {
        "cases": 0.95,
        "proved": 0.9,
        "some do not fit": 0.9,
        "the quickest does not fit": 0.33,
        "interleaved": 0.15,
        "unlike layers": 0.3,
        "barred cuts": 0.1,
        "partly recomputed": 0.1,
    }
    assert {name: seen[name] for name, s in least_shares.items() if seen[name] < s * SEEDS} == {}


@pytest.mark.parametrize("batch", range(BATCHES // 2))
def test_nor_does_any_whatever_the_blocks_and_the_way_of_training(batch):
    seen = Counter()
    for seed in range(batch * SEEDS, (batch + 1) * SEEDS):
        found = check(seed, range(MOST_LAYOUTS), any_kind=True)
        seen.update({name: int(is_so) for name, is_so in found.items()})
    print(dict(seen))
    least_shares = {"proved": 0.8, "unlike layers": 0.6, "prediction layers or images": 0.3}
    assert {name: seen[name] for name, s in least_shares.items() if seen[name] < s * SEEDS} == {}


@pytest.mark.parametrize("seed", range(2 * BATCHES))
def test_nor_does_any_of_thousands(seed):
    tried = (check(each, range(1000, MOST_IN_A_LARGE_CASE)) for each in itertools.count(seed * 100))
    ended = next(filter(None, tried))
    print(ended)
    assert ended["some do not fit"]


def leaves(sizes, busy):
    """H100 nodes at 100 Gb/s, under leaves of these sizes."""
    names = [f"n{number:03}" for number in range(sum(sizes))]
    spans = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    switches = [{"name": f"l{n}", "nodes": names[a:b]} for n, (a, b) in enumerate(spans)]
    spine = {"name": "sp", "switches": [each["name"] for each in switches]}
    switches = [each | {"oversubscription": 1} for each in switches]
    return {
        "profile": "hgx-h100",
        "nodes": names,
        "exclude": [names[number] for number in busy],
        "fabric": {"nic_speed": "100 Gb/s", "switches": [*switches, spine]},
    }


def assert_not_beaten(plan, rival):
    assert plan.solver.bound_s <= rival.estimate.step_s * (1 + ROUNDING)
    assert plan.estimate.step_s <= rival.estimate.step_s * (1 + ROUNDING)


def test_a_split_with_two_light_ends_does_not_beat_the_plan_for_llama_70b():
    busy = [6, 11, 12, 13, 21, 30, 37, 40, 47, 48, 51, 52, 55, 57, 63, 64, 67, 73, 83, 86, 87]
    busy += [89, 91, 95, 98, 102, 103, 104, 106, 111, 112, 113, 115, 117, 120, 121, 126, 127]
    cluster = leaves([20, 12, 16, 16, 16, 16, 16, 12, 16], [*busy, 134, 135, 139])
    job = {"model": "llama3-70b", "training": {"seq_len": 8192, "global_batch": 512}}
    rival = placer.solve(job, cluster, layout={"stage_layers": [5, *[7] * 10, 5]}, top=1)
    assert_not_beaten(placer.solve(job, cluster, top=1), rival)


def test_the_allgather_dispatcher_does_not_beat_the_plan_for_qwen3():
    cluster = leaves([8, 3], busy=[8])
    job = {"model": "qwen3-30b-a3b", "training": {"seq_len": 8192, "global_batch": 64}}
    rival = placer.solve(job, cluster, layout={"dispatcher": "allgather"}, top=1)
    assert_not_beaten(placer.solve(job, cluster, top=1), rival)
