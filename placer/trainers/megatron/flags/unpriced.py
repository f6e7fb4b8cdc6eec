"""Megatron's flags that change a job in a way that placer cannot price. They are from the parser
of Megatron Core 0.21, and of the releases before it."""

import re
from collections.abc import Sequence

_OTHER_JOBS = {
    r"(is-|mtp-)?hybrid-(?!context).*|mamba-.*|gdp-.*": "a hybrid of Mamba and attention",
    r"experimental-attention-variant|linear-.*|(dsa|csa|gdn)-.*": "linear or sparse attention",
    r"attention-output-gate|output-projection-.*": "another kind of attention",
    r"enable-(mhc|hyper)-connections|wide-residual|fp32-residual-connection": "a wider residual",
    r"moe-(latent-size|shortcut-connection|num-hash-layers)": "another kind of expert layer",
    r"mtp-(use-repeated-layer|standalone)": "other prediction layers",
    r"decoder-(num-layers|seq-length)": "an encoder and a decoder",
    r"vision-(model-type|pretraining)": "a vision encoder",
    r"heterogeneous-layers-.*": "layers of several shapes",
    r"yaml-cfg|spec": "a model that is described outside the flags",
    r"sft|use-varlen-dataset|sequence-packing-.*|hybrid-context-parallel": "packed sequences",
    r"lora(-.*)?|freeze-.*": "frozen weights",
    r"muon-.*": "the Muon optimizer",
    r"(?!.*checkpoint).*offload.*|cpu-optimizer|moe-paged-stash": "offloading",
    r"distribute-saved-activations|defer-embedding-wgrad-compute": "other saved activations",
    r"(expert-)?outer-dp-sharding-strategy|expert-(num-distributed-optimizer|data-parallel-shard).*"
    r"|enable-full-sharding-in-hsdp": "another sharding",
    r"logits-(save|load)-dir|export-kd-teacher-load": "distillation",
}
_SMALL_CHANGES = (
    "--attention-softmax-in-fp32",
    "--dataloader-inter-document-masking",
    "--delay-wgrad-compute",
    "--deterministic-mode",
    "--first-last-layers-bf16",
    "--fp8-output-proj",
    "--main-params-dtype",
    "--moe-router-force-load-balancing",
    "--no-bias-dropout-fusion",
    "--no-bias-swiglu-fusion",
    "--no-fp8-wgrad",
    "--no-masked-softmax-fusion",
    "--no-rope-fusion",
    "--qk-l2-norm",
    "--rampup-batch-size",
    "--reset-attention-mask",
)


def other_job(name: str, values: Sequence[str]) -> str | None:
    """What a flag asks for, if no estimate of ours would hold with it."""
    if name == "--optimizer":
        return None if list(values) == ["adam"] else "an optimizer other than Adam"
    if list(values) in (["0"], ["no_shard"]):
        return None
    return next(
        (what for flags, what in _OTHER_JOBS.items() if re.fullmatch(flags, name[2:])), None
    )


def small_changes(words: Sequence[str]) -> list[str]:
    """Those of these flags that move time or memory a little, and are not priced."""
    return [name for word in words if (name := word.partition("=")[0]) in _SMALL_CHANGES]
