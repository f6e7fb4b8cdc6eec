"""preflight.sbatch on real Slurm. With no GPU, a script stands in for nccl-tests: it records what
each task was given, and prints the two kinds of line that preflight reads."""

import pytest

from placer.schedulers.slurm.preflight import probes
from tests.conformance.real_slurm import SLURM_24_11, SLURM_NEWEST, slurm_cluster
from tests.conformance.slurm_user import Site
from tests.helpers.launches import INTERLEAVED, plan_on

NCCL_TESTS = """#!/bin/bash
colour=$((SLURM_PROCID / ${NCCL_TESTS_SPLIT#DIV }))
echo "$(uname -n) $NCCL_TESTS_DEVICE ${0##*/} $2 $4" \
    >"$RECORDS/$SLURM_STEP_ID-$colour-$SLURM_PROCID"
((SLURM_PROCID == 0 || ALONE)) || exit 0
echo "#  Rank  0 Group  0 Pid 1 on n1 device  0"
((OLD)) || echo "#  Rank  8 Group  1 Pid 1 on n1 device  0"
echo "# Avg bus bandwidth    : $BUS_GB_PER_S "
exit "${STATUS:-0}"
"""


@pytest.fixture(scope="module", params=[SLURM_24_11, SLURM_NEWEST])
def slurm(request):
    with slurm_cluster("n[1-2]", suite=request.param) as cluster:
        yield cluster


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    for name in ("all_reduce", "all_gather", "reduce_scatter", "alltoall", "sendrecv"):
        site.install(f"{name}_perf", NCCL_TESTS)
    return site


def preflight(site, slurm, plan, **env):
    return site.submit(slurm, plan, script="preflight.sbatch", args=[site.bin], **env)


def runs(site):
    """For each step, what the tasks of each group recorded."""
    steps = {}
    for step, colour, task in sorted(
        tuple(map(int, path.name.split("-"))) for path in site.records.iterdir()
    ):
        words = (site.records / f"{step}-{colour}-{task}").read_text().split()
        steps.setdefault(step, {}).setdefault(colour, []).append(words)
    return [list(groups.values()) for groups in steps.values()]


def test_each_run_uses_megatrons_groups_on_the_planned_gpus(slurm, site):
    plan = plan_on(INTERLEAVED, ["n2", "n1"], tp=2, pp=2)
    job = preflight(site, slurm, plan, BUS_GB_PER_S="900")
    assert job.succeeded and "srun:" not in job.log, job.log
    # Megatron-LM's parallel_state.py numbers TP fastest, then DP, then PP.
    expected = {
        "tp": [[rank, rank + 1] for rank in range(0, 16, 2)],
        "pp": [[rank, rank + 8] for rank in range(8)],
        "dp": [[0, 2, 4, 6], [1, 3, 5, 7], [8, 10, 12, 14], [9, 11, 13, 15]],
    }
    assert [probe.group for probe in probes(plan)] == list(expected)
    for probe, groups in zip(probes(plan), runs(site), strict=True):
        ranks = [[plan.hosts.index(w[0]) * 8 + int(w[1]) for w in group] for group in groups]
        assert ranks == expected[probe.group]
        assert groups[0][0][2:] == [probe.program, *[str(probe.message_bytes)] * 2]
        assert f" {probe.bus_gb_per_s} " in job.log


@pytest.mark.parametrize(
    ("env", "verdict"),
    [
        ({"BUS_GB_PER_S": "9.5"}, "SLOW"),
        ({"STATUS": "1"}, "did not finish"),
        ({"ALONE": "1"}, "each task ran alone"),
        ({"OLD": "1"}, "too old"),
    ],
)
def test_a_slow_or_meaningless_result_fails_the_job(slurm, site, env, verdict):
    plan = plan_on(INTERLEAVED, ["n1"], tp=2, dp=2)
    job = preflight(site, slurm, plan, **{"BUS_GB_PER_S": "900"} | env)
    assert not job.succeeded and job.log.count(verdict) == 2, job.log


def test_one_gpu_has_nothing_to_measure(slurm, site):
    job = preflight(site, slurm, plan_on(INTERLEAVED, ["n1"], dp=1))
    assert job.succeeded and runs(site) == [], job.log


def test_a_template_can_run_preflight_on_the_nodes_that_then_train(slurm, site):
    template = """{% extends "launch.sbatch" %}
    {% block before %}bash "$plan_dir/preflight.sbatch"
    {% endblock %}"""
    plan = plan_on(INTERLEAVED, ["n2", "n1"], launch={"template": template})
    job = site.submit(slurm, plan, BUS_GB_PER_S="900")
    assert job.succeeded and job.log.count(" ok\n") == 1, job.log
    assert site.order() == ["n2", "n1"]
