"""What `check` must not call an error."""

import pytest

import placer

MIXTRAL = """--num-layers 32 --hidden-size 4096 --ffn-hidden-size 14336 --num-attention-heads 32
--group-query-attention --num-query-groups 8 --swiglu --disable-bias-linear --vocab-size 32000
--seq-length 4096 --max-position-embeddings 4096 --global-batch-size 256 --bf16
--use-distributed-optimizer --pipeline-model-parallel-size 4 --lr 1e-4 --train-iters 9"""
EXPERTS = "--num-experts 8 --expert-model-parallel-size 8 --moe-token-dispatcher-type alltoall"


def severities(folder, flags):
    words = " ".join(f"{MIXTRAL} {flags}".split())
    script = folder / "train.sh"
    script.write_text(f"torchrun --nnodes 4 --nproc-per-node 8 pretrain_gpt.py {words}\n")
    audit = placer.check(script, {"profile": "hgx-h100", "nodes": 4}, time_limit=0.1)
    return {finding.code: finding.severity for finding in audit.findings}


@pytest.mark.parametrize(("micro_batch", "severity"), [(1, "warning"), (4, "error")])
def test_an_overflow_that_only_a_routers_peak_causes_is_a_warning(tmp_path, micro_batch, severity):
    found = severities(tmp_path, f"{EXPERTS} --micro-batch-size {micro_batch}")
    assert found["memory-overflow"] == severity


@pytest.mark.parametrize(("etp", "is_refused"), [(2, False), (1, True)])
def test_a_dense_job_may_align_the_unused_expert_grid(tmp_path, etp, is_refused):
    """Real Megatron 0.21 takes the first and refuses the second."""
    flags = "--micro-batch-size 1 --context-parallel-size 2 --use-tp-pp-dp-mapping"
    found = severities(tmp_path, f"{flags} --expert-tensor-parallel-size {etp}")
    assert (found.get("rank-order-aligns-grids") == "error") == is_refused
