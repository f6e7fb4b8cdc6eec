import pytest

from placer.report.terminal.text import percent, printable, runs, scaled, seconds, size


@pytest.mark.parametrize(
    ("show", "value", "text"),
    [
        (seconds, 0, "0 s"),
        (seconds, 0.000042, "42.0 us"),
        (seconds, 0.25, "250 ms"),
        (seconds, 0.99996, "1.00 s"),
        (seconds, 7.5, "7.50 s"),
        (seconds, 99.96, "100 s"),
        (seconds, 1234.5678, "1,235 s"),
        (scaled, 70_553_706_496, "70.6B"),
        (scaled, 999_600, "1.00M"),
        (scaled, 512, "512"),
        (size, 2.5e9, "2.50 GB"),
        (size, 4e15, "4,000 TB"),
        (percent, 0.4126, "41.3%"),
        (percent, 0.0001, "<0.1%"),
        (percent, 0, "0.0%"),
        (runs, [3, 4, 4, 4, 2], "3, 4 (x3), 2"),
        (printable, "modèle\x1b[2J\n", "modèle\\x1b[2J\\n"),
    ],
)
def test_a_value_reads_as_a_person_would_write_it(show, value, text):
    assert show(value) == text
