"""Each older release of Megatron takes the plans that are made for it, and refuses what we do.

The wheels of 0.15 and 0.16 lack the parser, and those of 0.17 and 0.18 the scripts that make a
model. MEGATRON_CHECKOUTS names a folder of checkouts, such as `0.15.3/`, to use in their place.
"""

import functools
import os
import re
from pathlib import Path

import pytest

import placer
from placer.importers.files.job import load_job
from placer.spec.job import RELEASES
from placer.spec.layout import Layout
from placer.trainers.megatron.flags import TE_LOSS_REFUSED, megatron_caveats
from placer.trainers.megatron.releases import has
from tests.conformance.real_megatron import (
    ask_megatron,
    config_fields,
    planned_choices,
    planned_stages,
)
from tests.conformance.test_megatron_examples import solved_examples
from tests.conformance.test_megatron_imports import trial_of as imported_trial
from tests.conformance.test_megatron_plans import DTYPES, is_torch_dtype, rank_shares
from tests.helpers.hugging_face import RELEASED, SMALL
from tests.helpers.new_families import NEW
from tests.helpers.new_in_release import CASES, DENSE, around, trial_of
from tests.helpers.random_layouts import Trial, cluster_of
from tests.helpers.random_plans import launches, plans_for
from tools.megatron_check.install import WHEELS

ROUNDS = int(os.environ.get("PLACER_FUZZ", "1"))
UNSEEN = {
    "experts under FSDP": "it fails in the FSDP wrapper",
    "ep_overlap under FSDP": "it fails in the forward pass",
    "gated attention with tp above the KV heads": "it fails in the forward pass",
    "full recompute in a hybrid": "the flag is ignored",
    "stages in a pattern": "no flag says it",
    "stages in a pattern, uneven": "no flag says it",
    "HybridEP": "no flag says it",
}
KEPT_OTHERWISE = (
    *("vocab_size", "seq_length", "recompute_modules", "no_rope_freq", "cuda_graph_scope"),
    *("use_te_rng_tracker", "experimental_attention_variant"),
)
"""Fields that Megatron-LM keeps in another form, or reads from its arguments."""
NEEDS_A_MODEL = {"cp in a delta net", "MLA in a hybrid"}


def options_for(release):
    folder = os.environ.get("MEGATRON_CHECKOUTS")
    if checkouts := folder and sorted(Path(folder).glob(f"{release}.*")):
        return ["--source", str(checkouts[-1].resolve())]
    if release not in WHEELS:
        pytest.skip(f"the wheel of {release} has no parser; set MEGATRON_CHECKOUTS")
    return ["--release", release]


@functools.cache
def imported():
    """Models with the details that random ones lack."""
    return [imported_trial(keys) for keys, *_ in (SMALL | RELEASED | NEW).values()]


def moved_to(release, trial):
    return trial._replace(job=trial.job.model_copy(update={"megatron_release": release}))


def examples_for(release):
    """Each example's layout where the release takes it, or else the release's own best."""
    for plan in solved_examples():
        trial = moved_to(release, Trial(plan.job, plan.layout, plan.cluster))
        if launches(trial) and trial.broken():
            trial = trial._replace(layout=placer.solve(trial.job, plan.cluster, top=1).layout)
        if launches(trial):
            yield trial


def imported_for(release):
    trials = (moved_to(release, trial) for trial in imported())
    return [trial for trial in trials if launches(trial) and not trial.broken()]


def plain(sharp=False, **training):
    job = load_job({"model": DENSE, "training": {"seq_len": 512, "global_batch": 2} | training})
    return Trial(job, Layout(dp=2, stage_layers=[4]), cluster_of("hgx-h100", sharp))


@functools.cache
def checked(release):
    """Trials with their answers: those that must run, and the cases by name."""
    options, is_newest = options_for(release), release == RELEASES[-1]
    plans = [] if is_newest else plans_for(release, 12 * ROUNDS, ROUNDS)
    examples, models = (
        ([], []) if is_newest else (list(examples_for(release)), imported_for(release))
    )
    cases = {name: trial_of(name, release) for name in CASES if release in around(name)}
    cases |= {"te": plain(cross_entropy="te"), "SHARP": plain(sharp=True)}
    trials, legal = [*plans, *examples, *models, *cases.values()], len(plans + examples + models)
    # Real models are large, and have no block that the random ones lack.
    each = [{"all_stages": True}] * len(plans) + [{"until": "batch"}] * len(examples + models)
    answered = list(zip(trials, ask_megatron(trials, options=options, each=each), strict=True))
    print(f"{release}: {len(plans)} random plans, {len(examples)} examples, {len(models)} imported")
    return answered[:legal], dict(zip(cases, answered[legal:], strict=True))


