"""Flags, scripts and logs as a job and a layout."""

# ruff: noqa: E501  # A script reads best on one line.

import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from placer.cost.blocks.stack import count_parameters
from placer.errors import InputError
from placer.trainers.megatron.flags import megatron_args
from placer.trainers.megatron.reading.given import flags_of
from placer.trainers.megatron.reading.reading import read_flags
from tests.helpers.megatron_jobs import LOG, SHAPE, read_log, script, subject_of
from tests.helpers.paths import EXAMPLES
from tests.helpers.random_layouts import legal_trial

EXAMPLE = (EXAMPLES / "train.sbatch").read_text().replace("--nodes=16", "--nodes=8")


def reading(extra, gpus=16):
    return read_flags(flags_of(f"{SHAPE} {extra}".split()), gpus, "train.sh")


@pytest.mark.parametrize("release", ["0.15", "0.21"])
def test_a_plans_flags_read_back_as_its_layout(release):
    rng = random.Random(6)
    for _ in range(40):
        job, layout, cluster = legal_trial(rng, release)
        written = flags_of(megatron_args(job, layout, cluster))
        read = read_flags(written, layout.gpus, "args", release)
        assert not read.findings
        again = flags_of(megatron_args(read.job, read.layout, cluster))
        again.pop("--moe-layer-freq", None)
        assert again.items() <= written.items()
        assert read.job.model.layer_kinds() == job.model.layer_kinds()
        unsaid = {"cp_comm"} if layout.cp == 1 else set()
        unsaid |= {"dispatcher"} if job.model.moe is None else set()
        unsaid |= {"recompute_modules"}
        assert read.layout.model_dump(exclude=unsaid) == layout.model_dump(exclude=unsaid)
        assert set(read.layout.recompute_modules) == set(layout.recompute_modules)
        assert read.job.training.precision == job.training.precision


def test_flags_left_out_take_megatrons_defaults_not_ours():
    job, layout, *_ = reading("--tensor-model-parallel-size 2 --num-experts 8 --num-query-groups 4")
    model = job.model
    assert (layout.etp, layout.sharding, layout.sequence_parallel) == (2, "none", False)
    assert not (layout.dp_overlap or layout.tp_overlap or layout.pp_overlap or layout.ep_overlap)
    assert (model.kv_heads, model.ffn_hidden, model.moe.top_k) == (16, 8192, 2)
    assert (model.norm, model.position, model.gated_mlp) == ("layernorm", "learned", False)
    assert model.tied_embeddings and model.linear_bias and job.training.grad_dtype == "fp32"


def test_the_example_is_llama_3_70b(tmp_path):
    job, layout, *_ = subject_of(tmp_path, EXAMPLE).reading
    assert count_parameters(job.model, 8192) == 70_553_706_496
    assert (layout.tp, layout.pp, layout.dp, job.training.global_batch) == (8, 4, 2, 256)


SAVED = {
    "bom and crlf": lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "colours": lambda text: re.sub(r"(?m)^(.+)$", "\x1b[32m\\1\x1b[0m", text),
    "pasted": lambda text: (
        f"```bash\nme@login1:~/jobs$ cat train.sh\n{text}me@login1:~/jobs$ \n```\n"
    ),
    "hard spaces": lambda text: text.replace("    ", "\u00a0" * 4),
    "quoted and short": lambda text: text.replace("size 8192", "size '8k'").replace(
        ". 2048", ". 2k"
    ),
    "letter case": lambda text: text.replace("RMSNorm", "rmsnorm").replace("True", "true"),
}
UNRUNNABLE = {
    "bom and crlf": "script-line-ends",
    "utf-16": "script-encoding",
    "hard spaces": "script-characters",
}


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("text", [EXAMPLE, LOG], ids=["script", "log"])
def test_a_file_as_really_saved_reads_as_the_clean_one(tmp_path, text, form):
    saved, clean = subject_of(tmp_path, SAVED[form](text)), subject_of(tmp_path, text)
    assert saved.reading[:4] == clean.reading[:4]
    # Bash itself cannot run some of these.
    errors = [found.code for found in saved.findings if found.severity == "error"]
    assert errors == ([UNRUNNABLE[form]] if form in UNRUNNABLE and text is EXAMPLE else [])
    assert errors or saved.findings == clean.findings


