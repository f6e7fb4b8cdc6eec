"""Mutations of our own scripts and YAML: no traceback, no hang, and nothing run or written.

PLACER_FUZZ=25 runs 25 times as many seeds.
"""

import json
import os
import random
import re
import signal
import subprocess
import sys
import warnings
from contextlib import contextmanager

import pytest

import placer
from placer.advise.checks import audit
from placer.errors import InputError
from placer.trainers.megatron.frontends.fields import field_of
from placer.trainers.megatron.reading.given import TABLE
from tests.helpers.front_ends import CONFIG, FRONT_ENDS, text_of, write_model
from tests.helpers.megatron_jobs import CLUSTER, LOG, script
from tests.helpers.paths import EXAMPLES

SEEDS = 15 * int(os.environ.get("PLACER_FUZZ", "1"))
HANG_CPU_S = 20
"""A hundred times what a slow case takes, in CPU time, so that a busy machine changes nothing."""

SHELL = r"""#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=8
declare -A depth=([small]=20 [large]=40); size=${1:-small}; export CUDA_DEVICE_MAX_CONNECTIONS=1
n=$(echo "$SLURM_TASKS_PER_NODE" | sed 's/(x.*//' | cut -d, -f1 | awk -F, '{print $1}')
flags() { local tp=$1; for ((i=0; i<2; i++)); do tp=$((tp * 2)); done; echo --tensor-model-parallel-size $tp; }
case $size in s*|tiny) ARGS=(--num-layers ${depth[$size]});; *) exit 1;; esac
while getopts "v" o; do shift; done; [[ $size =~ ^(s)mall$ && -n ${n:0:1} ]] || touch ran
read -r -d '' MORE <<EOF
--hidden-size 2048 --num-attention-heads 16 --vocab-size 32000 --seq-length ${LEN:-2048}
EOF
printf -v REST -- '--micro-batch-size %d --bf16 --max-position-embeddings 2048' 1; echo x > out.txt
eval "srun bash -c 'python pretrain_gpt.py ${ARGS[@]} ${MORE//2048/2048} $REST $(flags 1)'"
"""  # noqa: E501
ORIGINALS = {
    **{name: text_of(name) for name in FRONT_ENDS},
    "sbatch": (EXAMPLES / "train.sbatch").read_text(),
    "torchrun": script("--num-experts 8 --moe-layer-freq '[0]*2+[1]*18'"),
    "shell": SHELL,
    "log": LOG,
    "config": json.dumps(CONFIG, indent=1),
}
SYNTAX = [
    *"\"'`\\\n\t ;&|()<>[]{}$#=:,*?!~%-+./",
    *("$(", "${", "$((", "))", "[[", "]]", "<<E\n", "<<<", "&&", "\r\n", "\u00a0", "\u201c", "\0"),
    *("$(touch ran)", "`touch ran`", "; touch ran;", "eval ", "source job ", "f(){ f;f; };f;"),
    *("while :; do :; done;", "${x//", "$@", "- ", "&a ", "*a", "<<: ", "? ", "---\n", "|\n"),
    *("!!python/object/apply:os.system ['touch ran']", "${oc.env:HOME}", "\u0663", "\u00b2"),
]
VALUES = [
    *("0", "1", "2", "3", "7", "-1", "1.5", "1e9", "nan", "inf", "4096", "9" * 12, "9" * 5000),
    *("", "null", "true", "false", "none", "[]", "{}", "[1,2]", "[[a],[b]]", "{a: b}", "[null]"),
    *("$X", "${X}", "''", "full", "flex", "muon", "a" * 5000, "/", "~nobody0", "Et*99999|L"),
]
PLAUSIBLE = ["0", "1", "2", "4", "12", "true", "true", "false", "block", "mxfp8", "E|t*12L", "M*E"]
FIELDS = [field_of(flag) for flag in TABLE]
SETTINGS = """
    context_parallel_size virtual_pipeline_model_parallel_size pipeline_model_parallel_layout
    mtp_num_layers fp8 fp8_format fp16 moe_layer_freq window_size recompute_modules optimizer
    optimizer_cpu_offload use_megatron_fsdp hybrid_layer_pattern multi_latent_attention packing
    rlhf_type tuner_type lora_rank megatron_extra_kwargs config kda_two_stage_gates cp_comm_type
    activation_func fp8_dot_product_attention num_steps_per_rollout max_tokens_per_gpu
    use_dynamic_batch_size use_dynamic_bsz cuda_graph_impl moe_expert_capacity_factor
""".split()  # noqa: SIM905


