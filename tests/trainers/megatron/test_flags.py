import pytest

from placer.errors import InputError
from placer.importers.files.job import load_job, load_pins
from placer.planner.defaults import complete_layout
from placer.trainers.megatron.flags import (
    megatron_args,
    megatron_caveats,
    megatron_config,
    megatron_env,
)
from placer.trainers.megatron.flags.extras import by_name, grouped
from placer.trainers.megatron.flags.table import FLAGS
from tests.helpers.random_layouts import Trial, cluster_of, legal_pool

SMALL = {"layers": 8, "hidden": 1024, "ffn_hidden": 4096, "heads": 16, "vocab": 50257}


def planned(model="llama3-70b", *, profile="hgx-h100", sharp=False, training=(), job=(), **pins):
    training = {"seq_len": 8192, "global_batch": 256, **dict(training)}
    job = load_job({"model": model, "training": training, **dict(job)})
    cluster = cluster_of(profile, sharp)
    trial = Trial(job, complete_layout(job, cluster.profile, 128, load_pins(pins)), cluster)
    assert trial.broken() == []
    return trial


def flags(*model, **keys):
    return {
        name: " ".join(rest) for name, *rest in grouped(megatron_args(*planned(*model, **keys)))
    }


def env(*model, **keys):
    return {var.name: var.value for var in megatron_env(*planned(*model, **keys))}


def with_extras(extras, **pins):
    return megatron_args(*planned(job={"launch": {"megatron_args": extras}}, **pins))


def stage_flags(given):
    return {name: value for name, value in given.items() if "virtual" in name or "layout" in name}


def test_the_flags_state_what_the_estimate_assumes():
    assumed = {
        "--group-query-attention": "",
        "--num-query-groups": "8",
        "--attention-dropout": "0.0",
        "--hidden-dropout": "0.0",
        "--cross-entropy-loss-fusion": "",
        "--use-distributed-optimizer": "",
        "--overlap-grad-reduce": "",
        "--overlap-param-gather": "",
        "--sequence-parallel": "",
        "--tp-comm-overlap": "",
    }
    assert assumed.items() <= flags(tp=4).items()


def test_experts_always_state_their_tp_and_dispatcher():
    given = flags("mixtral-8x7b", tp=2)
    assert given["--expert-tensor-parallel-size"] == "1"
    assert given["--moe-token-dispatcher-type"] == "alltoall"
    assert {"--moe-grouped-gemm", "--moe-permute-fusion"} <= given.keys()


def test_only_uneven_stages_need_a_layout_string():
    assert stage_flags(flags()) == stage_flags(flags(pp=4)) == {}
    assert stage_flags(flags(pp=4, vpp=5)) == {"--num-virtual-stages-per-pipeline-rank": "5"}
    assert stage_flags(flags("llama3-405b", pp=16, vpp=8)) == {
        "--pipeline-model-parallel-layout": "E|(t|)*126L"
    }


def test_mtp_layers_go_before_the_loss():
    given = flags(SMALL | {"mtp_layers": 2}, pp=4, stage_layers=[1, 3, 3, 1])
    assert given["--pipeline-model-parallel-layout"] == "Et|(t*3|)*2tmmL"


def test_leading_dense_layers_are_a_list_expression():
    assert flags("deepseek-v3")["--moe-layer-freq"] == "[0]*3+[1]*58"


def test_quantized_weights_are_gathered_only_by_a_sharded_optimizer():
    fp8 = {"precision": "fp8"}
    assert "--fp8-param-gather" in flags(training=fp8)
    assert "--fp8-param-gather" not in flags(training=fp8, sharding="none")
    assert "--fp4-param-gather" in flags(profile="hgx-b200", training={"precision": "nvfp4"})


def test_sharp_is_asked_for_only_where_the_fabric_has_it():
    assert "--use-sharp" in flags(sharp=True)
    assert "--use-sharp" not in flags()


def test_the_older_release_gets_none_of_the_newer_flags():
    # Absent from megatron/training/arguments.py at the tag core_v0.15.3.
    newer = {
        "--moe-flex-dispatcher-backend",
        "--megatron-fsdp-main-grads-dtype",
        "--cuda-graph-modules",
    }

    def used(release):
        return {word for trial in legal_pool(release) for word in megatron_args(*trial)}

    assert newer <= used("0.21")
    assert not newer & used("0.15")
    assert {"--moe-enable-deepep", "--cuda-graph-scope"} <= used("0.15")


