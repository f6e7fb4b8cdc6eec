import pytest

from placer.errors import InputError
from placer.importers.files.hostfile import read_hostfile


def test_hosts_keep_the_order_of_the_file(tmp_path):
    text = "$ cat hosts\r\n# best first\r\ng9 slots=8\r\n\r\ng[2,1]  # rack 1\r\n"
    (tmp_path / "hosts").write_bytes(text.encode("utf-16"))
    assert read_hostfile(tmp_path / "hosts") == ["g9", "g2", "g1"]


@pytest.mark.parametrize(
    ("text", "message"),
    [("a\nb\na", "hosts:3: a is also on line 1"), ("a\nb[", "hosts:2: "), ("# a", "no host")],
)
def test_a_bad_hostfile_is_refused_with_its_line(tmp_path, text, message):
    (tmp_path / "hosts").write_text(text)
    with pytest.raises(InputError, match=message):
        read_hostfile(tmp_path / "hosts")
