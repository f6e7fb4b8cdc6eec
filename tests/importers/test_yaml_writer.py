"""What placer writes as YAML, readers of both YAML versions take back unchanged."""

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from placer.importers.files.yaml_writer import yaml_text

NOT_TEXT = ["no", "On", "y", "null", "~", "", "1e3", "0o17", "09", "0x1F", "1_0", "4:00", ".inf"]
NOT_TEXT += ["2024-01-01", "=", "<<", "- a", "a #b", "a, b", "*a", " a", "a?b", "-.5", "+1e-3"]
WORDS = st.sampled_from([*NOT_TEXT, " ", "  ", "\\", '"', "'", "\n", "é", "\u3000", "long" * 9])
TEXT = st.text() | st.lists(WORDS, max_size=30).map(" ".join)


def read_back(data, **options):
    text = yaml_text(data, **options)
    assert text.isascii()
    return [yaml.safe_load(text), YAML(typ="safe", pure=True).load(text)]


@pytest.mark.parametrize("text", NOT_TEXT)
def test_text_that_looks_like_something_else_stays_text(text):
    data = {"key": text, "list": [text, text]}
    assert read_back(data) == [data, data]


@given(TEXT, st.booleans())
@settings(deadline=None, max_examples=200)
@example("run: “b”\u3000again " * 9, False)
@example("a" * 71 + "  b", False)
def test_any_text_survives_being_wrapped(text, indent_dashes):
    data = {"key": text, "list": [text], "entries": [{"key": text}]}
    assert read_back(data, indent_dashes=indent_dashes) == [data, data]


def test_a_list_used_twice_is_written_twice_and_a_small_number_keeps_its_point():
    shared = [1, 2]
    text = yaml_text({"a": shared, "b": shared, "c": 1e-5, "d": None})
    assert text == "a: [1, 2]\nb: [1, 2]\nc: 1.0e-05\nd: null\n"
