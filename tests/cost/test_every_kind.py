"""What the search assumes of a sublayer, for every kind that is registered.

PLACER_FUZZ=50 runs fifty times as many seeds.
"""

import itertools
import os
import random

import pytest

import placer
from placer.cost import blocks
from placer.cost.blocks import CONNECTIONS, FEED_FORWARDS, MIXERS
from placer.cost.blocks.attention import Attention
from placer.cost.blocks.mlp import Mlp
from placer.cost.blocks.stack import stack_of
from placer.cost.blocks.sublayer import UNSPLIT, Sublayer
from placer.cost.operations import in_turn
from placer.cost.state import Parameters
from placer.cost.step_bounds import on_ideal_routes
from placer.spec.job import Job
from tests.cost.priced import priced
from tests.helpers.random_layouts import CHOICES, changed
from tests.helpers.small_jobs import cost_of, every_layout, job_of_kinds, peak_bytes, plain_cluster
from tests.helpers.trees import LAYER_KEYS, OBJECTIVES, walk, wander

SEEDS = range(4 * int(os.environ.get("PLACER_FUZZ", "1")))
KINDS = [
    *itertools.product(MIXERS, FEED_FORWARDS),
    *itertools.product(MIXERS[:1], FEED_FORWARDS, CONNECTIONS),
]


@pytest.fixture(params=KINDS, ids=lambda kinds: "-".join(kind.__name__ for kind in kinds))
def trials(request):
    """Seeded legal layouts of small models that have all these kinds."""
    found = []
    for seed in SEEDS:
        rng = random.Random(seed * len(KINDS) + KINDS.index(request.param))
        job = job_of_kinds(rng, rng.choice((3, 4, 5)), request.param)
        assert set(request.param) <= set(map(type, stack_of(job.model).sublayers))
        found.append(wander(rng, job))
    return found


def each_sublayer(trials):
    for trial in trials:
        cost = cost_of(trial.job, trial.cluster)
        yield from ((part, cost, trial) for part in cost.stack.sublayers)


def test_no_bound_is_above_a_price_below_it(trials):
    for trial, objective in zip(trials, itertools.cycle(OBJECTIVES)):
        room_bytes = peak_bytes(cost_of(trial.job, trial.cluster), trial.layout) * (1 + 1e-9)
        assert walk(trial, LAYER_KEYS | {"vpp", "sharding"}, room_bytes, objective)


def test_work_depends_on_no_key_that_it_does_not_name(trials):
    compared, rng = 0, random.Random(0)
    for part, cost, trial in each_sublayer(trials):
        for piece, key in itertools.product({part, *part.pieces()}, CHOICES):
            other = changed(rng, trial, [key])
            differ = {name for name, value in other.layout if value != getattr(trial.layout, name)}
            before, after = cost.operations(trial.layout), cost.operations(other.layout)
            named = differ & {*piece.layout_keys, "recompute_modules"}
            if differ and not named and before.own_tokens == after.own_tokens:
                assert piece.work(before) == piece.work(after), (piece, differ)
                compared += 1
    assert compared > len(trials)


def test_pieces_add_up_and_no_kernel_beats_the_fastest_rate(trials):
    for part, cost, trial in each_sublayer(trials):
        layout = trial.layout.model_copy(update={"recompute_modules": ()})
        ops = cost.operations(layout)
        work, pieces = part.work(ops), in_turn(*(piece.work(ops) for piece in part.pieces()))
        assert pieces[:3] == pytest.approx(work[:3])
        flops = part.flops_per_token(trial.job.training) * ops.tokens / layout.tp
        assert work.forward_s + work.backward_s >= flops / cost.kernels.fastest_flops


def test_recompute_trades_time_for_bytes(trials):
    for part, cost, trial in each_sublayer(trials):
        plain, *others = (
            part.work(cost.operations(trial.layout.model_copy(update={"recompute_modules": each})))
            for each in ((), *zip(part.recompute_modules))
        )
        for work in others:
            assert work.forward_s == plain.forward_s
            assert work.backward_s > plain.backward_s
            assert 0 <= work.saved_bytes <= plain.saved_bytes


def test_a_split_loses_no_parameter(trials):
    for part, _, (_, layout, _) in each_sublayer(trials):
        whole, share = part.parameters(UNSPLIT), part.parameters(layout)
        assert share.dense <= whole.dense <= share.dense * layout.tp
        assert share.expert <= whole.expert <= share.expert * layout.ep * layout.etp


class Pooling(Sublayer):
    """A mixer that the search has never heard of, and far cheaper than attention."""

    layout_keys = frozenset({"tp", "sequence_parallel", "tp_overlap"})

    @classmethod
    def of(cls, model, layer):
        return cls(model) if layer.windowed else None

    def parameters(self, layout):
        return Parameters.all_trained(self.model.hidden * 128 // layout.tp)

    def work(self, ops):
        return ops.column_linear(self.model.hidden, 128)

    def tp_widths(self):
        return {}


class FullAttention(Attention):
    @classmethod
    def of(cls, model, layer):
        return None if layer.windowed else cls(model, False)


@pytest.fixture
def register(monkeypatch):
    stack_of.cache_clear()
    yield lambda name, *kinds: monkeypatch.setattr(blocks, name, list(kinds))
    stack_of.cache_clear()


def test_a_new_mixer_among_unlike_layers_is_solved_as_brute_force_would(register):
    register("MIXERS", Pooling, FullAttention)
    model = {"layers": 4, "hidden": 2048, "ffn_hidden": 2048, "heads": 8, "vocab": 8192}
    model["sliding_window"] = {"tokens": 1, "full_every": 4}
    job = Job(model=model, training={"seq_len": 16384, "global_batch": 4})
    cluster, only = plain_cluster("hgx-h100", False), {"recompute": ["none"], "pp": [2]}
    cost, layouts = cost_of(job, cluster), every_layout(job, cluster.profile, 4, **only)
    best_s = min(on_ideal_routes(cost, cost.workload(each)).step_s for each in layouts)
    plan = placer.solve(job, cluster, gpus=4, layout=only)
    assert plan.estimate.step_s == pytest.approx(best_s)


class FrozenMlp(Mlp):
    def parameters(self, layout):
        return Parameters(super().parameters(layout).dense)


def test_frozen_parameters_have_weights_and_no_other_state(register):
    trained = priced("llama3-8b", nodes=1, sharding="none").memory[0]
    stack_of.cache_clear()
    register("FEED_FORWARDS", FrozenMlp)
    frozen = priced("llama3-8b", nodes=1, sharding="none").memory[0]
    mlp_gi = 32 * 3 * 4096 * 14336 / 2**30
    assert frozen.weights_gib == trained.weights_gib
    assert trained.gradients_gib - frozen.gradients_gib == pytest.approx(4 * mlp_gi)
    assert trained.optimizer_gib - frozen.optimizer_gib == pytest.approx(12 * mlp_gi)
