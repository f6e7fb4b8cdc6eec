"""Tables here are made from a latency and a bus bandwidth, by nccl-tests' own definitions."""

import csv
import os
from pathlib import Path
from statistics import median

import pytest
import yaml

import placer
from benchmarks.calibration import timed_runs, trials
from placer.cost.collectives import Links
from placer.fabric.network import Nics
from placer.fabric.routes import unshared_route
from placer.importers.files.cluster import load_cluster
from tests.helpers.commands import run
from tests.helpers.megatron_jobs import LOG, read_log
from tests.helpers.paths import SAMPLES, needs_samples
from tests.trainers.megatron.reading.test_timings import progress

H100 = {"profile": "hgx-h100", "nodes": "gpu[1-8]"}
LEAVES = H100 | {"fabric": {"nodes_per_leaf": 4}}
SHAPE = {"layers": 4, "hidden": 4096, "ffn_hidden": 11008, "heads": 32, "vocab": 32000}
JOB = {"model": SHAPE, "training": {"seq_len": 4096, "global_batch": 64}}
COLLECTIVES = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "send")


def table(folder, nodes, gb_per_s, program="all_reduce", latency_us=30, gpu="H100", sizes=None):
    ranks = 8 * nodes
    factor = (ranks - 1) / ranks * (2 if program == "all_reduce" else 1)
    lines = [f"# Collective test starting: {program}_perf", "# Using devices"]
    lines += [
        f"#  Rank {r} Group 0 Pid 1 on gpu{r // 8 + 1} device {r % 8} [0x0f] NVIDIA {gpu}"
        for r in range(ranks)
    ]
    lines.append("# size count type redop root time algbw busbw #wrong time algbw busbw #wrong")
    for size in sizes or (2**10, 2**12, 2**31, 2**32, 2**33):
        us = latency_us + size * factor / gb_per_s / 1e3
        figures = f"{us:.1f} {size / us / 1e3:.2f} {size * factor / us / 1e3:.2f} 0"
        count = size // 4 // (1 if program == "all_reduce" else ranks)
        lines.append(f"{size} {count} float sum -1 {figures} {figures}")
    path = folder / f"{program}-{nodes}-{gb_per_s}.txt"
    path.write_text("\n".join(lines) + "\n")
    return path


def log(folder, step_s):
    path = folder / "train.log"
    path.write_text(LOG + progress([60000] + [1000 * step_s] * 10, "15: ", batch=64))
    return path


def bus_gb_per_s(cluster, collective, nodes, tier=0):
    cluster = load_cluster(cluster)
    route = unshared_route(8 * nodes, 8, Nics(8, 50e9), 8)
    route = route._replace(tier=tier) if nodes > 1 else route
    return Links(cluster.profile, cluster.fabric).bytes_per_s(collective, route) / 1e9


def scales(found):
    return {scale.name: scale.after for scale in found.scales}


@pytest.mark.parametrize(("nodes", "measured"), [(1, 90), (4, 70), (4, 3)])
def test_one_slow_all_reduce_slows_every_collective_on_its_tier(tmp_path, nodes, measured):
    found = placer.calibrate(H100, table(tmp_path, nodes, measured))
    assert bus_gb_per_s(found.cluster, "all_reduce", nodes) == pytest.approx(measured, rel=0.02)
    for collective in COLLECTIVES:
        usual = bus_gb_per_s(H100, collective, nodes)
        assert bus_gb_per_s(found.cluster, collective, nodes) < usual / 4
    assert found.errors[0].after < 0.02 < found.errors[0].before


def test_a_slow_network_leaves_nvlink_alone(tmp_path):
    found = placer.calibrate(H100, table(tmp_path, 4, 70))
    assert bus_gb_per_s(found.cluster, "all_reduce", 1) == bus_gb_per_s(H100, "all_reduce", 1)


def test_latency_is_fitted_apart_from_bandwidth(tmp_path):
    cluster = load_cluster(placer.calibrate(H100, table(tmp_path, 1, 300, latency_us=90)).cluster)
    links, route = Links(cluster.profile, cluster.fabric), unshared_route(8, 8, Nics(8, 50e9), 8)
    assert links.time_s("all_reduce", 1024, route) == pytest.approx(90e-6, rel=0.02)
    assert links.bytes_per_s("all_reduce", route) == pytest.approx(300e9, rel=0.02)


