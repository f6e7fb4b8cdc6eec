"""A plan's Megatron settings as files: config fields, and a bash array of flags."""

import textwrap

from placer.emit.shell import quote
from placer.spec.plan import PlanData
from placer.trainers.bridge.settings import overlay
from placer.trainers.megatron.flags import megatron_caveats
from placer.trainers.megatron.flags.extras import BUCKET_FLAG, grouped, own_bucket_parameters
from placer.trainers.megatron.program import entry_script, obstacles


def files(plan: PlanData) -> dict[str, str]:
    """Megatron's files by name."""
    return {"megatron.yaml": megatron_yaml(plan), "megatron_args.sh": megatron_args_sh(plan)}


def megatron_yaml(plan: PlanData) -> str:
    """megatron.yaml, which holds the config fields in Megatron-Bridge's sections."""
    from placer.importers.files.yaml_writer import yaml_text  # Slow, and only --out needs it.

    notes = [
        f"Megatron Core {plan.job.megatron_release} settings for {plan.layout.gpus} GPUs, in "
        "Megatron-Bridge's sections. Lay them over a recipe with process_config_with_overrides; it "
        "gives the data, the tokenizer, the learning rate and the iterations. Only the "
        "train_bridge.py of `launch.trainer: bridge` also checks the outcome. Bridge copies "
        "mixed_precision and comm_overlap over the other sections, so change a field in every "
        "section that has it."
    ]
    if plan.job.training.lora:
        notes.append("That loader keeps a recipe's own peft object, so give it a recipe with none.")
    if extras := plan.job.launch.megatron_args:
        but = f", but for {BUCKET_FLAG}" if own_bucket_parameters(extras) else ""
        notes.append(f"The flags in launch.megatron_args are in megatron_args.sh only{but}.")
    config = overlay(plan.job, plan.layout, plan.cluster)
    return _comment(notes) + yaml_text(config)


def megatron_args_sh(plan: PlanData) -> str:
    """megatron_args.sh, which sets the array MEGATRON_ARGS when bash sources it."""
    notes = [
        f"Megatron-LM {plan.job.megatron_release} flags for {plan.layout.gpus} GPUs. Source this "
        f'file and nccl.env, pass "${{MEGATRON_ARGS[@]}}" to {entry_script(plan.job)}, and add '
        "the data, the tokenizer, --lr and --train-iters; Megatron has no default for them.",
        *obstacles(plan.job, plan.cluster.profile),
        *megatron_caveats(plan.job),
    ]
    lines = "".join(f"  {' '.join(map(_quoted, flag))}\n" for flag in grouped(plan.megatron_args))
    return (
        "# shellcheck shell=bash\n"
        f"{_comment(notes)}"
        "# shellcheck disable=SC2034  # The script that sources this file reads the array.\n"
        "# shellcheck disable=SC1003,SC2016,SC2088  # Quoted text is meant literally.\n"
        f"MEGATRON_ARGS=(\n{lines})\n"
    )


def _comment(notes: list[str]) -> str:
    return "".join(f"# {line}\n" for note in notes for line in textwrap.wrap(note, 98))


def _quoted(word: str) -> str:
    """In an array, a bare comma or equals sign looks like a slip."""
    quoted = quote(word)
    return f"'{word}'" if quoted == word and ("," in word or "=" in word) else quoted
