"""A small job as a script and as a log, and its audit short of the search."""

from placer.advise.checks import flags, launch
from placer.advise.checks.subject import read_subject
from placer.importers.files.cluster import load_cluster
from placer.trainers.megatron.reading.log import logged_flags
from placer.trainers.megatron.reading.reading import read_flags

CLUSTER = load_cluster({"profile": "hgx-h100", "nodes": "gpu[1-8]"})
SHAPE = (
    "--num-layers 20 --hidden-size 2048 --num-attention-heads 16 --vocab-size 32000 "
    "--seq-length 2048 --max-position-embeddings 2048 --micro-batch-size 1 --global-batch-size 64 "
    "--bf16"
)

LOG = """\
using world size: 16, data-parallel size: 4
------------------------ arguments ------------------------
  accumulate_allreduce_grads_in_fp32 .............. False
  add_bias_linear ................................. False
  attention_backend ............................... AttnBackend.auto
  bf16 ............................................ True
  cp_comm_type .................................... ['p2p']
  data_path ....................................... ['/data/a b']
  ffn_hidden_size ................................. 5632
  fp8 ............................................. None
  global_batch_size ............................... 64
  group_query_attention ........................... False
  hidden_size ..................................... 2048
  main_grads_dtype ................................ torch.float32
  micro_batch_size ................................ 2
  num_attention_heads ............................. 16
  num_experts ..................................... None
  num_layers ...................................... 20
  num_query_groups ................................ 1
  overlap_grad_reduce ............................. True
  overlap_p2p_comm ................................ True
  pipeline_model_parallel_size .................... 2
  position_embedding_type ......................... none
  seq_length ...................................... 2048
  sequence_parallel ............................... True
  swiglu .......................................... True
  tensor_model_parallel_size ...................... 2
  tensor_parallel_num_weight_shards ............... 2
  use_distributed_optimizer ....................... True
  virtual_pipeline_model_parallel_size ............ 5
  vocab_size ...................................... None
  world_size ...................................... 16
-------------------- end of arguments ---------------------
 > padded vocab (size: 50257) with 175 dummy tokens (new size: 50432)
"""


def read_log(path):
    logged = logged_flags(path.read_text(), str(path))
    return read_flags(logged.flags, logged.gpus, logged.place)


def subject_of(folder, content, arguments=(), nodes=None, cluster=CLUSTER, **settings):
    path = folder / "train.sh"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_subject(path, cluster, arguments, settings, nodes, "0.21")


def findings_of(folder, content, **options):
    """Errors and warnings, as `severity code: message`."""
    subject = subject_of(folder, content, **options)
    found = [*subject.reading.findings, *flags.broken_rules(subject), *subject.findings]
    found += [*flags.flag_findings(subject), *launch.environment_findings(subject, subject.start)]
    found += launch.launcher_findings(subject, subject.start)
    return [f"{f.severity} {f.code}: {f.message}" for f in found if f.severity != "info"]


def script(extra="", before="", nodes=2):
    return (
        f"export CUDA_DEVICE_MAX_CONNECTIONS=1\n{before}\n"
        f"torchrun --nnodes {nodes} --nproc_per_node=8 pretrain_gpt.py {SHAPE} {extra}\n"
    )
