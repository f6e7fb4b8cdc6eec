"""The plan and its runners-up, as step time against memory."""

import math

from placer.report.html.svg import PAGE_WIDTH, Picture, ticks
from placer.report.terminal.text import percent
from placer.spec.plan import PlanData

_LEFT, _TOP, _FOOT, _RADIUS = 64, 22, 240, 9


def alternatives_picture(plan: PlanData) -> Picture:
    """Points are numbered as the rows of the table: the plan is 1."""
    won, error = plan.estimate, plan.likely_error.median
    estimates = [won, *(other.estimate for other in plan.alternatives)]
    low_s, high_s = _padded([each.step_s for each in estimates])
    band_s = (max(low_s, won.step_s * (1 - error)), min(high_s, won.step_s * (1 + error)))
    low_gib, high_gib = _padded([won.memory_limit_gib, *(e.peak_memory_gib for e in estimates)])

    def x(gib: float) -> float:
        return _LEFT + (PAGE_WIDTH - _LEFT - 20) * (gib - low_gib) / (high_gib - low_gib)

    def y(time_s: float) -> float:
        return _FOOT - (_FOOT - _TOP) * (time_s - low_s) / (high_s - low_s)

    picture = Picture("Step time against peak memory, for each layout", height=_FOOT + 38)
    right = x(high_gib)
    picture.box(_LEFT, y(band_s[1]), right - _LEFT, y(band_s[0]) - y(band_s[1]), "doubt")
    for time_s in ticks(low_s, high_s):
        picture.line("grid", (_LEFT, y(time_s)), (right, y(time_s)))
        picture.text(_LEFT - 6, y(time_s), f"{time_s:,g} s", "small muted end")
    for gib in ticks(low_gib, high_gib):
        picture.line("grid", (x(gib), _TOP), (x(gib), _FOOT))
        picture.text(x(gib), _FOOT + 11, f"{gib:,g}", "small muted middle")
    picture.text(_LEFT - 6, 8, "step time", "small muted end")
    picture.text((_LEFT + right) / 2, _FOOT + 29, "peak memory, GiB", "small muted middle")
    limit = x(won.memory_limit_gib)
    picture.line("limit", (limit, _TOP - 6), (limit, _FOOT))
    picture.text(limit, 8, f"limit {won.memory_limit_gib:,.1f} GiB", "small middle over")
    _draw_points(picture, [(x(each.peak_memory_gib), y(each.step_s)) for each in estimates])
    picture.legend = [("winner", "this plan"), ("loser", "a runner-up")]
    picture.legend.append(("doubt", f"the plan's likely error, ±{percent(error)}"))
    picture.notes = ["Lower is faster. Neither axis starts at zero."]
    return picture


def _draw_points(picture: Picture, points: list[tuple[float, float]]) -> None:
    """A number that would cover another moves aside, on a line from its true place."""
    badges: list[tuple[float, float]] = []
    for x, y in points:
        way = -1 if x > PAGE_WIDTH / 2 else 1
        tries = ((x + way * 2.4 * _RADIUS * step, y) for step in range(16))
        clear = (at for at in tries if all(math.dist(at, b) >= 2 * _RADIUS for b in badges))
        badges.append(next(clear, (x, y)))
        if badges[-1] != (x, y):
            picture.line("wire", (x, y), badges[-1])
            picture.add("circle", "loser", cx=x, cy=y, r=2.5)
    for place, (x, y) in reversed(list(enumerate(badges, 1))):
        style = "winner" if place == 1 else "loser"
        picture.add("circle", style, cx=x, cy=y, r=_RADIUS)
        picture.text(x, y, str(place), "small strong middle paper")


def _padded(values: list[float]) -> tuple[float, float]:
    margin = max(0.1 * (max(values) - min(values)), 0.005 * max(values))
    return max(0.0, min(values) - margin), max(values) + margin
