"""A type or a key that no family knows is read with a note, or refused by name."""

import pytest

from placer.cost.blocks.stack import count_parameters
from placer.errors import InputError
from placer.importers.huggingface.model import import_model
from tests.helpers.hugging_face import SMALL, config, experts
from tests.helpers.new_families import NEW

HARMLESS = {
    "architectures": ["AcmeForCausalLM"],
    "attention_dropout": 0.1,
    "bos_token_id": 1,
    "initializer_range": 0.02,
    "max_position_embeddings": 4096,
    "mlp_bias": False,
    "sliding_window": None,
    "torch_dtype": "bfloat16",
    "use_cache": False,
    "use_mla": False,
}
BLOCK_KEYS = {
    "ssm_state_size": 128,
    "time_step_rank": 8,
    "linear_num_value_heads": 32,
    "index_n_heads": 64,
    "kv_lora_rank": 512,
    "moe_latent_size": 256,
    "hc_mult": 4,
    "attn_output_gate": True,
    "compress_ratios": [4] * 6,
    "layer_types": ["conv"] * 6,
    "layers_block_type": ["mamba"] * 6,
    "moe_num_experts": 64,
}
QK_NORM = {"use_qk_norm": True, "head_dim": 128}
GLM = {"num_key_value_heads": 8, "first_k_dense_replace": 1, "n_shared_experts": 1}


@pytest.mark.parametrize(
    ("keys", "count"),
    [
        (config("acme", **HARMLESS), SMALL["llama"][1]),
        (config("acme", attention_bias=True, mlp_bias=True), SMALL["llama, all biases"][1]),
        (config("acme", qkv_bias=True), SMALL["qwen2"][1]),
        (config("acme", **QK_NORM), SMALL["qwen3"][1]),
        (config("acme", **experts(), **GLM), SMALL["glm4_moe"][1]),
        (
            NEW["minimax_m2"][0]
            | QK_NORM
            | {"model_type": "acme", "num_key_value_heads": 8, "qk_norm_type": "per_layer"},
            NEW["minimax_m2"][1],
        ),
        ({"model_type": "acme_vl", "text_config": config("acme")}, SMALL["llama"][1]),
        # Less the gates, or the output layer.
        (config("acme", hidden_act="relu2"), SMALL["llama"][1] - 6 * 512 * 1024),
        (config("acme", transformers_version="4.40.0"), SMALL["llama"][1] - 1001 * 512),
    ],
)
def test_an_ordinary_decoder_is_read_with_a_note(keys, count):
    model, notes = import_model(keys)
    assert count_parameters(model) == count
    assert any("ordinary decoder" in note for note in notes)


def test_an_unknown_types_window_is_read():
    assert import_model(config("acme", sliding_window=64)).model.sliding_window.tokens == 64
    unused = config("acme", sliding_window=64, use_sliding_window=False)
    assert import_model(unused).model.sliding_window is None


def test_a_known_text_model_is_read_inside_an_unknown_one():
    keys = {"model_type": "acme", "text_config": config("mistral"), "vision_config": {"depth": 2}}
    model, notes = import_model(keys)
    assert model == import_model(config("mistral")).model and "Only the text model" in notes[0]
    with pytest.raises(InputError, match="perceiver_layers: placer does not know"):
        import_model(keys | {"perceiver_layers": 2})


@pytest.mark.parametrize("model_type", ["acme", "llama", "qwen3"])
@pytest.mark.parametrize("key", BLOCK_KEYS)
def test_a_key_of_another_block_is_refused_whatever_the_type(model_type, key):
    with pytest.raises(InputError, match=f"^{key}: "):
        import_model(config(model_type, **{key: BLOCK_KEYS[key]}))


@pytest.mark.parametrize(
    "keys",
    [{"loops": 4}, {"gated_mlp": False}, {"zero_expert_num": 8}, {"num_experts_per_tok": 2}],
    ids=str,
)
def test_an_unknown_type_is_refused_by_any_key_that_may_matter(keys):
    with pytest.raises(InputError, match=f"^{next(iter(keys))}: "):
        import_model(config("acme", **keys))


def test_a_known_type_notes_the_keys_that_it_does_not_read():
    model, notes = import_model(config("llama", **HARMLESS | {"loops": 4, "sliding_window": 8}))
    assert model == import_model(config("llama")).model
    assert len(notes) == 1 and notes[0].endswith("are not read: sliding_window, loops.")


def test_experts_that_a_family_lacks_are_refused():
    with pytest.raises(InputError, match="n_shared_experts: a mixtral model has no such experts"):
        import_model(SMALL["mixtral"][0] | {"n_shared_experts": 2})
