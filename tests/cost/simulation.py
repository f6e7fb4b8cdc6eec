"""An event simulation of Megatron's two pipeline schedules, independent of placer.cost."""


def schedule(pp, vpp, microbatches, rank, ep_overlap=False):
    """The passes that one rank runs, in order, as (direction, microbatch, chunk)."""
    group = pp if vpp > 1 else 1
    table = [
        (microbatch, chunk)
        for start in range(0, microbatches, group)
        for chunk in range(vpp)
        for microbatch in range(start, start + group)
    ]
    forwards = [("F", microbatch, chunk) for microbatch, chunk in table]
    backwards = [("B", microbatch, vpp - 1 - chunk) for microbatch, chunk in table]
    later = pp - rank - 1
    warmup = min(len(table), 2 * later + (vpp - 1) * pp + ep_overlap if vpp > 1 else later)
    steady = [run for pair in zip(forwards[warmup:], backwards, strict=False) for run in pair]
    return forwards[:warmup] + steady + backwards[len(table) - warmup :]


def simulate_s(pp, microbatches, forward_s, backward_s, ep_overlap=False):
    """When the last pass ends, given each chunk's times in model order."""
    chunks = len(forward_s)
    queues = [
        schedule(pp, chunks // pp, microbatches, rank, ep_overlap)[::-1] for rank in range(pp)
    ]
    ended, clock = {}, [0.0] * pp
    while any(queues):
        for rank, queue in enumerate(queues):
            while queue:
                direction, microbatch, row = queue[-1]
                chunk = row * pp + rank
                if direction == "F":
                    needs = ("F", microbatch, chunk - 1) if chunk else None
                elif chunk == chunks - 1:
                    needs = ("F", microbatch, chunk)
                else:
                    needs = ("B", microbatch, chunk + 1)
                if needs and needs not in ended:
                    break
                took = (forward_s if direction == "F" else backward_s)[chunk]
                clock[rank] = max(clock[rank], ended.get(needs, 0.0)) + took
                ended[direction, microbatch, chunk] = clock[rank]
                queue.pop()
    return max(clock)


def peak_held(pp, microbatches, rank, chunk_bytes, ep_overlap=False):
    """The most bytes that wait for a backward pass on one rank."""
    held = peak = 0
    for direction, _, row in schedule(pp, len(chunk_bytes), microbatches, rank, ep_overlap):
        held += chunk_bytes[row] if direction == "F" else -chunk_bytes[row]
        peak = max(peak, held)
    return peak
