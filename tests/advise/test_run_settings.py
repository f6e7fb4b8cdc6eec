"""What a run's notes mean."""

import pytest

from placer.advise.run_settings import job_of, layout_of
from placer.importers.files.runs import Run

SHAPE = {"layers": 80, "hidden": 8192, "ffn_hidden": 28672, "heads": 64, "vocab": 128256}
EXPERTS = {"experts": 8, "top_k": 2, "ep": 8, "pp": 4}


def settings(notes, **columns):
    run = Run(
        id="a", gpu="h100", gpus=64, seq_len=8192, global_batch=128, notes=notes, **SHAPE, **columns
    )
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
