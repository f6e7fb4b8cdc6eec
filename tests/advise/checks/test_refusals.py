"""Flags that Megatron refuses, and those that `check` names as not priced.

Which flags are refused is held to real Megatron in tests/conformance/test_megatron_refusals.py.
"""

# ruff: noqa: E501  # A script reads best on one line.

import random
import re

import pytest

import placer
from placer.advise.checks import flags
from placer.advise.checks.subject import read_subject
from placer.trainers.megatron.arguments.conditions import flag_of, rows
from placer.trainers.megatron.arguments.parser import history, parser
from placer.trainers.megatron.arguments.table import IMPLIED, REFUSED
from placer.trainers.megatron.flags.unpriced import small_changes
from tests.helpers.flag_mixes import flag_mix
from tests.helpers.megatron_jobs import CLUSTER, SHAPE, findings_of, script, subject_of
from tests.helpers.verdicts import errors_of

MOE = "--swiglu --disable-bias-linear --num-experts 8 --expert-model-parallel-size 8"
EP_OVERLAP, SHARED_OVERLAP = "--overlap-moe-expert-parallel-comm", "--moe-shared-expert-overlap"
SHARED = f"{MOE} --moe-shared-expert-intermediate-size 512 {SHARED_OVERLAP}"
LONG = "--position-embedding-type rope --seq-length 4096"
RUN = "--train-iters 100 --mock-data"

TOLD = {
    script(f"{MOE} --moe-router-enable-expert-bias"): "error flags-clash: Megatron 0.21 refuses --moe-router-enable-expert-bias with --moe-router-score-function softmax (the default); add --moe-router-score-function sigmoid; or remove --moe-router-enable-expert-bias",
    script(f"{SHARED} {EP_OVERLAP}", "export CUDA_DEVICE_MAX_CONNECTIONS=32"): f"error flags-clash: Megatron 0.21 refuses {SHARED_OVERLAP} with {EP_OVERLAP}; remove {SHARED_OVERLAP}",
    script("--seq-length 4096"): "2048 below --seq-length 4096 with --position-embedding-type learned_absolute (the default); set --max-position-embeddings 4096",
    script("--recompute-granularity full"): "add --recompute-method uniform --recompute-num-layers 1; or remove",
    script("--recompute-activations --recompute-method block"): "with --recompute-activations (so --recompute-granularity selective)",
    script("--lr-decay-style cosin"): "error flag-bad-value: Megatron 0.21 refuses --lr-decay-style 'cosin', and takes constant, linear, cosine",
    script("--train-iters 1e4"): "set --train-iters 10000",
    script("--lr"): "error flag-bad-value: Megatron 0.21 refuses --lr, which lacks a value; give it one",
    script("--log-throughput yes"): "error stray-word",
    script("--min_lr 0"): "error flag-misspelt: Megatron 0.21 has no --min_lr; is it --min-lr?",
    script("--use-legacy-models"): "error flag-not-in-release: Megatron 0.21 has no --use-legacy-models, which was last in 0.17",
    script("--seed 0"): "error flag-out-of-range",
    script("--train-iters 100 --lr-warmup-iters 100"): "error flag-breaks-schedule",
    script().replace("--max-position-embeddings 2048", ""): "error flag-required",
    script("--tokenizer-type HuggingFaceTokenizer"): "error flag-required",
    script(RUN): "warning flag-missing",
    script("--use-ring-flash-attn"): "warning flag-unknown",
    script("--fp8-param-gather --use-distributed-optimizer $FP8_ARGS"): "warning flag-needs-another",
}  # fmt: skip
SOUND = [
    script(LONG),
    script("--lr $LR --min-lr 1e-5 --lr-decay-style $STYLE --train-iters $N --lr-warmup-iters 9 --seed $1"),
    script(f"{MOE} --moe-router-enable-expert-bias --moe-router-score-function $SCORE"),
    script(f'{RUN} --tokenizer-type HuggingFaceTokenizer "$@"'),
    script(f"{RUN} --tokenizer-type HuggingFaceTokenizer --patch-tokenizer-type Qwen").replace("_gpt", "_qwen"),
]  # fmt: skip


@pytest.mark.parametrize("text", TOLD, ids=range(len(TOLD)))
def test_a_refusal_is_told_once(tmp_path, text):
    (found,) = [each for each in findings_of(tmp_path, text) if "unresolved" not in each]
    assert TOLD[text] in found


@pytest.mark.parametrize("text", SOUND, ids=range(len(SOUND)))
def test_open_values_and_other_programs_flags_are_not_refused(tmp_path, text):
    assert [each for each in findings_of(tmp_path, text) if "unresolved" not in each] == []


