import pytest

from placer.cost.blocks.stack import count_parameters, count_vision_parameters
from placer.errors import InputError
from placer.importers.files.job import load_job
from placer.importers.files.presets import load_preset, preset_names
from tests.helpers.hugging_face import CONFIGS
from tests.helpers.paths import needs_samples

# The sum over the tensors of each model as Hugging Face transformers builds it.
PUBLISHED = {
    "deepseek-v3": 671_026_404_352,
    "llama3-405b": 405_853_388_800,
    "llama3-70b": 70_553_706_496,
    "llama3-8b": 8_030_261_248,
    "mixtral-8x22b": 140_620_634_112,
    "mixtral-8x7b": 46_702_792_704,
    "nemotron-3-nano-30b-a3b": 31_577_937_344,
    "nemotron-h-56b": 56_324_350_464,
    "qwen3-235b-a22b": 235_093_634_560,
    "qwen3-30b-a3b": 30_532_122_624,
    "qwen3-32b": 32_762_123_264,
    "qwen3-next-80b-a3b": 79_674_391_296,
    "qwen3-vl-30b-a3b": 30_532_122_624,
    "qwen3-vl-8b": 8_190_735_360,
}


def test_every_preset_has_its_published_parameter_count():
    assert {name: count_parameters(load_preset(name)) for name in preset_names()} == PUBLISHED


@pytest.mark.parametrize(
    ("name", "count"), [("qwen3-vl-30b-a3b", 538_631_408), ("qwen3-vl-8b", 576_388_336)]
)
def test_a_presets_vision_encoder_has_its_published_count(name, count):
    assert count_vision_parameters(load_preset(name)) == count


def test_nvidias_presets_answer_to_their_publishers_prefix():
    assert load_preset("nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B").name == "nemotron-3-nano-30b-a3b"


@pytest.mark.parametrize("name", ["Llama-3.1-70B", "llama3.1_70b", "meta-llama/Meta-Llama-3.1-70B"])
def test_a_preset_answers_to_its_usual_names(name):
    assert load_preset(name).name == "llama3-70b"


@pytest.mark.parametrize("name", ["llama-2-70b", "llama3-7b", "../llama3-8b", "qwen-3-2b"])
def test_another_model_is_not_taken_for_a_preset(name):
    with pytest.raises(InputError, match="no preset is named"):
        load_preset(name)


@needs_samples
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", sorted(PUBLISHED.keys() - {"mixtral-8x22b", "qwen3-vl-8b"}))
def test_a_preset_is_the_model_of_its_published_config(name):
    (config,) = CONFIGS.parent.glob(f"hf*/{name.replace('llama3', 'llama-3.1')}.json")
    job = load_job({"model": str(config), "training": {"seq_len": 8, "global_batch": 8}})
    assert load_preset(name) == job.model.model_copy(update={"name": name})
