"""Schedules against an event simulation of Megatron's, and against the textbook's closed forms.

PLACER_FUZZ=50 runs fifty times as many cases.
"""

import os
import random
from typing import NamedTuple

import numpy as np
import pytest

from placer.trainers.megatron.conventions import schedule
from tests.cost.priced import priced
from tests.cost.simulation import peak_held, simulate_s

CASES = 120 * int(os.environ.get("PLACER_FUZZ", "1"))
ROUNDING = 1 + 1e-9

SHAPES = {
    "any sizes": lambda rng, size: rng.randint(0, 8),
    "near even": lambda rng, size: size + rng.randint(-1, 1),
    "a few light": lambda rng, size: size - (rng.random() < 0.15),
    "mostly empty": lambda rng, size: rng.randint(1, 12) * (rng.random() < 0.3),
    "a few heavy": lambda rng, size: size * rng.choice((1, 1, 1, 1, 1, 2, 10)),
    # The slowest rank then takes many rounds to set the pace.
    "nearly tied": lambda rng, size: size * rng.uniform(1, 1.05),
}
"""Each draws one chunk's time, in layers."""


class Split(NamedTuple):
    pp: int
    vpp: int
    microbatches: int
    ep_overlap: bool
    forward_s: list[float]
    backward_s: list[float]

    @property
    def schedule(self):
        return schedule(*self[:4])

    @property
    def chunk_s(self):
        return np.add(self.forward_s, self.backward_s)

    def critical_path_s(self):
        return self.schedule.critical_path_s(np.array(self.forward_s), np.array(self.backward_s))

    def simulated_s(self):
        times_s = self.forward_s, self.backward_s
        return simulate_s(self.pp, self.microbatches, *times_s, self.ep_overlap)


def pipeline(rng):
    pp, vpp, rounds = rng.randint(2, 8), rng.randint(1, 4), rng.choice((1, 2, 3, 8, 13, 20, 50))
    if vpp == 1:
        return pp, vpp, rng.randint(pp * (rounds - 1) + 1, pp * rounds), False
    return pp, vpp, pp * rounds, rng.random() < 0.3


def random_split(rng, shape, keys=None):
    pp, vpp, *_ = keys = keys or pipeline(rng)
    size = rng.randint(1, 6)
    chunk_s = [SHAPES[shape](rng, size) for _ in range(pp * vpp)]
    chunk_s[0] += 0.05
    chunk_s[-1] += rng.choice((0.05, rng.uniform(0, 4)))
    # A forward pass is a third of a plain chunk, a quarter of a recomputed one, and more if the
    # host sets the pace.
    shares = rng.choice(([1 / 3], [1 / 4, 1 / 3, 0.45]))
    forward_s = [each * rng.choice(shares) for each in chunk_s]
    return Split(*keys, forward_s, [a - b for a, b in zip(chunk_s, forward_s, strict=True)])


@pytest.fixture(scope="module", params=SHAPES)
def simulated(request):
    rng = random.Random(request.param)
    splits = [random_split(rng, request.param) for _ in range(CASES)]
    return [(split, split.simulated_s()) for split in splits]


def test_any_splits_path_is_within_one_percent_of_the_simulation(simulated):
    for split, true_s in simulated:
        assert split.critical_path_s() == pytest.approx(true_s, rel=0.01), split


def test_a_step_of_up_to_eight_rounds_takes_exactly_the_simulated_time(simulated):
    short = [(split, true_s) for split, true_s in simulated if split.microbatches <= 8 * split.pp]
    assert CASES / 4 < len(short) < CASES * 3 / 4
    for split, true_s in short:
        assert split.critical_path_s() == pytest.approx(true_s, rel=1e-9), split


def test_a_split_that_settles_into_its_pace_late_is_within_one_percent_too():
    # The worst that a search for misses found when 8 rounds were simulated.
    layers = np.array([5, 4, 3, 3, 4, 1, 3, 4, 2, 4, 4, 3.25])
    split = Split(6, 2, 300, False, layers, 2 * layers)
    assert split.critical_path_s() == pytest.approx(split.simulated_s(), rel=0.01)


def test_no_bound_exceeds_the_simulation_or_the_price(simulated):
    for split, true_s in simulated:
        chunk_s, most_s = split.chunk_s, min(true_s, split.critical_path_s()) * ROUNDING
        assert split.schedule.split_bound_s(chunk_s[:, None])[0] <= most_s, split
        # The bound is at its highest if told the slowest rank, and that chunks are single layers.
        rank_s = chunk_s.reshape(split.vpp, split.pp).sum(axis=0).max()
        layer_s = chunk_s[chunk_s > 0].min()
        assert split.schedule.least_path_s(chunk_s.sum(), rank_s, layer_s) <= most_s, split
        assert split.schedule.least_path_s(chunk_s.sum(), 0.0, 0.0) <= most_s, split


