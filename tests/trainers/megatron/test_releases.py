import pytest

import placer
from placer.errors import InputError
from placer.importers.files.job import load_job
from placer.spec.job import read_release
from placer.trainers.megatron.releases import Releases

ONE_NODE = {"profile": "hgx-h100", "nodes": 1}
JOB = {"model": "llama3-8b", "training": {"seq_len": 4096, "global_batch": 32}}


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("0.15", "0.15"),
        ("0.20", "0.20"),
        ("'0.20'", "0.20"),
        ("0.18.2", "0.18.2"),
        ("0.16.0rc0+a1b2c3", "0.16.0"),
        ("core_v0.17.1", "0.17.1"),
        ("0.22", "0.22"),
        ("1.0", "1.0"),
    ],
)
def test_a_release_is_read_as_people_write_it(tmp_path, written, read):
    path = tmp_path / "model.yaml"
    path.write_text(f"model: llama3-8b\ntraining: {JOB['training']}\nmegatron_release: {written}\n")
    assert load_job(path).megatron_release == read == read_release(written.strip("'"))


@pytest.mark.parametrize(
    ("written", "why"),
    [
        ("0.14.0", "older than"),
        ("0.9", "older than"),
        ("26.04", "not a release.*pip show megatron-core"),
        ("latest", "not a release"),
        ("0.18\n0.19", "not a release"),
    ],
)
def test_other_releases_are_refused(written, why):
    with pytest.raises(InputError, match=f"--megatron-release: .*{why}"):
        read_release(written)
    with pytest.raises(InputError, match=f"megatron_release: .*{why}"):
        load_job(JOB | {"megatron_release": written})


def test_a_release_without_a_patch_number_is_its_last_patch():
    asked = ["0.17.1", "0.18.0", "0.18.2", "0.18", "0.19.0", "0.20", "1.0"]
    assert [r for r in asked if r in Releases("0.18.2")] == asked[2:]
    assert [r for r in asked if r in Releases("0.18", "0.18")] == asked[1:4]
    assert [r for r in asked if r in Releases(until="0.18.1")] == asked[:2]


def test_a_newer_release_gets_the_newest_flags_and_a_note():
    newest, newer = (
        placer.evaluate(JOB | {"megatron_release": release}, ONE_NODE, {"tp": 2})
        for release in ("0.21.3", "0.22")
    )
    assert newer.megatron_args == newest.megatron_args
    (note,) = {*newer.assumptions} - {*newest.assumptions}
    assert "0.22 is newer" in note
