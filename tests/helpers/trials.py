"""A small job to try, and the lines that Megatron prints as it trains."""

import placer
from tests.helpers.launches import INTERLEAVED

MODEL = {"layers": 16, "hidden": 4096, "ffn_hidden": 14336, "heads": 32, "vocab": 32000}
OWN_FLAGS = (
    "--save /precious/run --load=/precious/run --pretrained-checkpoint /precious/base "
    "--non-persistent-global-ckpt-dir /precious/quick --data-path 0.5 /precious/a 0.5 /precious/b "
    "--tokenizer-type HuggingFaceTokenizer --tokenizer-model /precious/tokens --train-samples 9999 "
    "--lr-decay-samples 9000 --wandb-project precious --tensorboard-dir /precious/board --manual-gc"
)
OUT_OF_MEMORY = (
    "[rank3]: Traceback (most recent call last):\n"
    "[rank3]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 896.00 MiB.\n"
)


def write_trial(folder, cluster=INTERLEAVED, model=MODEL, launch=None, **options):
    training = {"seq_len": 4096, "global_batch": 128}
    job = {"model": model, "training": training, "launch": launch or {"megatron_args": OWN_FLAGS}}
    return placer.trial(job, cluster, out=folder, **{"nodes": 4} | options)


def training_log(step_s, steps=10, of=10, allocated_mib=(51_200, 40_960)):
    """The first two steps are slow, as they are while kernels compile."""
    lines = []
    for step in range(1, steps + 1):
        ms = 1000 * step_s * {1: 20, 2: 2}.get(step, 1)
        lines.append(
            f" [2026-12-01 10:00:00] iteration {step:8}/{of:8} | consumed samples: {128 * step:12} "
            f"| elapsed time per iteration (ms): {ms:.1f} | global batch size:   128 |"
        )
        lines += (
            f"[Rank {rank}] (after 2 iterations) memory (MB) | allocated: 9000.00 | max allocated: "
            f"{mib:.2f} | reserved: 60000.00 | max reserved: 60000.00"
            for rank, mib in enumerate(allocated_mib * (step == 2))
        )
    return "\n".join(lines) + "\n"
