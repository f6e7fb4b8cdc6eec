"""Worked figures for recurrent, sparse and vision blocks, and for latent experts."""

import pytest

import placer
from placer.cost.blocks.stack import flops_per_token
from placer.importers.files.job import load_job
from tests.cost.priced import priced, traffic

PLAIN = {"layers": 4, "hidden": 2048, "ffn_hidden": 4096, "heads": 16, "vocab": 8192}
MAMBA = PLAIN | {"mixers": "M", "mamba": {"heads": 64, "groups": 4}}
DELTA = PLAIN | {"mixers": "G", "delta_net": {"key_heads": 16, "value_heads": 32}}
MLA = {"q_lora_rank": 1536, "kv_lora_rank": 512, "qk_nope_dim": 128, "qk_rope_dim": 64}
LATENT = PLAIN | {"mla": MLA | {"v_head_dim": 128}}
INDEXER = {"heads": 64, "head_dim": 128, "top_k": 2048}
SHARED_PICKS = LATENT | {"layers": 10, "indexer": INDEXER | {"every": 4, "offset": 3}}
ENCODER = {"layers": 27, "hidden": 1152, "ffn_hidden": 4304, "heads": 16}
SEES = PLAIN | {"vision": ENCODER}
IMAGES = {"images": 2, "patches": 1024}


def flops(model, seq_len=8192, **training):
    job = load_job({"model": model, "training": {"seq_len": seq_len, "global_batch": 1} | training})
    return flops_per_token(job.model, job.training)


@pytest.mark.parametrize("model", [MAMBA, DELTA])
def test_a_token_costs_a_recurrent_mixer_the_same_at_any_length(model):
    assert flops(model, 131_072) == flops(model, 1024)


