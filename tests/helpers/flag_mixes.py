"""Seeded command lines from the flags of public scripts: a sound job, some options, and slips.

Nothing here knows which of them Megatron refuses. `a/b` is a choice of values, and a line of
`OPTIONS` is flags that scripts give together.
"""

# ruff: noqa: E501  # What goes together reads best on one line.

import random

BASE = (
    "--num-layers 4/8 --hidden-size 256/512 --num-attention-heads 8/16 --vocab-size 4096 "
    "--seq-length 512/1024 --max-position-embeddings 1024/4096 --micro-batch-size 1/2 "
    "--global-batch-size 32/64 --bf16 --mock-data --tokenizer-type NullTokenizer --lr 3e-4"
)
LENGTHS = [
    "--train-iters 1000",
    "--train-iters 1000 --lr-decay-iters 900 --lr-warmup-iters 100 --lr-decay-style cosine",
    "--train-iters 1000 --lr-warmup-fraction .01 --min-lr 1e-5",
    "--train-samples 64000 --lr-decay-samples 60000 --lr-warmup-samples 640",
]
LLAMA = "--swiglu --normalization RMSNorm --position-embedding-type rope --disable-bias-linear --untie-embeddings-and-output-weights"
MOE = f"{LLAMA} --num-experts 4/8 --moe-router-topk 2 --moe-ffn-hidden-size 128 --moe-grouped-gemm --moe-token-dispatcher-type alltoall --expert-model-parallel-size 1/2/2/4"
MLA = "--multi-latent-attention --q-lora-rank 64 --kv-lora-rank 32 --qk-head-dim 32 --qk-pos-emb-head-dim 16 --v-head-dim 32 --qk-layernorm"
MODELS = [
    "",
    LLAMA,
    f"{LLAMA} --group-query-attention --num-query-groups 2/4/8 --ffn-hidden-size 1024",
    MOE,
    f"{MOE} --moe-shared-expert-intermediate-size 128 --attention-dropout 0.0 --hidden-dropout 0.0",
    f"{MOE} {MLA} --moe-router-score-function sigmoid --moe-router-enable-expert-bias",
]
SPLITS = [
    "",
    "",
    "--tensor-model-parallel-size 2 --sequence-parallel",
    "--pipeline-model-parallel-size 2",
    "--tensor-model-parallel-size 2 --sequence-parallel --pipeline-model-parallel-size 2",
    "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 1",
    "--context-parallel-size 2",
]
OPTIONS = """
--use-distributed-optimizer
--use-distributed-optimizer --overlap-grad-reduce --overlap-param-gather
--use-distributed-optimizer --overlap-grad-reduce --overlap-param-gather --overlap-param-gather-with-optimizer-step --ckpt-format torch
--use-distributed-optimizer --num-distributed-optimizer-instances 2/3
--use-distributed-optimizer --use-precision-aware-optimizer --exp-avg-dtype bf16 --exp-avg-sq-dtype bf16 --main-grads-dtype fp32/bf16 --main-params-dtype fp32/fp16
--use-distributed-optimizer --use-precision-aware-optimizer --optimizer-cpu-offload --optimizer-offload-fraction 0.5/1.0 --overlap-cpu-optimizer-d2h-h2d
--overlap-grad-reduce --ddp-bucket-size 1000000 --ddp-average-in-collective
--overlap-grad-reduce --ddp-num-buckets 8/0 --ddp-pad-buckets-for-high-nccl-busbw
--use-megatron-fsdp --ckpt-format fsdp_dtensor --data-parallel-sharding-strategy optim_grads_params/optim/no_shard --no-gradient-accumulation-fusion --init-model-with-meta-device
--use-megatron-fsdp --ckpt-format fsdp_dtensor --use-nccl-ub --fsdp-double-buffer --fsdp-manual-registration --megatron-fsdp-main-grads-dtype fp32/bf16
--use-torch-fsdp2 --no-gradient-accumulation-fusion --ckpt-format torch_dist/torch_dcp
--optimizer muon/sgd/dist_muon/lion --muon-momentum 0.9
--grad-reduce-in-bf16
--accumulate-allreduce-grads-in-fp32 --attention-softmax-in-fp32
--fp16 --loss-scale 8192 --fp16-lm-cross-entropy
--fp32-residual-connection
--fp8-format hybrid/e4m3 --fp8-amax-history-len 1024 --fp8-amax-compute-algo max
--fp8-format hybrid --fp8-recipe tensorwise/blockwise/delayed --fp8-param-gather --use-distributed-optimizer
--fp8-format e4m3 --fp8-recipe tensorwise/delayed --first-last-layers-bf16 --num-layers-at-start-in-bf16 0/1 --num-layers-at-end-in-bf16 1/6
--reuse-grad-buf-for-mxfp8-param-ag
--recompute-activations
--recompute-granularity full --recompute-method uniform/block --recompute-num-layers 1/2
--recompute-granularity full --recompute-method uniform --recompute-num-layers 1 --distribute-saved-activations
--recompute-granularity selective --recompute-modules core_attn/mlp/layernorm/moe_act/moe/mla_up_proj/shared_experts/attn
--cpu-offloading-num-layers 2/8
--fine-grained-activation-offloading --offload-modules core_attn/attn_proj/expert_fc1/moe_act/attn_norm/mlp
--tensor-model-parallel-size 2/4/3 --sequence-parallel --tp-comm-overlap
--expert-tensor-parallel-size 1/2
--pipeline-model-parallel-size 2/4/3 --num-virtual-stages-per-pipeline-rank 2
--pipeline-model-parallel-size 2/4 --decoder-first-pipeline-num-layers 1/2 --decoder-last-pipeline-num-layers 1/2
--pipeline-model-parallel-size 2 --account-for-embedding-in-pipeline-split --account-for-loss-in-pipeline-split
--num-layers 4 --pipeline-model-parallel-size 2 --pipeline-model-parallel-layout Et|t|t|tL/Ett|ttL/Ett|ttmL/Et|tt|tL
--pipeline-model-parallel-size 2 --defer-embedding-wgrad-compute --wgrad-deferral-limit 2
--no-overlap-p2p-communication
--overlap-p2p-communication-warmup-flush --microbatch-group-size-per-virtual-pipeline-stage 2/3/4
--use-tp-pp-dp-mapping
--context-parallel-size 2/4 --cp-comm-type p2p/a2a/allgather --calculate-per-token-loss
--context-parallel-size 4 --cp-comm-type a2a+p2p --hierarchical-context-parallel-sizes 2 2/4
--cuda-graph-impl transformer_engine/local --cuda-graph-modules attn/mlp/moe/moe_router/moe_preprocess --te-rng-tracker --cuda-graph-warmup-steps 3/0
--cuda-graph-impl transformer_engine/local --cuda-graph-scope attn/full/full_iteration
--cuda-graph-impl full_iteration --no-check-for-nan-in-loss-and-grad
--enable-cuda-graph
--external-cuda-graph
--cross-entropy-loss-fusion --cross-entropy-fusion-impl native/te
--deterministic-mode
--attention-backend flash/fused/unfused/auto/local
--use-flash-attn --use-mcore-models --transformer-impl transformer_engine
--no-rope-fusion --no-masked-softmax-fusion --no-bias-gelu-fusion --no-bias-dropout-fusion --no-bias-swiglu-fusion --no-persist-layer-norm
--attention-dropout 0.0 --hidden-dropout 0.0
--apply-query-key-layer-scaling --apply-layernorm-1p --norm-epsilon 1e-6 --init-method-std 0.02
--squared-relu --use-fused-weighted-squared-relu
--quick-geglu --glu-linear-offset 1.0 --activation-func-clamp-value 7.0
--softmax-type learnable --window-size 127,0 --window-attn-skip-freq 2
--add-qkv-bias --qk-layernorm --kv-channels 32/64
--qk-l2-norm --no-rope-freq 2/3
--attention-output-gate
--position-embedding-type rope/none/learned_absolute/mrope --rotary-base 1000000 --rotary-percent 1.0/0.5
--use-rotary-position-embeddings --rotary-interleaved
--no-position-embedding
--rope-type rope/yarn --rotary-scaling-factor 40 --mscale 1.0 --mscale-all-dim 1.0
--use-rope-scaling --rope-scaling-factor 8
--group-query-attention --num-query-groups 1/2/3
--seq-length 2048/8192/1022
--make-vocab-size-divisible-by 64/3232
--mtp-num-layers 1/2 --mtp-loss-scaling-factor 0.1
--use-mup --mup-base-hidden-size 128
--experimental-attention-variant gated_delta_net --linear-attention-freq 2 --linear-num-key-heads 4/3 --linear-num-value-heads 8 --linear-key-head-dim 32 --linear-value-head-dim 32
--global-batch-size 24/48/100 --decrease-batch-size-if-needed
--rampup-batch-size 16 16 1000
--eval-iters 10 --eval-interval 100 --eval-global-batch-size 32/36
--save ckpt --load ckpt --save-interval 100 --save-retain-interval 500/250
--save ckpt --save-interval 100 --async-save --use-persistent-ckpt-worker --ckpt-assume-constant-structure
--ckpt-format torch/torch_dist --auto-detect-ckpt-format --dist-ckpt-strictness log_all --ckpt-fully-parallel-load
--load ckpt --finetune --no-load-optim --no-load-rng --load-main-params-from-ckpt
--disable-gloo-process-groups --dist-ckpt-optim-fully-reshardable --verify-integrity
--check-weight-hash-across-dp-replicas-interval 10
--min-lr 1e-5/1e-3 --clip-grad 1.0 --weight-decay 0.1 --adam-beta1 0.9 --adam-beta2 0.95 --adam-eps 1e-8
--weight-decay-incr-style linear --start-weight-decay 0.01 --end-weight-decay 0.1
--lr-warmup-fraction 0.05 --lr-warmup-init 1e-7/1e-3
--lr-warmup-iters 50/2000
--lr-warmup-samples 320 --lr-decay-samples 32000
--lr-decay-style WSD --lr-wsd-decay-style minus_sqrt --lr-wsd-decay-iters 100
--train-samples 64000
--override-opt_param-scheduler
--use-checkpoint-opt_param-scheduler
--decoupled-lr 5e-4 --decoupled-min-lr 4.5e-5
--data-path corpus --split 949,50,1 --data-cache-path cache --no-mmap-bin-files
--train-data-path corpus --valid-data-path held_out
--num-workers 6 --dataloader-type single/cyclic --no-create-attention-mask-in-dataloader
--reset-position-ids --reset-attention-mask --eod-mask-loss
--log-interval 10 --log-throughput --log-params-norm --log-memory-interval 50/25 --timing-log-level 0
--tensorboard-dir runs --log-timers-to-tensorboard --wandb-project p --wandb-exp-name e
--profile --profile-step-start 4/12 --profile-step-end 10 --use-pytorch-profiler
--manual-gc --manual-gc-interval 10 --empty-unused-memory-level 1 --seed 42/0
--distributed-backend nccl --distributed-timeout-minutes 60 --exit-duration-in-mins 230 --rerun-mode disabled
--no-async-tensor-model-parallel-allreduce
--use-legacy-models
--checkpoint-activations
""".strip().splitlines()
EXPERT_OPTIONS = """
--moe-router-load-balancing-type aux_loss/seq_aux_loss/sinkhorn/none --moe-aux-loss-coeff 1e-2/0
--moe-router-topk 1/4 --moe-router-pre-softmax
--moe-router-score-function sigmoid/softmax --moe-router-enable-expert-bias --moe-router-bias-update-rate 1e-3
--moe-router-num-groups 2/4/3 --moe-router-group-topk 1/2/4 --moe-router-topk-scaling-factor 2.5
--moe-router-dtype fp32 --moe-permute-fusion --moe-router-fusion --moe-z-loss-coeff 1e-3
--moe-router-force-load-balancing --moe-per-layer-logging
--moe-token-dispatcher-type allgather/alltoall/alltoall_seq
--moe-token-dispatcher-type flex --moe-enable-deepep
--moe-token-dispatcher-type flex --moe-flex-dispatcher-backend deepep/hybridep --moe-hybridep-num-sms 32
--moe-expert-capacity-factor 1.0 --moe-pad-expert-input-to-capacity --moe-token-drop-policy probs/position
--moe-shared-expert-intermediate-size 128 --moe-shared-expert-overlap --moe-shared-expert-gate
--overlap-moe-expert-parallel-comm
--overlap-moe-expert-parallel-comm --delay-wgrad-compute
--moe-layer-freq 2/([0]*1+[1]*3)
--moe-layer-recompute
--moe-latent-size 64
--fp8-format e4m3 --fp8-recipe blockwise --moe-router-padding-for-quantization
--moe-router-padding-for-fp8
--moe-use-upcycling --save ckpt --save-interval 100
--moe-apply-probs-on-input --moe-router-topk 1 --moe-router-score-function sigmoid
--moe-ffn-hidden-size 256 --expert-model-parallel-size 2/3/8
""".strip().splitlines()


