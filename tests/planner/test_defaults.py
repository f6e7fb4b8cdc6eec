import pytest

from placer.errors import InputError, NoPlanError
from placer.importers.files.job import load_job, load_pins
from placer.planner.defaults import complete_layout
from placer.spec.layout import Layout
from tests.helpers.random_layouts import cluster_of, legal_pool


def completed(model="llama3-8b", gpus=16, **pins):
    job = load_job({"model": model, "training": {"seq_len": 4096, "global_batch": 64}})
    return complete_layout(job, cluster_of("hgx-h100").profile, gpus, load_pins(pins))


def overlaps(layout):
    return {axis for axis in ("tp", "dp", "pp", "ep") if getattr(layout, f"{axis}_overlap")}


def test_no_pins_is_plain_data_parallelism():
    assert completed() == Layout(dp=16, stage_layers=[32], dp_overlap=True)


def test_dp_is_the_rest_and_tp_brings_sequence_parallelism():
    layout = completed(tp=2, pp=2, cp=2)
    assert (layout.dp, layout.sequence_parallel, layout.stage_layers) == (2, True, [16, 16])


def test_the_last_stage_goes_short_first():
    assert completed(gpus=3, pp=3).stage_layers == [11, 11, 10]


def test_vpp_follows_from_the_stages():
    assert completed(pp=2, stage_layers=[7, 9, 9, 7]).vpp == 2


def test_overlap_is_on_where_it_is_legal():
    assert overlaps(completed(tp=2, pp=2, vpp=2)) == {"tp", "dp", "pp"}
    assert overlaps(completed(tp=2, pp=2, sequence_parallel=False)) == {"dp"}
    assert overlaps(completed("mixtral-8x7b", ep=8)) == {"dp", "ep"}
    assert overlaps(completed("mixtral-8x7b", ep=8, pp=2)) == {"dp"}
    assert overlaps(completed("mixtral-8x7b", ep=8, recompute="full")) == {"dp"}
    assert overlaps(completed(dp_overlap=False)) == set()


def test_recompute_keys_imply_one_another():
    assert completed(recompute="selective").recompute_modules == ("core_attn",)
    assert completed(recompute_modules=["mlp"]).recompute == "selective"
    assert completed(recompute_layers=3).recompute == "full"


def test_a_whole_layout_comes_back_unchanged():
    for job, layout, cluster in legal_pool("0.21"):
        assert complete_layout(job, cluster.profile, layout.gpus, load_pins(layout)) == layout


def test_a_list_of_choices_is_refused():
    with pytest.raises(InputError, match=r"layout\.tp lists 2, 4"):
        completed(tp=[2, 4])


def test_degrees_that_miss_the_gpu_count_give_their_product():
    with pytest.raises(NoPlanError, match="tp 2 x cp 1 x pp 3 = 6 does not divide the job's 16"):
        completed(tp=2, pp=3)
    with pytest.raises(NoPlanError, match="x dp 4 = 8, but the job has 16"):
        completed(tp=2, dp=4)