def test_a_fork_may_keep_what_megatron_removed(tmp_path):
    text = script("--deepspeed --checkpoint-activations --use-legacy-models --lr-decay-style step")
    assert {each.split()[0] for each in findings_of(tmp_path, text)} == {"warning"}


def test_a_file_of_flags_need_not_hold_the_whole_command(tmp_path):
    text = f'ARGS="{SHAPE} {RUN} --tokenizer-type HuggingFaceTokenizer"'
    assert list(flags.flag_findings(subject_of(tmp_path, text, nodes=1))) == []


@pytest.mark.parametrize(
    ("extra", "refusing"),
    [
        (LONG, "0.15 0.18 0.20"),
        ("--save a", "0.15 0.18 0.20"),
        ("--cuda-graph-modules attn", "0.15"),
        ("--cross-entropy-loss-fusion --cross-entropy-fusion-impl te", "0.18"),
        (f"{MOE} {EP_OVERLAP}", "0.15 0.18 0.20"),  # Their dispatcher is allgather by default.
        ("--save a --save-interval 9 --async-save", "0.21 0.22"),
    ],
)
def test_a_rule_holds_for_its_releases(extra, refusing):
    words, releases = f"{SHAPE} {extra}".split(), ("0.15", "0.18", "0.20", "0.21", "0.22")
    assert [each for each in releases if errors_of(words, {}, each)] == refusing.split()


def test_advice_names_what_must_go_with_it(tmp_path):
    (tmp_path / "a.sh").write_text(script(f"{SHARED} --num-layers 4 --hidden-size 4096"))
    audit = placer.check(tmp_path / "a.sh", CLUSTER, time_limit=0)
    (advice,) = [found.message for found in audit.findings if EP_OVERLAP in found.message]
    assert advice.startswith(f"add {EP_OVERLAP} and remove {SHARED_OVERLAP} and export CUDA_DEV")


def named(folder, extra):
    (folder / "a.sh").write_text(script(extra))
    found = flags.flag_findings(read_subject(folder / "a.sh", CLUSTER, (), {}, None, "0.21"))
    return re.findall(r"--[\w-]+", " ".join(f.message for f in found if f.code == "not-priced"))


def test_a_flag_is_named_unless_it_is_priced_harmless_or_idle(tmp_path):
    costly = ["--no-masked-softmax-fusion", "--deterministic-mode", "--a-flag-of-a-fork"]
    quiet = "--swiglu --lr 1 --save a --moe-router-fusion --make-vocab-size-divisible-by 128"
    assert named(tmp_path, f"{quiet} {' '.join(costly)}") == costly
    assert named(tmp_path, f"{MOE} --moe-router-fusion") == ["--moe-router-fusion"]
    assert small_changes(["--lr", "1", *costly]) == costly


def test_forced_balance_and_router_groups_are_read(tmp_path):
    groups = "--moe-router-num-groups 4 --moe-router-group-topk 2"
    real = subject_of(tmp_path, script(f"{MOE} {groups}")).reading.job
    forced = subject_of(tmp_path, script(f"{MOE} --moe-router-force-load-balancing")).reading.job
    assert real.training.real_routing and (real.model.moe.groups, real.model.moe.group_top_k) == (
        4,
        2,
    )
    assert not forced.training.real_routing and forced.training.router_imbalance == 1


def test_the_table_names_only_flags_and_values_that_megatron_has():
    facts = {"vpp", "dp", "edp", "microbatches", "last-group"}
    for row in (*rows(IMPLIED), *rows(REFUSED)):
        names = [edit[1:].partition("=")[0] for fix in row.fixes for edit in fix.split()]
        for term in row.terms:
            is_choice = term.relation in ("=", "!=")
            names += re.split("[,*]", term.left if is_choice else f"{term.left},{term.right}")
            forms = history()[flag_of(term.left)] if is_choice else []
            for value in term.right.split("|") if is_choice else ():
                assert any(form.takes(value) for form in forms), row
        others = {name for name in names if name and flag_of(name) not in history()}
        assert all(name in facts or name.isdigit() for name in others), row


def test_odd_values_give_findings_and_no_traceback():
    rng, known = random.Random(3), sorted(parser("0.21"))
    odd = ["", "0", "-1", "nan", "inf", "1e999", "9" * 400, "\u0663", "[0]*9", "a b", "0.5"]
    for _ in range(60):
        words = flag_mix(rng)
        for flag in rng.sample(
            [*rng.sample(known, 9), *(w for w in words[24:] if w[:2] == "--")], 3
        ):
            words += [flag, *rng.choices(odd, k=rng.randint(0, 2))]
        assert all(len(found.message) < 2000 for found in errors_of(words, {}))
