import gzip
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from placer.errors import InputError
from placer.importers.files.cluster import load_cluster
from placer.importers.files.job import load_job
from tests.importers.files.test_cluster_file import WIRED
from tests.importers.files.test_job_file import CLEAN

ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
LEAVES = "".join(f'\n  - {{name: l{n}, nodes: "g[1-65536]"}}' for n in range(1000))
TIERS = "".join(f"\n  - {{name: s{n + 1}, switches: s{n}}}" for n in range(40))
HEAD = "profile: hgx-h100\nnodes: g1\nfabric:\n  switches:"

REFUSED = {
    "aliases": (ALIASES, "limit of 150,000 values"),
    "own alias": ("a: &a [*a]", "nested deeper .* aliases written out"),
    "no anchor": ("a: *b", "c.yaml:1: .*set its anchor"),
    "nesting": ("a: " + "[" * 100_000, "nested deeper"),
    "values": ("a: [" + "x," * 200_000, "limit of 150,000 values"),
    "size": ("#" * (8 * 2**20 + 1), "limit of 8 MiB"),
    "lines": ("\n" * 500_001, "500,000 lines"),
    "names": (HEAD + LEAVES, "262,144 names"),
    "tiers": (HEAD + "\n  - {name: s0, nodes: g1}" + TIERS, "32 tiers"),
    "count": ("profile: hgx-h100\nnodes: 1e9", "131,072"),
    "gzip": (gzip.compress(WIRED.encode()), "not text"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_file_past_a_limit_is_refused_by_that_limit(tmp_path, case):
    content, message = REFUSED[case]
    (tmp_path / "c.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(InputError, match=message):
        load_cluster(tmp_path / "c.yaml")


@pytest.mark.parametrize(("name", "message"), [("", "is a folder"), ("no.yaml", "no such file")])
def test_a_path_that_is_no_file_is_refused(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        load_job(tmp_path / name)


SCRAPS = [*"[]{}:,-#&*!|>'\"%?~\t\n\0\x7f\u2028é", "<<", "null", "{}", "[]", "[[1]]", "{a: b}"]
SCRAPS += ["0", "-1", "1e999", ".nan", "true", "g1", "name", "profile", "preset", "nodes", "a"]
EDITS = st.lists(st.tuples(st.integers(0, 999), st.sampled_from(["", *SCRAPS])), max_size=3)


@pytest.mark.parametrize(("load", "text"), [(load_job, CLEAN), (load_cluster, WIRED)], ids="mc")
@settings(derandomize=True, max_examples=120, deadline=None)
@given(edits=EDITS)
def test_mangled_text_gives_a_sound_result_or_an_error_that_names_the_file(
    tmp_path_factory, load, text, edits
):
    tokens = re.findall(r"[\w-]+|\W", text)
    for index, scrap in edits:
        tokens[index % len(tokens)] = scrap
    path = tmp_path_factory.getbasetemp() / "mangled.yaml"
    path.write_text("".join(tokens), encoding="utf-8")
    try:
        result = load(path)
    except InputError as error:
        assert re.match(rf"{re.escape(str(path))}:\d+: ", str(error))
    else:
        assert load(result.model_dump(mode="json")) == result
