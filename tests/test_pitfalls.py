"""Mistakes from public bug reports, met as a user would meet them."""

import pytest
import yaml

import placer
from tests.helpers.commands import run
from tests.helpers.measurements import H100, codes, nccl_test, saved, statuses, verified

ONE_NODE = {"profile": "hgx-h100", "nodes": 1}
SMALL = {"layers": 40, "hidden": 2048, "ffn_hidden": 8192, "heads": 16, "vocab": 32000}


def job(model, seq_len=4096, **keys):
    return {"model": model, "training": {"seq_len": seq_len, "global_batch": 16}, **keys}


def value(plan, flag):
    return plan.megatron_args[plan.megatron_args.index(flag) + 1]


def test_tp_4_with_ep_4_runs_on_4_gpus_and_shows_both_grids(capsys, tmp_path):
    cluster = tmp_path / "cluster.yaml"
    cluster.write_text(yaml.safe_dump(ONE_NODE))
    flags = ["--gpus", "4", "--tp", "4", "--ep", "4", "--seq-len", "4k", "--global-batch", "16"]
    ran = run(capsys, "evaluate", "qwen3-30b-a3b", cluster, *flags, "--out", tmp_path / "out")
    assert "TP 4 x CP 1 x DP 1 x PP 1" in ran.out
    assert "ETP 1 x EP 4 x EDP 1 x PP 1" in ran.out
    assert "--expert-tensor-parallel-size 1" in (tmp_path / "out/megatron_args.sh").read_text()


def test_a_plan_that_splits_kv_heads_names_the_release_that_it_needs():
    model = SMALL | {"kv_heads": 2}
    split, whole = (placer.evaluate(job(model), ONE_NODE, {"tp": tp}) for tp in (8, 2))
    assert "0.15 refuses this layout, so this plan holds as far back as 0.16" in " ".join(
        split.assumptions
    )
    assert "0.15" not in " ".join(whole.assumptions)
    with pytest.raises(placer.NoPlanError):
        placer.evaluate(job(model, megatron_release="0.15"), ONE_NODE, {"tp": 8})


def test_40_layers_fill_16_stages_and_one_stage_gets_no_stage_flags():
    deep = placer.evaluate(job(SMALL), ONE_NODE | {"nodes": 2}, {"pp": 16})
    assert (len(deep.layout.stage_layers), sum(deep.layout.stage_layers)) == (16, 40)
    assert "--pipeline-model-parallel-layout" in deep.megatron_args
    flat = placer.evaluate(job(SMALL), ONE_NODE, {"pp": 1})
    assert [flag for flag in flat.megatron_args if "pipeline" in flag] == [
        "--pipeline-model-parallel-size"
    ]


def test_a_256k_recipe_fits_128_h100_by_context_parallelism():
    cluster, long = ONE_NODE | {"nodes": 16}, job("llama3-8b", 262_144)
    assert not placer.evaluate(long, cluster, {"tp": 8}).estimate.fits
    plan = placer.evaluate(long, cluster, {"tp": 8, "cp": 4})
    assert plan.estimate.fits
    assert value(plan, "--seq-length") == value(plan, "--max-position-embeddings") == "262144"


def test_experts_get_their_fast_flags_and_deepep_only_as_a_hint_where_it_pays():
    cluster = ONE_NODE | {"nodes": 4}
    near, far = (
        placer.evaluate(job("qwen3-30b-a3b"), cluster, {"tp": 2, "ep": ep}) for ep in (8, 32)
    )
    for plan in (near, far):
        assert value(plan, "--moe-token-dispatcher-type") == "alltoall"
        assert {"--moe-grouped-gemm", "--overlap-grad-reduce"} <= set(plan.megatron_args)
    assert "DeepEP" not in " ".join(near.hints)
    assert "DeepEP" in " ".join(far.hints)


def test_no_rule_of_thumb_keeps_pipelines_out_of_one_node():
    cluster = {"profile": "hgx-a100", "nodes": 1}
    pins = {"tp": [1, 8], "pp": [1, 8], "dp": 1, "cp": 1, "vpp": 1, "recompute": "none"}
    plan = placer.solve(job(SMALL), cluster, nodes=1, layout=pins, global_batch=128)
    assert plan.layout.pp == 8
    assert plan.alternatives[0].layout.tp == 8
    assert "exposed TP" in plan.alternatives[0].why_lost


def test_calibrating_on_a_slow_fabric_does_not_make_it_pass(tmp_path):
    slow = nccl_test(100, [f"gpu0{n}" for n in range(1, 5)], sizes=(2**31, 2**32, 2**33))
    fitted = placer.calibrate(H100, saved(tmp_path, slow)).cluster
    assert fitted["profile"]["tuning"]["network_scale"] < 0.5
    verification = verified(tmp_path, slow, cluster=fitted)
    assert statuses(verification) == {"network-bandwidth": "fail"}
    assert "judged-uncalibrated" in codes(verification, "info")


def test_calibrate_does_not_take_a_model_file_for_a_table_of_runs(tmp_path):
    with pytest.raises(placer.InputError, match="holds no nccl-tests table"):
        placer.calibrate(H100, saved(tmp_path, yaml.safe_dump(job(SMALL))))
