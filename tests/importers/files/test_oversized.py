"""Input past a limit is refused before it is parsed."""

import pytest

from placer.errors import InputError
from placer.importers.captures.capture import read_captures
from placer.importers.files.table import read_table


def test_a_table_may_have_20000_rows_and_any_empty_ones(tmp_path):
    path = tmp_path / "runs.csv"
    path.write_text("a,b\n" + "1,2\n,\n" * 20_000)
    assert len(read_table(path, ["a"])) == 20_000
    path.write_text("a,b\n" + "1,2\n" * 20_001)
    with pytest.raises(InputError, match="limit of 20,000 rows"):
        read_table(path, ["a"])


def test_only_ports_earn_ibnetdiscover_its_larger_limit(tmp_path):
    path, padding = tmp_path / "subnet.txt", "\n" * 140_000
    path.write_text("vendid=0x2c9\n" + padding)
    with pytest.raises(InputError, match="over the limit"):
        read_captures(path)
    port = '[1] "H-1"[1] # "gpu1 mlx5_0" lid 7 4xNDR\n'
    path.write_text("vendid=0x2c9\n" + port * 1000 + padding)
    assert len(read_captures(path)[0].lines) == 1001
