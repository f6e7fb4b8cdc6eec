"""Data-parallel traffic: reducing gradients and gathering weights, with their overlap windows."""

from collections.abc import Iterator
from operator import attrgetter

from placer.cost.chunks import Block, Chunk
from placer.cost.pipeline import Stages
from placer.cost.state import ParameterBytes
from placer.cost.traffic import Transfer
from placer.spec.estimate import Collective, GroupName
from placer.spec.layout import Layout

_TRAINED = attrgetter("trained_dense"), attrgetter("trained_expert")


def once_a_step(
    layout: Layout,
    sizes: ParameterBytes,
    stages: Stages,
    layers: Chunk,
    ends: tuple[Block, Block],
    bucket: int,
) -> Iterator[Transfer]:
    """A step's traffic without FSDP. `layers` are all of the model's. Messages and windows are
    those of a mean chunk, so that they hold for any split."""
    chunks, whole = (
        layout.pp * layout.vpp,
        layers.parameters + ends[0].parameters + ends[1].parameters,
    )
    # The embedding's gradient comes last of all.
    last_buckets = max(bucket, ends[0].parameters.trained_dense), bucket
    groups: tuple[GroupName, ...] = ("dp", "edp")
    for group, trained, last_bucket in zip(groups, _TRAINED, last_buckets, strict=True):
        # The two grids use the same NICs, so they share each window.
        share, chunk = trained(whole) / max(1, whole.trained), trained(whole) / chunks
        held = trained(stages.first), trained(stages.first_row), trained(stages.fullest)
        for parameters, passes, bucketed in _bursts(layout, *held, last_bucket, stages):
            message = min(chunk, bucket) if bucketed else chunk
            for collective, element_bytes in exchanges(layout, sizes) if parameters else ():
                pass_s = layers.forward_s if collective == "all_gather" else layers.backward_s
                window_s, messages = share * passes * pass_s / chunks, parameters / message
                yield Transfer(group, collective, message * element_bytes, 1, window_s, messages)


def at_once(
    layout: Layout, sizes: ParameterBytes, dense: float, expert: float
) -> Iterator[Transfer]:
    """These parameters' traffic in the fewest messages, which is a lower bound on it."""
    for collective, element_bytes in exchanges(layout, sizes):
        yield Transfer("dp", collective, dense * element_bytes)
        if expert:
            yield Transfer("edp", collective, expert * element_bytes)


def window_passes(layout: Layout, vpp: int, microbatches: int) -> int:
    """The most chunk passes that can hide the rest of the traffic."""
    return microbatches if layout.sharding == "fsdp" else 1 + (vpp - 1) * layout.pp


def exchanges(layout: Layout, sizes: ParameterBytes) -> list[tuple[Collective, float]]:
    """Each collective, with its bytes for a parameter."""
    if layout.sharding == "none":
        return [("all_reduce", sizes.gradient)]
    reduction: Collective = "all_reduce" if sizes.whole_matrices else "reduce_scatter"
    return [(reduction, sizes.gradient), ("all_gather", sizes.gathered)]


def _bursts(
    layout: Layout,
    first: float,
    first_row: float,
    fullest: float,
    last_bucket: float,
    stages: Stages,
) -> list[tuple[float, float, bool]]:
    """(parameters, the chunk passes that can hide them, whether they go in buckets).

    Gradients are final only in a chunk's last backward pass. Those of the first chunks come at the
    very end, and the next step's first forward pass waits for the same weights."""
    if not layout.dp_overlap:
        return [(fullest, 0, False)]
    if layout.vpp == 1:
        tail = min(first, last_bucket)
        return [(tail, 0, True), (fullest - tail, 1, True)]
    # In a lower bound, some of the last burst may belong to the one before, and use its window.
    passes = layout.vpp * layout.pp * (1 - 1 / (layout.vpp - stages.empty_rows)) + (
        not stages.exact
    )
    return [
        (first, 0, True),
        (first_row - first, max(0.0, 1 - stages.empty_rows), False),
        (fullest - first_row, passes, False),
    ]


def each_microbatch(sizes: ParameterBytes, block: Block) -> Iterator[Transfer]:
    """FSDP's traffic: a layer's weights are gathered for both passes, and its gradients scattered,
    beside a neighbouring layer's pass."""
    gather_share = sizes.gathered / (sizes.gathered + sizes.gradient)
    groups: tuple[GroupName, ...] = ("dp", "edp")
    whole = block.parameters
    counts = (whole.dense, whole.trained_dense), (whole.expert, whole.trained_expert)
    for group, (held, trained) in zip(groups, counts, strict=True):
        if held:
            share = held / whole.held
            forward_s, backward_s = share * block.forward_s, share * block.backward_s
            moves: list[tuple[Collective, float, float]] = [
                ("all_gather", held * sizes.gathered, forward_s),
                ("all_gather", held * sizes.gathered, gather_share * backward_s),
                ("reduce_scatter", trained * sizes.gradient, (1 - gather_share) * backward_s),
            ]
            for collective, buffer_bytes, window_s in moves:
                yield Transfer(group, collective, buffer_bytes, 1, window_s, per_layer_shard=True)


def fsdp_ends(
    sizes: ParameterBytes, embedding: Block, head: Block, microbatches: int
) -> Iterator[Transfer]:
    """The embedding and the head stay gathered through a step, with nothing to hide that behind.
    Their gradients are scattered after each microbatch."""
    ends = embedding.parameters + head.parameters
    gradient_bytes = sizes.gradient * ends.trained_dense
    yield Transfer("dp", "all_gather", 2 * ends.dense)
    yield Transfer("dp", "reduce_scatter", gradient_bytes)
    yield Transfer("dp", "reduce_scatter", gradient_bytes, microbatches - 1, head.compute_s)