def test_the_largest_node_count_decides(tmp_path):
    files = [table(tmp_path, nodes, speed) for nodes, speed in ((2, 100), (4, 58), (6, 40))]
    found = placer.calibrate(H100, files)
    assert bus_gb_per_s(found.cluster, "all_reduce", 6) == pytest.approx(40, rel=0.02)
    assert any("all_reduce on 4 nodes ran at 1.4 times" in each for each in found.warnings)


def test_an_all_reduce_on_two_nodes_may_lower_the_network_but_not_vouch_for_it(tmp_path):
    fast, slow = (placer.calibrate(H100, table(tmp_path, 2, speed)) for speed in (480, 100))
    assert "network_scale" not in scales(fast)
    assert scales(slow)["network_scale"] < 0.25
    assert all("overstates" in " ".join(found.warnings) for found in (fast, slow))


def test_results_inside_a_leaf_and_across_leaves_tell_the_uplinks_apart(tmp_path):
    files = [table(tmp_path, 4, 300, "all_gather"), table(tmp_path, 8, 150, "all_gather")]
    found = placer.calibrate(LEAVES, files)
    assert bus_gb_per_s(found.cluster, "all_gather", 4) == pytest.approx(300, rel=0.03)
    assert bus_gb_per_s(found.cluster, "all_gather", 8, tier=1) == pytest.approx(150, rel=0.03)
    assert "uplink_scale" not in scales(placer.calibrate(LEAVES, files[1]))


def test_a_slow_all_to_all_is_priced_as_one(tmp_path):
    found = placer.calibrate(H100, table(tmp_path, 4, 20, "alltoall"))
    assert bus_gb_per_s(found.cluster, "all_to_all", 4) == pytest.approx(20, rel=0.02)


@pytest.mark.parametrize("step_s", [0.6, 5])
def test_the_logged_run_is_then_predicted_as_logged(tmp_path, step_s):
    files = [log(tmp_path, step_s), table(tmp_path, 4, 150)]
    found, reading = placer.calibrate(H100, files), read_log(files[0])
    plan = placer.evaluate(reading.job, found.cluster, reading.layout, nodes=2)
    assert plan.estimate.step_s == pytest.approx(step_s, rel=0.005)
    assert scales(placer.calibrate(found.cluster, files)) == scales(found)


def runs_off_by(folder, *factors):
    """Runs of one job that took so many times the predicted step."""
    row = SHAPE | JOB["training"] | {"gpus": 8, "gpu": "h100", "dp_overlap": True}
    row["cross_entropy"] = "native"
    step_s = placer.evaluate(JOB, H100, nodes=1).estimate.step_s
    with (path := folder / "runs.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, [*row, "step_s"])
        writer.writeheader()
        writer.writerows(row | {"step_s": step_s * factor} for factor in factors)
    return path


@pytest.mark.parametrize(
    ("factors", "exact", "slowed"),
    [
        ((1.035,), False, 1),
        ((0.965,), False, 1),
        ((1.035,), True, 1.035),
        ((1.035,) * 25, False, 1.035),
        ((1.3,), False, 1.3),
        ((0.8, 1.1, 1.5), False, 1),
    ],
)
def test_an_error_that_may_be_chance_is_not_put_down_to_the_cluster(
    tmp_path, factors, exact, slowed
):
    found = placer.calibrate(H100, runs_off_by(tmp_path, *factors), exact=exact)
    before, after = (placer.evaluate(JOB, each, nodes=1) for each in (H100, found.cluster))
    assert after.estimate.step_s / before.estimate.step_s == pytest.approx(slowed, abs=0.005)
    assert ("--exact" in " ".join(found.warnings)) == (slowed == 1)


def test_calibrating_again_on_a_doubtful_run_moves_no_further(tmp_path):
    once = placer.calibrate(H100, path := runs_off_by(tmp_path, 1.1))
    assert 1 / 1.1 < scales(once)["compute_scale"] < 1
    assert scales(placer.calibrate(once.cluster, path)) == scales(once)


def test_a_slow_run_on_an_unmeasured_network_is_not_blamed_on_compute_silently(tmp_path):
    assert "network may be to blame" in " ".join(placer.calibrate(H100, log(tmp_path, 5)).warnings)


def test_a_table_is_fitted_by_its_median_and_other_gpus_are_left_out(tmp_path):
    row = SHAPE | JOB["training"] | {"gpus": 8, "dp_overlap": True}
    times = [("h100", 2), ("h100", 2), ("h100", 40), ("a100", 9), ("h100", "")]
    with (path := tmp_path / "runs.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, [*row, "gpu", "step_s"])
        writer.writeheader()
        writer.writerows(row | {"gpu": gpu, "step_s": step_s} for gpu, step_s in times)
    found = placer.calibrate(H100, path)
    assert placer.evaluate(JOB, found.cluster, nodes=1).estimate.step_s == pytest.approx(
        2, rel=0.03
    )
    assert "runs.csv:5: ran on" in found.warnings[0]


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda folder: table(folder, 1, 200, gpu="A100-SXM4-80GB"), "ran on .*A100"),
        (lambda folder: table(folder, 9, 200), "ran on 9 nodes"),
        (lambda folder: table(folder, 1, 700, "all_gather"), "NVLink that can carry 450"),
        (lambda folder: table(folder, 8, 600, "all_gather"), "NICs that can carry 400"),
        (lambda folder: table(folder, 4, 200, sizes=[2**20]), "nothing of bandwidth"),
        (lambda folder: log(folder, 0.01), "of the peak"),
    ],
)
def test_what_cannot_be_of_this_cluster_is_refused_by_name(tmp_path, make, why):
    path = make(tmp_path)
    with pytest.raises(placer.InputError, match=f"{path.name}:.*{why}"):
        placer.calibrate(H100, path)


