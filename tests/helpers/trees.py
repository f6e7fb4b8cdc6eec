"""Walks over whole trees of layouts, which check every bound on the way."""

import math

import pytest

from placer.importers.files.job import load_pins
from placer.search.layout.space import Sizes, Space
from placer.search.layout.tree import LayoutTree
from placer.spec.layout import Layout
from tests.helpers.random_layouts import CHOICES, Trial, changed
from tests.helpers.small_jobs import cost_of, plain_cluster

OBJECTIVES = ("step-time", "exposed-comm")
LAYER_KEYS = {"tp", "cp", "pp", "dp", "micro_batch", "ep", "etp", "dispatcher", "cp_comm"}
LAYER_KEYS |= {"sequence_parallel", "tp_overlap", "ep_overlap"}


def wander(rng, job):
    """A walk from the plainest layout that takes only legal steps."""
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
        least_s = workload.exposed_s(routes)
        least_s += workload.compute_s + workload.bubble_s if objective == "step-time" else 0
        found.append(branch.layout)
        assert branch.bound_s == pytest.approx(least_s)
    else:
        below = list(branch.grow())
        assert [b.bound_s for b in below] == sorted(b.bound_s for b in below), branch.grow
        # A guess is no bound, and one that stands for a whole family adds no layouts.
        guesses = [each for each in below if each.guessed]
        below = [each for each in below if not each.guessed]
        below += (whole for each in guesses if each.has_degrees for whole in each.grow())
        # Splits that are too many to list leave only the promising ones.
        below += (branch.rest and branch.rest(math.inf)) or []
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
    space = Space(cost, Sizes.exactly(layout.gpus))
    for root in LayoutTree(cost, space, objective).roots():
        least_below(root, cost, objective, found)
    return list({repr(layout): layout for layout in found}.values())
