import pytest

from placer.cost.blocks.stack import count_parameters
from placer.importers.files.presets import load_preset
from placer.spec.model import Model
from placer.trainers.megatron.conventions import padded_vocab

GPT2 = Model(
    layers=12, hidden=768, ffn_hidden=3072, heads=12, vocab=50257, gated_mlp=False,
    tied_embeddings=True, norm="layernorm", position="learned", max_positions=1024,
    linear_bias=True,
)  # fmt: skip


@pytest.mark.parametrize(
    ("preset", "published"),
    [
        ("llama3-8b", 8_030_261_248),
        ("llama3-70b", 70_553_706_496),
        ("llama3-405b", 405_853_388_800),
        ("mixtral-8x7b", 46_702_792_704),
    ],
)
def test_counts_equal_the_published_checkpoints(preset, published):
    assert count_parameters(load_preset(preset)) == published


def test_biases_learned_positions_and_a_tied_odd_vocabulary_are_counted():
    assert count_parameters(GPT2) == 124_439_808


def test_the_vocabulary_is_padded_as_in_the_megatron_paper():
    assert padded_vocab(GPT2, 8) == 51_200