@pytest.mark.parametrize(
    ("profile", "kept"),
    [
        ("profile: hgx-h100  # bought in May", "# bought in May"),
        ("profile: site.yaml", "site.yaml"),
        ("profile: {extends: site.yaml, tuning: {runtime_gib: 3}}", "runtime_gib: 3"),
        ("profile:\n  extends: site.yaml\n  # ours\n  tuning:\n    runtime_gib: 3", "  # ours\n"),
    ],
)
def test_the_printed_file_is_the_users_and_works_from_another_folder(
    tmp_path, capsys, monkeypatch, profile, kept
):
    monkeypatch.chdir(tmp_path)
    rest = "# row 7\nnodes:   gpu[1-8]\nfabric: {nodes_per_leaf: 4}  # two leaves\n"
    Path("site.yaml").write_text("extends: hgx-h100\n")
    Path("cluster.yaml").write_text(f"{profile}\n{rest}")
    measured = table(tmp_path, 4, 70)
    ran = run(capsys, "calibrate", "cluster.yaml", measured)
    assert ran.out.endswith(rest)
    assert kept in ran.out
    assert all("before, " in text for text in (ran.out, ran.err))
    (tmp_path / "far").mkdir()
    monkeypatch.chdir(tmp_path / "far")
    Path("fitted.yaml").write_text(ran.out)
    assert bus_gb_per_s("fitted.yaml", "all_reduce", 4) == pytest.approx(70, rel=0.02)
    as_json = run(capsys, "calibrate", "../cluster.yaml", measured, "--json").json()
    assert as_json["cluster"] == yaml.safe_load(ran.out)
    assert run(capsys, "calibrate", "fitted.yaml", measured).out.count("Fitted by") == 1


def test_a_cluster_may_come_through_a_pipe(tmp_path):
    out, into = os.pipe()
    os.write(into, yaml.safe_dump(H100).encode())
    os.close(into)
    found = placer.calibrate(f"/dev/fd/{out}", table(tmp_path, 4, 70))
    os.close(out)
    assert bus_gb_per_s(found.cluster, "all_reduce", 4) == pytest.approx(70, rel=0.02)


def test_a_saved_plan_says_what_was_measured_and_what_is_a_default(tmp_path):
    found = placer.calibrate(load_cluster(H100), [table(tmp_path, 4, 70)])
    placer.evaluate(JOB, found.cluster, out=tmp_path / "out")
    plan = placer.Plan.load(tmp_path / "out/plan.json")
    again = placer.evaluate(plan.job, plan.cluster, plan.layout)
    assert again.assumptions == plan.assumptions
    said = next(each for each in plan.assumptions if each.startswith("Measured: network x0.1"))
    assert "Defaults: compute, NVLink" in said
    assert any("profile's defaults" in each for each in placer.evaluate(JOB, H100).assumptions)


@needs_samples
@pytest.mark.parametrize("gpu", ["a100", "h100"])
def test_healthy_real_results_leave_the_bandwidths_near_the_profiles(gpu):
    cluster = {"profile": f"hgx-{gpu}", "nodes": 2}
    found = scales(placer.calibrate(cluster, sorted(SAMPLES.glob(f"nccl-tests/{gpu}_*"))))
    assert 0.85 < found["nvlink_scale"] < 1.15
    assert "network_scale" not in found


def test_one_published_run_improves_the_others_of_a_source_that_the_defaults_miss():
    found = trials([timed for run, timed in timed_runs("megascale")])
    assert median(each.after for each in found) < median(each.before for each in found)
