"""Worked values of data-parallel traffic. Gradients are bf16 unless a test says otherwise."""

import pytest
from pytest import approx

from placer import InputError, derive_bandwidth

GB = 1e9


def link(found, name):
    return next(each for each in found.links if each.name == name)


def test_7b_on_8_ranks_needs_196_gbps_and_400_hides_it():
    found = derive_bandwidth(7e9, 8, 1)
    assert (found.buffer_bytes, found.wire_bytes) == (14 * GB, 24.5 * GB)
    assert (found.required_gbps, found.hiding_gbps) == approx((196, 294))
    assert found.overlap_window_s == approx(0.67, abs=0.005)
    assert link(found, "NVLink").time_s == approx(0.054, abs=0.0005)
    assert (link(found, "400 Gb/s").time_s, link(found, "400 Gb/s").exposed_s) == approx((0.49, 0))
    assert [each.gbps for each in found.links] == [450 * 8, 100, 200, 400, 800]


def test_half_the_step_doubles_the_rate_and_exposes_a_tail():
    found = derive_bandwidth(7e9, 8, 0.5)
    assert found.required_gbps == approx(392)
    assert found.overlap_window_s == approx(0.33, abs=0.005)
    assert link(found, "400 Gb/s").exposed_s == approx(0.157, abs=0.0005)


def test_70b_on_8_ranks_takes_five_seconds_at_400():
    found = derive_bandwidth("70.6B", 8, 1)
    assert (found.buffer_bytes, found.wire_bytes) == approx((141.2 * GB, 247.1 * GB))
    assert link(found, "NVLink").time_s == approx(0.55, abs=0.005)
    assert link(found, "400 Gb/s").time_s == approx(4.94, abs=0.005)


def test_tp_8_leaves_each_ring_an_eighth():
    found = derive_bandwidth(70.6e9, 8, 1, tp=8)
    assert found.buffer_bytes == 17.65 * GB
    assert found.wire_bytes == approx(30.9 * GB, abs=0.05 * GB)
    assert link(found, "400 Gb/s").time_s == approx(0.62, abs=0.005)


def test_tp_saves_nothing_when_its_rings_share_one_nic():
    found = derive_bandwidth(70.6e9, 8, 1, tp=8, nics_per_node=1)
    assert link(found, "400 Gb/s").time_s == approx(4.94, abs=0.005)


def test_100_and_400_are_46_hours_apart_over_10000_steps():
    found = derive_bandwidth(70e9, 64, 1, nics_per_node=1, steps=10_000)
    slow, fast = link(found, "100 Gb/s"), link(found, "400 Gb/s")
    assert found.buffer_bytes == 140 * GB
    assert found.wire_bytes == approx(275.6 * GB, abs=0.05 * GB)
    assert (slow.time_s, fast.time_s) == approx((22.05, 5.51), abs=0.005)
    assert slow.exposed_hours - fast.exposed_hours == approx(45.9, abs=0.05)


def test_eight_rails_share_the_load_but_cannot_outrun_nvlink():
    found = derive_bandwidth(70e9, 64, 1, nics_per_node=8)
    assert link(found, "400 Gb/s").time_s == approx(0.69, abs=0.005)
    assert link(found, "800 Gb/s").time_s == approx(275.625 / 450)


@pytest.mark.parametrize(("grad_dtype", "wire_gb"), [("fp32", 49), ("fp16", 24.5), ("fp8", 12.25)])
def test_bytes_follow_the_gradient_type(grad_dtype, wire_gb):
    found = derive_bandwidth(7e9, 8, 1, grad_dtype=grad_dtype)
    assert found.wire_bytes == wire_gb * GB
    assert any("does not offer" in note for note in found.notes) == (grad_dtype == "fp8")


def test_accumulation_leaves_only_the_last_backward_pass():
    found = derive_bandwidth(7e9, 8, 4, accumulation=4)
    assert (found.wire_bytes, found.required_gbps) == approx((24.5 * GB, 49))
    assert (found.overlap_window_s, found.hiding_gbps) == approx((2 / 3, 294))


def test_a_distributed_optimizer_moves_as_much_in_two_windows():
    found = derive_bandwidth(7e9, 8, 1, sharding="optimizer")
    assert found.wire_bytes == 24.5 * GB
    # Each half takes 0.49 s: the backward pass hides one, and the forward only a third of a second.
    assert link(found, "200 Gb/s").exposed_s == approx(0.49 - 1 / 3)


def test_fp32_gradients_do_not_widen_the_gathered_weights():
    found = derive_bandwidth(7e9, 8, 1, sharding="optimizer", grad_dtype="fp32")
    assert found.wire_bytes == (24.5 + 12.25) * GB


@pytest.mark.parametrize("microbatches", [1, 4])
def test_fsdp_moves_half_as_much_again_for_every_microbatch(microbatches):
    found = derive_bandwidth(7e9, 8, 1, sharding="fsdp", accumulation=microbatches)
    assert found.wire_bytes == 1.5 * 24.5 * GB * microbatches
    assert found.overlap_window_s == approx(1)


def test_one_rank_sends_nothing():
    found = derive_bandwidth(7e9, 1, 1)
    assert {found.wire_bytes, *(each.time_s for each in found.links)} == {0}


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(("params", bad) for bad in (0, -1, "nan", "B", "", "seven", 1e300, 10**400, None)),
        *(("step_time", bad) for bad in (0, float("inf"), "1,5", True)),
        *(("ranks", bad) for bad in (0, 2.5, 10**400, None)),
        ("nics_per_node", 0),
        ("grad_dtype", "int4"),
        ("sharding", "zero"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_value_is_refused_by_its_flag(key, value):
    with pytest.raises(InputError, match="--" + key.replace("_", "-")):
        derive_bandwidth(**{"params": 7e9, "ranks": 8, "step_time": 1, key: value})
