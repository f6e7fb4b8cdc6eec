"""What turns the keys of a random plain transformer into another kind of model or of training."""

MLA = {
    "q_lora_rank": 96,
    "kv_lora_rank": 64,
    "qk_nope_dim": 64,
    "qk_rope_dim": 32,
    "v_head_dim": 64,
}


def _place(rng, model, symbols):
    """Put these mixers among the layers, in either way that a model can say it."""
    if rng.random() < 0.5:
        model["mixers"] = "".join(rng.sample(symbols, len(symbols)))
        return
    symbols += rng.choice(("E", "E-")) if "moe" in model else "-"
    blocks = [*symbols, *rng.choices(symbols, k=rng.randint(0, 6))]
    model |= {"layers": len(blocks), "hybrid_pattern": "".join(rng.sample(blocks, len(blocks)))}
    if "moe" in model:
        model["moe"] |= {"dense_layers": 0, "every": 1}
    if rng.random() < 0.5:
        model["mtp_pattern"] = "".join(rng.sample(symbols, 2))


def _experts(model):
    return model.setdefault("moe", {"experts": 8, "top_k": 2, "expert_ffn_hidden": 256})


def _indexer(rng):
    return {"heads": rng.choice((4, 8)), "head_dim": 128, "top_k": 64}


def mamba(rng, model, training):
    heads, groups = rng.choice([(32, 8), (32, 2), (64, 4), (24, 6), (16, 1)])
    sizes = {"head_dim": rng.choice((32, 64)), "state_dim": rng.choice((64, 128))}
    model["mamba"] = {"heads": heads, "groups": groups, **sizes}
    _place(rng, model, rng.choice(("M", "M*", "MM*")))


def _delta_net(rng, model, key_heads, value_heads):
    sizes = {"key_dim": 64, "value_dim": 64, "conv_width": rng.choice((2, 4))}
    model["delta_net"] = {"key_heads": key_heads, "value_heads": value_heads, **sizes}
    model |= {"gated_mlp": True, "activation": "silu"}


def gated_delta_net(rng, model, training):
    _delta_net(rng, model, *rng.choice([(16, 32), (8, 16), (4, 16), (6, 6)]))
    model["delta_net"]["value_dim"] = rng.choice((64, 128))
    if rng.random() < 0.5:
        model["mixers"] = rng.choice(("GGG*", "G*", "*G"))
    else:
        _place(rng, model, rng.choice(("G", "G*", "GG*")))


def kimi_delta_attention(rng, model, training):
    _delta_net(rng, model, *[rng.choice((4, 6, 16))] * 2)
    _place(rng, model, rng.choice(("K", "K*", "KK*")))


def sparse_attention(rng, model, training):
    model |= {"mla": MLA, "indexer": _indexer(rng), "linear_bias": False, "sliding_window": None}
    if rng.random() < 0.25:
        _place(rng, model, "*")
    elif rng.random() < 0.6:
        model["indexer"] |= {"every": rng.choice((2, 3)), "offset": rng.choice((1, 2))}


def compressed_attention(rng, model, training):
    sizes = {"q_lora_rank": 96, "rope_dim": 32, "output_groups": 2, "output_rank": 64}
    model |= {"compressed_attention": sizes, "head_dim": 128, "kv_heads": 1, "mla": None}
    model |= {"linear_bias": False, "sliding_window": None, "position": "rope"}
    symbols = rng.choice(("WCH", "CH", "H"))
    model["indexer"] = _indexer(rng) if "C" in symbols else None
    _place(rng, model, symbols)
    if "hybrid_pattern" in model:
        model["mtp_pattern"] = "W-"
    if rng.random() < 0.5:
        packed_documents(rng, model, training)


def gated_attention(rng, model, training):
    model |= {"attention_gate": True, "mla": None}


def hyper_connections(rng, model, training):
    model["residual_streams"] = rng.choice((2, 4))


def latent_experts(rng, model, training):
    _experts(model)["latent_hidden"] = rng.choice((128, 192))


def hash_routing(rng, model, training):
    _experts(model)["hash_layers"] = 1


def shared_prediction_layers(rng, model, training):
    model |= {"mtp_layers": rng.choice((2, 3)), "mtp_shared": True, "position": "rope"}


def small_details(rng, model, training):
    model |= {"no_rope_every": rng.choice((2, 3)), "qk_l2_norm": rng.random() < 0.5}
    _experts(model).update(scoring=rng.choice(("sigmoid", "sqrtsoftplus")), scores_on_input=True)


def muon(rng, model, training):
    training |= {"optimizer": "muon", "optimizer_dtype": "fp32"}


def optimizer_offload(rng, model, training):
    training["optimizer_offload"] = rng.choice((0.25, 1.0))


def fp8_recipe(rng, model, training):
    training |= {"precision": "fp8", "fp8_recipe": rng.choice(("delayed", "blockwise"))}
    training["grad_dtype"] = rng.choice(("fp32", "bf16"))


def packed_documents(rng, model, training):
    training |= {"document_len": 256, "fused_attention": True, "cuda_graphs": False}
    training.pop("iteration_graph", None)


def lora(rng, model, training):
    targets = rng.choice([["linear_proj", "linear_fc1"], ["linear_qkv"], ["in_proj"]])
    training["lora"] = {"rank": rng.choice((6, 32)), "targets": targets}
    if rng.random() < 0.5:
        packed_documents(rng, model, training)


def vision(rng, model, training):
    sizes = {"layers": 2, "hidden": 256, "ffn_hidden": 512, "heads": 4}
    model["vision"] = sizes | {"mergers": rng.choice((1, 3))}
    training["vision"] = {"patches": 256, "frozen": rng.random() < 0.5}


MIXERS = [mamba, gated_delta_net, kimi_delta_attention, sparse_attention, compressed_attention]
_BEFORE_MIXERS = [latent_experts, hash_routing, small_details, gated_attention]
_OTHERS = [hyper_connections, shared_prediction_layers, fp8_recipe, packed_documents]
_OPTIMIZERS = [muon, optimizer_offload]
KINDS = {
    each.__name__: each for each in (*_BEFORE_MIXERS, *MIXERS, *_OTHERS, *_OPTIMIZERS, lora, vision)
}
BRIDGE_ONLY = ("lora", "vision")


def some_kinds(rng, first=None):
    """One kind, often with a mixer and with others that can go with it."""
    chosen = {KINDS[first or rng.choice(list(KINDS))]}
    for group, share in ((MIXERS, 0.5), (_OPTIMIZERS, 0.2)):
        if chosen.isdisjoint(group) and rng.random() < share:
            chosen.add(rng.choice(group))
    chosen |= {each for each in (*_BEFORE_MIXERS, *_OTHERS) if rng.random() < 0.12}
    if not chosen.isdisjoint((sparse_attention, compressed_attention)):
        chosen.discard(gated_attention)
    return {each.__name__ for each in chosen}
