"""Real Megatron on what a user adds to a plan: the trial's flags, and variables of their own."""

import itertools
import re

from placer.schedulers.slurm.launch import launch_sbatch
from placer.trainers.megatron.flags import megatron_env
from tests.conformance.real_megatron import ask_megatron
from tests.helpers.launches import plan_on

QUEUES = "CUDA_DEVICE_MAX_CONNECTIONS"


def test_megatron_takes_the_trial_and_just_the_queue_counts_that_we_take():
    script = launch_sbatch(plan_on({"profile": "hgx-h100", "nodes": "n1"}, "n1"))
    trial = re.search(r"pretrain_gpt\.py (.*)\\\n#(.*)", script).expand(r"\1\2")
    launches, ours = [], []
    for profile, layout, queues in itertools.product(
        ["hgx-h100", "hgx-b200"], [{}, {"tp": 2}, {"sharding": "fsdp"}], ["1", "16"]
    ):
        launch = {"megatron_args": trial, "env": {QUEUES: queues}}
        plan = plan_on({"profile": profile, "nodes": "n1"}, "n1", launch=launch, **layout)
        launches.append((plan.job, plan.layout, plan.cluster))
        ours.append(megatron_env(*launches[-1])[0].accepts(queues))
    answers = ask_megatron(launches)
    assert [answer["accepted"] for answer in answers] == ours and not all(ours)
    assert all(QUEUES in answer["error"] for answer in answers if not answer["accepted"])
