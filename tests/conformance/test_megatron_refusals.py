"""`check` against real Megatron, on command lines that neither was written for.

`PLACER_SEED` gives other ones.
"""

import json
import os
import random
import shlex
import subprocess
import sys

import pytest

import placer
from placer.trainers.megatron.arguments.parser import parser
from placer.trainers.megatron.reading.given import flags_of
from tests.helpers.flag_mixes import environment, flag_mix
from tests.helpers.megatron_jobs import CLUSTER
from tests.helpers.paths import ROOT
from tests.helpers.verdicts import errors_of, followed, ways_in

SEED = int(os.environ.get("PLACER_SEED", "1"))
STRICTER = {
    "flag-breaks-schedule": "the stand-in builds no learning-rate scheduler, which asserts this",
    "flag-breaks-data": "the stand-in builds no dataset's config before 0.21",
    "flag-required": "the stand-in builds no tokenizer",
    "bf16-optimizer-needs-sharding": "the stand-in builds no optimizer, whose factory refuses it",
    "offload-needs-sharding": "the same",
    "cp-needs-fused-attention": "Transformer Engine has no kernel, and plain layers stand in",
    "cp-ring-lacks-sliding-window": "the same",
    "cp-a2a-divides-heads": "the same",
    "quantized-widths-align": "the same",
    "quantized-tokens-align": "the same",
    "dispatcher-supported": "DeepEP and HybridEP have no kernel, and mocks stand in",
    "fsdp-lacks-pipeline": "the stand-in leaves out the FSDP wrapper, whose mesh fails",
    "lost-layers": "Megatron starts, but builds fewer layers than the model has",
}
"""Errors of `check` where the CPU stand-in accepts, and why a real job fails even so."""


def tool(name, *options, stdin=None):
    command = [sys.executable, "-m", f"tools.{name}", *options]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, cwd=ROOT)
    assert done.stdout, f"exit {done.returncode}: {done.stderr}"
    return [json.loads(line) for line in done.stdout.splitlines()]


def ask(launches, release="0.21"):
    cases = [json.dumps({"world_size": 8, "args": words, "env": env}) for words, env in launches]
    options = ["--batch", "-", "--jobs", str(min(os.cpu_count() or 1, 8)), "--release", release]
    return tool("megatron_check", *options, stdin="\n".join(cases))


def mixes(seed, count):
    rng = random.Random(seed)
    return [(words, environment(words)) for words in (flag_mix(rng) for _ in range(count))]


def is_stricter(found):
    # A size of 0 passes on the meta device, which computes nothing.
    return found.code in STRICTER or " is 0; write a number from 1" in found.message


@pytest.fixture(scope="module")
def judged():
    launches = mixes(SEED, 1000)
    pairs = zip(launches, ask(launches), strict=True)
    return [(*launch, answer, errors_of(*launch)) for launch, answer in pairs]


def test_check_catches_what_megatron_refuses(judged):
    refused = [(answer, errors) for *_, answer, errors in judged if answer["accepted"] is False]
    missed = [answer["error"] for answer, errors in refused if not errors]
    assert len(refused) > 300 and len(missed) <= 0.02 * len(refused), missed


def test_check_gives_no_false_error(judged):
    accepted = [(words, errors) for words, _, answer, errors in judged if answer["accepted"]]
    false = [
        (words, each) for words, errors in accepted for each in errors if not is_stricter(each)
    ]
    assert len(accepted) > 300 and false == []
    assert sum(bool(errors) for _, errors in accepted) < 0.06 * len(accepted)


def fixed(judged):
    """Jobs with one error, after each way that it gives to mend it. One job for each wording."""
    single = [(words, env, errors[0]) for words, env, _, errors in judged if len(errors) == 1]
    return {
        (found.code, way): followed(way, words, env)
        for words, env, found in single
        for way in ways_in(found.message)
    }


def advised(judged, folder, count):
    """Sound jobs after each finding's advice, and any readable job after its `changes`."""
    launches = {}
    # Advice to overlap EP must see to this flag.
    rare = [each for each in judged if "--moe-shared-expert-overlap" in each[0] and not each[3]]
    for number, (words, env, answer, errors) in enumerate(judged[:count] + rare):
        if any(found.code == "unreadable" for found in errors):
            continue
        exports = " ".join(f"{name}={value}" for name, value in env.items())
        command = f"torchrun --nproc-per-node 8 pretrain_gpt.py {shlex.join(words)}"
        (folder / "train.sh").write_text(f"export {exports}\n{command}\n")
        audit = placer.check(folder / "train.sh", CLUSTER, time_limit=0)
        for found in audit.findings if answer["accepted"] and not errors else ():
            launches |= {
                (found.code, (number, way)): followed(way, words, env)
                for way in ways_in(found.message)
            }
        edits = {change.flag: change.best for change in audit.changes}
        flags = flags_of(words) | {flag: best for flag, best in edits.items() if flag[0] == "-"}
        changed = [w for flag, best in flags.items() if best is not None for w in (flag, *best)]
        variables = {name: best[0] for name, best in edits.items() if name[0] != "-"}
        if audit.best:
            launches["changes", number] = changed, env | variables
    return launches


def test_any_one_piece_of_advice_leaves_a_job_that_megatron_accepts(judged, tmp_path):
    launches = fixed(judged) | advised(judged, tmp_path, 60)
    assert {"changes", "missing-overlap", "flags-clash"} <= {code for code, _ in launches}
    answers = zip(launches, ask(launches.values()), strict=True)
    assert {key: answer["error"] for key, answer in answers if not answer["accepted"]} == {}


def test_every_flag_of_the_real_parser_is_listed_as_it_is_and_classified():
    (real,) = tool("megatron_parser")
    listed = parser("0.21")
    assert real.keys() == listed.keys()
    for flag, form in listed.items():
        assert form.effect in ("priced", "harmless", "named"), flag
        assert (form.nargs, form.values) == (real[flag]["nargs"], real[flag]["values"]), flag
        # Defaults that are addresses, paths or sentences are not listed.
        assert form.default == real[flag]["default"] or (form.values, form.default) == ("", ""), (
            flag
        )
