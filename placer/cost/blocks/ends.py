"""The two ends of a model: the embedding, and the head with its loss and prediction layers."""

from placer.cost.blocks.hyper_connections import contraction_parameters
from placer.cost.blocks.sublayer import norm_parameters
from placer.cost.blocks.vision import Encoder
from placer.cost.operations import Operations, Work, in_turn
from placer.cost.state import Parameters
from placer.spec.model import Model
from placer.spec.training import CrossEntropy

LOGIT_BYTES: dict[CrossEntropy, tuple[int, int]] = {
    "te": (2, 2),
    "unfused": (6, 4),
    "native": (10, 4),
}
"""For each logit: the most that a loss kernel holds, and what it saves for the backward pass.
Transformer Engine writes the gradient over the 16-bit logits. PyTorch makes an fp32 copy, which
becomes the softmax in place. Compiled, that softmax is a second fp32 tensor."""
LOSS_MOVED_BYTES: dict[CrossEntropy, tuple[int, int]] = {
    "te": (6, 4),
    "unfused": (38, 14),
    "native": (18, 6),
}
"""For each logit, forward and backward. Transformer Engine reads twice, writes the gradient and
later scales it. PyTorch's cast, max, subtraction, exponential, sum and division are a pass each, in
fp32. Compiled, they are three."""


def embedding_parameters(model: Model, vocab: int, seq_len: int, tp: int) -> Parameters:
    """The tables before the first layer, on one GPU. Only that of the tokens is split."""
    positions = max(model.max_positions or 0, seq_len) if model.position == "learned" else 0
    return Parameters.all_trained((vocab // tp + positions) * model.hidden)


def mtp_copies(model: Model) -> int:
    """The prediction layers that have weights of their own."""
    return min(model.mtp_layers, 1) if model.mtp_shared else model.mtp_layers


def head_parameters(model: Model, vocab: int, tp: int, embedding: Parameters | None) -> Parameters:
    """All that follows the last layer on one GPU, but for the prediction layers' blocks.
    `embedding` is given where that is on another rank, so that the head needs copies of the tables
    that it shares."""
    norm, contraction = norm_parameters(model, model.hidden), contraction_parameters(model)
    table = vocab // tp * model.hidden if embedding or not model.tied_embeddings else 0
    projection = 2 * model.hidden**2 // tp + 3 * norm + contraction
    head = Parameters.all_trained(norm + contraction + table + projection * mtp_copies(model))
    return head + embedding if embedding and model.mtp_layers else head


def head_flops_per_token(model: Model) -> float:
    """Forward FLOPs. Each prediction layer projects two hidden states, and has its own logits."""
    logits = 2 * model.hidden * model.vocab
    return logits + model.mtp_layers * (4 * model.hidden**2 + logits)


def first_block(ops: Operations, recomputed: bool = False) -> Work:
    """All that comes before the first layer."""
    encoder = Encoder.of(ops.model, ops.training)
    return in_turn(encoder.work(ops, recomputed), embedding(ops)) if encoder else embedding(ops)


def embedding(ops: Operations) -> Work:
    """The lookup, and the sum over the ranks that each hold a slice of the vocabulary."""
    model, layout = ops.model, ops.layout
    activation_bytes = 2 * ops.tokens * model.hidden
    table_bytes = 2 * ops.vocab / layout.tp * model.hidden
    # The backward pass writes a dense gradient of the whole table, then accumulates it.
    work = ops.elementwise(
        2 * activation_bytes, 2 * activation_bytes + 4 * table_bytes, ops.mask_bytes
    )
    if layout.sequence_parallel:
        forward = ops.tp_transfer("reduce_scatter", activation_bytes)
        backward = forward._replace(collective="all_gather")
        work = in_turn(work, Work(0, 0, 0, (forward,), (backward,)))
    elif layout.tp > 1:
        work = in_turn(work, Work(0, 0, 0, (ops.tp_transfer("all_reduce", activation_bytes),)))
    return Work(work.forward_s, forward_transfers=work.forward_transfers) if ops.frozen else work


def loss_bytes(ops: Operations) -> tuple[float, float]:
    """What logits take while the loss is computed, and in the output layer's backward pass. Each
    prediction layer's loss comes first, and keeps what it saved."""
    logits = ops.tokens * ops.vocab / ops.layout.tp
    peak_bytes, saved_bytes = LOGIT_BYTES[ops.training.cross_entropy]
    earlier_bytes = saved_bytes * ops.model.mtp_layers
    return logits * (peak_bytes + earlier_bytes), logits * (2 + earlier_bytes)


def head(ops: Operations, predicting: Work, recomputed: bool = False) -> Work:
    """The output layer and the loss, once more for each prediction layer, whose blocks' work is
    `predicting`."""
    model, layout, kernels = ops.model, ops.layout, ops.kernels
    logits = ops.tokens * ops.vocab / layout.tp
    forward_s, backward_s = (
        kernels.stream_s(moved_bytes * logits, kernels=4)
        for moved_bytes in LOSS_MOVED_BYTES[ops.training.cross_entropy]
    )
    sums = (ops.tp_transfer("all_reduce", 4 * ops.tokens).times(2),) if layout.tp > 1 else ()
    output = in_turn(
        ops.norm(ops.own_tokens * model.hidden),
        ops.column_linear(model.hidden, ops.vocab, narrow=False),
        Work(forward_s, backward_s, 0.0, sums),
    )
    parts = [output]
    if model.mtp_layers:
        projection = ops.column_linear(2 * model.hidden, model.hidden)
        one = in_turn(projection, predicting)
        one = one.recomputed(ops.hidden_bytes + ops.residual_bytes) if recomputed else one
        parts += [embedding(ops), one, output] * model.mtp_layers
    return in_turn(*parts)
