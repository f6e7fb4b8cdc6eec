"""Megatron's process groups, made on a fake backend."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

# Our name for each group, keyed by the label Megatron gives it.
GROUP_NAMES = {
    "TENSOR_MODEL_PARALLEL_GROUP": "tp",
    "PIPELINE_MODEL_PARALLEL_GROUP": "pp",
    "DATA_PARALLEL_GROUP": "dp",
    "CONTEXT_PARALLEL_GROUP": "cp",
    "EXPERT_MODEL_PARALLEL_GROUP": "ep",
    "DATA_PARALLEL_GROUP_WITH_CP": "dp_cp",
    "EXPERT_TENSOR_PARALLEL_GROUP": "etp",
    "EXPERT_DATA_PARALLEL_GROUP": "edp",
    "EMBEDDING_GROUP": "embedding",
}

Members = dict[str, list[list[int]]]


def join_as(rank: int, world_size: int, **options: Any) -> tuple[Any, Members]:
    """Set up Megatron's process groups as seen from one rank; return them and their members."""
    import torch.distributed as dist
    from megatron.core import parallel_state
    from megatron.training import initialize
    from torch.testing._internal.distributed.fake_pg import FakeStore

    found: Members = {name: [] for name in GROUP_NAMES.values()}

    def create_group(ranks: Sequence[int], group_desc: str = "", **keys: Any) -> Any:
        if group_desc in GROUP_NAMES and keys.get("backend") != "gloo":
            found[GROUP_NAMES[group_desc]].append(list(ranks))
        if rank not in ranks:
            return dist.GroupMember.NON_GROUP_MEMBER
        return dist.new_group(list(ranks), backend="fake")

    if dist.is_initialized():
        parallel_state.destroy_model_parallel()
        dist.destroy_process_group()
    dist.init_process_group("fake", store=FakeStore(), rank=rank, world_size=world_size)
    parallel_state.create_group = create_group
    parallel_state.get_nccl_options = lambda *_: None
    with mock.patch.object(dist, "barrier"):
        process_groups = initialize._initialize_distributed(None, None, None, **options)
    return process_groups, found


def whole_groups(members: Members) -> Members:
    """Drop sub-groups (hierarchical CP, optimizer instances), which reuse their parent's label."""
    whole = dict(members)
    for name in ("cp", "edp"):
        largest = max(map(len, members[name]))
        unique = dict.fromkeys(tuple(group) for group in members[name] if len(group) == largest)
        whole[name] = [list(group) for group in unique]
    return whole


def cache_rank_lists() -> None:
    """Every pipeline rank asks for the same rank lists, which are slow to make for large jobs."""
    from megatron.core import parallel_state

    generate = functools.cache(parallel_state.generate_masked_orthogonal_rank_groups)
    parallel_state.generate_masked_orthogonal_rank_groups = lambda world, sizes, mask: generate(
        world, tuple(sizes), tuple(mask)
    )


def pipeline_ranks(config: Any) -> Iterator[int]:
    """Yield each pipeline rank while Megatron believes it is that rank."""
    from megatron.core import parallel_state

    for pp_rank in range(config.pipeline_model_parallel_size):
        parallel_state.set_pipeline_model_parallel_rank(pp_rank)
        yield pp_rank
    parallel_state.set_pipeline_model_parallel_rank(None)
