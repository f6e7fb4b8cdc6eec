"""One pipeline rank's model, built on the meta device."""

import copy
from typing import Any

from tools.megatron_check.case import Json
from tools.megatron_check.stand_ins import PLAIN_KERNELS

PLAIN_BUFFERS = dict.fromkeys(
    ("fp8_param_gather", "fp4_param_gather", "nccl_ub", "reuse_grad_buf_for_mxfp8_param_ag"), False
)


def build_chunks(args: Any, run_config: Any, process_groups: Any, **options: Any) -> list[Any]:
    """The current rank's model chunks, with their gradient buffers unless FSDP owns those."""
    model = copy.copy(run_config.model)
    vars(model)["transformer"] = copy.copy(model.transformer)
    vars(model.transformer).update(PLAIN_KERNELS)
    ddp = copy.copy(run_config.ddp)
    vars(ddp).update(PLAIN_BUFFERS)
    return list(
        model.get_builder_cls()(model).build_distributed_models(
            process_groups,
            ddp,
            overlap_param_gather_with_optimizer_step=args.overlap_param_gather_with_optimizer_step,
            wrap_with_ddp=not (args.use_megatron_fsdp or args.use_torch_fsdp2),
            data_parallel_random_init=False,
            **options,
        )
    )


def moe_layers(chunks: list[Any]) -> list[Any]:
    from megatron.core.transformer.moe.moe_layer import MoELayer

    return [part for chunk in chunks for part in chunk.modules() if isinstance(part, MoELayer)]


def count_parameters(chunks: list[Any]) -> Json:
    """One entry of an answer's `params`."""
    per_chunk = [_count(chunk) for chunk in chunks]
    expert = sum(_count(layer.experts) for layer in moe_layers(chunks))
    return {
        "total": sum(per_chunk),
        "dense": sum(per_chunk) - expert,
        "expert": expert,
        "chunks": per_chunk,
        "buckets": _buckets(chunks, "buffers"),
        "expert_buckets": _buckets(chunks, "expert_parallel_buffers"),
    }


def _count(module: Any) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def _buckets(chunks: list[Any], attribute: str) -> list[int] | None:
    if not hasattr(chunks[0], "expert_parallel_buffers"):
        return None
    buffers = [buffer for chunk in chunks for buffer in getattr(chunk, attribute)]
    return [bucket.grad_data.numel() for buffer in buffers for bucket in buffer.buckets]
