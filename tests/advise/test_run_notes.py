"""What a run's notes mean."""

import pytest

from placer.advise.cases import job_of, layout_of
from placer.advise.run_notes import with_noted_settings
from placer.importers.files.runs import Run, read_runs
from tests.helpers.paths import ROOT

SHAPE = {"layers": 80, "hidden": 8192, "ffn_hidden": 28672, "heads": 64, "vocab": 128256}
EXPERTS = {"experts": 8, "top_k": 2, "ep": 8, "pp": 4}


def settings(notes, **columns):
    run = Run(
        id="a", gpu="h100", gpus=64, seq_len=8192, global_batch=128, notes=notes, **SHAPE, **columns
    )
    run = with_noted_settings(run)
    job = job_of(run)
    return job.training, layout_of(run, job)


@pytest.mark.parametrize(
    "notes",
    [
        "recompute 5 layers",
        "recompute_num_layers=5",
        "1524 tokens/s/GPU; recipe recomputes the first 5 transformer layers",
        "5 of 80 layers fully recomputed; cuda graphs",
        "recompute block 5, offloads 20 layers",
    ],
)
def test_a_count_of_recomputed_layers_is_read_however_it_is_worded(notes):
    _, layout = settings(notes, recompute="full")
    assert (layout.recompute, layout.recompute_layers) == ("full", 5)


@pytest.mark.parametrize(
    ("notes", "modules"),
    [
        ("Recompute MLP", ("mlp",)),
        ("recompute layernorm,mlp", ("layernorm", "mlp")),
        ("recompute core_attn in all 80 layers", ("core_attn",)),
        ("recipe offloads activations of 20 layers to CPU", ("core_attn",)),
    ],
)
def test_named_modules_stay_selective(notes, modules):
    _, layout = settings(notes, recompute="selective")
    assert (layout.recompute, layout.recompute_modules) == ("selective", modules)


def test_a_denied_setting_stays_off():
    training, layout = settings("no token dropping; cuda graphs off; non-interleaved", **EXPERTS)
    assert (training.capacity_factor, training.cuda_graphs, layout.vpp) == (None, False, 1)


def test_the_experts_all_to_all_is_not_taken_for_context_parallelisms():
    _, layout = settings("EP a2a overlap", cp=2, **EXPERTS)
    assert (layout.ep_overlap, layout.cp_comm) == (True, "p2p")


def test_a_column_wins_over_the_text():
    notes = "deepep; cuda graphs; capacity factor 2; recompute 5 layers"
    columns = {"dispatcher": "allgather", "cuda_graphs": False, "routing": "real"}
    columns |= {"recompute": "selective", "recompute_modules": ["mlp"]}
    columns |= {"framework": "nemo-24.05", "software_date": "2025-02"}
    training, layout = settings(notes, **EXPERTS, **columns)
    assert (layout.dispatcher, layout.recompute_modules) == ("allgather", ("mlp",))
    assert (training.cuda_graphs, training.capacity_factor) == (False, None)
    assert training.software_year == 2025.125  # the middle of February


def test_the_embedding_and_the_loss_can_take_a_layers_place():
    # 82 slots over 4 stages are 20, 20, 21 and 21.
    _, layout = settings("embedding and loss each take one layer slot", pp=4)
    assert layout.stage_layers == [19, 20, 21, 20]


@pytest.mark.parametrize("table", ["runs.csv", "more_runs.csv"])
def test_the_published_tables_have_every_setting_in_a_column(table):
    runs = read_runs(ROOT / "measured" / table)
    assert [run.id for run in runs if with_noted_settings(run) != run] == []


@pytest.mark.parametrize(
    ("framework", "notes", "whole"),
    [
        ("bridge-26.06", "hybridep; all-to-all overlapped; cuda graphs", True),
        ("bridge-26.04", "hybridep; all-to-all overlapped; cuda graphs", False),
        ("bridge-26.06", "hybridep; cuda graphs", False),
        ("Megatron-LM", "CUDA graphs full_iteration", True),
    ],
)
def test_a_graph_of_the_iteration_is_noted_or_follows_from_bridges_release(framework, notes, whole):
    training, _ = settings(notes, framework=framework, precision="mxfp8", **EXPERTS)
    assert (training.cuda_graphs, training.iteration_graph) == (True, whole)


@pytest.mark.parametrize(("date", "recipe"), [("2024-12", "delayed"), ("2025-09", "tensorwise")])
def test_a_blank_fp8_recipe_is_that_of_its_time(date, recipe):
    assert settings("", software_date=date, precision="fp8")[0].fp8_recipe == recipe
