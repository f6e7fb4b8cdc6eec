"""Expert plans as people run them: balanced, with the dispatchers that the site has."""

import pytest

import placer
from placer.trainers.megatron.flags import megatron_config
from placer.trainers.megatron.flags.extras import by_name

TRAINING = {"seq_len": 4096, "global_batch": 64}
NODES = {"profile": "hgx-h100", "nodes": 4}
PINS = {"tp": 1, "cp": 1, "pp": 1, "micro_batch": 1, "etp": 1}


def job(model="qwen3-30b-a3b", flags="", **training):
    return {"model": model, "training": TRAINING | training, "launch": {"megatron_args": flags}}


def router(plan):
    """Its flags, which must each come once, and the same as Megatron-Bridge's fields."""
    names = ("moe_router_load_balancing_type", "moe_aux_loss_coeff", "moe_router_dtype")
    flags = ["--" + name.replace("_", "-") for name in names]
    assert max(map(plan.megatron_args.count, flags)) == 1
    fields = megatron_config(plan.job, plan.layout, plan.cluster)["model"]
    words = [" ".join(by_name(plan.megatron_args).get(flag, [])) for flag in flags]
    return words, [fields[name] for name in names]


@pytest.mark.parametrize(
    ("model", "own", "words", "fields"),
    [
        ("qwen3-30b-a3b", "", ["aux_loss", "0.01", "fp32"], ["aux_loss", 0.01, "fp32"]),
        ("deepseek-v3", "", ["seq_aux_loss", "0.0001", "fp32"], ["seq_aux_loss", 1e-4, "fp32"]),
        (
            "qwen3-30b-a3b",
            "--moe-aux-loss-coeff=1e-3 --moe-router-dtype fp64",
            ["aux_loss", "1e-3", "fp64"],
            ["aux_loss", 0.001, "fp64"],
        ),
        (
            "mixtral-8x7b",
            "--moe-router-load-balancing-type sinkhorn",
            ["sinkhorn", "", "fp32"],
            ["sinkhorn", 0, "fp32"],
        ),
    ],
)
def test_the_router_is_balanced_and_in_fp32_unless_the_user_says_otherwise(
    model, own, words, fields
):
    assert router(placer.evaluate(job(model, own), NODES, {"ep": 8})) == (words, fields)


def test_a_library_is_hinted_at_until_the_cluster_has_it():
    pins = PINS | {"ep": 32}
    plain = placer.solve(job(), NODES, layout=pins, top=1)
    fused = placer.solve(job(), NODES | {"libraries": ["deepep"]}, layout=pins, top=1)
    assert plain.layout.dispatcher in ("alltoall", "allgather")
    assert fused.layout.dispatcher == "deepep"
    gain = 1 - fused.estimate.step_s / plain.estimate.step_s
    assert any(f"--dispatcher deepep would save about {gain:.0%}" in each for each in plain.hints)
    assert not any("--dispatcher deepep" in each for each in fused.hints)


def test_allgather_is_searched_unasked():
    # With 8 of 128 experts a token, two ranks gather far fewer rows than they would exchange.
    plan = placer.solve(job(), NODES, layout=PINS | {"ep": 2, "ep_overlap": False}, top=1)
    assert plan.layout.dispatcher == "allgather"


@pytest.mark.parametrize(
    ("cluster", "training", "layout", "reason"),
    [
        ({"profile": "aws-p5"}, {}, {"dispatcher": "deepep"}, "mlx5"),
        ({"profile": "aws-p5"}, {}, {"dispatcher": "hybridep"}, "mlx5"),
        ({"fabric": {"kind": "ethernet"}}, {}, {"dispatcher": "deepep"}, "mlx5"),
        ({"profile": "hgx-a100"}, {}, {"dispatcher": "deepep"}, "Hopper"),
        ({}, {"seq_len": 32768}, {"dispatcher": "hybridep"}, "21,844 tokens"),
    ],
)
def test_libraries_keep_their_limits_between_nodes_only(cluster, training, layout, reason):
    placer.evaluate(job(**training), NODES | cluster, layout | {"ep": 8})
    with pytest.raises(placer.NoPlanError, match=reason):
        placer.evaluate(job(**training), NODES | cluster, layout | {"ep": 16})


def test_the_search_keeps_a_librarys_limits():
    cluster = NODES | {"profile": "aws-p5", "libraries": ["deepep", "hybridep"]}
    plan = placer.solve(job(), cluster, layout=PINS | {"ep": 32}, top=1)
    assert plan.layout.dispatcher in ("alltoall", "allgather")


