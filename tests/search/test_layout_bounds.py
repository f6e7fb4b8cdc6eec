"""No branch's bound is above any layout below it, and no layout that fits is cut.

PLACER_FUZZ=50 runs fifty times as many seeds.
"""

import os
import random
from functools import cache

import pytest

from placer.spec.layout import Layout
from placer.trainers import violations
from tests.helpers.small_jobs import cost_of, peak_bytes, small_job
from tests.helpers.trees import LAYER_KEYS, OBJECTIVES, walk, wander

SCALE = int(os.environ.get("PLACER_FUZZ", "1"))


@cache
def random_trial(seed, depths):
    rng = random.Random(seed)
    return wander(rng, small_job(rng, rng.choice(depths)))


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
