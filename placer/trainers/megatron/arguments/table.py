"""The flags that Megatron-LM refuses at start-up, from the source of releases 0.15 to 0.21.

A row is `condition ; fixes ; releases ; code`, and may end early. Flags lose their dashes.

condition  Terms that must all hold, the culprit first. `a` is given, and `a,b` either. `!` negates,
           and so does `~`, for an exception that the message leaves out.
           `a=x|y` has one of these values, and `a!=x|y` another. `>`, `>=`, `<` and `<>` compare
           numbers, and `a%b` leaves a remainder. `a*b` multiplies, `#a` counts values, and `^a` is
           the flag as typed, before `IMPLIED`. A flag that is left out has its release's default.
fixes      Choices apart by commas, the best first, of edits: `+a`, `+a=value`, `+a=@b`, `-a`,
           `-a=value`, or `+` for the first missing term. The last resort is to remove the culprit.
releases   `0.18-`, `-0.20`, `0.16-0.17` or `0.15`. A row also needs its flags to be in the release.

What divides what in a layout is in `rules.py`. A row that has the name of such a rule replaces its
finding.
"""

# ruff: noqa: E501  # A row reads best on one line.

SHORT = {
    "tp": "tensor-model-parallel-size",
    "pp": "pipeline-model-parallel-size",
    "cp": "context-parallel-size",
    "ep": "expert-model-parallel-size",
    "etp": "expert-tensor-parallel-size",
    "fsdp": "use-megatron-fsdp",
    "fsdp2": "use-torch-fsdp2",
    "zero": "use-distributed-optimizer",
    "ep-overlap": "overlap-moe-expert-parallel-comm",
    "dispatcher": "moe-token-dispatcher-type",
    "backend": "moe-flex-dispatcher-backend",
    "balancing": "moe-router-load-balancing-type",
    "recompute": "recompute-granularity",
    "graphs": "cuda-graph-impl",
    "graphed": "cuda-graph-modules",
    "offloads": "fine-grained-activation-offloading",
    "variant": "experimental-attention-variant",
    "position": "position-embedding-type",
    "mla": "multi-latent-attention",
}

IMPLIED = """
persistent-save-interval ; +save-interval=@persistent-save-interval
override-opt_param-scheduler ; +override-opt-param-scheduler
use-checkpoint-opt_param-scheduler ; +use-checkpoint-opt-param-scheduler
encoder-num-layers ; +num-layers=@encoder-num-layers
encoder-seq-length ; +seq-length=@encoder-seq-length
hybrid-override-pattern ; +hybrid-layer-pattern=@hybrid-override-pattern
use-rotary-position-embeddings ; +position=rope
tp=1 ; -sequence-parallel
bf16 main-grads-dtype=fp32 !accumulate-allreduce-grads-in-fp32 ; +accumulate-allreduce-grads-in-fp32
bf16 grad-reduce-in-bf16 ; -accumulate-allreduce-grads-in-fp32
!etp ; +etp=@tp
num-experts=0 ; -num-experts
use-varlen-dataset !sequence-packing-scheduler,dynamic-context-parallel,varlen-sbhd-validation ; +sequence-packing-scheduler=dp_balanced
!no-moe-grouped-gemm,disable-moe-grouped-gemm ; +moe-grouped-gemm ; 0.21-
use-transformer-engine-op-fuser moe-grouped-gemm ; +moe-use-grouped-tensor
moe-router-padding-for-fp8 ; +moe-router-padding-for-quantization
fsdp !zero !megatron-fsdp-version=2 ; +zero
optimizer=dist_muon !zero ; +zero ; 0.21-
freeze-all-layers ; -overlap-param-gather ; 0.21-
recompute-activations ; +recompute=selective
recompute=selective !recompute-modules ; +recompute-modules=core_attn
enable-cuda-graph ; +graphs=local
external-cuda-graph ; +graphs=transformer_engine
cuda-graph-scope ; +graphed=@cuda-graph-scope
graphed=full #graphed<2 ; -graphed
graphed=full_iteration graphs=none|local ; +graphs=full_iteration ; 0.18-
graphed=full_iteration graphs=local ; +graphs=full_iteration ; -0.17
graphed=full_iteration graphs=full_iteration ; -graphed=full_iteration
"""
"""What Megatron sets from other flags before it checks them, in order."""