def test_an_odd_character_is_an_error_only_where_bash_would_trip(tmp_path):
    harmless = '# a\u00a0b\r\necho a\u00a0b\nNAME="a\u00a0b"\n'
    assert not subject_of(tmp_path, EXAMPLE + harmless).findings
    for odd in ("--bf16\u00a0--swiglu", 'X="--a\u00a01"', "\u2014swiglu", "\u200bexport A=1"):
        (tmp_path / "more.sh").write_text(f"true\n: {odd}\n")
        (found,) = subject_of(tmp_path, f"{EXAMPLE}source more.sh\n").findings
        assert found.code == "script-characters" and "more.sh:2 has" in found.message


TAKEN_APART = [
    "$(echo $V | cut -d'(' -f1)", "${V%%(*}", "$(echo $V | sed 's/(x.*//')",
    "$(sed -E 's/^([0-9]+).*/\\1/' <<< $V)", "$(echo $V | awk -F'(' '{print $1}')",
    "$(echo $V | grep -oE '^[0-9]+')", "$(echo $V | cut -f 1 -d '(' | tr -d ' ' | head -1)",
]  # fmt: skip


@pytest.mark.parametrize("count", TAKEN_APART)
@pytest.mark.parametrize("asked", ["--ntasks-per-node=4", "--ntasks=12"])
def test_slurms_tasks_per_node_is_known_and_can_be_taken_apart(tmp_path, asked, count):
    text = f"#SBATCH -N 3 {asked}\nV=$SLURM_TASKS_PER_NODE; n={count}\n"
    text += f"mpirun -np $((SLURM_JOB_NUM_NODES * n)) --npernode $n python a.py {SHAPE}"
    assert subject_of(tmp_path, text).size == (3, 4)


@pytest.mark.parametrize("prefix", ["", " 0: ", "[default0]:", "2025-03-01 10:00:00.5 gpu1: "])
def test_a_log_gives_its_last_run_under_any_prefix(tmp_path, prefix):
    earlier = LOG.replace(". 20\n", ". 40\n")
    (tmp_path / "log").write_text(re.sub("(?m)^", prefix, earlier + LOG))
    job, layout, _, findings, unused = read_log(tmp_path / "log")
    assert (layout.tp, layout.pp, layout.vpp, layout.dp, layout.micro_batch) == (2, 2, 5, 4, 2)
    assert layout.stage_layers == [2] * 10 and layout.pp_overlap and layout.dp_overlap
    assert (job.model.vocab, job.model.kv_heads, job.training.grad_dtype) == (50257, 16, "bf16")
    assert not job.model.linear_bias and job.model.position == "none" and not findings
    assert "--tensor-parallel-num-weight-shards" not in unused


SHAPED = f"pretrain_gpt.py {SHAPE}"
LAUNCHES = {
    f"#SBATCH -N 4\n#SBATCH --ntasks-per-node=8\nsrun -lu --mpi pmix numactl -l python {SHAPED}": 32,
    f"#SBATCH -N2\nsrun --gres=gpu:h100:8 -n $((SLURM_NNODES * 8)) python3 -u {SHAPED} | tee a": 16,
    f"n=$(nvidia-smi -L | wc -l)\npython -m torch.distributed.run --nproc_per_node $n {SHAPED}": 8,
    f"nohup torchrun --standalone --nproc-per-node=2 {SHAPED} > log 2>&1 &": 2,
    f"sbatch -N 3 <<E\n#!/bin/sh\nsrun torchrun --nnodes \\$SLURM_NNODES --nproc-per-node gpu {SHAPED}\nE": 24,
    f"cat > j.sh <<E\n#SBATCH --nodes 2\nsrun singularity exec --nv a.sif python {SHAPED}\nE\nsbatch j.sh": 16,
    f"#SBATCH -N 4\nh=($(scontrol show hostnames))\nsrun torchrun --nnodes ${{#h[@]}} --nproc-per-node 8 {SHAPED}": 32,
    f"#SBATCH -N 3\nmapfile -t h < <(scontrol show hostnames $SLURM_NODELIST)\nsrun -n $((8 * ${{#h[@]}})) python {SHAPED}": 24,
    f"#SBATCH -N 2\necho python {SHAPED} > $SLURM_JOB_ID.sh\nsrun ./$SLURM_JOB_ID.sh": 16,
    f"mpirun -np 16 -x NCCL_DEBUG=WARN python {SHAPED}": 16,
    f"[ -f /none/data ] || exit 1\nif [ ! -d $CKPT ]; then exit; fi\ntorchrun {SHAPED}": 1,
    f"$ torchrun --nnodes=2 --nproc_per_node=8 \\\n  {SHAPED}": 16,
}


