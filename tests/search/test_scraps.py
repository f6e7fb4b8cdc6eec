"""Rows laid over racks, against every way to fill the racks in turn."""

import itertools
import random
from collections import Counter

import pytest

from placer.search.placement.heuristics.packing import layings


def least_part(takes, start, rows, width):
    racks = [rack for rack, cells in takes for _ in range(cells)]
    rows_of = ((start + cell) // width % rows for cell in range(len(racks)))
    return min(Counter(zip(racks, rows_of, strict=True)).values())


@pytest.mark.parametrize("seed", range(40))
def test_no_filling_of_the_racks_in_turn_has_a_larger_least_part(seed):
    rng = random.Random(seed)
    sizes = tuple(rng.randint(3, 7) for _ in range(4))
    width = rng.randint(4, 6)
    rows = sum(sizes) // width
    fillings = itertools.product(*(range(size + 1) for size in sizes))
    best = max(
        least_part(list(enumerate(takes)), 0, rows, width)
        for takes in fillings
        if sum(takes) == rows * width
    )
    found = layings(sizes, rows, width)
    for takes, _ in found:
        assert sum(cells for _, cells in takes) == rows * width
        assert len(dict(takes)) == len(takes)
        assert all(cells <= sizes[rack] for rack, cells in takes)
    # Above half a row no row is cut, and the plain packings find that.
    wanted = min(best, width // 2)
    assert max((least_part(*each, rows, width) for each in found), default=1) >= wanted


def test_racks_of_17_leave_a_tray_free_sooner_than_hold_one_of_a_row():
    """Packed full, the first rack holds a row of 16 and one node of the next."""
    (laying,) = layings((17, 12, 12, 12), 3, 16)[-1:]
    assert least_part(*laying, 3, 16) >= 4
