"""Data-parallel traffic: reducing gradients and gathering weights, with their overlap windows."""

from collections.abc import Iterator

from placer.cost.chunks import Block, Chunks, parameters_of
from placer.cost.state import ParameterBytes
from placer.cost.traffic import Transfer
from placer.spec.estimate import Collective, GroupName
from placer.spec.layout import Layout


def once_a_step(
    layout: Layout, sizes: ParameterBytes, chunks: Chunks, table: float, bucket: int
) -> Iterator[Transfer]:
    """A step's traffic without FSDP. `table` is the embedding's trained parameters, whose
    gradient comes last."""
    pp, slowest = layout.pp, chunks.slowest_layers
    ranks = [parameters_of(chunks.each[rank::pp]) for rank in range(pp)]
    firsts = [chunk.parameters for chunk in chunks.each[:pp]]
    dense, expert = max(p.trained_dense for p in ranks), max(p.trained_expert for p in ranks)
    grids: list[tuple[GroupName, float, list[float], float]] = [
        ("dp", dense, [each.trained_dense for each in firsts], max(table, bucket)),
        ("edp", expert, [each.trained_expert for each in firsts], bucket),
    ]
    for group, whole, first_row, last_bucket in grids:
        # The two grids use the same NICs, so they share each window.
        window_share = whole / max(1, dense + expert)
        for parameters, passes_beside, messages in _bursts(layout, whole, first_row, last_bucket):
            pieces = messages or max(1.0, parameters / bucket)
            for collective, element_bytes in _exchanges(layout, sizes) if parameters else ():
                pass_s = slowest.forward_s if collective == "all_gather" else slowest.backward_s
                window_s = window_share * passes_beside * pass_s
                buffer_bytes = parameters * element_bytes / pieces
                yield Transfer(group, collective, buffer_bytes, 1, window_s, pieces)


def at_once(
    layout: Layout, sizes: ParameterBytes, dense: float, expert: float
) -> Iterator[Transfer]:
    """These parameters' traffic in the fewest messages, which is a lower bound on it."""
    for collective, element_bytes in _exchanges(layout, sizes):
        yield Transfer("dp", collective, dense * element_bytes)
        if expert:
            yield Transfer("edp", collective, expert * element_bytes)


def last_reduced(
    interleaved: bool, dense: float, expert: float, table: float, bucket: int
) -> tuple[float, float]:
    """Those of the first chunk's parameters whose traffic nothing can hide: a lower bound."""
    if interleaved:
        return dense, expert
    return min(dense, max(table, bucket)), min(expert, bucket)


def window_passes(layout: Layout, vpp: int, microbatches: int) -> int:
    """The most chunk passes that can hide the rest of the traffic."""
    return microbatches if layout.sharding == "fsdp" else 1 + (vpp - 1) * layout.pp


def _exchanges(layout: Layout, sizes: ParameterBytes) -> list[tuple[Collective, float]]:
    """Each collective, with its bytes for a parameter."""
    if layout.sharding == "none":
        return [("all_reduce", sizes.gradient)]
    return [("reduce_scatter", sizes.gradient), ("all_gather", sizes.gathered)]


def _bursts(
    layout: Layout, whole: float, first_row: list[float], last_bucket: float
) -> list[tuple[float, int, int | None]]:
    """(parameters, the chunk passes that can hide them, messages or None for buckets).

    Gradients are final only in a chunk's last backward pass. Those of the first chunks come at the
    very end, and the next step's first forward pass waits for the same weights."""
    if not layout.dp_overlap:
        return [(whole, 0, layout.vpp)]
    if layout.vpp == 1:
        tail = min(first_row[0], last_bucket)
        return [(tail, 0, 1), (whole - tail, 1, None)]
    later_chunks = layout.vpp - 1
    return [
        (first_row[0], 0, None),
        (max(first_row) - first_row[0], 1, 1),
        (whole - max(first_row), later_chunks * layout.pp, later_chunks),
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
