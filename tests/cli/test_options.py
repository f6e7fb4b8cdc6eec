from pathlib import Path
from typing import get_args

import pytest

from placer.cli.options import FLAGS
from placer.spec import layout
from placer.spec.pins import Pins

EVALUATE = ("evaluate", "model.yaml", "cluster.yaml")


@pytest.mark.parametrize("command", ["solve", "evaluate"])
def test_every_layout_key_is_a_flag(cli, command):
    words = cli(command, "--help").out.split()
    assert set(FLAGS) == set(Pins.model_fields)
    assert {"--" + key.replace("_", "-") for key in Pins.model_fields} <= set(words)


@pytest.mark.parametrize(
    ("key", "choices"),
    [
        ("recompute", layout.Recompute),
        ("recompute_modules", layout.RecomputeModule),
        ("sharding", layout.Sharding),
        ("rank_order", layout.RankOrder),
        ("cp_comm", layout.CpComm),
        ("dispatcher", layout.Dispatcher),
    ],
)
def test_help_names_every_choice(key, choices):
    assert set(get_args(choices)) <= {word.strip(",.") for word in FLAGS[key][1].split()}


def test_flags_of_each_kind_reach_the_plan(cli):
    flags = "--tp 2 --pp 2 --micro-batch 3 --no-sequence-parallel --stage-layers 5,3"
    flags += " --recompute Selective --recompute-modules core_attn,mlp --dp-overlap --json"
    wanted = {
        "tp": 2,
        "pp": 2,
        "dp": 8,
        "micro_batch": 3,
        "sequence_parallel": False,
        "stage_layers": [5, 3],
        "recompute": "selective",
        "recompute_modules": ["core_attn", "mlp"],
        "dp_overlap": True,
    }
    assert wanted.items() <= cli(*EVALUATE, *flags.split()).json()["layout"].items()


def test_a_flag_wins_over_the_file_and_leaves_its_other_pins(cli):
    with Path("model.yaml").open("a") as model:
        model.write("layout: {tp: 4, pp: 2, sequence_parallel: false}")
    chosen = cli(*EVALUATE, "--tp", "2", "--json").json()["layout"]
    assert (chosen["tp"], chosen["pp"], chosen["sequence_parallel"]) == (2, 2, False)


@pytest.mark.parametrize(
    ("flag", "value", "said"),
    [
        ("--tp", "0", "--tp: must be above 0"),
        ("--tp", "4,eight", "--tp: 'eight' is not a whole number"),
        ("--micro-batch", "1.5", "--micro-batch: '1.5' is not a whole number"),
        ("--recompute", "ful", "did you mean full?"),
        ("--stage-layers", "4,-4", "--stage-layers: must be at least 0"),
        ("--pp", "", "--pp is empty"),
    ],
)
def test_a_bad_value_is_laid_to_its_flag(cli, flag, value, said):
    ran = cli(*EVALUATE, flag, value)
    assert ran.status == 2 and said in ran.err