@pytest.mark.parametrize("text", LAUNCHES, ids=range(len(LAUNCHES)))
def test_the_gpus_are_counted_through_each_launcher(tmp_path, text):
    assert subject_of(tmp_path, text).reading.layout.gpus == LAUNCHES[text]


def test_open_values_are_named_together_and_can_be_given(tmp_path):
    text = script(
        "--tensor-model-parallel-size $TP --num-layers $L --seq-length $((S * 2)) --save $SAVE",
        before="TP=$(python pick.py); SIZE=$1\nif [ $SIZE = big ]; then L=40; fi",
    )
    with pytest.raises(InputError) as refused:
        subject_of(tmp_path, text)
    message = str(refused.value)
    assert "--tensor-model-parallel-size needs TP" in message and "--seq-length needs S" in message
    assert "--num-layers needs SIZE (argument 1)" in message and "SAVE" not in message
    job, layout, *_ = subject_of(tmp_path, text, ["big"], nodes=4, TP="4", S="512").reading
    assert (job.model.layers, job.training.seq_len, layout.tp, layout.dp) == (40, 1024, 4, 8)


REFUSED = {
    "while true; do :; done": "limit of 50,000 steps",
    "a=x; for i in {1..99}; do a=$a$a; done": "limit of 50,000 steps",
    "a=(''); for i in {1..99}; do a+=(\"${a[@]}\"); done": "limit of 50,000 steps",
    "f() { f; }; f": "nested",
    "echo " + "$(" * 5000: "nested",
    "#" * 2**17 + "\n": "128 KiB",
    "a=1\nif true; then\n echo": ":2: what starts here has no `fi`",
    'a=1\nb="x\nc=2': ':2: something opened here has no closing "',
    "profile: hgx-h100\nnodes: 4": "this is a cluster",
    "echo hello": "starts no command",
    LOG[: LOG.index("  seq_length")]: "stop before their end",
    script("--hybrid-override-pattern M-X*"): "a symbol for each block",
    script("--num-layers 5000"): "--num-layers: must be at most 4,096",
    script("--tensor-model-parallel-size two"): "write a whole number",
    script("--num-experts 8 --moe-layer-freq '[1]*4000*4000'"): "--moe-layer-freq",
    script(nodes=9): "takes 72 GPUs",
}


@pytest.mark.parametrize("text", REFUSED, ids=range(len(REFUSED)))
def test_a_bad_file_is_refused_by_name(tmp_path, text):
    with pytest.raises(InputError, match=rf"train\.sh.*{re.escape(REFUSED[text])}"):
        subject_of(tmp_path, text)


SCRAPS = [*"\"'`$(){}[]\\\n;&|<>#=*!/:-0 é²", "$(", "${", "$((", "<<E", "[[", "fi", "do", "None"]
SCRAPS += ["-1", "9" * 5000, "$U", "${U[@]}", "True", "source", "eval", "case", "--fp16", ""]


@pytest.mark.parametrize("text", [EXAMPLE, LOG], ids=["script", "log"])
@settings(derandomize=True, max_examples=60, deadline=None)
@given(edits=st.lists(st.tuples(st.integers(0, 999), st.sampled_from(SCRAPS)), max_size=4))
def test_mangled_text_gives_a_whole_layout_or_an_error_that_names_the_file(
    tmp_path_factory, text, edits
):
    tokens = re.findall(r"[\w-]+|\.+| +|\W", text)
    for index, scrap in edits:
        tokens[index % len(tokens)] = scrap
    try:
        job, layout, *_ = subject_of(tmp_path_factory.getbasetemp(), "".join(tokens)).reading
    except InputError as error:
        assert "train.sh" in str(error) and "\x01" not in str(error)
    else:
        assert sum(layout.stage_layers) == job.model.layers


def test_the_length_of_a_programs_output_is_open(tmp_path):
    text = f"hosts=($(cat /etc/job-hosts))\ntorchrun --nnodes ${{#hosts[@]}} {SHAPED}"
    with pytest.raises(InputError, match="--nnodes needs hosts"):
        subject_of(tmp_path, text)
