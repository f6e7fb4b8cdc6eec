import pytest

import placer
from placer.errors import InputError
from placer.importers.files.job import load_job
from placer.spec.job import RELEASES, read_release
from placer.trainers.megatron.arguments.parser import history
from placer.trainers.megatron.flags import megatron_args, megatron_caveats, megatron_refusals
from placer.trainers.megatron.flags.extras import by_name
from placer.trainers.megatron.flags.table import FLAGS
from placer.trainers.megatron.older import newest_unfit
from placer.trainers.megatron.release_rules import LIMITS
from placer.trainers.megatron.releases import Releases, lacking
from tests.helpers.new_in_release import CASES, DENSE, EXPERTS, MAMBA, around, trial_of
from tests.trainers.megatron.test_flags import SMALL, env, flags, planned

ONE_NODE = {"profile": "hgx-h100", "nodes": 1}
JOB = {"model": "llama3-8b", "training": {"seq_len": 4096, "global_batch": 32}}


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("0.15", "0.15"),
        ("0.20", "0.20"),
        ("'0.20'", "0.20"),
        ("0.18.2", "0.18.2"),
        ("0.16.0rc0+a1b2c3", "0.16.0"),
        ("core_v0.17.1", "0.17.1"),
        ("0.22", "0.22"),
        ("1.0", "1.0"),
    ],
)
def test_a_release_is_read_as_people_write_it(tmp_path, written, read):
    path = tmp_path / "model.yaml"
    path.write_text(f"model: llama3-8b\ntraining: {JOB['training']}\nmegatron_release: {written}\n")
    assert load_job(path).megatron_release == read == read_release(written.strip("'"))


@pytest.mark.parametrize(
    ("written", "why"),
    [
        ("0.14.0", "older than"),
        ("0.9", "older than"),
        ("26.04", "not a release.*pip show megatron-core"),
        ("latest", "not a release"),
        ("0.18\n0.19", "not a release"),
    ],
)
def test_other_releases_are_refused(written, why):
    with pytest.raises(InputError, match=f"--megatron-release: .*{why}"):
        read_release(written)
    with pytest.raises(InputError, match=f"megatron_release: .*{why}"):
        load_job(JOB | {"megatron_release": written})


def test_a_release_without_a_patch_number_is_its_last_patch():
    asked = ["0.17.1", "0.18.0", "0.18.2", "0.18", "0.19.0", "0.20", "1.0"]
    assert [r for r in asked if r in Releases("0.18.2")] == asked[2:]
    assert [r for r in asked if r in Releases("0.18", "0.18")] == asked[1:4]
    assert [r for r in asked if r in Releases(until="0.18.1")] == asked[:2]


def test_a_newer_release_gets_the_newest_flags_and_a_note():
    newest, newer = (
        placer.evaluate(JOB | {"megatron_release": release}, ONE_NODE, {"tp": 2})
        for release in ("0.21.3", "0.22")
    )
    assert newer.megatron_args == newest.megatron_args
    (note,) = {*newer.assumptions} - {*newest.assumptions}
    assert "0.22 is newer" in note


@pytest.mark.parametrize("name", CASES)
def test_what_a_release_brought_is_refused_before_it_and_named_after_it(name):
    before, first = around(name)
    old, new = trial_of(name, before), trial_of(name, first)
    assert (new.broken(), lacking(new.job)) == ([], [])
    if rule := CASES[name].rule:
        assert old.broken() == [rule]
    else:
        assert lacking(old.job) == [name]
    assert newest_unfit(*new)[0] == before


def test_every_rule_of_older_releases_has_a_case():
    assert {*LIMITS} <= {case.rule for case in CASES.values()}


def test_tp_may_pass_the_kv_heads_in_a_release_between():
    model = {"layers": 36, "hidden": 2048, "ffn_hidden": 11008, "heads": 16, "kv_heads": 2}
    job = JOB | {"model": model | {"vocab": 151936}, "megatron_release": "0.16"}
    plan = placer.evaluate(job, ONE_NODE, {"tp": 8})
    assert plan.layout.tp == 8
    assert any("holds as far back as 0.16" in each for each in plan.assumptions)


def test_a_job_that_a_release_cannot_train_keeps_the_flags_that_stop_it():
    assert "--attention-output-gate" in megatron_args(*trial_of("gated attention", "0.15"))


def test_an_own_flag_that_the_release_lacks_is_refused():
    job = JOB | {"megatron_release": "0.18", "launch": {"megatron_args": "--yarn-beta-fast 32"}}
    with pytest.raises(InputError, match=r"is in Megatron 0\.19 and later, not 0\.18"):
        placer.evaluate(job, ONE_NODE, {"tp": 2})


@pytest.mark.parametrize("release", RELEASES)
def test_mxfp8_weights_are_gathered_through_the_gradient_buffer(release):
    given = flags(
        profile="hgx-b200", training={"precision": "mxfp8"}, job={"megatron_release": release}
    )
    assert {"--fp8-param-gather", "--reuse-grad-buf-for-mxfp8-param-ag"} <= given.keys()


