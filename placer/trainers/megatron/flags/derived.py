"""The flag values that are more than a key of the plan."""

import re
from collections.abc import Callable
from itertools import groupby

from placer.spec.model import Model
from placer.trainers.megatron.conventions import padded_vocab, quantized_gather
from placer.trainers.megatron.flags.flag import Run, Value
from placer.trainers.megatron.hybrids import is_hybrid, symbols_per_layer
from placer.trainers.megatron.releases import has

_NUMBER = re.compile(r"[0-9]*\.?[0-9]+(?:[eE]-?[0-9]{1,2})?")


def gathers(run: Run, *precisions: str) -> bool:
    return run.training.precision in precisions and quantized_gather(
        run.training, run.layout, run.release
    )


def is_latent(model: Model) -> bool:
    """Megatron takes compressed attention for a kind of MLA."""
    return bool(model.mla or model.compressed_attention)


def compressed(key: str) -> Callable[[Run], Value]:
    return lambda run: getattr(run.model.compressed_attention, key, None)


def symbol_count(run: Run) -> int:
    return run.model.layers * symbols_per_layer(run.model)


def layer_list(marks: list[int]) -> str:
    """A mark for each layer as a Python list expression, such as `([1]*3+[0]*1)*12`."""
    count = len(marks)
    period = next(n for n in range(1, count + 1) if marks[:n] * (count // n) == marks)
    runs = "+".join(f"[{mark}]*{len(list(alike))}" for mark, alike in groupby(marks[:period]))
    return runs if period == count else f"({runs})*{count // period}"


def each_nth_layer(model: Model, every: int, mark: int) -> int | list[int]:
    """`every` as Megatron counts layers. In a list, those layers have `mark`, 1 or 0."""
    if symbols_per_layer(model) == 1 and (not mark or model.layers % every == 0):
        return every
    marks = (mark if n % every == 0 else 1 - mark for n in range(1, model.layers + 1))
    return [each for each in marks for _ in range(symbols_per_layer(model))]


def as_text(layers: int | list[int] | None) -> int | str | None:
    return layer_list(layers) if isinstance(layers, list) else layers


def windowed_layers(run: Run) -> int | list[int] | None:
    sliding = run.model.sliding_window
    return (
        each_nth_layer(run.model, sliding.full_every, 0) if sliding and sliding.full_every else None
    )


def windowed_symbols_text(run: Run) -> int | str | None:
    return as_text(windowed_layers(run))


def grouped_queries(run: Run) -> bool:
    return not is_latent(run.model) and run.model.kv_heads != run.model.heads


def query_groups(run: Run) -> int:
    return run.model.kv_heads if grouped_queries(run) else run.model.heads


def lacks_fused_activation(run: Run) -> bool:
    """The fusion is on by default, and raises for all but two GLUs and a dense model's GELU."""
    model = run.model
    if model.gated_mlp:
        return model.activation not in ("silu", "quick_gelu")
    return model.activation != "gelu" or model.moe is not None


def softmax_before_top_k(run: Run) -> bool:
    """A softmax over one chosen expert has no gradient, so Megatron refuses top-1 without this."""
    moe = run.model.moe
    return (
        moe is not None and moe.scoring == "softmax" and (moe.top_k == 1 or not moe.normalize_top_k)
    )


def positions(run: Run) -> int:
    return max(run.model.max_positions or 0, run.training.seq_len)


def config_vocab(run: Run) -> int:
    """Megatron-Bridge does not pad a vocabulary that is stated, so TP must divide it."""
    model, tp = run.model, run.layout.tp
    return padded_vocab(model, tp) if model.vocab % tp else model.vocab


def window(run: Run) -> list[int] | None:
    """Tokens seen to the left and to the right, not counting the token itself."""
    sliding = run.model.sliding_window
    return None if sliding is None else [sliding.tokens - 1, 0]


def window_text(run: Run) -> str | None:
    sides = window(run)
    return None if sides is None else ",".join(map(str, sides))


def routed_layers(run: Run) -> int | list[int]:
    """1 for each layer that has experts; a plain 1 if all do."""
    routed = [int(kind.routed) for kind in run.model.layer_kinds()]
    return 1 if all(routed) else routed


def routed_layers_text(run: Run) -> int | str:
    """The same as a Python list expression, such as `[0]*3+[1]*58`."""
    moe = run.model.moe
    if moe is None or routed_layers(run) == 1:
        return 1
    periods, trailing = divmod(run.model.layers - moe.dense_layers, moe.every)
    period = "[1]" if moe.every == 1 else f"([0]*{moe.every - 1}+[1])"
    runs = [("[0]", moe.dense_layers), (period, periods), ("[0]", trailing)]
    return "+".join(f"{pattern}*{count}" for pattern, count in runs if count)


def even_chunks(run: Run) -> int | None:
    """Chunks per rank, where plain flags can say it. A layout or a pattern sets them by itself."""
    layout = run.layout
    return layout.vpp if len(set(layout.stage_layers)) == 1 and not is_hybrid(run.model) else None


def stage_layout(run: Run) -> str | None:
    """Uneven stages in Megatron's notation, such as `Et*3|(t*4|)*14t*2mL`."""
    if len(set(run.layout.stage_layers)) == 1 or is_hybrid(run.model):
        return None
    first, *middle, last = map(_layers, run.layout.stage_layers)
    text = f"E{first}|"
    for stage, alike in groupby(middle):
        count = len(list(alike))
        text += f"{stage}|" if count == 1 else f"({stage}|)*{count}"
    return f"{text}{last}{'m' * run.model.mtp_layers}L"


def _layers(count: int) -> str:
    return "t" * count if count < 2 else f"t*{count}"


def recompute_method(run: Run) -> str | None:
    if run.layout.recompute != "full":
        return None
    layers = run.model.layers
    return "uniform" if run.layout.recomputed(layers) == layers else "block"


def recompute_layers(run: Run) -> int | None:
    """Under `uniform`, the layers in a checkpoint; under `block`, those recomputed in a chunk."""
    layers = 1 if recompute_method(run) == "uniform" else run.layout.recomputed(run.model.layers)
    return layers * symbols_per_layer(run.model) or None


def bucket_parameters(run: Run) -> int:
    """Megatron's own default, which Megatron-Bridge would replace with a larger one."""
    return run.layout.bucket_parameters


def graphed_modules(run: Run) -> tuple[str, ...]:
    """As much of a layer as has static shapes: routed tokens do only if padded."""
    if run.training.iteration_graph:
        return ()
    return _graphed_in_transformer(run) + ("mamba",) * bool(run.model.mamba)


def _graphed_in_transformer(run: Run) -> tuple[str, ...]:
    layout = run.layout
    if run.model.moe is None:
        return ("attn", "mlp")
    if "moe" in layout.recompute_modules:
        return ("attn",)
    if layout.dispatcher == "allgather":
        return ("attn", "moe_router")
    if run.training.capacity_factor and not layout.ep_overlap:
        return ("attn", "moe")
    return ("attn", "moe_router", "moe_preprocess")


def graphed_scope(run: Run) -> Value:
    """The older flag for the same. At first it chose only a whole layer or its attention."""
    if has(run.release, "graphs of chosen modules"):
        return graphed_modules(run)
    return "full" if run.model.moe is None and run.layout.recompute == "none" else "attn"


def balancing_loss(run: Run) -> str:
    """Beside a balancing bias, DeepSeek-V3 keeps a loss on each sequence (arXiv 2412.19437)."""
    return "seq_aux_loss" if run.model.moe and run.model.moe.balancing_bias else "aux_loss"


def balancing_weight(run: Run) -> float | None:
    """DeepSeek-V3's beside a bias, or else the start that Megatron recommends. None where the user
    has chosen something other than one auxiliary loss."""
    kinds = run.own.get("--moe-router-load-balancing-type", ["aux_loss"])
    if len(kinds) != 1 or not kinds[0].endswith("aux_loss"):
        return None
    return 1e-4 if balancing_loss(run) == "seq_aux_loss" else 1e-2


def own_or(name: str, default: Callable[[Run], Value]) -> Callable[[Run], object]:
    """A config field's value: the user's own for that flag, or else the default."""

    def value(run: Run) -> object:
        if name not in run.own:
            return default(run) or 0.0
        own = [float(word) if _NUMBER.fullmatch(word) else word for word in run.own[name]]
        return own[0] if len(own) == 1 else own

    return value
