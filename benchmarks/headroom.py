"""What the default headroom costs on ordinary jobs: `python -m benchmarks.headroom`.

Each job is solved with it and without it. It exits 1 if the mean cost is over the target.
"""

import itertools
import statistics
import sys

import placer

MOST_MEAN_COST = 0.04
NODES = {
    "llama3-8b": 4,
    "llama3-70b": 32,
    "llama3-405b": 128,
    "mixtral-8x7b": 16,
    "qwen3-30b-a3b": 16,
    "qwen3-235b-a22b": 64,
}
PROFILES, SEQ_LENS = ("hgx-h100", "hgx-b200"), (4096, 32_768)
TOKENS_PER_NODE = 131_072


def main() -> int:
    costs = []
    for (model, nodes), profile, seq_len in itertools.product(NODES.items(), PROFILES, SEQ_LENS):
        training = {"seq_len": seq_len, "global_batch": nodes * TOKENS_PER_NODE // seq_len}
        job, cluster = {"model": model, "training": training}, {"profile": profile, "nodes": nodes}
        roomy, tight = (placer.solve(job, cluster, top=1, headroom=share) for share in (None, 0))
        costs.append(max(0.0, 1 - tight.estimate.step_s / roomy.estimate.step_s))
        stated = roomy.solver.headroom_cost if roomy.solver else None
        print(f"{model} {profile} {seq_len}: {costs[-1]:.1%}, stated {stated or 0:.1%}", flush=True)
    print(f"{len(costs)} jobs: mean {statistics.mean(costs):.1%}, most {max(costs):.1%}")
    return int(statistics.mean(costs) > MOST_MEAN_COST)


if __name__ == "__main__":
    sys.exit(main())
