"""Our reading of other people's flags, against real Megatron's."""

import itertools
import json
import subprocess
import sys

from placer.trainers.megatron.reading.given import flags_of
from placer.trainers.megatron.reading.reading import read_flags
from tests.conformance.real_megatron import planned_stages
from tests.helpers.megatron_jobs import SHAPE
from tests.helpers.paths import ROOT
from tests.helpers.verdicts import errors_of

SPLITS = [
    "",
    "--num-layers-per-virtual-pipeline-stage 5",
    "--num-virtual-stages-per-pipeline-rank 2",
    "--decoder-last-pipeline-num-layers 2",
    "--decoder-first-pipeline-num-layers 4 --decoder-last-pipeline-num-layers 4 "
    "--num-virtual-stages-per-pipeline-rank 2",
    "--num-layers 22 --account-for-embedding-in-pipeline-split "
    "--account-for-loss-in-pipeline-split --num-layers-per-virtual-pipeline-stage 3",
    "--pipeline-model-parallel-layout Et*2|(t*6|)*3,L",
    "--pipeline-model-parallel-layout Et*2|(t*6|)*2t*6L",
]
OTHERS = [
    "--tensor-model-parallel-size 2 --sequence-parallel --num-experts 4 --disable-bias-linear",
    "--sequence-parallel --swiglu --num-query-groups 3 --grad-reduce-in-bf16",
    "--overlap-param-gather --overlap-grad-reduce",
    "--recompute-granularity full",
    "--recompute-activations --recompute-method uniform",
    "--checkpoint-activations --fp16",
]


def test_we_refuse_what_megatron_refuses_and_build_what_it_builds():
    lines = [
        f"--pipeline-model-parallel-size {pp} {split}"
        for pp, split in itertools.product((1, 2, 4), SPLITS)
    ]
    cases = [{"world_size": 8, "args": f"{SHAPE} {line}".split()} for line in lines + OTHERS]
    done = subprocess.run(
        [sys.executable, "-m", "tools.megatron_check", "--batch", "-", "--jobs", "2"],
        input="\n".join(map(json.dumps, cases)),
        capture_output=True,
        text=True,
        cwd=ROOT,
    )
    for case, answer in zip(cases, map(json.loads, done.stdout.splitlines()), strict=True):
        job, layout, _, findings, _ = read_flags(flags_of(case["args"]), 8, "flags")
        illegal = errors_of(case["args"], {})
        whole = answer["accepted"] and sum(map(sum, answer["stages"])) == job.model.layers
        assert bool(illegal) != bool(whole), (case["args"][17:], answer["error"], findings)
        if whole:
            real = answer["resolved"]
            assert answer["stages"] == planned_stages(layout)
            assert real["sequence_parallel"] == layout.sequence_parallel
            assert real["overlap_p2p_comm"] == layout.pp_overlap
            assert real["use_distributed_optimizer"] == (layout.sharding != "none")
            assert real["grad_reduce_in_fp32"] == (job.training.grad_dtype == "fp32")
            assert job.model.moe is None or real["etp"] == layout.etp
