"""Scans and sparse attention against the forward times in ai-dynamo/aiconfigurator 095f58a."""

import pytest

from placer.cost.blocks.recurrent import Recurrent
from placer.cost.blocks.sparse_attention import over_picked_keys
from placer.importers.files.cluster import load_cluster
from placer.importers.files.job import load_job
from placer.spec.layout import Layout
from placer.trainers import cost_model

SHAPE = {"layers": 1, "hidden": 4096, "ffn_hidden": 4096, "heads": 64, "vocab": 1024}


def operations(profile, seq_len, keys, **layout):
    job = load_job({"model": SHAPE | keys, "training": {"seq_len": seq_len, "global_batch": 8}})
    cluster = load_cluster({"profile": profile, "nodes": 2})
    cost = cost_model(job, cluster.profile, cluster.fabric)
    return cost.stack.sublayers[0], cost.operations(Layout(stage_layers=[1], **layout))


@pytest.fixture
def scan_ms(monkeypatch):
    def timed(*given, **layout):
        scans, scan = [], Recurrent.scan
        monkeypatch.setattr(Recurrent, "scan", lambda *a: scans.append(scan(*a)) or scans[-1])
        mixer, ops = operations(*given, **layout)
        mixer.work(ops)
        return 1000 * scans[0].forward_s

    return timed


def delta_net(value_heads):
    return {"mixers": "G", "delta_net": {"key_heads": 16, "value_heads": value_heads}}


@pytest.mark.parametrize(
    ("profile", "trtllm_ms", "sglang_ms"),
    [("hgx-h100", 0.666, 1.002), ("gb300-nvl72", 0.547, 0.776)],
)
def test_a_delta_rule_takes_what_two_builds_of_its_kernel_take(
    scan_ms, profile, trtllm_ms, sglang_ms
):
    assert trtllm_ms < scan_ms(profile, 8192, delta_net(32)) < 1.05 * sglang_ms


def test_a_delta_rule_with_two_heads_a_gpu_waits_for_its_chain_of_chunks(scan_ms):
    each_us = 1000 * scan_ms("hgx-h100", 16384, delta_net(16), tp=8) / (16384 / 64)
    assert each_us == pytest.approx(1.8, rel=0.15)


def test_mambas_scan_takes_what_its_kernel_takes_and_a_little_for_the_convolution(scan_ms):
    keys = {"mixers": "M", "mamba": {"heads": 64}}
    assert 1 < scan_ms("hgx-b200", 8192, keys, micro_batch=4) / 1.435 < 1.4


@pytest.mark.parametrize(
    ("profile", "measured_ms"), [("hgx-h100", 3.82), ("hgx-b200", 4.03), ("gb300-nvl72", 3.17)]
)
def test_attention_over_2048_picked_keys_is_hardly_faster_on_blackwell(profile, measured_ms):
    _, ops = operations(profile, 8192, {})
    work = over_picked_keys(ops, 2048 - 2048**2 / (2 * 8192), 2 * (2 * 512 + 64))
    assert 1000 * work.forward_s == pytest.approx(measured_ms, rel=0.16)
