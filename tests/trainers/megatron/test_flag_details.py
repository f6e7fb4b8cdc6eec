import pytest

from placer.errors import InputError
from placer.importers.files.job import load_job, load_pins
from placer.importers.huggingface.model import import_model
from placer.planner.defaults import complete_layout
from placer.trainers.megatron.flags import megatron_args, megatron_caveats
from tests.helpers.hugging_face import RELEASED, SMALL, config, experts
from tests.helpers.random_layouts import cluster_of

LLAMA3 = {"rope_type": "llama3", "factor": 32}
YARN = {"type": "yarn", "factor": 40, "original_max_position_embeddings": 4096, "mscale": 0.707}
V3 = config("deepseek_v3", **experts(), rope_scaling=YARN)


def job_of(keys, **job):
    return load_job({"model": import_model(keys).model, **job}, seq_len=1024, global_batch=8)


def line(job):
    cluster = cluster_of("hgx-h100", False)
    layout = complete_layout(job, cluster.profile, 1, load_pins({}))
    return " ".join(megatron_args(job, layout, cluster)) + " "


@pytest.mark.parametrize(
    ("keys", "given", "absent"),
    [
        (
            config("llama", rope_scaling=LLAMA3),
            "use-rope-scaling,rope-scaling-factor 32.0,norm-epsilon 1e-06,swiglu",
            "add-qkv-bias",
        ),
        (config("qwen2"), "add-qkv-bias,disable-bias-linear,normalization RMSNorm", "qk-layernorm"),
        (config("qwen3"), "qk-layernorm", "add-qkv-bias"),
        (
            config("gpt2"),
            "normalization LayerNorm,position-embedding-type learned_absolute",
            "disable-bias-linear,swiglu,untie-embeddings-and-output-weights",
        ),
        (config("gemma3_text"), "apply-layernorm-1p,quick-geglu,window-attn-skip-freq 6", "swiglu"),
        (
            SMALL["gpt_oss"][0],
            "softmax-type learnable,quick-geglu,glu-linear-offset 1.0,"
            "activation-func-clamp-value 7.0,position-embedding-type yarn,"
            "no-yarn-correction-range-round-to-int",
            "disable-bias-linear,swiglu,no-bias-gelu-fusion",
        ),
        (
            V3,
            "moe-router-score-function sigmoid,moe-router-enable-expert-bias,"
            "moe-router-num-groups 8,moe-router-group-topk 4,moe-router-topk-scaling-factor 2.5,"
            "position-embedding-type rope,rope-type yarn,rotary-scaling-factor 40.0,mscale 0.707",
            "moe-router-pre-softmax",
        ),
        (RELEASED["DeepSeek-V2"][0], "moe-router-pre-softmax", "moe-router-score-function"),
        (SMALL["glm4_moe"][0], "rotary-percent 0.5", "moe-router-num-groups"),
    ],
    ids=lambda value: value["model_type"] if isinstance(value, dict) else "",
)
def test_a_configs_details_reach_the_flags(keys, given, absent):
    text = line(job_of(keys))
    assert [flag for flag in given.split(",") if f"--{flag} " not in text] == []
    assert [flag for flag in absent.split(",") if f"--{flag} " in text] == []


@pytest.mark.parametrize(
    ("keys", "release", "lacking"),
    [
        (config("gemma2"), "0.21", "norms after attention and the MLP"),
        (config("falcon"), "0.21", "attention in parallel with the MLP"),
        (config("falcon", alibi=True), "0.21", "ALiBi"),
        (config("llama", attention_bias=True), "0.21", "bias on attention's output"),
        (config("phi3", rope_scaling={"type": "longrope"}), "0.21", "kind of RoPE scaling"),
        (config("llama", rope_scaling=LLAMA3 | {"low_freq_factor": 2}), "0.21", "RoPE scaling"),
        (V3 | {"rope_scaling": YARN | {"beta_fast": 1}}, "0.21", "YaRN ramp"),
        (SMALL["gpt_oss"][0], "0.15", "yarn RoPE scaling"),
        (SMALL["qwen2_moe"][0], "0.15", "gate on the shared expert"),
    ],
)
def test_what_no_flag_gives_is_a_caveat(keys, release, lacking):
    assert lacking in megatron_caveats(job_of(keys, megatron_release=release))[-1]


def test_release_0_15_is_given_no_flag_that_it_lacks():
    for keys in (V3, SMALL["gpt_oss"][0], SMALL["qwen2_moe"][0]):
        text = line(job_of(keys, megatron_release="0.15"))
        for newer in ("--yarn", "embedding-type yarn", "--original-max", "expert-gate"):
            assert newer not in text


def test_a_users_own_flag_may_change_what_costs_nothing():
    job = job_of(config("llama"), launch={"megatron_args": "--norm-epsilon 1e-5"})
    assert line(job).endswith("--norm-epsilon 1e-5 ")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"moe": {"scoring": "softmax"}}, "needs `scoring: sigmoid`"),
        ({"moe": {"group_top_k": None}}, "go together"),
        ({"moe": {"groups": 7, "group_top_k": 2}}, "must divide the 256 experts"),
        ({"moe": {"groups": 128, "group_top_k": 2}}, "cannot go to 8 experts in 2 of 128 groups"),
        ({"glu_offset": 1}, "only with a gated quick_gelu"),
        ({"attention_sinks": True}, "other than mla"),
    ],
)
def test_details_that_megatron_would_refuse_or_ignore_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        load_job({"model": {"preset": "deepseek-v3", **changes}}, seq_len=8, global_batch=8)