def test_each_flag_and_field_has_one_row():
    names = [flag.name for flag in FLAGS if flag.name]
    names += [field for flag in FLAGS for field in flag.fields.split()]
    assert len(names) == len(set(names))


def test_bridges_overwriting_sections_change_nothing():
    for trial in legal_pool("0.21"):
        config = megatron_config(*trial)
        for field, value in (config["mixed_precision"] | config["comm_overlap"]).items():
            others = [config[name].get(field, value) for name in ("model", "optimizer", "ddp")]
            assert others == [value] * 3


def test_the_config_turns_off_what_a_recipe_may_have_on():
    model = megatron_config(*planned())["model"]
    assert model["virtual_pipeline_model_parallel_size"] is None
    assert model["recompute_granularity"] is None
    assert model["account_for_embedding_in_pipeline_split"] is False


def test_the_config_pads_a_vocabulary_only_if_tp_cannot_split_it():
    assert megatron_config(*planned(tp=8))["model"]["vocab_size"] == 128256
    assert megatron_config(*planned(SMALL, tp=8))["model"]["vocab_size"] == 51200


def test_queues_follow_the_layout_and_the_gpu():
    name = "CUDA_DEVICE_MAX_CONNECTIONS"
    assert env(tp=4)[name] == env(cp=2)[name] == "1"
    assert env(tp=4, sharding="fsdp")[name] == env(tp=4, profile="hgx-b200")[name] == "32"


def test_tp_overlap_without_multicast_falls_back_to_ipc():
    assert env(tp=4, profile="hgx-a100")["UB_SKIPMC"] == "1"
    assert "UB_SKIPMC" not in env(tp=4)


@pytest.mark.parametrize(
    ("profile", "values"), [("hgx-h100", ["8", "8", "0"]), ("gb200-nvl72", ["32", "72", "1"])]
)
def test_hybridep_is_told_the_nvlink_domain(profile, values):
    given = env("deepseek-v3", profile=profile, ep=32, dispatcher="hybridep")
    names = ["NUM_OF_HYBRID_EP_RANKS_PER_NVLINK_DOMAIN", "NVLINK_DOMAIN_SIZE", "USE_MNNVL"]
    assert [given[name] for name in names] == values


def test_what_no_flag_can_say_is_a_caveat():
    assert megatron_caveats(planned().job) == []
    attention = planned(training={"precision": "fp8", "fp8_attention": True})
    assert "fp8_dot_product_attention" in megatron_caveats(attention.job)[0]
    assert megatron_config(*attention)["mixed_precision"]["fp8_dot_product_attention"]
    assert "--quick-geglu" in megatron_caveats(planned(SMALL | {"activation": "gelu"}).job)[0]


@pytest.mark.parametrize(
    "extras",
    [
        "--lr 3e-4 --mock-data",
        "--tensor-model-parallel-size=4 --hidden-dropout 0 --expert-model-parallel-size 1",
        "--attention-backend flash --max-position-embeddings 131072 --ckpt-format torch",
    ],
)
def test_extra_flags_that_leave_the_plan_true_come_last(extras):
    assert with_extras(extras, tp=4) == with_extras("", tp=4) + extras.split()


@pytest.mark.parametrize(
    ("extras", "message"),
    [
        ("--tensor-model-parallel-size 8", "has --tensor-model-parallel-size 4; .* set layout.tp"),
        ("--lr 1 --micro-batch-size=2", "has --micro-batch-size 2, but the plan has .* 1"),
        ("--recompute-activations", "--recompute-activations, but the plan runs without it"),
        ("--recompute-granularity full", "set layout.recompute instead"),
        ("--num-layers-per-virtual-pipeline-stage 5", "runs without it"),
        ("--attention-backend unfused", "the plan has --attention-backend auto"),
        ("--fp8-format hybrid", "set training.precision instead"),
        ("--num-experts 8", "runs without it"),
        ("lr 1", "starts with 'lr', which is not a flag"),
    ],
)
def test_an_extra_flag_that_contradicts_the_plan_is_named(extras, message):
    with pytest.raises(InputError, match=message):
        with_extras(extras, tp=4)


def test_a_plans_own_flags_never_contradict_it():
    for job, layout, cluster in legal_pool("0.21"):
        own = megatron_args(job, layout, cluster)
        launch = job.launch.model_copy(update={"megatron_args": tuple(own)})
        twice = megatron_args(job.model_copy(update={"launch": launch}), layout, cluster)
        assert twice[-len(own) :] == own and by_name(twice) == by_name(own)