def flag_mix(rng: random.Random) -> list[str]:
    model = rng.choice(MODELS)
    lines = [BASE, rng.choice(LENGTHS), model, rng.choice(SPLITS)]
    for _ in range(rng.randint(1, 3)):
        for_experts = rng.random() < (0.4 if "--num-experts" in model else 0.04)
        lines.append(rng.choice(EXPERT_OPTIONS if for_experts else OPTIONS))
    flags = {}
    for line in lines:
        flags |= _flags(rng, line)
    if "--fp16" in flags and rng.random() < 0.8:
        del flags["--bf16"]
    if "--data-path" in flags or "--train-data-path" in flags:
        flags |= {"--mock-data": rng.choice([None, None, []])}
    if rng.random() < 0.4:
        _slip(rng, flags, list(_flags(rng, lines[-1])))
    return [word for name, values in flags.items() if values is not None for word in (name, *values)]  # fmt: skip


def _flags(rng, line):
    groups = [group.split() for group in f" {line}".split(" --")[1:]]
    return {f"--{name}": [rng.choice(w.split("/")) for w in words] for name, *words in groups}


def _slip(rng, flags, last):
    """Lose a flag, take one out of another script, or mistype a name or a value."""
    name, kind = rng.choice(rng.choice([last, list(flags)])), rng.random()
    if name == "--vocab-size":  # The stand-in has no tokenizer to give it.
        return
    if kind < 0.45:
        flags[name] = None
    elif kind < 0.8:
        other = _flags(rng, rng.choice(OPTIONS + EXPERT_OPTIONS))
        flags.update([rng.choice(list(other.items()))])
    elif kind < 0.85:
        flags["--" + name[2:].replace("-", "_")] = flags.pop(name)
    elif flags[name]:
        flags[name] = rng.choice([[], [flags[name][0].upper()], [flags[name][0] + ".0"], ["0"]])
    else:
        flags[name] = ["true"]


def environment(words):
    """What Megatron's documentation has a script export for these flags."""
    shards = any(word.endswith(("-megatron-fsdp", "-fsdp2")) for word in words)
    return {
        "CUDA_DEVICE_MAX_CONNECTIONS": "8" if shards else "1",
        "NVTE_CPU_OFFLOAD_V1": "1",
        "NCCL_ALGO": "Ring",
    }