@pytest.mark.parametrize(
    ("model", "cp", "widths"),
    [
        (MAMBA, 2, (2 * 4096 + 2 * 4 * 128 + 64) + 4096),
        # Eight ranks share four groups, so each group is sent twice.
        (MAMBA, 8, (2 * 4096 + 2 * 8 * 128 + 64) + 4096),
        (DELTA, 2, (2 * 2048 + 2 * 4096 + 2 * 32) + 4096),
    ],
)
def test_cp_swaps_the_projection_and_the_result_each_way(model, cp, widths):
    group = traffic(priced(model, nodes=1, cp=cp), "cp")
    microbatches, leaving = 128 / (8 // cp), (cp - 1) / cp
    assert group.collective == "all_to_all"
    assert group.wire_bytes == pytest.approx(
        microbatches * 4 * 2 * 2 * 8192 / cp * widths * leaving
    )


@pytest.mark.parametrize(
    ("model", "layout", "message"),
    [
        (MAMBA, {"tp": 8}, "does not divide the 4 Mamba groups"),
        (MAMBA, {"tp": 4, "cp": 32}, "cannot deal out the 16 Mamba heads"),
        (DELTA, {"tp": 8, "cp": 4}, "16 key heads"),
        (SHARED_PICKS, {"cp": 2, "cp_comm": "p2p"}, "needs cp_comm allgather"),
        (SHARED_PICKS, {"pp": 2, "stage_layers": [5, 5]}, "cuts after layer 5"),
    ],
)
def test_heads_cap_the_degrees_and_shared_picks_the_cuts(model, layout, message):
    with pytest.raises(placer.NoPlanError, match=message):
        priced(model, nodes=16, **layout)


def test_an_even_split_moves_to_a_layer_that_picks_its_own_keys():
    # Layers 1, 2, 3 and 7 have indexers.
    assert priced(SHARED_PICKS, pp=2).layout.stage_layers == [2, 8]


def test_sparse_attention_grows_with_the_length_only_by_its_scoring():
    sparse, pair = LATENT | {"indexer": INDEXER}, 2 * 16 * (2 * 512 + 64)
    picked = [2048 - 2048**2 / (2 * length) for length in (65_536, 131_072)]
    more = 64 * 128 * 65_536 + 3 * pair * (picked[1] - picked[0])
    assert flops(sparse, 131_072) - flops(sparse, 65_536) == pytest.approx(4 * more)


def test_cp_gathers_the_latent_keys_and_the_indexers():
    group = traffic(priced(LATENT | {"indexer": INDEXER}, nodes=1, cp=2), "cp")
    assert (group.collective, group.message_bytes) == ("all_gather", 2 * 8192 * (512 + 64 + 128))


def test_chunked_attention_sees_half_a_chunk_on_average():
    chunked = PLAIN | {"chunked_attention": {"tokens": 1024}}
    assert flops(chunked, 8192) == flops(PLAIN, 1024)


def test_heavily_compressed_attention_adds_one_key_for_each_256_tokens():
    sizes = {"q_lora_rank": 512, "output_groups": 4, "output_rank": 512, "window": 1}
    model = PLAIN | {"mixers": "H", "head_dim": 512, "compressed_attention": sizes}
    more = flops(model, 2 * 65_536) - flops(model, 65_536)
    assert more == pytest.approx(4 * 3 * 4 * 16 * 512 * 65_536 / 256, rel=1e-6)


def test_latent_experts_send_their_own_width():
    moe = {"experts": 16, "top_k": 4, "expert_ffn_hidden": 1024}
    wide, narrow = (
        traffic(priced(PLAIN | {"moe": moe | keys}, nodes=1, ep=8), "ep").wire_bytes
        for keys in ({}, {"latent_hidden": 512})
    )
    assert wide == pytest.approx(narrow * 2048 / 512)


def test_a_pipeline_sends_every_residual_stream():
    sent = traffic(priced(PLAIN | {"residual_streams": 4}, pp=2), "pp").message_bytes
    assert sent == 4 * 2 * 8192 * 2048


def test_the_encoder_weighs_on_the_first_stage_alone():
    text, frozen, trained = (
        priced(SEES, pp=2, sharding="none", training=keys).memory
        for keys in ({}, {"vision": IMAGES | {"frozen": True}}, {"vision": IMAGES})
    )
    width, inner, merged = 1152, 4304, 4 * 1152
    layers = 27 * (4 * width**2 + 2 * width * inner + 9 * width + inner)
    encoder_gi = (layers + 1536 * width + merged * (merged + 2048)) / 2**30
    assert text[1] == frozen[1] == trained[1]
    assert frozen[0].weights_gib - text[0].weights_gib == pytest.approx(2 * encoder_gi)
    assert frozen[0].total_gib - text[0].total_gib == pytest.approx(2 * encoder_gi)
    assert trained[0].optimizer_gib - text[0].optimizer_gib == pytest.approx(12 * encoder_gi)
    # Two microbatches wait, and a patch saves about 16 widths and 4 inner widths in a layer.
    saved_gib = 2 * 2048 * 27 * (16 * width + 4 * inner) / 2**30
    assert trained[0].activations_gib - text[0].activations_gib == pytest.approx(saved_gib, 0.02)


def test_a_frozen_encoder_has_a_third_of_the_flops():
    text, frozen, trained = (
        flops(SEES, **keys)
        for keys in ({}, {"vision": IMAGES | {"frozen": True}}, {"vision": IMAGES})
    )
    assert trained - text == pytest.approx(3 * (frozen - text))


def test_prediction_layers_are_recomputed_only_when_every_layer_is():
    def head_gib(**keys):
        with_it, without = (
            priced(PLAIN | {"mtp_layers": n}, pp=2, recompute="full", **keys).memory[1]
            for n in (1, 0)
        )
        return with_it.activations_gib - without.activations_gib

    activation_gib = 2 * 8192 * 2048 / 2**30
    # Its two inputs, and those of its norm and its output layer.
    assert head_gib() == pytest.approx(4 * activation_gib)
    assert head_gib(recompute_layers=2) > 12 * activation_gib
