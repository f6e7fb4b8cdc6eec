"""A vocabulary is read from the tokenizer's files, or no verdict rests on it."""

import json

import pytest

import placer
from placer.advise.checks.vocabulary import from_files, refuse_guessed_verdict
from placer.spec.finding import warning

BPE = {"model": {"vocab": {"a": 0, "b": 1, "c": 2}}, "added_tokens": [{"id": 3}, {"id": 4}]}
ASSUMED = [warning("vocab-assumed", "")]


def vocab(folder, files, flag="--tokenizer-model", path="tok"):
    (folder / "tok").mkdir()
    for name, data in files.items():
        (folder / "tok" / name).write_text(data if isinstance(data, str) else json.dumps(data))
    flags, findings = from_files({flag: (path,)}, folder / "train.sh")
    assert len(findings) == ("--vocab-size" in flags)
    return int(flags["--vocab-size"][0]) if findings else None


@pytest.mark.parametrize(
    ("files", "size"),
    [
        ({"config.json": {"vocab_size": 128256}}, 128256),
        ({"config.json": {"text_config": {"vocab_size": 262208}}}, 262208),
        ({"tokenizer.json": BPE, "config.json": {"vocab_size": 128}}, 5),
        ({"tokenizer.json": {"model": {"vocab": [["a", 0.0], ["b", -1.0]]}}}, 2),
        ({"tokenizer.json": "version https://git-lfs", "config.json": {"vocab_size": 7}}, 7),
        ({"vocab.json": {"a": 0, "model": 1}}, 2),
        ({"config.json": {"vocab_size": "many"}, "vocab.json": [], "tokenizer.json": "7"}, None),
        ({"config.json": {"vocab_size": 10**30}}, None),
        ({"config.json": '{"vocab_size": Infinity}'}, None),
        ({}, None),
    ],
)
def test_each_kind_of_file_gives_its_count(tmp_path, files, size):
    assert vocab(tmp_path, files) == size


@pytest.mark.parametrize(
    ("flag", "path", "size"),
    [
        ("--tokenizer-model", "/on/the/cluster/tok", 9),
        ("--tokenizer-model", "tok/tokenizer.model", 9),
        ("--vocab-file", "./tok/own.json", 2),
        ("--tokenizer-model", "meta-llama/Llama-3.1-8B", None),
        ("--tokenizer-model", "a\0b", None),
    ],
)
def test_the_files_are_found_from_the_path_in_the_script(tmp_path, flag, path, size):
    files = {"config.json": {"vocab_size": 9}, "tokenizer.model": "", "own.json": {"a": 0, "b": 1}}
    assert vocab(tmp_path, files, flag, path) == size


def test_a_stated_size_wins(tmp_path):
    (tmp_path / "config.json").write_text('{"vocab_size": 9}')
    flags = {"--tokenizer-model": (".",), "--padded-vocab-size": ("128",)}
    assert from_files(flags, tmp_path / "train.sh") == (flags, [])


def llama(vocab, **layout):
    job = {
        "model": {"preset": "llama3-8b", "vocab": vocab},
        "training": {"seq_len": 4096, "global_batch": 64},
    }
    return placer.evaluate(job, {"profile": "hgx-h100", "nodes": 1}, layout)


def test_a_verdict_that_a_larger_vocabulary_would_turn_is_asked_about():
    with pytest.raises(placer.InputError, match=r"train\.sh: .*vocab-size=N") as asked:
        refuse_guessed_verdict("train.sh", ASSUMED, llama(32000), None)
    most = int(str(asked.value).split("up to ")[1].split()[0].replace(",", ""))
    assert (llama(most).estimate.fits, llama(most + 1000).estimate.fits) == (True, False)


@pytest.mark.parametrize("layout", [{"tp": 4}, {"micro_batch": 8}])
def test_a_verdict_that_holds_at_every_usual_size_stands(layout):
    (finding,) = refuse_guessed_verdict("train.sh", ASSUMED, llama(32000, **layout), llama(32000))
    assert finding.code == "vocab-limits-best"
    assert refuse_guessed_verdict("train.sh", [], llama(32000), llama(32000)) == []
