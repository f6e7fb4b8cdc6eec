"""The closed forms against an event simulation of Megatron's schedules."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from placer.cost.schedule import SCHEDULES
from placer.trainers.megatron.conventions import schedule
from tests.cost.priced import priced
from tests.cost.simulation import peak_held, simulate_s

seeded = settings(derandomize=True, max_examples=150, deadline=None)


def closed_form_s(pp, microbatches, layers_s, head_s=0.0):
    chunk_s = [*layers_s[:-1], layers_s[-1] + head_s]
    busy, idle = schedule(pp, len(chunk_s) // pp, microbatches).critical_path(
        chunk_s, max(layers_s)
    )
    return sum(n * (max(layers_s) if i is None else chunk_s[i]) for n, i in busy + idle)


def simulated_s(pp, microbatches, layers_s, head_s=0.0):
    chunk_s = [*layers_s[:-1], layers_s[-1] + head_s]
    return simulate_s(pp, microbatches, [t / 3 for t in chunk_s], [2 * t / 3 for t in chunk_s])


@st.composite
def pipelines(draw):
    pp, vpp = draw(st.integers(2, 6)), draw(st.integers(1, 4))
    microbatches = draw(st.integers(1, 12)) if vpp == 1 else pp * draw(st.integers(1, 4))
    return pp, vpp, microbatches


@seeded
@given(pipelines(), st.floats(0, 5))
def test_equal_chunks_with_any_head_take_exactly_the_simulated_time(pipeline, head_s):
    pp, vpp, microbatches = pipeline
    case = (pp, microbatches, [2.0] * (pp * vpp), head_s)
    assert closed_form_s(*case) == pytest.approx(simulated_s(*case))


@seeded
@given(pipelines(), st.floats(0, 5), st.data())
def test_uneven_chunks_never_take_longer_than_the_closed_form(pipeline, head_s, data):
    pp, vpp, microbatches = pipeline
    layers = data.draw(st.lists(st.integers(1, 4), min_size=pp * vpp, max_size=pp * vpp))
    case = (pp, microbatches, layers, head_s)
    assert simulated_s(*case) <= closed_form_s(*case) + 1e-9


@pytest.mark.parametrize(
    ("pp", "microbatches", "layers", "head"),
    [
        (16, 32, [0, *[1] * 126, 0], 0.7),  # Llama 405B, as NVIDIA splits it
        (4, 16, [1, *[3] * 26, 1], 1.2),  # Llama 70B
        (16, 64, [*[4] * 15, 1], 3.0),  # DeepSeek-V3
        (4, 32, [9, 9, 9, 5], 3.5),
    ],
)
def test_splits_with_light_ends_are_within_three_percent(pp, microbatches, layers, head):
    case = (pp, microbatches, layers, head)
    assert closed_form_s(*case) == pytest.approx(simulated_s(*case), rel=0.03)


@seeded
@given(pipelines(), st.data())
def test_the_peak_of_saved_bytes_is_the_simulated_one(pipeline, data):
    pp, vpp, microbatches = pipeline
    rank = data.draw(st.integers(0, pp - 1))
    chunk_bytes = data.draw(st.lists(st.integers(0, 9), min_size=vpp, max_size=vpp))
    held = schedule(*pipeline).in_flight(rank)
    assert held == peak_held(pp, microbatches, rank, [1] * vpp)
    found = schedule(*pipeline).peak_saved_bytes(rank, chunk_bytes)
    assert found == peak_held(pp, microbatches, rank, chunk_bytes)


@pytest.mark.parametrize("kind", SCHEDULES)
def test_the_bound_is_exact_for_equal_stages(kind):
    # Four stages of 1 s and 8 microbatches: 8 s of work, and 3 s to fill the pipeline.
    assert kind(4, 1, 8).least_path_s(total_s=4, rank_s=1, layers_s=1) == 11


@pytest.mark.parametrize("vpp", [1, 2, 5])
def test_a_plans_bubble_is_the_textbook_share_of_its_compute(vpp):
    tiny_head = {"preset": "llama3-70b", "vocab": 1024}
    estimate = priced(
        tiny_head, nodes=4, tp=8, pp=4, vpp=vpp, training={"global_batch": 32}
    ).estimate
    assert estimate.bubble_s / estimate.compute_s == pytest.approx(3 / (32 * vpp), rel=0.05)
