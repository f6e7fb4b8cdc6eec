"""The shipped constants against the published runs. A change that does worse fails here."""

import csv
import statistics

import pytest

import placer
from placer.advise.accuracy import Predicted, accuracy, score
from placer.importers.files.runs import Run, read_runs
from placer.spec.estimate import Estimate
from tests.helpers.commands import run
from tests.helpers.paths import ROOT

RUNS = ROOT / "measured/runs.csv"
CHECK_ONLY = ROOT.parent / "shared/measured/check_only.csv"


@pytest.fixture(scope="module")
def rows():
    with RUNS.open(newline="") as file:
        return {row["id"]: row for row in csv.DictReader(file)}


def table(tmp_path, *rows):
    path = tmp_path / "runs.csv"
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def test_accuracy_on_the_published_runs_is_no_worse_than_it_was():
    summary = accuracy(RUNS).summary
    core = summary.core
    assert (summary.rows, summary.refused) == (915, 0)
    assert core.dense_since_2024.median < 0.025
    assert core.dense_since_2024.p90 < 0.08
    assert core.dense_before_2024.median < 0.095
    assert core.moe.median < 0.06
    assert core.moe.p90 < 0.17
    assert core.sweep_regret.mean < 0.012
    assert core.allocated_memory.median < 0.005
    assert core.allocated_memory.worst < 0.01
    assert core.ran_called_fits.right == 1
    assert core.oom_called_so.right >= 0.5


def test_megatrons_recorded_peaks_are_predicted_on_the_rank_that_logged_them():
    table = ROOT / "measured/more_runs.csv"
    real, toys = [], []
    for given, told in zip(read_runs(table), accuracy(table).runs, strict=True):
        assert len(told.stage_memory_gib) == given.pp
        if given.peak_mem_gib:
            peak_gib = told.stage_memory_gib[0 if given.mem_rank == "first" else -1]
            assert told.memory_error == pytest.approx(peak_gib / given.peak_mem_gib - 1)
            (real if given.hidden > 1024 else toys).append(told.memory_error)
    assert (len(real), len(toys)) == (16, 176)
    # The highest has HybridEP's buffers, which PyTorch's peak does not show.
    assert min(real) > -0.03 and max(real) < 0.045
    assert statistics.median(map(abs, toys)) < 0.02


@pytest.mark.skipif(not CHECK_ONLY.exists(), reason="its licence keeps it out of the repository")
def test_sweeps_that_were_never_fitted_are_ranked_and_judged_well():
    core = accuracy(CHECK_ONLY).summary.core
    assert core.sweep_regret.worst < 0.07
    assert core.oom_called_so.right > 0.85
    assert core.ran_called_fits.right > 0.85


def test_names_and_measurements_do_not_enter_a_prediction(tmp_path, rows):
    sample = list(rows.values())[::23]
    unknown = ("source", "sweep", "model", "grade", "step_s", "oom", "peak_mem_gib", "mem_kind")
    blanked = [row | dict.fromkeys(unknown, "") | {"id": "x"} for row in sample]
    named, blind = (accuracy(table(tmp_path, *each)).runs for each in (sample, blanked))
    assert [(p.step_s, p.peak_memory_gib) for p in named] == [
        (p.step_s, p.peak_memory_gib) for p in blind
    ]


def test_a_row_is_priced_exactly_as_evaluate_prices_it(tmp_path, rows):
    undated = dict.fromkeys(("framework", "year", "software_date"), "")
    (predicted,) = accuracy(table(tmp_path, rows["dgxc-025"] | undated)).runs
    training = {"seq_len": 8192, "global_batch": 2048, "grad_dtype": "bf16", "cross_entropy": "te"}
    plan = placer.evaluate(
        {"model": "llama3-70b", "training": training},
        {"profile": "hgx-h100", "nodes": 128},
        {"tp": 4, "pp": 4, "vpp": 5, "cp": 2},
    )
    assert predicted.step_s == plan.estimate.step_s
    assert predicted.peak_memory_gib == plan.estimate.peak_memory_gib


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"dp": "3"}, "x dp 3 = 96, but gpus is 64"),
        ({"layers": "many"}, "layers"),
        ({"gpu": "tpu"}, "no profile is known for tpu"),
        ({"ep": "4"}, "ep 4 does not divide"),
        ({"stage_layers": "40 39"}, "stage_layers has 79 layers in 2 chunks"),
        ({"dispatcher": "fast"}, "dispatcher"),
        ({"kv_heads": "7"}, "kv_heads"),
        ({"gpu": "a100-80gb", "precision": "fp8"}, "cannot run fp8"),
        ({"gpu": "h100", "precision": "nvfp4"}, "cannot run nvfp4"),
    ],
)
def test_a_row_that_contradicts_itself_gets_an_error_and_the_rest_go_on(
    capsys, tmp_path, rows, change, said
):
    good = rows["dgxc-021"] | {"framework": "my own trainer", "notes": "a new trick"}
    ran = run(capsys, "accuracy", table(tmp_path, good | change, good), "--json")
    bad, fine = ran.json()["runs"]
    assert ran.status == 0
    assert "runs.csv:2: " in bad["error"]
    assert said in bad["error"]
    assert "error" not in fine
    assert fine["step_s"] == pytest.approx(14.72, rel=0.1)


def test_the_report_shows_each_run_beside_its_measurement(capsys, tmp_path, rows):
    ran = run(capsys, "accuracy", table(tmp_path, rows["dgxc-021"], rows["simumax-001"]))
    assert "2 runs predicted" in ran.out
    assert "14.7 s" in ran.out
    assert "peak allocated memory" in ran.out


def test_a_sweeps_regret_is_the_real_loss_of_its_predicted_best():
    def row(predicted_s, measured_s):
        run = Run.model_construct(sweep="s", gpus=8, step_s=measured_s)
        return Predicted(run, Estimate.model_construct(step_s=predicted_s, fits=True))

    assert score([row(9, 11), row(10, 10), row(20, 15)]).sweep_regret.worst == pytest.approx(0.1)
