from pathlib import Path

import yaml

from tests.helpers.paths import ROOT


def test_the_list_has_every_shipped_profile_and_preset(cli):
    profiles = {path.stem for path in ROOT.glob("hardware_profiles/[!_]*.yaml")}
    presets = {path.stem for path in ROOT.glob("placer/importers/files/model_presets/*.yaml")}
    listed = cli("profiles", "--json").json()
    assert {entry["name"] for entry in listed["profiles"]} == profiles
    assert {entry["name"] for entry in listed["presets"]} == presets
    assert profiles | presets <= set(cli("profiles").out.split())


def test_a_profile_is_shown_with_its_sources(cli):
    for shown in (
        yaml.safe_load(cli("profiles", "hgx-h100").out),
        cli("profiles", "hgx-h100", "--json").json(),
    ):
        assert shown["gpu"]["peak_tflops"]["bf16"] == 989
        assert "data sheet" in shown["sources"]["gpu"]


def test_a_preset_is_shown_with_its_published_count(cli):
    assert cli("profiles", "Llama-3.1-70B", "--json").json()["parameters"] == 70_553_706_496
    assert yaml.safe_load(cli("profiles", "llama3-70b").out)["model"]["layers"] == 80


def test_a_users_profile_is_shown_resolved_or_refused_by_line(cli):
    Path("mine.yaml").write_text("extends: hgx-h100\nnvlink: {gb_per_s: 200}")
    shown = cli("profiles", "mine.yaml", "--json").json()
    assert (shown["nvlink"]["gb_per_s"], shown["gpus_per_node"]) == (200, 8)
    Path("mine.yaml").write_text("extends: hgx-h100\nnvlink: {gb_per_s: fast}")
    refused = cli("profiles", "mine.yaml")
    assert "mine.yaml:2" in refused.err and "preset" not in refused.err