@pytest.mark.parametrize("seed", range(20))
def test_many_splits_at_once_take_what_each_takes_alone(seed):
    rng = random.Random(seed)
    keys = pipeline(rng)
    splits = [random_split(rng, shape, keys) for shape in SHAPES]
    forward_s = np.array([split.forward_s for split in splits]).T
    backward_s = np.array([split.backward_s for split in splits]).T
    together_s = schedule(*keys).critical_path_s(forward_s, backward_s)
    assert together_s.tolist() == pytest.approx([split.critical_path_s() for split in splits])


@pytest.mark.parametrize("vpp", [1, 2, 5])
@pytest.mark.parametrize("pp", [2, 3, 16])
@pytest.mark.parametrize("rounds", [1, 2, 13, 1000])
def test_even_chunks_take_the_textbook_time(pp, vpp, rounds):
    # arXiv 2104.04473, section 2.2: the bubble is pp - 1 passes of a chunk, each way.
    m, chunks = pp * rounds, pp * vpp
    split = Split(pp, vpp, m, False, [1.0] * chunks, [2.0] * chunks)
    assert split.critical_path_s() == pytest.approx(3 * (m * vpp + pp - 1))
    if rounds < 1000:
        assert split.simulated_s() == 3 * (m * vpp + pp - 1)


@pytest.mark.parametrize("microbatches", [1, 3, 4, 9, 1001])
def test_under_1f1b_a_slow_last_stage_never_waits_once_it_starts(microbatches):
    split = Split(4, 1, microbatches, False, [1, 2, 1, 3], [2, 4, 2, 6])
    assert split.critical_path_s() == pytest.approx(3 + 6 + 3 + 9 * microbatches)


def test_without_a_pipeline_microbatches_run_in_turn():
    assert Split(1, 1, 7, False, [1.0], [2.0]).critical_path_s() == 21


@pytest.mark.parametrize(
    ("pp", "microbatches", "layers", "head"),
    [
        (16, 32, [0, *[1] * 126, 0], 0.7),  # Llama 405B, as NVIDIA splits it
        (4, 16, [1, *[3] * 26, 1], 1.2),  # Llama 70B
        (16, 512, [*[4] * 15, 1], 3.0),  # DeepSeek-V3
        (4, 128, [9, 9, 9, 5], 3.5),
    ],
)
def test_published_splits_take_the_simulated_time(pp, microbatches, layers, head):
    chunk_s = np.array([*layers[:-1], layers[-1] + head])
    split = Split(pp, len(layers) // pp, microbatches, False, chunk_s / 3, chunk_s * 2 / 3)
    assert split.critical_path_s() == pytest.approx(split.simulated_s(), rel=1e-3)


def test_the_bounds_are_exact_for_equal_stages_under_1f1b():
    # Four stages of 1 s and 8 microbatches: 8 s of work, and 3 s to fill the pipeline.
    assert schedule(4, 1, 8).least_path_s(total_s=4, rank_s=1, layer_s=1) == 11
    assert schedule(4, 1, 8).split_bound_s(np.ones((4, 1))).tolist() == [11]


def test_a_splits_bound_is_exact_for_equal_interleaved_chunks():
    assert schedule(4, 3, 8).split_bound_s(np.ones((12, 1))).tolist() == [8 * 3 + 3]


def test_the_peak_of_saved_bytes_is_the_simulated_one():
    rng = random.Random(0)
    for _ in range(CASES * 2):
        pp, vpp, microbatches, ep_overlap = keys = pipeline(rng)
        rank, chunk_bytes = rng.randrange(pp), [rng.randint(0, 9) for _ in range(vpp)]
        held = schedule(*keys).in_flight(rank)
        assert held == peak_held(pp, microbatches, rank, [1] * vpp, ep_overlap)
        found = schedule(*keys).peak_saved_bytes(rank, chunk_bytes)
        assert found == peak_held(pp, microbatches, rank, chunk_bytes, ep_overlap)


@pytest.mark.parametrize("vpp", [1, 2, 5])
def test_a_plans_bubble_is_the_textbook_share_of_its_compute(vpp):
    tiny_head = {"preset": "llama3-70b", "vocab": 1024}
    estimate = priced(
        tiny_head, nodes=4, tp=8, pp=4, vpp=vpp, training={"global_batch": 32}
    ).estimate
    assert estimate.bubble_s / estimate.compute_s == pytest.approx(3 / (32 * vpp), rel=0.05)
