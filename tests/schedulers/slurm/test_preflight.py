"""What preflight measures, and what it expects."""

import subprocess

import pytest

from placer.schedulers.slurm.preflight import probes, rank_of_task
from placer.spec.layout import DP_THEN_PP, PP_THEN_DP, Layout
from placer.spec.ranks import rank_groups
from tests.helpers.launches import INTERLEAVED, TINY, plan_on


@pytest.mark.parametrize("rank_order", [DP_THEN_PP, PP_THEN_DP])
@pytest.mark.parametrize("group", ["tp", "cp", "dp", "pp", "embedding", "ep", "etp", "edp"])
def test_bash_finds_each_groups_ranks_from_the_task_number(rank_order, group):
    layout = Layout(tp=2, cp=3, dp=4, pp=5, ep=6, etp=2, rank_order=rank_order, stage_layers=[])
    groups = rank_groups(layout, group)
    loop = "for ((task = 0; task < $1; task++)); do echo $(($2)); done"
    command = ["bash", "-c", loop, "bash", str(groups.size), rank_of_task(groups)]
    printed = subprocess.run(command, capture_output=True, check=True).stdout
    assert list(map(int, printed.split())) == groups.ravel().tolist()


def test_sizes_are_the_plans_and_bandwidth_is_within_each_links_line_rate():
    model = TINY | {"hidden": 8192, "ffn_hidden": 28672}
    tp, pp, dp = probes(plan_on(INTERLEAVED, ["n1", "n3", "n5", "n7"], model=model, tp=8, pp=2))
    activation_bytes = 2048 * 8192 * 2
    assert (tp.ranks, tp.groups, tp.message_bytes) == (8, 4, activation_bytes)
    assert (pp.program, pp.groups, pp.message_bytes) == ("sendrecv_perf", 16, activation_bytes / 8)
    assert 150 < tp.bus_gb_per_s < 450
    assert 20 < pp.bus_gb_per_s < 50 and 20 < dp.bus_gb_per_s < 50


def test_a_small_message_is_not_held_to_the_bandwidth_of_a_large_one():
    plan = plan_on(INTERLEAVED, ["n1"], model=TINY | {"hidden": 128}, tp=8)
    (tp,) = probes(plan)
    assert tp.message_bytes == 2048 * 128 * 2 and tp.bus_gb_per_s < plan.groups[0].gb_per_s / 4