@pytest.fixture(params=RELEASES[:-1])
def plans(request):
    return checked(request.param)[0]


def test_the_release_accepts_every_plan_for_it(plans):
    assert len(plans) >= 20
    assert [(answer["error"], trial[:2]) for trial, answer in plans if not answer["accepted"]] == []


def test_the_release_runs_the_layout_that_was_priced(plans):
    for (job, layout, _), answer in plans:
        planned = planned_choices(job, layout)
        assert {key: answer["resolved"][key] for key in planned} == planned
        assert answer["stages"] in (None, planned_stages(layout, job.model))


def test_the_release_builds_the_parameters_that_were_priced(plans):
    built = [(trial, answer["params"]) for trial, answer in plans if answer["params"]]
    if not built:
        pytest.skip("this wheel cannot make a model; set MEGATRON_CHECKOUTS")
    for trial, ranks in built:
        model = trial.job.model
        # Before 0.19, MLA has no norm in front of a full-rank query projection.
        lacks_norm = model.mla and not model.mla.q_lora_rank and trial.job.megatron_release < "0.19"
        lacks_norm = lacks_norm or "norms on queries" in "".join(megatron_caveats(trial.job))
        slack = 2 * model.hidden * (model.layers + model.mtp_layers) if lacks_norm else 0
        if model.mtp_layers and trial.job.megatron_release == "0.15":
            slack += 2 * model.hidden  # It keeps the final norm with the loss.
        for rank, (dense, expert) in zip(ranks, rank_shares(*trial), strict=True):
            assert abs(rank["dense"] - dense) <= slack, trial[:2]
            assert rank["expert"] == expert
            if rank["buckets"] is not None:
                held = sum(rank["buckets"]) + sum(rank["expert_buckets"])
                assert held == pytest.approx(rank["total"], rel=0.02, abs=20_000), trial[:2]


def test_the_releases_configs_hold_what_the_plan_means(plans):
    """A default that differs, or a flag that is dropped, shows here."""
    differences = []
    for trial, answer in plans:
        if re.search("no flag for|flags do not give", "".join(megatron_caveats(trial.job))):
            continue
        # Muon's sharding is moved to a field of its own.
        is_muon = trial.job.training.optimizer == "muon"
        apart = KEPT_OTHERWISE + ("distributed_optimizer",) * is_muon
        theirs = answer["fields"]
        ours = {
            path: DTYPES.get(value, value) if is_torch_dtype(path) else value
            for path, value in config_fields(*trial).items()
            if path in theirs and not path.endswith(apart)
        }
        assert len(ours) > 50
        differences += [(p, ours[p], theirs[p]) for p in ours if ours[p] != theirs[p]]
    assert differences == []


@pytest.mark.parametrize("name", CASES)
def test_what_a_release_brought_runs_on_it(name):
    _, answer = checked(around(name)[1])[1][name]
    assert answer["accepted"], answer["error"]


@pytest.mark.parametrize("name", sorted(CASES.keys() - UNSEEN.keys()))
def test_the_release_before_stops_on_it(name):
    _, answer = checked(around(name)[0])[1][name]
    if name in NEEDS_A_MODEL and answer["accepted"] and not answer["params"]:
        pytest.skip("this wheel cannot make a model; set MEGATRON_CHECKOUTS")
    # A crash, unlike a refusal, leaves the checker undecided.
    assert answer["accepted"] is False or "cp_comm_type" in answer["error"]


@pytest.mark.parametrize("release", RELEASES)
def test_the_te_loss_and_sharp_stop_just_the_releases_that_we_name(release):
    cases = checked(release)[1]
    assert cases["te"][1]["accepted"] == (release not in TE_LOSS_REFUSED)
    assert cases["SHARP"][1]["accepted"] == has(release, "SHARP")


def test_the_te_loss_is_taken_by_the_patch_before():
    options = ["--release", "0.18.0", "--until", "arguments"]
    assert "0.18.0" not in TE_LOSS_REFUSED
    assert ask_megatron([plain(cross_entropy="te")], options=options)[0]["accepted"]
