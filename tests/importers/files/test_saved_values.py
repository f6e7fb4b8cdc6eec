"""A value is read as it was saved, whatever happened to the file around it."""

import json

import pytest

from placer.errors import InputError
from placer.importers.files.cluster import load_cluster
from placer.importers.files.job import load_job
from placer.importers.files.table import read_table
from placer.importers.files.text import read_as_saved, read_json_text, read_text

pytestmark = pytest.mark.filterwarnings("error")

HEAD = "model: llama3-8b\ntraining: {seq_len: 4096, global_batch: 64}\n"
VALUES = [
    "run: \u201cb\u201d again",
    "\u201ca\u201d - \u2018b, c\u2019 d",
    "日本語\u3000設定",
    "a\u00a0b\u200bc",
    "/data/josé",
    "→ ✓ ≥ ±",
    "\U0001f917 // no /* comment */",
]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="m.yaml"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize("value", VALUES)
@pytest.mark.parametrize(
    "form",
    [
        "launch:\n  env: {X: '@'}\n",
        'launch:\n  env: {X: "@"}\n',
        "launch:\n  env:\n    X: |-\n      @\n",
        "\u200blaunch:\u00a0# é\n\u00a0 env:\u3000{X:\u00a0'@'}\u200b\n",
    ],
    ids=["single", "double", "block", "pasted"],
)
def test_a_value_is_never_rewritten(saved, form, value):
    assert load_job(saved(HEAD + form.replace("@", value))).launch.env == {"X": value}


@pytest.mark.parametrize("value", VALUES)
@pytest.mark.parametrize("escaped", [True, False])
def test_a_value_in_json_is_never_rewritten(saved, value, escaped):
    job = {"model": "llama3-8b", "launch": {"env": {"X": value}}}
    text = json.dumps(job, ensure_ascii=escaped, indent="\u00a0 ")
    assert load_job(saved(text), seq_len=8, global_batch=8).launch.env == {"X": value}
    assert json.loads(read_json_text(saved(text), 1000)) == job


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("a\u3000b", "a\u3000b"),
        ("say - \u201cb\u201d", "say - \u201cb\u201d"),
        ("\u201ca: b\u3000# c\u201d", "a: b\u3000# c"),
        ("\u2018a\u2019  # quoted", "a"),
        ("|-\n      \u3000a\n      b", "\u3000a\nb"),
    ],
)
def test_curly_quotes_are_quotes_only_around_a_whole_value(saved, written, value):
    job = load_job(saved(f"{HEAD}launch:\n  env:\n    X: {written}\n"))
    assert job.launch.env == {"X": value}


def test_numbers_and_names_are_read_through_pasted_spaces(saved):
    text = (
        "profile: hgx-\u200bh100\nnodes: a[1-2],\u200bb1\nfabric:\n  nic_speed: 200\u00a0Gb/s\n"
        "  switches:\n  - {name: s, nodes: \u201ca[1-2],b1\u201d}\n"
    )
    cluster = load_cluster(saved(text))
    assert cluster.nodes == cluster.fabric.switches[0].nodes == ("a1", "a2", "b1")
    assert cluster.fabric.nic_speed_gbps == 200


def test_a_template_loses_only_pasted_indentation(saved):
    saved("{% raw %}\r\n\u00a0\u00a0echo '\x1b[1m\u201ca\u3000b\u201d'\r\n", "t.j2")
    job = load_job(saved(HEAD + "launch: {template_file: t.j2}"))
    assert job.launch.template == "{% raw %}\n  echo '\x1b[1m\u201ca\u3000b\u201d'\n"


def test_a_label_in_a_table_is_never_rewritten(saved):
    [row] = read_table(saved("id,n\na\u3000b,1\u00a0024\u200b\n"), ["n"])
    assert row.cells == {"id": "a\u3000b", "n": "1 024"}


def test_an_anchor_may_be_set_again(saved):
    job = load_job(saved(HEAD + "launch: {env: {A: &v a, B: *v, C: &v c, D: *v}}"))
    assert job.launch.env == {"A": "a", "B": "a", "C": "c", "D": "c"}


@pytest.mark.parametrize("value", [*VALUES, "\x1b[1mbold\x1b[0m " * 20], ids=range(8))
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le"]
)
def test_unicode_is_read_exactly_and_in_silence(saved, encoding, value):
    text = f"{HEAD}# {value}\n"
    assert read_as_saved(saved(text.encode(encoding))) == text


@pytest.mark.parametrize(
    ("rest", "taken", "value"),
    [
        ("launch: {env: {X: \u201c5 €, josé\u201d}}".encode("cp1252"), "Windows-1252", "5 €, josé"),
        (b"# f\xfcr\n" + "launch: {env: {X: josé}}".encode(), "Windows-1252", "josÃ©"),
        ("# 設定、確認。\nlaunch: {env: {X: a}}".encode("shift_jis"), "Latin-1", "a"),
    ],
    ids=["cp1252", "mixed", "shift-jis comment"],
)
def test_a_file_that_is_not_unicode_is_read_with_a_warning(saved, rest, taken, value):
    with pytest.warns(UnicodeWarning, match=f"m.yaml: is not Unicode.* {taken};.* UTF-8"):
        assert load_job(saved(HEAD.encode() + rest)).launch.env == {"X": value}


@pytest.mark.parametrize("length", [4, 130, 4096, 2**20 + 3])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_log_loses_only_the_line_that_a_crash_cut(saved, length, encoding):
    whole = "elapsed time per iteration (ms): 6000.0 |\n" * 3
    text = whole + "elapsed time per iteration (ms): 60" + "\0" * length + "NODE FAILURE\n"
    with pytest.warns(UserWarning, match="log:4: has NUL bytes"):
        assert read_text(saved(text.encode(encoding), "log")) == whole + "NODE FAILURE\n"


def test_a_stray_nul_in_a_log_cuts_nothing(saved):
    with pytest.warns(UserWarning, match="log:1: has NUL bytes"):
        assert read_text(saved("network IB\0\nready\n", "log")) == "network IB\nready\n"


def test_a_file_of_values_may_have_no_hole(saved):
    with pytest.raises(InputError, match=r"m\.yaml:3: holds bytes that are not text"):
        load_job(saved(HEAD + "\0" * 100))


def test_wide_text_appended_to_a_log_is_not_taken_for_holes(saved):
    with pytest.raises(InputError, match="log:201: holds bytes that are not text"):
        read_text(saved(b"the first run of the job\n" * 200 + "again\n".encode("utf-16-le"), "log"))
