"""What a misspelt word was meant to be."""

import difflib
import re
from collections.abc import Collection

from placer.importers.files.text import plain_spaces

_OTHER_TOOLS = {
    "num_hidden_layers": "layers",
    "n_layer": "layers",
    "d_model": "hidden",
    "n_embd": "hidden",
    "intermediate_size": "ffn_hidden",
    "num_attention_heads": "heads",
    "num_key_value_heads": "kv_heads",
    "num_query_groups": "kv_heads",
    "kv_channels": "head_dim",
    "tie_word_embeddings": "tied_embeddings",
    "rope_theta": "rope_base",
    "num_experts_per_tok": "top_k",
    "batch_size": "global_batch",
    "gbs": "global_batch",
    "mbs": "micro_batch",
    "dtype": "precision",
    "tensor_model_parallel_size": "tp",
    "pipeline_model_parallel_size": "pp",
    "context_parallel_size": "cp",
    "expert_model_parallel_size": "ep",
    "data_parallel_size": "dp",
    "hosts": "nodes",
    "network": "fabric",
    "type": "kind",
    "bandwidth": "nic_speed",
    "ib": "infiniband",
    "bfloat16": "bf16",
    "float16": "fp16",
    "float32": "fp32",
}


def folded(word: object) -> str:
    """One form for `seq_len`, `Seq-Len` and `SEQ LEN`."""
    return re.sub(r"[\s-]", "_", plain_spaces(str(word)).strip().lower())


def closest(word: object, choices: Collection[str]) -> str | None:
    """The choice that `word` most likely stands for, if any is near."""
    by_form = {folded(choice): choice for choice in choices}
    form = folded(word)[:100]
    if _OTHER_TOOLS.get(form) in by_form:
        return by_form[_OTHER_TOOLS[form]]
    near = difflib.get_close_matches(form, by_form, n=1)
    return by_form[near[0]] if near else None


def advice(word: object, choices: Collection[str]) -> str:
    """The end of a message about a word that is none of `choices`."""
    near = closest(word, choices)
    return f"did you mean {near}?" if near else f"choose from {', '.join(choices)}"
