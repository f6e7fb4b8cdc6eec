"""No branch's bound is above any layout below it, and no layout that fits is cut.

PLACER_FUZZ=50 runs fifty times as many seeds.
"""

import math
import os
import random
from functools import cache

import pytest

from placer.importers.files.job import load_pins
from placer.search.layout.space import Sizes, Space
from placer.search.layout.tree import LayoutTree
from placer.spec.layout import Layout
from placer.trainers import violations
from tests.helpers.random_layouts import CHOICES, Trial, changed
from tests.helpers.small_jobs import cost_of, peak_bytes, plain_cluster, small_job

SCALE = int(os.environ.get("PLACER_FUZZ", "1"))
OBJECTIVES = ("step-time", "exposed-comm")
LAYER_KEYS = {"tp", "cp", "pp", "dp", "micro_batch", "ep", "etp", "dispatcher", "cp_comm"}
LAYER_KEYS |= {"sequence_parallel", "tp_overlap", "ep_overlap"}


@cache
def random_trial(seed, depths):
    """A walk from the plainest layout that takes only legal steps."""
    rng = random.Random(seed)
    job = small_job(rng, rng.choice(depths))
    profile = rng.choice(("hgx-h100", "hgx-b200", "gb200-nvl72"))
    cluster = plain_cluster(profile, rng.random() < 0.4)
    trial = Trial(job, Layout(stage_layers=[job.model.layers]), cluster)
    for _ in range(40):
        step = changed(rng, trial, rng.sample(list(CHOICES), rng.randint(1, 3)))
        if not step.broken():
            trial = step
    return trial


def least_below(branch, cost, objective, found):
    """Walks the branch, checking every bound, and adds its whole layouts to `found`."""
    if branch.grow is None:
        workload = cost.workload(branch.layout)
        routes = {group: cost.ideal_route(branch.layout, group) for group in workload.transfers}
        least_s = cost.all_exposed_s(workload, routes)
        least_s += workload.compute_s + workload.bubble_s if objective == "step-time" else 0
        found.append(branch.layout)
    else:
        below = list(branch.grow())
        assert [b.bound_s for b in below] == sorted(b.bound_s for b in below), branch.grow
        least_s = min((least_below(b, cost, objective, found) for b in below), default=math.inf)
    assert branch.bound_s <= least_s, (branch.grow, branch.layout)
    return least_s


def walk(trial, keys, room_bytes, objective):
    """The whole layouts of the tree in which `keys` are pinned as in the trial."""
    job, layout, cluster = trial
    pins = {key: value for key, value in layout if key in keys and value is not None}
    job = job.model_copy(update={"layout": load_pins(pins)})
    cost, found = cost_of(job, cluster), []
    cost.limit_bytes = room_bytes
    space = Space(job, cluster.profile, Sizes.exactly(layout.gpus))
    for root in LayoutTree(cost, space, objective).roots():
        least_below(root, cost, objective, found)
    return found


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_a_layout_that_only_just_fits_is_reached_under_bounds_that_hold(objective):
    for seed in range(40 * SCALE):
        trial = random_trial(seed, (1, 3, 6, 13, 24, 61))
        room_bytes = peak_bytes(cost_of(trial.job, trial.cluster), trial.layout) * (1 + 1e-9)
        found = walk(trial, Layout.model_fields, room_bytes, objective)
        assert found == [trial.layout], seed


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_every_bound_holds_in_whole_trees_with_tight_and_loose_memory(objective):
    walked = 0
    for seed in range(8 * SCALE):
        rng = random.Random(seed)
        trial = random_trial(seed, (2, 3, 5, 9, 14))
        cost = cost_of(trial.job, trial.cluster)
        room_bytes = peak_bytes(cost, trial.layout) * rng.choice((0.8, 1, 1.1, 10))
        found = walk(trial, LAYER_KEYS | {"vpp", "sharding"}, room_bytes, objective)
        for layout in rng.sample(found, min(len(found), 10)):
            assert not violations(trial.job, layout, trial.cluster.profile)
            assert peak_bytes(cost, layout) <= room_bytes * (1 + 1e-12)
        assert len({repr(layout) for layout in found}) == len(found)
        walked += len(found)
    assert walked > 100


def test_bounds_over_sets_of_modules_cut_no_set_that_fits():
    for seed in range(12 * SCALE):
        rng = random.Random(seed)
        trial = random_trial(seed, (2, 5, 13))
        keys = Layout.model_fields.keys() - {"recompute", "recompute_modules", "recompute_layers"}
        cost, everything = cost_of(trial.job, trial.cluster), walk(trial, keys, 1e18, "step-time")
        room_bytes = peak_bytes(cost, rng.choice(everything)) * (1 + 1e-9)
        fitting = {repr(each) for each in everything if peak_bytes(cost, each) <= room_bytes}
        assert set(map(repr, walk(trial, keys, room_bytes, "step-time"))) == fitting, seed