REFUSED = """
# Required flags
!max-position-embeddings ; +max-position-embeddings=@seq-length ; ; flag-required
tokenizer-type=SentencePieceTokenizer|GPTSentencePieceTokenizer|Llama2Tokenizer|HuggingFaceTokenizer|TikTokenizer|SFTTokenizer !tokenizer-model ~use-checkpoint-args ; +tokenizer-model=PATH ; ; flag-required
tokenizer-type=NullTokenizer !vocab-size ~use-checkpoint-args ; +vocab-size=N ; ; flag-required
tokenizer-type=GPT2BPETokenizer !merge-file ~use-checkpoint-args ; +merge-file=PATH ; -0.15 ; flag-required
tokenizer-type=GPT2BPETokenizer !vocab-file ~use-checkpoint-args ; +vocab-file=PATH ; -0.15 ; flag-required
train-iters,train-samples mock-data,data-path,train-data-path !lr ~skip-train ; +lr=RATE ; ; flag-missing
lr mock-data,data-path,train-data-path !train-iters,train-samples ~skip-train,train-full-dataset ; +train-iters=N ; ; flag-missing

# Old spellings
batch-size ; ; ; flag-removed
checkpoint-activations ; -checkpoint-activations +recompute=full +recompute-method=uniform +recompute-num-layers=1 ; ; flag-removed
warmup ; ; ; flag-removed
model-parallel-size ; ; ; flag-removed
^encoder-num-layers ^num-layers
^encoder-seq-length ^seq-length
^hybrid-override-pattern ^hybrid-layer-pattern

# The model
max-position-embeddings<seq-length ; +max-position-embeddings=@seq-length ; -0.20
max-position-embeddings<seq-length position=learned_absolute ; +max-position-embeddings=@seq-length ; 0.21-
hidden-size%num-attention-heads !kv-channels ; +kv-channels=128
no-position-embedding position!=rope
position=mrope !mrope-section ; +position=rope
position=relative transformer-impl!=transformer_engine ; +position=rope
rope-type=yarn !mla ; +rope-type=rope
rope-type=rope mla position=rope !no-rope-fusion ~variant=dsv4_hybrid ; +no-rope-fusion
rotary-interleaved mla
qk-l2-norm mla
attention-output-gate mla
group-query-attention mla ; ; 0.16- ; mla-lacks-query-groups
mla-down-proj-fusion !mla
mla-down-proj-fusion !q-lora-rank
cache-mla-latents mla position=rope !no-rope-fusion
num-layers%no-rope-freq ; -no-rope-freq
#no-rope-freq<>num-layers #no-rope-freq>1
no-rope-freq flash-decode
squared-relu swiglu
quick-geglu swiglu
squared-relu !disable-bias-linear !no-bias-gelu-fusion ; +no-bias-gelu-fusion
glu-linear-offset<>0 swiglu !no-bias-swiglu-fusion ; +no-bias-swiglu-fusion
glu-linear-offset<>0 ~swiglu,quick-geglu !disable-bias-linear !no-bias-gelu-fusion
use-te-activation-func swiglu !no-bias-swiglu-fusion ; +no-bias-swiglu-fusion
use-te-activation-func ~swiglu !disable-bias-linear !no-bias-gelu-fusion ; +no-bias-gelu-fusion
use-te-activation-func squared-relu,quick-geglu
activation-func-clamp-value swiglu !num-experts ; ; 0.20-
activation-func-clamp-value swiglu glu-linear-offset<>0 ; ; 0.20-
activation-func-tanh-clamp-scale activation-func-clamp-value,quick-geglu,use-te-activation-func
activation-func-tanh-clamp-scale ~swiglu !disable-bias-linear !no-bias-gelu-fusion
activation-func-tanh-clamp-scale-linear !activation-func-tanh-clamp-scale
fused-residual-rmsnorm normalization!=RMSNorm
rmsnorm-impl=liger !hybrid-layer-pattern
attention-backend=local !spec
init-method-xavier-uniform
transformer-impl=local normalization=RMSNorm !no-persist-layer-norm ; +
transformer-impl=local normalization=RMSNorm sequence-parallel,apply-layernorm-1p
transformer-impl=local cp>1 ; ; ; cp-needs-fused-attention
qk-clip qk-clip-alpha>=1 ; -qk-clip-alpha
mtp-num-layers>0 position!=rope|none ; +position=rope ; ; mtp-lacks-learned-positions
mtp-hsm !mtp-num-layers>1 !hybrid-layer-pattern
freeze-base-model-for-mtp !mtp-num-layers>0 !hybrid-layer-pattern
freeze-base-model-for-mtp freeze-all-layers
mtp-kl-loss-weight>0 !mtp-num-layers>0 !hybrid-layer-pattern
mtp-hybrid-override-pattern !hybrid-layer-pattern ; ; 0.20-
mtp-normalize-loss-by-main-tokens !calculate-per-token-loss ; +
variant=dsa !disable-bias-linear ; + ; 0.19-
variant=dsa position=rope !no-rope-fusion ; +
variant=dsa cp>1 cp-comm-type!=allgather|all_gather ; +cp-comm-type=allgather ; 0.19-
variant=dsv4_hybrid !mla !hybrid-layer-pattern ; +
gdn-pre-gated-delta-rule-fusion,gdn-gated-output-norm-fusion !variant=gdn|gated_delta_net !hybrid-layer-pattern
dsa-fwd-use-dense-attn,dsa-reset-indexer-on-load !dsa-indexer-mode=simplified
use-fused-mhc !enable-mhc-connections
mhc-recompute-attn-cuda-graph-split !enable-mhc-connections
enable-mhc-connections,wide-residual !hybrid-layer-pattern,spec ; ; 0.21-
wide-residual-learned-retention,residual-stream-recompute-num-layers !wide-residual
dsa-indexer-weights-proj-output-dtype=fp32 !no-dsa-indexer-weights-proj-use-quantization,disable-dsa-indexer-weights-proj-use-quantization ; +
mhc-fused-backend!=auto !use-fused-mhc
fp32-residual-connection enable-mhc-connections
use-legacy-models ckpt-format!=torch ; +ckpt-format=torch
use-legacy-models overlap-param-gather,mtp-num-layers,decoupled-lr,decoupled-min-lr,rotary-interleaved,moe-latent-size
use-legacy-models cp>1

# Precision
fp16 bf16 ; ; ; one-precision
fp16-lm-cross-entropy !fp16
fp32-residual-connection !fp16,bf16 ; +bf16
fp4-format fp8-format
fp8-param-gather !fp8-format
fp4-param-gather !fp4-format
fp8-param-gather !zero,fsdp,fsdp2 ; +
fp4-param-gather !zero,fsdp,fsdp2 ; + ; 0.20-
reuse-grad-buf-for-mxfp8-param-ag !fp8-param-gather ; ; -0.20
overlap-param-gather-with-optimizer-step fp8-param-gather fp8-recipe=mxfp8 ~fsdp,fsdp2 ; ; 0.21-
overlap-param-gather-with-optimizer-step reuse-grad-buf-for-mxfp8-param-ag ; ; 0.19-0.20
first-last-layers-bf16 fp8-format fp8-recipe=delayed ; +fp8-recipe=tensorwise
num-layers-at-start-in-bf16*pp>num-layers first-last-layers-bf16 fp8-format
num-layers-at-end-in-bf16*pp>num-layers first-last-layers-bf16 fp8-format
fp8-recipe=custom fp8-format !fp8-quantizer-factory
fp4-recipe=custom fp4-format !fp4-quantizer-factory
fp8-output-proj !fp8-format,fp4-format
fp8-output-proj fp8-recipe!=mxfp8 !fp4-format
cross-entropy-mxfp8-grad !fp8-output-proj
cross-entropy-fusion-impl=te cross-entropy-loss-fusion ; +cross-entropy-fusion-impl=native ; 0.18.2-0.19
cross-entropy-loss-fusion deterministic-mode
tp-comm-overlap deterministic-mode ; ; 0.19-
moe-router-fusion deterministic-mode !no-moe-router-aux-loss-fusion,disable-moe-router-aux-loss-fusion ; + ; 0.20- ; flag-needs-newer-engine
use-flash-attn deterministic-mode ; ; -0.18
batch-invariant-mode attention-backend!=flash
batch-invariant-mode !flash-attention-version=3|4 ; ; 0.19-
batch-invariant-mode attention-dropout>0 ; ; 0.19-
batch-invariant-peer-tp-size,moe-ep-invariant-combine !batch-invariant-mode

# The optimizer and data parallelism
overlap-param-gather !zero,fsdp !optimizer=dist_muon ; + ; ; param-gather-overlap-needs-sharding
overlap-param-gather !overlap-grad-reduce ; + ; ; param-gather-overlap-needs-sharding
overlap-param-gather-with-optimizer-step !zero ; +
overlap-param-gather-with-optimizer-step !overlap-param-gather ; +
overlap-param-gather-with-optimizer-step vpp<2
overlap-param-gather-with-optimizer-step ckpt-format!=torch
main-grads-dtype!=fp32 ^accumulate-allreduce-grads-in-fp32 bf16 ; -^accumulate-allreduce-grads-in-fp32
main-grads-dtype!=fp32 !use-precision-aware-optimizer ; +
main-params-dtype!=fp32 !use-precision-aware-optimizer ; +
exp-avg-dtype!=fp32 !use-precision-aware-optimizer ; +
exp-avg-sq-dtype!=fp32 !use-precision-aware-optimizer ; +
use-precision-aware-optimizer optimizer!=adam
use-precision-aware-optimizer !zero,fsdp ~optimizer-cpu-offload ; + ; ; bf16-optimizer-needs-sharding
optimizer-cpu-offload use-precision-aware-optimizer !zero,fsdp ; + ; ; offload-needs-sharding
optimizer-cpu-offload !use-precision-aware-optimizer ; + ; ; offload-needs-precision-aware
fp8-param-gather optimizer-cpu-offload fp8-recipe!=delayed ; ; ; offload-limits-fp8-gather
zero optimizer=muon|dist_muon ; ; -0.17
overlap-grad-reduce optimizer=muon ; ; -0.17
overlap-grad-reduce optimizer=dist_muon ; ; -0.16
fsdp2 optimizer!=adam|sgd
fsdp optimizer!=adam|sgd ~megatron-fsdp-version=2 ; ; ; fsdp-lacks-muon
ckpt-format=torch optimizer!=adam|sgd zero ; ; 0.21-
layer-wise-param-layout=compact optimizer=adam|sgd
layer-wise-param-layout=compact !zero
muon-tp-mode=layer_sharded !muon-no-split-qkv
muon-split-qkv-per-head,muon-split-mla-qkv muon-no-split-qkv
ddp-num-buckets ddp-bucket-size
ddp-num-buckets<1
num-distributed-optimizer-instances<1
num-distributed-optimizer-instances>1 !zero ; +
dp*cp%num-distributed-optimizer-instances ; -num-distributed-optimizer-instances
edp%num-distributed-optimizer-instances ; -num-distributed-optimizer-instances
ddp-reduce-scatter-with-fp32-accumulation num-distributed-optimizer-instances>1
ddp-param-name-patterns-for-fp32-local-accumulation accumulate-allreduce-grads-in-fp32
sharp-enabled-group !use-sharp
sharp-enabled-group=dp_replica num-distributed-optimizer-instances<2
fsdp ckpt-format!=fsdp_dtensor ; +ckpt-format=fsdp_dtensor
ckpt-format=fsdp_dtensor !fsdp
zero megatron-fsdp-version=2 fsdp
check-weight-hash-across-dp-replicas-interval fsdp data-parallel-sharding-strategy=optim_grads_params
init-model-with-meta-device fsdp data-parallel-sharding-strategy=no_shard ; ; 0.18-
megatron-fsdp-main-grads-dtype!=fp32 fsdp accumulate-allreduce-grads-in-fp32 ; +megatron-fsdp-main-grads-dtype=fp32, +grad-reduce-in-bf16 ; 0.21-
megatron-fsdp-grad-comm-dtype=bf16|fp16 fsdp accumulate-allreduce-grads-in-fp32 ; +grad-reduce-in-bf16 ; 0.21-
fsdp-manual-registration !fsdp
fsdp-manual-registration !use-nccl-ub ; +
overlap-outer-communication !megatron-fsdp-version=2
moe-single-grouped-weight,moe-single-grouped-bias,moe-shortcut-connection fsdp ; ; 0.19-
dynamic-context-parallel,hybrid-context-parallel fsdp
fsdp2 zero,fsdp ; -zero
fsdp2 !no-gradient-accumulation-fusion ; +
fsdp2 !untie-embeddings-and-output-weights
fsdp2 fp16
fsdp2 pp>1 ; ; ; fsdp-lacks-pipeline
fsdp2 ep>1
fsdp2 ckpt-format!=torch_dist|torch_dcp ; +ckpt-format=torch_dist
ckpt-format=torch_dcp !fsdp2
ckpt-format=torch_dcp tp>1

# Tensor, context and pipeline parallelism
tp-comm-overlap tp=1 ; ; ; tp-overlap-needs-sequence-parallel
tp-comm-overlap tp>1 !sequence-parallel ; + ; ; tp-overlap-needs-sequence-parallel
tensor-parallel-num-weight-shards%tp
cp-comm-type=a2a+p2p !hierarchical-context-parallel-sizes
hierarchical-context-parallel-sizes<>cp
#cp-comm-type<>num-layers #cp-comm-type>1 cp>1
attention-cp-layout=contiguous cp>1 ~hybrid-layer-pattern ~variant=dsv4_hybrid
linear-cp-mode=chunkwise linear-cp-layout!=contiguous ; +linear-cp-layout=contiguous
dynamic-context-parallel,hybrid-context-parallel,sequence-packing-scheduler !calculate-per-token-loss ; +
dynamic-context-parallel,hybrid-context-parallel dataloader-type!=single
dynamic-context-parallel graphs!=none
dynamic-context-parallel moe-z-loss-coeff,deterministic-mode
hybrid-context-parallel pp>1
sequence-packing-scheduler=default_dynamic_cp !dynamic-context-parallel
dynamic-context-parallel,sequence-packing-scheduler,pad-packed-seq-alignment !max-seqlen-per-dp-cp-rank ; +max-seqlen-per-dp-cp-rank=@seq-length ; 0.20-
max-seqlen-per-dp-cp-rank*cp<seq-length sequence-packing-scheduler ; +max-seqlen-per-dp-cp-rank=@seq-length
sequence-packing-scheduler num-experts dispatcher=allgather ; +dispatcher=alltoall
defer-embedding-wgrad-compute pp=1
defer-embedding-wgrad-compute no-gradient-accumulation-fusion
wgrad-deferral-limit<0 defer-embedding-wgrad-compute
overlap-p2p-communication-warmup-flush vpp<2
overlap-p2p-communication-warmup-flush no-overlap-p2p-communication
no-overlap-p2p-communication vpp>1 pp=2 ; ; ; two-stages-need-pp-overlap
microbatch-group-size-per-virtual-pipeline-stage<pp vpp>1
microbatch-group-size-per-virtual-pipeline-stage>microbatches vpp>1
last-group<pp last-group>0 vpp>1 ; -microbatch-group-size-per-virtual-pipeline-stage

# Recompute and offloading
recompute=full !recompute-method ; +recompute-method=uniform ; ; full-recompute-needs-method
recompute=full !recompute-num-layers ; +recompute-num-layers=1 ; ; full-recompute-needs-method
recompute-method,recompute-num-layers recompute=selective ; ; ; layers-go-with-full
moe-layer-recompute recompute=full
recompute-modules!=core_attn|moe_act|layernorm|mla_up_proj|mlp|moe|shared_experts|gdn|gdn_norm_out|gdp_in_proj|gdp_qkv|mhc|shortcut_pre_mlp_layernorm|residual_stream recompute=selective
recompute-modules=gdn|gdn_norm_out recompute=selective !variant=gdn|gated_delta_net !hybrid-layer-pattern
recompute-modules=gdn_norm_out recompute=selective ; ; -0.18
recompute-modules=mhc recompute=selective !enable-mhc-connections
recompute-modules=moe_act recompute=selective !moe-grouped-gemm ; +moe-grouped-gemm
recompute-modules=mla_up_proj recompute=selective !mla
recompute-modules=shared_experts recompute=selective moe-shared-expert-overlap moe-shared-expert-intermediate-size
recompute-modules=moe_act|layernorm recompute=selective fp8-format fp8-recipe=delayed ; +fp8-recipe=tensorwise ; ; recomputed-modules-suit-job
distribute-saved-activations tp=1
distribute-saved-activations !recompute=full
distribute-saved-activations sequence-parallel
cpu-offloading-num-layers>=num-layers
cpu-offloading-num-layers>0 pp>1
cpu-offloading-num-layers>0 recompute,offloads,moe-paged-stash
cpu-offloading-num-layers>0 graphs=local|transformer_engine
offloads !offload-modules
offloads transformer-impl!=transformer_engine
offload-modules!=core_attn|attn_proj|expert_fc1|fused_group_mlp|moe_act|attn_norm|mlp_norm|qkv_linear|gdp_qkv|shortcut_post_norm offloads
offload-modules=attn_proj offloads !offload-modules=core_attn
offload-modules=moe_act|expert_fc1|fused_group_mlp offloads recompute=selective recompute-modules=moe ; ; 0.19-
offload-modules=fused_group_mlp offloads !use-transformer-engine-op-fuser
offload-modules=moe_act|expert_fc1|fused_group_mlp moe-paged-stash
activation-offload-fraction>1 offloads
fine-grained-offloading-buffer-size-gib<>0 !offloads

# Experts
ep>1 !num-experts
moe-ffn-hidden-size !num-experts ; ; -0.17
moe-ffn-hidden-size !num-experts moe-layer-freq=1 ; ; 0.18-
moe-latent-size,moe-shortcut-connection !num-experts
moe-use-norm-before-up-proj !moe-latent-size
moe-shortcut-post-norm,moe-shortcut-parallel !moe-shortcut-connection
moe-shortcut-connection moe-shared-expert-overlap
moe-shortcut-connection recompute=full
moe-num-hash-layers>0 !hybrid-layer-pattern
moe-shared-expert-intermediate-size<1
moe-grouped-gemm !bf16 ; ; -0.15
moe-router-topk=1 moe-router-score-function=softmax !moe-router-pre-softmax !balancing=sinkhorn ; +moe-router-pre-softmax
moe-router-enable-expert-bias moe-router-score-function=softmax ; +moe-router-score-function=sigmoid
moe-router-group-topk>0 !moe-router-num-groups>0
moe-router-group-topk>0 !num-experts
moe-router-group-topk>moe-router-num-groups ; +moe-router-group-topk=@moe-router-num-groups
moe-router-group-topk>0 num-experts%moe-router-num-groups
#balancing<>#moe-aux-loss-coeff #balancing>1
balancing=quantile_balancing moe-aux-loss-coeff>0 ; +moe-aux-loss-coeff=0
balancing=quantile_balancing !num-experts ; ; 0.21-
moe-expert-capacity-factor>=0 balancing=sinkhorn|quantile_balancing ; +balancing=aux_loss
moe-pad-expert-input-to-capacity !moe-expert-capacity-factor>=0 ; +moe-expert-capacity-factor=1.0
moe-pad-expert-input-to-capacity dispatcher=flex !backend=hybridep|ncclep ; +dispatcher=alltoall
moe-enable-deepep dispatcher!=flex ; +dispatcher=flex
moe-enable-deepep backend!=deepep
dispatcher=flex num-experts !moe-enable-deepep ; + ; -0.15
backend=ncclep dispatcher!=flex ; +dispatcher=flex
moe-dispatch-fwd-dtype!=bf16 backend!=ncclep
moe-combine-bwd-dtype!=bf16 backend!=ncclep
moe-deepep-num-sms<>moe-hybridep-num-sms ^moe-deepep-num-sms ^moe-hybridep-num-sms ~moe-flex-dispatcher-num-sms ; ; 0.19-
moe-virtual-expert-load-balance backend!=hybridep
moe-expert-rank-capacity-factor backend!=hybridep|ncclep
moe-expert-rank-capacity-factor backend=hybridep !use-transformer-engine-op-fuser,moe-use-grouped-tensor ; +
moe-paged-stash !moe-expert-rank-capacity-factor
moe-megakernel-backend!=mok
moe-megakernel-backend-config !moe-megakernel-backend
moe-use-grouped-tensor,moe-single-grouped-weight,moe-single-grouped-bias !moe-grouped-gemm
moe-single-grouped-weight,moe-single-grouped-bias !moe-use-grouped-tensor ; + ; 0.20-
moe-single-grouped-bias disable-bias-linear
moe-router-padding-for-quantization !fp8-format,fp4-format
moe-router-padding-for-quantization dispatcher=allgather ; +dispatcher=alltoall
moe-shared-expert-overlap moe-shared-expert-intermediate-size dispatcher=allgather ; +dispatcher=alltoall
moe-shared-expert-overlap moe-shared-expert-intermediate-size dispatcher=flex ; ; -0.17
moe-use-upcycling !save
moe-shared-expert-overlap ep-overlap ; -moe-shared-expert-overlap, -ep-overlap
ep-overlap ep=1 ; ; ; ep-overlap-needs-all-to-all
ep-overlap dispatcher=allgather ; +dispatcher=alltoall ; ; ep-overlap-needs-all-to-all
ep-overlap pp>1 vpp<2 ; ; ; ep-overlap-needs-vpp
ep-overlap !bf16,fp16 ; +bf16
ep-overlap recompute=full ; ; -0.20 ; ep-overlap-lacks-recompute
ep-overlap recompute=full attention-dropout>0 ; ; 0.21- ; ep-overlap-lacks-recompute
ep-overlap recompute=full hidden-dropout>0 ; ; 0.21- ; ep-overlap-lacks-recompute
ep-overlap recompute=full fp8-format fp8-recipe=delayed ; ; 0.21- ; ep-overlap-lacks-recompute
ep-overlap recompute=full distribute-saved-activations,offloads,moe-paged-stash ; ; 0.21- ; ep-overlap-lacks-recompute
ep-overlap recompute=full graphs!=none ; ; 0.21- ; ep-overlap-lacks-recompute
ep-overlap recompute=full mtp-num-layers*recompute-num-layers>1 recompute-method=uniform ; ; 0.21- ; ep-overlap-lacks-recompute
ep-overlap recompute-modules=moe ; -recompute-modules=moe ; 0.17- ; ep-overlap-lacks-recompute
ep-overlap moe-layer-recompute ; -moe-layer-recompute ; 0.17- ; ep-overlap-lacks-recompute
recompute-method,recompute-num-layers ep-overlap !recompute
ep-overlap mtp-num-layers>1 mtp-use-repeated-layer,mtp-hsm ; ; 0.21- ; ep-overlap-takes-one-mtp-layer
ep-overlap mtp-num-layers=0 ; -mtp-num-layers ; -0.18
ep-overlap mtp-num-layers=1 pp=1 ; ; 0.16-0.17
graphed=moe|mlp ep-overlap graphs=transformer_engine
ep-overlap graphs=local|full_iteration ; ; 0.16-0.17
delay-wgrad-compute,ep-overlap-early-attn-memory-release !ep-overlap
delay-wgrad-compute transformer-impl!=transformer_engine
delay-wgrad-compute overlap-grad-reduce graphed=attn no-gradient-accumulation-fusion,add-qkv-bias ; ; 0.17-
overlap-dispatch-backward-with-experts-wgrad ep-overlap

# CUDA graphs
enable-cuda-graph external-cuda-graph
enable-cuda-graph,external-cuda-graph ^graphs!=none
^cuda-graph-scope ^graphed
graphed!=attn|mlp|moe|moe_router|moe_preprocess|mamba|full_iteration|full_iteration_inference
graphed=full_iteration graphs=transformer_engine ; ; 0.16-
graphed graphs=full_iteration
graphs=full_iteration !no-check-for-nan-in-loss-and-grad ; + ; 0.17-0.20
graphed=moe graphed=moe_router|moe_preprocess graphs!=none
graphed=moe_preprocess graphs=transformer_engine !graphed=moe_router
graphed=moe|moe_router|moe_preprocess graphs!=none !num-experts>1
graphed=mlp graphs!=none num-experts>1 moe-layer-freq=1
graphed=moe graphs!=none num-experts>1 !moe-pad-expert-input-to-capacity !moe-megakernel-backend,moe-virtual-expert-load-balance
graphed=moe_preprocess graphs!=none dispatcher=alltoall moe-expert-capacity-factor,moe-router-padding-for-fp8 !moe-pad-expert-input-to-capacity
graphs=local|transformer_engine recompute=full ; ; ; cuda-graphs-limit-recompute
recompute-modules=moe recompute=selective graphs=transformer_engine graphed=moe_router
recompute-modules=core_attn recompute=selective graphs!=none graphed=attn attention-dropout>0 ; +attention-dropout=0, -graphs ; 0.16- ; cuda-graphs-limit-recompute
recompute-modules=core_attn recompute=selective graphs!=none !graphed attention-dropout>0 ; +attention-dropout=0, -graphs ; 0.16- ; cuda-graphs-limit-recompute
recompute-modules=mlp recompute=selective graphs!=none graphed=mlp hidden-dropout>0 ; +hidden-dropout=0 ; 0.16- ; cuda-graphs-limit-recompute
recompute-modules=mlp|moe recompute=selective graphs!=none !graphed hidden-dropout>0 ; +hidden-dropout=0 ; 0.16- ; cuda-graphs-limit-recompute
moe-layer-recompute graphs!=none !graphed hidden-dropout>0 ; +hidden-dropout=0 ; 0.16- ; cuda-graphs-limit-recompute
moe-layer-recompute graphs!=none !graphed attention-dropout>0 ~^recompute-modules ; +attention-dropout=0 ; 0.16- ; cuda-graphs-limit-recompute
offloads graphs=local offload-modules!=expert_fc1|moe_act|fused_group_mlp ; ; 0.18-
offloads graphs=local !graphed ; ; 0.18-
offloads graphs!=none graphed=moe ; ; 0.18-
cuda-graph-warmup-steps<1 offloads graphs!=none ; ; 0.18-
offloads graphs=full_iteration !fine-grained-offloading-max-inflight-offloads ; ; 0.18-
cuda-graph-thd-max-packed-sequences !sequence-packing-scheduler=dp_balanced

# Batches, the run's length and the learning rate
step-batch-size-schedule global-batch-size,decrease-batch-size-if-needed ; -global-batch-size
rampup-batch-size train-iters ; ; -0.17
eval-global-batch-size%eval-micro-batch-size*dp
eval-global-batch-size%micro-batch-size*dp ~eval-micro-batch-size
eval-micro-batch-size global-batch-size%eval-micro-batch-size*dp ~eval-global-batch-size
decrease-batch-size-if-needed global-batch-size%micro-batch-size*dp ~eval-global-batch-size,eval-micro-batch-size ; +eval-global-batch-size=@micro-batch-size*dp ; 0.18-
train-samples,lr-decay-samples train-iters>0 ~skip-train
lr-warmup-samples>0 train-iters>0 ~skip-train
lr-decay-iters train-samples>0 ~train-iters,skip-train
lr-warmup-iters>0 train-samples>0 ~train-iters,skip-train
lr-warmup-fraction lr-warmup-iters>0 train-iters>0 ~skip-train
lr-warmup-fraction lr-warmup-samples>0 train-samples>0 ~skip-train
max-steps train-samples
max-steps<train-iters
min-lr>lr
weight-decay-incr-style!=constant !start-weight-decay ; +start-weight-decay=@weight-decay
weight-decay-incr-style!=constant !end-weight-decay ; +end-weight-decay=@weight-decay
start-weight-decay,end-weight-decay weight-decay-incr-style=constant ; ; -0.20
start-weight-decay<>weight-decay weight-decay-incr-style=constant ; ; 0.21-
end-weight-decay<>weight-decay weight-decay-incr-style=constant ; ; 0.21-
start-weight-decay>end-weight-decay weight-decay-incr-style!=constant ; +start-weight-decay=@end-weight-decay ; ; flag-breaks-schedule
lr-warmup-init>lr ; ; ; flag-breaks-schedule
min-lr<0 ; ; ; flag-breaks-schedule
lr-warmup-fraction>=1 ; ; ; flag-breaks-schedule
lr-warmup-iters>=lr-decay-iters train-iters ~lr-warmup-fraction,skip-train ; ; ; flag-breaks-schedule
lr-warmup-iters>=train-iters lr-warmup-iters ~lr-decay-iters,max-steps,skip-train ; ; ; flag-breaks-schedule
lr-warmup-samples>=lr-decay-samples train-samples ~lr-warmup-fraction,skip-train ; ; ; flag-breaks-schedule
lr-warmup-samples>=train-samples lr-warmup-samples ~lr-decay-samples,skip-train ; ; ; flag-breaks-schedule
lr-decay-style=WSD train-iters !lr-wsd-decay-iters ~skip-train ; +lr-decay-style=cosine ; ; flag-breaks-schedule
lr-decay-style=WSD train-samples !lr-wsd-decay-samples ~skip-train ; +lr-decay-style=cosine ; ; flag-breaks-schedule
override-opt-param-scheduler use-checkpoint-opt-param-scheduler ; ; ; flag-breaks-schedule

# Data
mock-data data-path,train-data-path,valid-data-path,test-data-path
train-data-path,valid-data-path,test-data-path data-path,per-split-data-args-path
data-args-path data-path
split train-data-path,valid-data-path,test-data-path,per-split-data-args-path ; ; -0.20 ; flag-breaks-data
fim-data mock-data
sft use-varlen-dataset
dataloader-fast-cache-load,dataloader-defer-npy-index-mmap !data-cache-path ; ; -0.20 ; flag-breaks-data
dataloader-fast-cache-load data-path ; ; -0.20 ; flag-breaks-data
num-dataset-builder-threads<1
num-workers<0

# Checkpoints, logs and profiles
save !save-interval ; +save-interval=1000 ; -0.20
save-interval<1 save ; +save-interval=1000 ; -0.20
save-interval<0
save-retain-interval !save-interval>0 ; ; 0.21-
save-retain-interval<1 save
save-retain-interval%save-interval save ; ; -0.20
save-retain-interval%save-interval ; ; 0.21-
save-params-interval save overlap-param-gather
use-checkpoint-args !load,pretrained-checkpoint
ckpt-convert-format !ckpt-convert-save
ckpt-convert-format !load
load-main-params-from-ckpt !no-load-optim ; +
stream-ckpt-dequant !no-load-optim ; + ; 0.21-
override-ckpt-iteration finetune
async-save ckpt-format!=torch !use-persistent-ckpt-worker ; + ; 0.21-
verify-integrity ckpt-format!=torch_dist
non-persistent-ckpt-type=in_memory
non-persistent-ckpt-type=local !non-persistent-local-ckpt-dir
replication !replication-jump
replication-jump>0 !replication ; ; 0.21-
replication !non-persistent-ckpt-type=local
disable-gloo-process-groups zero optimizer=adam|sgd ckpt-format=torch
distrib-optim-fully-reshardable-mem-efficient dist-ckpt-optim-fully-reshardable disable-gloo-process-groups zero
enable-ft-package !save ; ; 0.21-
logits-save-dir !async-save
log-memory-interval%log-interval
profile-step-start>=profile-step-end profile use-pytorch-profiler ; -profile ; 0.20-
seed<1 ; ; 0.20-
"""
