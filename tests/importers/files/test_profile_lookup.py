import pytest

from placer.errors import InputError
from placer.importers.files.cluster import load_cluster
from placer.importers.files.profiles import load_profile, profile_names


def test_shipped_profiles_are_listed_without_the_defaults_and_found_in_any_case():
    assert {"hgx-h100", "gb200-nvl72"} <= set(profile_names())
    assert "_defaults" not in profile_names()
    assert load_profile("HGX_H100").name == "hgx-h100"


def test_a_data_sheet_is_enough_for_a_new_gpu():
    gpu = {"name": "X", "compute_capability": 90, "memory_mib": "96k", "hbm_gb_per_s": 4000}
    sheet = {"gpu": {**gpu, "peak_tflops": {"bf16": 148}}, "nvlink": {"gb_per_s": 450}}
    profile = load_profile(sheet)
    assert (profile.gpu.memory_mib, profile.gpus_per_node) == (98304, 8)


def test_extending_merges_mappings_replaces_lists_and_clears_nulls(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/base.yaml").write_text("extends: hgx-h100\nhost: {hcas: [a, b]}")
    (tmp_path / "site/ours.yaml").write_text(
        "extends: base.yaml\nhost: {hcas: [c]}\nGPU: {peak_tflops: {fp8: null}, sms: 100}"
    )
    (tmp_path / "cluster.yaml").write_text(
        "profile: site/ours.yaml\nnodes: 2\nfabric: {nics_per_node: 1}"
    )
    ours, h100 = load_cluster(tmp_path / "cluster.yaml").profile, load_profile("hgx-h100")
    assert (ours.name, ours.host.hcas, ours.gpu.sms) == ("ours", ("c",), 100)
    assert (ours.gpu.peak_tflops.fp8, ours.gpu.peak_tflops.bf16) == (
        None,
        h100.gpu.peak_tflops.bf16,
    )


@pytest.mark.parametrize(
    ("base", "message"),
    [
        ("extends: hgx-h100\ngpu:\n  sms: 0", r"base.yaml:3: gpu.sms: must be above 0"),
        ("extends: ours.yaml", r"base.yaml:1: extends: .*extending itself"),
        ("extends: hgx-h10", r"base.yaml:1: extends: .*did you mean hgx-h100"),
        ("extend: hgx-h100", r"base.yaml:1: extend: .*did you mean extends"),
    ],
)
def test_a_fault_is_blamed_on_the_file_that_has_it(tmp_path, base, message):
    (tmp_path / "base.yaml").write_text(base)
    (tmp_path / "ours.yaml").write_text("extends: base.yaml\ngpu: {name: Y}")
    with pytest.raises(InputError, match=message):
        load_profile("ours.yaml", relative_to=tmp_path)


def test_a_fault_in_an_inline_profile_has_its_line_in_the_cluster_file(tmp_path):
    (tmp_path / "c.yaml").write_text("nodes: 2\nprofile:\n  extends: hgx-h100\n  gpu: {sms: -1}")
    with pytest.raises(InputError, match=r"c.yaml:4: profile.gpu.sms: "):
        load_cluster(tmp_path / "c.yaml")
