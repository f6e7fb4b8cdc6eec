"""Put plans before real Megatron, through tools/megatron_check."""

import json
import os
import subprocess
import sys

from placer.trainers.megatron.conventions import padded_vocab
from placer.trainers.megatron.flags import megatron_args, megatron_config, megatron_env
from placer.trainers.megatron.hybrids import symbols_per_layer
from tests.helpers.paths import ROOT


def ask_megatron(launches, all_stages=False, options=(), each=None):
    """An answer for each (job, layout, cluster), under the flags and variables that we emit.
    `options` are the checker's, such as `--release 0.18`; `each` has more keys for each case."""
    cases = [_case(*launch) | {"all_stages": all_stages} for launch in launches]
    for case, keys in zip(cases, each or (), strict=False):
        case |= keys
    return ask("tools.megatron_check", ["--batch", "-", *options], cases)


def ask(checker, options, cases):
    """A checker's answer to each case."""
    jobs = str(min(os.cpu_count() or 1, 8))
    done = subprocess.run(
        [sys.executable, "-m", checker, "--jobs", jobs, *options],
        input="\n".join(map(json.dumps, cases)),
        capture_output=True,
        text=True,
        cwd=ROOT,
    )
    answers = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(answers) == len(cases), f"exit {done.returncode}: {done.stderr}"
    return answers


def config_fields(job, layout, cluster):
    config = megatron_config(job, layout, cluster)
    return {f"{name}.{key}": value for name in config for key, value in config[name].items()}


def planned_choices(job, layout):
    """What Megatron must leave as planned, under the checker's names."""
    return {key: getattr(layout, key) for key in ("tp", "pp", "vpp", "cp", "ep", "dp")} | {
        "microbatches": layout.microbatches(job.training.global_batch),
        "padded_vocab_size": padded_vocab(job.model, layout.tp),
        "sequence_parallel": layout.sequence_parallel,
        "overlap_p2p_comm": layout.pp_overlap,
        "grad_reduce_in_fp32": job.training.grad_dtype == "fp32",
    }


def planned_stages(layout, model=None):
    """Layers by pipeline rank and chunk, as the checker reports them."""
    counts = [n * (symbols_per_layer(model) if model else 1) for n in layout.stage_layers]
    return [counts[rank :: layout.pp] for rank in range(layout.pp)]


def _case(job, layout, cluster):
    fields = config_fields(job, layout, cluster)
    return {
        "world_size": layout.gpus,
        "args": megatron_args(job, layout, cluster),
        "env": {var.name: var.value for var in megatron_env(job, layout, cluster)} | job.launch.env,
        "gpu_arch": cluster.profile.gpu.compute_capability // 10,
        "fields": list(fields),
        "config": {"kda_two_stage_gates": True} if fields.get("model.kda_two_stage_gates") else {},
    }
