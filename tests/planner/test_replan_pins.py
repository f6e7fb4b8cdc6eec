"""`replan` with pins or another batch, and across checkpoint formats."""

from functools import cache

import pytest

import placer


@cache
def old(model="llama3-8b", nodes=2, spare=2, batch=64, **layout):
    job = {"model": model, "training": {"seq_len": 4096, "global_batch": batch}}
    cluster = {"profile": "hgx-h100", "nodes": f"n[1-{nodes + spare}]"}
    return placer.evaluate(job, cluster, layout, nodes=nodes)


def notes(plan):
    return " ".join(plan.change.notes)


def test_a_pin_holds_and_spares_do_not_grow_the_job():
    new = placer.replan(old(tp=2), "n1", layout={"tp": 4})
    assert (new.layout.tp, new.layout.gpus, new.job.layout.tp) == (4, 16, (4,))
    assert "n1" not in new.hosts
    assert new.change.reshard_checkpoint


def test_a_pin_on_dp_may_take_the_spares():
    new = placer.replan(old(tp=2), layout={"dp": 16})
    assert (new.layout.gpus, new.change.layout_keys) == (32, ["dp"])


def test_a_pin_that_the_layout_meets_moves_only_the_lost_node():
    new = placer.replan(old(tp=2), "n2", layout={"tp": [2, 4]})
    assert (new.layout, new.change.moved_nodes) == (old(tp=2).layout, 1)


def test_a_pin_that_cannot_hold_is_never_dropped():
    with pytest.raises(placer.NoPlanError, match="tp 3"):
        placer.replan(old(tp=2), layout={"tp": 3})


@pytest.mark.parametrize(("batch", "is_kept"), [(128, True), ("12", False)])
def test_another_batch_reaches_the_flags_and_is_warned_of(batch, is_kept):
    new = placer.replan(old(tp=2), global_batch=batch)
    assert new.megatron_args[new.megatron_args.index("--global-batch-size") + 1] == str(batch)
    assert int(batch) % (new.layout.dp * new.layout.micro_batch) == 0
    assert (new.layout == old(tp=2).layout) == is_kept
    assert "--override-opt-param-scheduler" in notes(new)


def test_a_run_stays_out_of_fsdp_while_anything_else_fits():
    before = old("llama3-70b", 8, 0, 224, tp=8)
    new = placer.replan(before, "n[5-8]")
    assert new.layout.sharding == "optimizer"
    assert new.job.layout.sharding is None
    assert "fsdp" not in notes(new).lower()


def test_a_run_stays_in_fsdp_though_another_sharding_is_quicker():
    before = old(nodes=4, spare=0, batch=192, tp=8, sharding="fsdp")
    assert placer.replan(before, "n1").layout.sharding == "fsdp"


def test_when_only_fsdp_fits_the_conversion_is_named():
    # Unsplit, 32 billion weights and their gradients take 190 GB; over 16 GPUs FSDP holds 36.
    before = old("qwen3-32b", 3, 0, 48, tp=8)
    new = placer.replan(before, "n1", layout={"tp": 1, "pp": 1})
    assert new.layout.sharding == "fsdp"
    assert "Nothing else fits" in notes(new)
    assert "convert-torch-dist-to-fsdp-dtensor" in notes(new)


def test_a_pin_may_cross_between_formats_either_way():
    model = {"layers": 2, "hidden": 896, "ffn_hidden": 1024, "heads": 7, "vocab": 1024}
    job = {"model": model, "training": {"seq_len": 1024, "global_batch": 16}}
    before = placer.evaluate(job, {"profile": "hgx-h100", "nodes": 2})
    new = placer.replan(before, before.hosts[0], layout={"sharding": "fsdp"})
    assert "convert-torch-dist-to-fsdp-dtensor --swiglu" in notes(new)
    assert "reshards its weights" not in notes(new)
    assert "no conversion" in notes(placer.replan(new, layout={"sharding": "optimizer"}))