def test_deepseeks_default_flags_hold_for_every_release():
    # Its YaRN starts from 4,096 positions, which is Megatron's default.
    assert newest_unfit(*planned("deepseek-v3")) is None


@pytest.mark.parametrize(
    ("scaling", "lost", "last"),
    [
        ({"kind": "llama3", "factor": 32}, "RoPE scaling by 32", "0.19"),
        ({"kind": "linear", "factor": 4}, "linear RoPE scaling", "0.18"),
        ({"kind": "yarn", "factor": 4, "original_positions": 2048}, "yarn RoPE scaling", "0.18"),
    ],
)
def test_rope_scaling_that_a_release_would_drop_is_said(scaling, lost, last):
    for release in RELEASES:
        job = planned(SMALL | {"rope_scaling": scaling}, job={"megatron_release": release}).job
        assert (lost in " ".join(megatron_caveats(job))) == (release <= last)


@pytest.mark.parametrize(
    ("release", "said"),
    [("0.18.0", ""), ("0.18.2", "will not start"), ("0.18", "will not start"), ("0.20", "2.19")],
)
def test_the_te_loss_depends_on_the_patch_and_then_on_the_engine(release, said):
    job = planned(training={"cross_entropy": "te"}, job={"megatron_release": release}).job
    assert [said in each for each in megatron_refusals(job)] == [True] * bool(said)


@pytest.mark.parametrize(
    ("profile", "numerics", "recipe"),
    [
        ("hgx-h100", {"precision": "fp8"}, "DelayedScaling"),
        ("hgx-h100", {"precision": "fp8", "fp8_recipe": "delayed"}, None),
        ("hgx-b200", {"precision": "fp8"}, None),
        ("hgx-b200", {"precision": "mxfp8"}, None),
        ("hgx-b200", {"precision": "mxfp8", "document_len": 512}, "DelayedScaling"),
        ("hgx-b200", {"precision": "nvfp4"}, "DelayedScaling"),
    ],
)
def test_fp8_attention_gets_a_recipe_that_has_a_kernel(profile, numerics, recipe):
    # From get_attention_backend in Transformer Engine 2.21.
    variables = env(profile=profile, training=numerics | {"fp8_attention": True})
    assert variables.get("NVTE_DPA_FP8_RECIPE") == recipe
    assert "NVTE_DPA_FP8_RECIPE" not in env(profile=profile, training=numerics)


def test_fp8_attention_is_refused_where_no_recipe_has_a_kernel():
    numerics = {"precision": "fp8", "fp8_recipe": "blockwise", "fp8_attention": True}
    with pytest.raises(placer.NoPlanError, match="no kernel for fp8_attention"):
        placer.evaluate(JOB | {"training": JOB["training"] | numerics}, ONE_NODE, {"tp": 2})


def test_ep_overlap_is_refused_with_a_dense_mtp_layer():
    model = SMALL | {"layers": 5, "mtp_layers": 1, "moe": EXPERTS | {"every": 2}}
    with pytest.raises(placer.NoPlanError, match="only if that has experts"):
        placer.evaluate(JOB | {"model": model}, ONE_NODE, {"ep": 2, "ep_overlap": True})


@pytest.mark.parametrize("release", ["0.16", "0.17"])
def test_the_search_shards_muon_as_older_releases_do(release):
    training = JOB["training"] | {"optimizer": "muon"}
    job = JOB | {"training": training, "megatron_release": release}
    plan = placer.solve(job | {"layout": {"tp": 2, "pp": 1, "cp": 1}}, ONE_NODE, top=1)
    given = by_name(plan.megatron_args)
    assert given["--optimizer"] == ["dist_muon"]
    assert "--use-distributed-optimizer" not in given
    assert plan.layout.dp_overlap == (release == "0.17")


@pytest.mark.parametrize("release", ["0.18", "0.19", "0.20"])
def test_sharp_is_left_out_with_a_warning_where_it_would_stop_the_job(release):
    cluster = ONE_NODE | {"nodes": 2, "fabric": {"sharp": True}}
    plan = placer.evaluate(JOB | {"megatron_release": release}, cluster, {"tp": 2})
    assert ("--use-sharp" in plan.megatron_args) == (release != "0.19")
    assert ("--use-sharp" in " ".join(plan.warnings)) == (release == "0.19")


def test_norms_that_an_old_hybrid_would_drop_are_said():
    for release in RELEASES:
        job = planned(DENSE | MAMBA | {"qk_norm": True}, job={"megatron_release": release}).job
        assert ("norms on queries" in " ".join(megatron_caveats(job))) == (release < "0.18")


def test_a_flag_is_left_out_only_at_the_default_of_every_release():
    for flag in (flag for flag in FLAGS if flag.name):
        defaults = {form.default for form in history()[flag.name]}
        # With no value, Megatron does as with one stage a rank.
        assert flag.default is None or defaults <= {str(flag.default), ""}, flag.name
