import pytest

from placer.errors import InputError
from placer.trainers.megatron.reading.log import logged_timing


def progress(times_ms, prefix="", first=1, batch=256):
    return "".join(
        f"{prefix} [2025-03-01 10:00:00] iteration {step:8d}/    1000 | consumed samples: 256 | "
        f"elapsed time per iteration (ms): {ms:.1f} | global batch size: {batch:5d} |\n"
        for step, ms in enumerate(times_ms, first)
    )


@pytest.mark.parametrize("prefix", ["", "63: ", "[default7]:", "[rank63]: gpu08:"])
def test_warm_up_and_a_checkpoint_do_not_move_the_step_time(prefix):
    times = [60000, 3100, 2400, 2000, 2000, 45000, 2000, 2000, 2000]
    timing = logged_timing(progress(times, prefix), "log")
    assert (timing.step_s, timing.spread, timing.global_batch) == (2, 0, 256)


def test_a_line_that_every_rank_prints_counts_once():
    text = "".join(line * 8 for line in progress([9000, 1000]).splitlines(keepends=True))
    assert logged_timing(text, "log")[:3] == (1, 0, 1)


@pytest.mark.parametrize(("between", "first"), [("", 1), ("--- end of arguments ---\n", 50)])
def test_only_the_last_run_counts(between, first):
    text = progress([5000] * 20) + between + progress([9000, 1000, 1000], first=first)
    assert logged_timing(text, "log").step_s == 1


def test_only_the_last_size_of_a_growing_batch_counts():
    text = progress([500] * 20, batch=64) + progress([2000] * 3, first=21)
    assert logged_timing(text, "log").step_s == 2


def test_seconds_are_read_as_seconds():
    assert logged_timing(progress([200, 104.5]).replace("(ms)", "(s)"), "log").step_s == 104.5


def test_a_line_cut_inside_its_number_is_skipped():
    text = progress([9000, 1234, 1234])
    assert logged_timing(text[: text.rindex("34.0")], "log").step_s == 1.234


@pytest.mark.parametrize(("times", "why"), [([], "last rank"), ([9000], "log:1: .* start-up")])
def test_a_log_with_no_steady_timing_is_refused(times, why):
    with pytest.raises(InputError, match=why):
        logged_timing(progress(times), "log")
