import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import placer
from placer.advise.trial.candidates import worth_trying
from placer.errors import KeptFileWarning
from tests.helpers.launches import INTERLEAVED, INTERLEAVED_RACKS, sbatch_options
from tests.helpers.nodes import AWKWARD_TEXT
from tests.helpers.trials import MODEL, write_trial


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trial")
    trial = write_trial(folder, default_order=True)
    return folder, trial, [placer.Plan.load(folder / f"candidate-{n}") for n in (1, 2, 3, 4)]


def test_the_first_candidate_is_what_solve_gives_and_all_share_its_nodes(written):
    _, trial, plans = written
    assert plans[0].layout == placer.solve(plans[0].job, INTERLEAVED, nodes=4, top=1).layout
    assert [plan.layout for plan in plans] == [each.layout for each in trial.candidates]
    assert len({repr(plan.layout) for plan in plans}) == 4
    assert {len(plan.hosts) for plan in plans} == {4}
    assert all(plan.estimate.fits for plan in plans)


def test_one_candidate_is_roomy(tmp_path):
    trial = write_trial(tmp_path, model="llama3-70b", nodes=8, candidates=2)
    tight, roomy = (each.peak_memory_gib for each in trial.candidates)
    assert roomy <= 0.8 * 74.2 < tight


def test_a_near_twin_gives_way_to_a_slower_plan_that_is_wrong_in_other_ways():
    one, other = np.random.default_rng(0).normal(1, 0.05, (2, 1000))
    assert worth_trying([one, 1.001 * one, 1.03 * other, 1.5 * other], 2, [0]) == [0, 2]


def test_the_plans_keep_the_users_flags_and_the_runs_lose_all_that_touch_files(written):
    folder, _, plans = written
    for place, plan in enumerate(plans, start=1):
        assert "/precious/run" in plan.megatron_args
        mock = folder / f"candidate-{place}/mock"
        assert not [path.name for path in mock.iterdir() if "precious" in path.read_text()]
        flags = placer.Plan.load(mock).megatron_args
        assert {"--manual-gc", "--mock-data"} <= set(flags)
        assert not {"--train-samples", "--lr-decay-samples", "0.5"} & set(flags)


def test_the_job_has_time_for_every_run_to_hang(written):
    folder, trial, _ = written
    options = dict(
        each.partition("=")[::2] for each in sbatch_options((folder / "trial.sbatch").read_text())
    )
    limits_s = [each.limit_s for each in trial.candidates]
    assert options["--nodes"] == "4"
    assert 60 * int(options["--time"]) > sum(limits_s) + max(limits_s)


def test_the_segment_that_is_asked_for_serves_every_candidate(tmp_path):
    moe = {"experts": 64, "top_k": 2, "expert_ffn_hidden": 4096}
    trial = write_trial(tmp_path, INTERLEAVED_RACKS, MODEL | {"moe": moe}, nodes=8, candidates=6)
    options = sbatch_options((tmp_path / "trial.sbatch").read_text())
    (asked,) = (int(each.partition("=")[2]) for each in options if "--segment" in each)
    plans = (
        placer.Plan.load(tmp_path / f"candidate-{n + 1}") for n in range(len(trial.candidates))
    )
    assert all(asked % plan.placement.segment_nodes == 0 for plan in plans)


def test_the_scripts_pass_shellcheck(written):
    scripts = [written[0] / name for name in ("trial.sbatch", "slurm-order.sh")]
    shellcheck = Path(sys.executable).with_name("shellcheck")
    done = subprocess.run([shellcheck, *scripts], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_a_template_is_not_run_and_pins_may_leave_too_few_candidates(tmp_path):
    launch = {"template": "#!/bin/bash\nrm -r /precious\n", "env": {"NOTE": AWKWARD_TEXT[0]}}
    layout = {
        "tp": 1,
        "cp": 1,
        "pp": 1,
        "micro_batch": 1,
        "sharding": "optimizer",
        "recompute": "none",
    }
    trial = write_trial(tmp_path, launch=launch, layout=layout)
    assert "precious" not in (tmp_path / "candidate-1/mock/launch.sbatch").read_text()
    assert "Only 1 of the 4" in trial.warnings[0] and "launch.template" in trial.warnings[1]


def test_another_trial_sets_old_logs_and_edits_aside_and_the_same_one_changes_nothing(tmp_path):
    write_trial(tmp_path, candidates=1)
    log, script = tmp_path / "candidate-1/train.log", tmp_path / "trial.sbatch"
    log.write_text("old")
    write_trial(tmp_path, candidates=1)
    assert log.read_text() == "old"
    script.write_text("edited")
    with pytest.warns(KeptFileWarning):
        write_trial(tmp_path, candidates=1, nodes=2)
    kept = sorted(path.name for path in tmp_path.rglob("*.kept-*"))
    assert (kept, log.exists()) == (["train.log.kept-1", "trial.sbatch.kept-1"], False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"candidates": 0}, "--candidates must be"),
        ({"candidates": 1000}, "from 1 to 16"),
        ({"steps": 2}, "--steps must be from 4"),
        ({"limit": 1.5}, "--limit must be a whole number"),
        ({"cluster": {"profile": "hgx-h100", "nodes": 4}, "default_order": True}, "nodes' names"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(tmp_path, options, message):
    with pytest.raises(placer.InputError, match=message):
        write_trial(tmp_path, **options)
    assert not list(tmp_path.iterdir())
