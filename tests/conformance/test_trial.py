"""trial.sbatch on real Slurm. A script that prints Megatron's log, fails or hangs stands in for
torchrun; and real Megatron takes the flags that it is given."""

import pytest

import placer
from placer.importers.files.cluster import load_cluster
from placer.schedulers.slurm.topology import tree_conf
from tests.conformance.real_megatron import ask_megatron
from tests.conformance.real_slurm import SLURM_24_11, SLURM_NEWEST, slurm_cluster
from tests.conformance.slurm_user import Site
from tests.helpers.launches import INTERLEAVED
from tests.helpers.trials import OUT_OF_MEMORY, training_log, write_trial

# The n-th candidate has the n-th port after 29500. Each start leaves its words and its process.
# Ranks then wait for one another, as real ones do, or a failure would end some before they began.
TRAINER = """#!/bin/bash
[[ $* =~ --node-rank\\ ([0-9]+).*--master-port\\ 2950([0-9]) ]]
rank=${BASH_REMATCH[1]} place=${BASH_REMATCH[2]}
echo "$place $rank $(uname -n) $$ $*" >>"$RECORDS/starts"
while (($(wc -l <"$RECORDS/starts") % 4)); do sleep 0.1; done
[[ ${PLACER_COMMAND:-} != *slurm-order.sh ]] || place=default
((rank != 3)) || cat "$RECORDS/$place.log"
case $place in
1) ((rank != 3)) || exit 1; exec sleep 600 ;;
2) trap '' TERM; while :; do sleep 1; done ;;
3) exit $((rank == 3)) ;;
esac
"""
ELSEWHERE = "--nodelist=n[5-8]", "--switches=2"
LOGS = {
    1: OUT_OF_MEMORY,
    2: training_log(0.5, steps=8),
    3: "Traceback (most recent call last):\nRuntimeError: no kernel\n",
    4: training_log(2.2),
    5: training_log(2.0),
    "default": training_log(2.5),
}


@pytest.mark.parametrize("suite", [SLURM_24_11, SLURM_NEWEST])
def test_candidates_that_fail_or_hang_do_not_stop_the_rest(suite, tmp_path):
    site = Site(tmp_path)
    site.install("torchrun", TRAINER)
    site.install_placer()
    for name, text in LOGS.items():
        (site.records / f"{name}.log").write_text(text)
    write_trial(site.plan, candidates=5, limit=25, default_order=True, layout={"tp": 8})
    (site.plan / "candidate-4/train.log").write_text(training_log(0.1))
    args = ("train.py", "--load", "/precious/too", "--seed", "7")
    with slurm_cluster("n[1-8]", tree_conf(load_cluster(INTERLEAVED)), suite=suite) as slurm:
        job = site.submit(slurm, None, *ELSEWHERE, script="trial.sbatch", args=args)
        left = slurm.run("pgrep", "-f", f"{site.bin}/torchrun|^sleep 600$", check=False).stdout
    assert job.succeeded and not left, job.log

    choice = placer.choose(site.plan)
    assert [each.status for each in choice.candidates] == ["oom", "failed", "failed", "ok", "ok"]
    assert "stopped at its limit of 25 s" in choice.candidates[1].detail
    assert (choice.winner, choice.candidates[3].measured_step_s) == (5, 2.2)
    assert choice.default_order.candidate == 5
    assert choice.default_order.measured_gain == pytest.approx(0.2)

    starts = [line.split() for line in (site.records / "starts").read_text().splitlines()]
    assert len(starts) == 4 * 6
    assert all(words[-2:] == ["--seed", "7"] and "--mock-data" in words for words in starts)
    assert not [word for words in starts for word in words if "precious" in word]
    placed, default = ([w[2] for w in sorted(starts[n : n + 4])] for n in (16, 20))
    assert placed == placer.place(site.plan / "candidate-5", job.granted)
    assert default == job.granted != placed


def test_megatron_takes_each_candidates_flags(tmp_path):
    write_trial(tmp_path)
    runs = [placer.Plan.load(folder) for folder in tmp_path.glob("candidate-*/mock")]
    answers = ask_megatron([(run.job, run.layout, run.cluster) for run in runs])
    assert [answer.get("error") for answer in answers if not answer["accepted"]] == []
    assert len(answers) == 4