def test_overlaps_that_a_library_refuses_are_left_off():
    graphed = placer.evaluate(job(cuda_graphs=True), NODES, {"ep": 8, "sharding": "fsdp"})
    assert not graphed.layout.ep_overlap and "--fsdp-double-buffer" in graphed.megatron_args
    b200 = NODES | {"profile": "hgx-b200"}
    for seq_len, overlaps in ((2304, False), (2048, True)):
        dense = job("llama3-8b", precision="mxfp8", seq_len=seq_len)
        assert placer.evaluate(dense, b200, {"tp": 4}).layout.tp_overlap is overlaps


@pytest.mark.parametrize(
    "flags",
    [
        "--experimental-attention-variant gated_delta_net",
        "--hybrid-override-pattern M-M*-",
        "--optimizer muon",
        "--optimizer=dist_muon",
        "--sft",
        "--optimizer-cpu-offload",
        "--cpu-offloading-num-layers 4",
        "--fine-grained-activation-offloading",
        "--moe-latent-size 512",
        "--attention-output-gate",
        "--spec my.layers stack",
    ],
)
def test_a_flag_that_makes_it_another_job_is_refused_by_name(flags):
    name = flags.replace("=", " ").split()[0]
    with pytest.raises(placer.InputError, match=f"has {name}, which asks for"):
        placer.solve(job(flags=f"--lr 1e-4 {flags}"), NODES)


def test_a_flag_that_changes_the_cost_a_little_is_named_and_others_pass():
    flags = "--optimizer adam --cpu-offloading-num-layers 0 --deterministic-mode --lr 1e-4"
    plan = placer.evaluate(job(flags=flags), NODES, {"ep": 8})
    assert "The estimate leaves out your --deterministic-mode." in plan.assumptions


@pytest.mark.parametrize(("release", "warned"), [("0.15", False), ("0.21", True)])
def test_transformer_engines_loss_is_warned_of_where_megatron_refuses_it(release, warned):
    keys = job("llama3-8b", cross_entropy="te") | {"megatron_release": release}
    plan = placer.evaluate(keys, NODES, {"tp": 2})
    assert by_name(plan.megatron_args)["--cross-entropy-fusion-impl"] == ["te"]
    assert any("refuses the te cross-entropy" in each for each in plan.warnings) is warned


@pytest.mark.parametrize(
    ("pins", "is_doubted"),
    [
        ({"micro_batch": 2, "sharding": "fsdp"}, True),
        ({"micro_batch": 2, "recompute": "full"}, True),
        ({"micro_batch": 2}, False),
        ({"recompute": "full"}, False),
    ],
)
def test_a_plan_that_pays_for_a_larger_micro_batch_carries_the_doubt(pins, is_doubted):
    node, batch = {"profile": "hgx-h100", "nodes": 1}, {"seq_len": 4096, "global_batch": 64}
    plan = placer.evaluate("qwen3-30b-a3b", node, pins | {"ep": 8}, **batch)
    assert any("no run confirms" in each for each in plan.assumptions) == is_doubted


@pytest.mark.parametrize(
    ("ep", "training", "said"),
    [
        (8, {}, ["Routing is real"]),
        (1, {}, []),
        (8, {"router_imbalance": 1}, ["Routing is balanced"]),
        (8, {"router_imbalance": 1.5}, ["1.5 times its share of routed"]),
        (8, {"capacity_factor": 1}, []),
    ],
)
def test_a_plan_says_which_routing_it_gives(ep, training, said):
    node, batch = {"profile": "hgx-h100", "nodes": 1}, {"seq_len": 4096, "global_batch": 64}
    plan = placer.evaluate(
        {"model": "qwen3-30b-a3b", "training": batch | training}, node, {"ep": ep}
    )
    phrases = ("Routing is real", "Routing is balanced", "1.5 times its share of routed")
    assert [each for each in phrases if each in " ".join(plan.assumptions)] == said


@pytest.mark.parametrize(
    ("nodes", "batch", "is_doubted"), [(32, 256, True), (32, 16384, False), (4, 32, False)]
)
def test_a_plan_that_leans_on_wide_data_parallelism_says_so(nodes, batch, is_doubted):
    job = {"model": "llama3-8b", "training": {"seq_len": 4096, "global_batch": batch}}
    plan = placer.evaluate(job, {"profile": "hgx-h100", "nodes": nodes}, {"tp": 1})
    assert any("data-parallel ranks" in each for each in plan.assumptions) == is_doubted
