"""A plan's likely error comes from runs of its own kind, or says that there are none."""

import csv

import pytest

from tests.cost.priced import priced
from tests.helpers.paths import ROOT


def error_of(**training):
    return priced("llama3-8b", nodes=1, training=training).likely_error


def test_a_lora_plan_quotes_the_lora_runs():
    with (ROOT / "measured/new_kinds.csv").open(newline="") as file:
        count = sum(bool(r["lora_rank"]) and r["grade"] == "core" for r in csv.DictReader(file))
    lora = error_of(lora={"rank": 16})
    assert lora.basis.startswith(f"{count} published runs with LoRA")
    assert lora.median != error_of().median


@pytest.mark.parametrize(
    ("training", "said"),
    [
        ({"optimizer": "muon"}, "dense runs, none with Muon, so expect more"),
        ({"optimizer_offload": 1, "lora": {}}, "with LoRA, none with optimizer offload"),
    ],
)
def test_a_mode_that_no_run_times_is_named(training, said):
    assert said in error_of(**training).basis
