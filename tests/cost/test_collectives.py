"""Link arithmetic against worked values, and fitted times against published ones."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from placer.cost.collectives import Links, Routing, ring_wire_bytes
from placer.fabric.network import Nics
from placer.fabric.routes import unshared_route
from placer.importers.files.cluster import load_cluster

GB, GIB = 1e9, 2**30
COLLECTIVES = ["all_reduce", "all_gather", "reduce_scatter", "all_to_all", "send"]


def links(profile="hgx-h100", line_rate=False, **fabric):
    cluster = load_cluster({"profile": profile, "nodes": 2, "fabric": fabric})
    ideal = {"rdma_efficiency": 1, "nvlink_efficiency": 1, "nvlink_half_ranks": 0}
    tuning = cluster.profile.tuning.model_copy(update=ideal if line_rate else {})
    return Links(cluster.profile.model_copy(update={"tuning": tuning}), cluster.fabric)


def route(ranks, local, nics=8, gbps=400):
    return unshared_route(ranks, local, Nics(nics, gbps * GB / 8), 8)


@pytest.mark.parametrize(
    ("buffer_gb", "ranks", "wire_gb"),
    [(14, 8, 24.5), (141.2, 8, 247.1), (17.65, 8, 30.9), (140, 64, 275.6)],
)
def test_a_ring_all_reduce_puts_the_worked_bytes_on_the_wire(buffer_gb, ranks, wire_gb):
    assert ring_wire_bytes(buffer_gb * GB, ranks) / GB == pytest.approx(wire_gb, abs=0.05)


@pytest.mark.parametrize(
    ("buffer_gb", "where", "time_s"),
    [
        (14, route(8, 8), 0.0544),
        (14, route(8, 1), 0.49),
        (141.2, route(8, 8), 0.55),
        (141.2, route(8, 1), 4.94),
        (17.65, route(8, 1), 0.62),
        (140, route(64, 8, nics=1, gbps=100), 22.05),
        (140, route(64, 8, nics=1), 5.51),
        (140, route(64, 8), 0.69),
    ],
)
def test_at_line_rate_an_all_reduce_takes_the_worked_time(buffer_gb, where, time_s):
    found_s = links(line_rate=True).time_s("all_reduce", buffer_gb * GB, where)
    assert found_s == pytest.approx(time_s, rel=0.02)


@pytest.mark.parametrize(
    ("profile", "collective", "where", "bus_gb_per_s"),
    [
        ("hgx-h100", "all_reduce", route(8, 8), 479),  # NVIDIA/dgxc-benchmarking, with NVLS
        ("hgx-h200", "all_gather", route(8, 8), 362),  # stas00/ml-engineering
        ("hgx-h100", "all_reduce", route(32, 8), 366),  # NVIDIA/nccl-tests issue 309
        ("hgx-h100", "all_reduce", route(16, 8), 469),  # the same: two nodes are not a ring
        ("hgx-a100", "all_gather", route(8, 8), 223),  # microsoft/superbenchmark
    ],
)
def test_large_messages_reach_published_bus_bandwidths(profile, collective, where, bus_gb_per_s):
    found = links(profile).bytes_per_s(collective, where) / GB
    assert found == pytest.approx(bus_gb_per_s, rel=0.1)


@pytest.mark.parametrize("local", [1, 2, 4])
def test_a_group_drives_one_nic_for_each_of_its_gpus_on_a_host(local):
    found = links(line_rate=True).bytes_per_s("all_gather", route(64, local))
    assert found == pytest.approx(local * 50 * GB, rel=1e-3)


def test_a_small_all_reduce_over_many_hosts_takes_the_tree():
    model, wide = links(), route(1024, 1)
    two_rings_s = 2 * model.time_s("all_gather", 2**16, wide)
    assert model.time_s("all_reduce", 2**16, wide) < two_rings_s / 20


def test_sharp_halves_what_an_all_reduce_sends_between_hosts():
    with_sharp = links(sharp=True).time_s("all_reduce", 8 * GIB, route(64, 1), in_network=True)
    assert with_sharp / links().time_s("all_reduce", 8 * GIB, route(64, 1)) == pytest.approx(
        0.5, rel=0.05
    )


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.sampled_from(COLLECTIVES), st.integers(10, 34), st.data())
def test_a_better_route_is_never_slower(collective, log_bytes, data):
    ranks = data.draw(st.sampled_from([2, 4, 8, 16, 48, 256]))
    fewer, more = sorted(data.draw(st.lists(st.integers(1, ranks), min_size=2, max_size=2)))
    nics = data.draw(st.sampled_from([1, 3, 8]))
    routing = Routing(*data.draw(st.sampled_from([(), (2,), (8,), (8, 8, 4), (6, 16, 3)])))
    better, worse = route(ranks, more, nics), route(ranks, fewer, nics, gbps=200)
    if fewer < ranks:
        uplink = data.draw(st.floats(1e8, 1e12))
        worse = worse._replace(tier=data.draw(st.integers(0, 2)), uplink_bytes_per_s=uplink)
    model = LINKS[data.draw(st.booleans())]
    times_s = [
        model.time_s(collective, 2**log_bytes, r, in_network=True, routing=routing)
        for r in (better, worse)
    ]
    assert times_s[0] <= times_s[1] * (1 + 1e-12)


LINKS = [links(), links(sharp=True)]
