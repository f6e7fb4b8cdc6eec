"""slime, which takes Megatron's own flags, by slime/backends/megatron_utils/arguments.py."""

import re

from placer.importers.shell.launch_tracer import Request
from placer.spec.finding import Finding, warning
from placer.trainers.megatron.frontends.fields import Fields, Words
from placer.trainers.megatron.frontends.translation import (
    VARYING_LENGTHS,
    Source,
    Translation,
    counted,
    ray_note,
    reinforcement_notes,
    with_variables,
)
from placer.trainers.megatron.reading.given import Flags
from placer.trainers.megatron.reading.script import Script, Size

NAME = "slime"
_MARKS = re.compile(r"--(actor-num-(nodes|gpus-per-node)|rollout-batch-size|num-rollout)(=|$)")
_TOKENS = "--max-tokens-per-gpu"
_BLOCKS_IN_PLUGINS = re.compile(r"slime_plugins\.models\.(qwen3_next|qwen3_5|glm5)")
"""These build linear or sparse attention, which the flags do not describe."""
_NOT_OFFERED = (
    "--use-distributed-optimizer",
    "--tp-comm-overlap",
    "--overlap-moe-expert-parallel-comm",
)
_PLACEHOLDER_TOKENS = 4096


def starts(words: list[str]) -> bool:
    return any(map(_MARKS.match, words))


def from_script(script: Script, request: Request) -> Translation:
    written, place = script.flags, str(script.start.place)
    flags = {"--micro-batch-size": ("1",), **written, "--use-distributed-optimizer": ()}
    if "--fp16" not in flags:
        flags["--bf16"] = ()
    if flags.get("--moe-token-dispatcher-type", ("allgather",)) == ("allgather",):
        flags["--moe-token-dispatcher-type"] = ("alltoall",)
    if steps := counted(written, "--num-steps-per-rollout", place):
        prompts = counted(written, "--rollout-batch-size", place) or 1
        samples = prompts * (counted(written, "--n-samples-per-prompt", place) or 1)
        flags.setdefault("--global-batch-size", (str(samples // steps),))
    tokens = counted(written, _TOKENS, place) if "--use-dynamic-batch-size" in written else None
    is_sft = written.get("--loss-type") == ("sft_loss",)
    findings = [ray_note(NAME)] if is_sft else list(reinforcement_notes(NAME, on_ray=True))
    flags["--seq-length"] = (str(_longest(written, tokens, place, findings)),)
    # Megatron checks it against a length that slime does not use.
    flags.pop("--max-position-embeddings", None)
    checkpoint = "".join(written.get("--hf-checkpoint", ())[:1])
    flags.setdefault("--tokenizer-type", ("HuggingFaceTokenizer",))
    flags.setdefault("--tokenizer-model", (checkpoint,))
    in_plugin = _BLOCKS_IN_PLUGINS.match(" ".join(flags.pop("--spec", ())))
    is_elsewhere = in_plugin or "--hidden-size" not in flags
    if "--allgather-cp" in flags:
        flags["--cp-comm-type"] = ("allgather",)
    nodes = request.nodes or counted(written, "--actor-num-nodes", place) or 1
    return Translation(
        NAME,
        place,
        flags,
        spell=lambda flag, words: _spelled(flag, words, written),
        written=dict(written),
        start=with_variables(script.start, NAME, {}),
        size=Size(nodes, counted(written, "--actor-num-gpus-per-node", place) or 8),
        source=Source("--hf-checkpoint", checkpoint) if is_elsewhere else None,
        findings=findings,
        choices={**VARYING_LENGTHS, "sharding": ("optimizer",)},
        parses_flags=True,
        checks_spelling=True,
        lengths_vary=True,
        gpu_tokens=(_TOKENS, tokens) if tokens else None,
        on_ray=True,
    )


def _longest(written: Flags, gpu_tokens: int | None, place: str, findings: list[Finding]) -> int:
    """The most tokens in a sample. slime takes --seq-length only as a placeholder."""
    if context := counted(written, "--rollout-max-context-len", place):
        return context
    if response := counted(written, "--rollout-max-response-len", place):
        return response + (counted(written, "--rollout-max-prompt-len", place) or 0)
    if stated := counted(written, "--seq-length", place):
        return stated
    cp = counted(written, "--context-parallel-size", place) or 1
    tokens = gpu_tokens * cp if gpu_tokens else _PLACEHOLDER_TOKENS
    message = f"the data sets the samples' length, so {tokens:,} tokens are assumed"
    findings.append(warning("length-assumed", f"{message}; give --set seq-length=N"))
    return tokens


def _spelled(flag: str, words: Words, written: Flags) -> Fields:
    is_offered = flag not in _NOT_OFFERED or (words is None and flag in written)
    return {flag: words} if is_offered else {}