def mutated(rng, text):
    for _ in range(rng.choice([1, 1, 2, 4])):
        lines, at = text.split("\n"), rng.randrange(len(text) + 1)
        line, kind = rng.randrange(len(lines)), rng.randrange(8)
        if kind == 0:
            text = text[:at] + rng.choice(SYNTAX) * rng.choice([1, 1, 1, 300]) + text[at:]
        elif kind == 1:
            text = text[:at] + text[at + rng.choice([1, 2, 10, 10_000]) :]
        elif kind == 2:
            donor = rng.choice(rng.choice(list(ORIGINALS.values())).split("\n"))
            lines[line : line + rng.randrange(2)] = rng.choice([[], [donor], [lines[line]] * 2])
            text = "\n".join(lines)
        elif kind < 5:
            name = rng.choice(SETTINGS)
            name = name.replace("_", "-") if re.search(r"--\w+-", lines[line]) else name
            value = rng.choice(VALUES[:5] + VALUES[14:17] + VALUES)
            new = re.sub(r"\w[\w-]*(: |=| )\S+( \\)?$", rf"{name}\g<1>{value}\2", lines[line][:300])
            text = "\n".join([*lines[:line], new, *lines[line:]])
        elif values := list(re.finditer(r"(?<=[ =])[\w./]+", text)):
            start, end = rng.choice(values).span()
            text = text[:start] + rng.choice(VALUES) + text[end:]
    return text


def with_settings(rng, name):
    """A front end's file that is well formed, with odd values for the flag table's settings."""
    keys, changed = list(FRONT_ENDS[name][1]), {}
    for _ in range(rng.randint(1, 3)):
        like, setting = rng.choice(keys), rng.choice(rng.choice([SETTINGS, FIELDS]))
        if like.startswith("--"):
            key = "--" + (setting if name == "swift" else setting.replace("_", "-"))
        else:
            key = like[: like.rfind(".") + 1] + setting
        changed[rng.choice([key, key, key, like])] = rng.choice(
            rng.choice([PLAUSIBLE] * 3 + [VALUES])
        )
    return text_of(name, changed)


def variant(name, seed):
    rng = random.Random(f"{name}{seed}")
    return (
        with_settings(rng, name)
        if name in FRONT_ENDS and seed % 2
        else mutated(rng, ORIGINALS[name])
    )


class Watch:
    """Notes each process, socket or written file, by Python's audit events."""

    EVENTS = re.compile(r"subprocess|socket|os\.(system|exec|fork|.*spawn|remove|rename|mkdir)")

    def __init__(self):
        self.seen, self.is_on = [], False
        sys.addaudithook(self)

    def __call__(self, event, details):
        if self.is_on:
            is_written = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
            is_code = event == "exec" and "touch" in repr(details[0].co_consts)
            if self.EVENTS.match(event) or is_written or is_code:
                self.seen.append((event, details))

    @contextmanager
    def on(self):
        def hang(*_):
            raise TimeoutError

        before, self.seen, self.is_on = signal.signal(signal.SIGVTALRM, hang), [], True
        signal.setitimer(signal.ITIMER_VIRTUAL, HANG_CPU_S)
        try:
            yield self.seen
        finally:
            self.is_on = False
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            signal.signal(signal.SIGVTALRM, before)


@pytest.fixture(scope="module")
def watch():
    return Watch()


def test_the_watch_sees_a_process_and_a_written_file(tmp_path, watch):
    with watch.on() as seen:
        subprocess.run(["true"], check=True)
        (tmp_path / "ran").write_text("")
    assert {"subprocess.Popen", "open"} <= {event for event, _ in seen}


@pytest.mark.parametrize("name", ORIGINALS)
def test_a_mutated_file_is_audited_or_refused_by_name(tmp_path, monkeypatch, watch, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    # The search has tests of its own, and would take nearly all the time.
    monkeypatch.setattr(audit, "solve", lambda job, cluster, gpus, **_: plainest(job, gpus))
    write_model(tmp_path)
    (tmp_path / "job").write_text(text_of("swift"))
    target, audited = tmp_path / ("base/config.json" if name == "config" else "job"), 0
    for seed in range(SEEDS):
        target.write_text(variant(name, seed))
        with watch.on() as seen, warnings.catch_warnings(action="ignore"):
            try:
                placer.check("job", CLUSTER, nodes=2 if seed % 3 else None)
                audited += 1
            except InputError as refusal:
                assert re.match(r"job\b|.*config\.json", str(refusal)), seed
                assert "\x01" not in str(refusal), seed
        assert not seen, seed
    assert audited
    assert sorted(path.name for path in tmp_path.iterdir()) == ["base", "job"]


def test_a_loop_of_slow_patterns_ends_at_the_limit_of_steps(tmp_path):
    text = f"for i in {{1..1000}}; do echo {'a' * 70} | grep -oE '.*.*.*b'; done\n{script()}"
    (tmp_path / "job").write_text(text)
    with pytest.raises(InputError, match="limit of 50,000 steps"):
        placer.check(tmp_path / "job", CLUSTER)


def plainest(job, gpus):
    return placer.evaluate(job, CLUSTER, {"tp": 1}, gpus=gpus)
