"""What a rule on layouts is, and the rules that hold for any model under any trainer."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from placer.spec.job import Job
from placer.spec.layout import Layout
from placer.spec.profile import Profile

Check = Callable[[Job, Layout, Profile], str | None]

# From Transformer Engine's check_*_support.
_LEAST_CAPABILITY = {"fp16": 70, "bf16": 80, "fp8": 89, "mxfp8": 100, "nvfp4": 100}
# A GEMM's rows must fill 16 bytes, and an MXFP8 scale covers 32 values.
_GEMM_MULTIPLE = {"fp16": 1, "bf16": 1, "fp8": 16, "mxfp8": 32, "nvfp4": 32}


class Rule(NamedTuple):
    """One condition that a layout must meet."""

    name: str
    reads: frozenset[str]
    """The layout keys that it looks at: it can be applied as soon as these are decided."""
    broken: Check
    """None if the rule holds, or else the offending numbers and the fix."""


class Rules(list[Rule]):
    """A list that a decorator fills."""

    def reading(self, *keys: str) -> Callable[[Check], Check]:
        """Add the function as a rule on these layout keys. Its name is the rule's."""

        def add(check: Check) -> Check:
            self.append(Rule(check.__name__.replace("_", "-"), frozenset(keys), check))
            return check

        return add


@functools.lru_cache(maxsize=256)
def divisors(number: int) -> list[int]:
    low = [n for n in range(1, math.isqrt(number) + 1) if number % n == 0]
    return sorted({*low, *(number // n for n in low)})


def some_divisors(number: int) -> str:
    """The smaller divisors, for a message that offers a fix."""
    found = [str(n) for n in divisors(number) if n <= 1024]
    return ", ".join(found[:10]) + (", ..." if len(found) > 10 else "")


def misaligned(job: Job, name: str, size: int, ways: int) -> str | None:
    precision = job.training.precision
    multiple = _GEMM_MULTIPLE[precision]
    if size % (ways * multiple) == 0:
        return None
    return (
        f"{precision} GEMMs need sides in multiples of {multiple}, and {name} {size} "
        f"leaves {size / ways:g} on a GPU"
    )


RULES = Rules()


@RULES.reading()
def gpu_has_precision(job: Job, layout: Layout, profile: Profile) -> str | None:
    precision, gpu = job.training.precision, profile.gpu
    least = _LEAST_CAPABILITY[precision]
    if gpu.compute_capability < least:
        return (
            f"precision {precision} needs compute capability {least / 10}, and {gpu.name} has "
            f"{gpu.compute_capability / 10}; choose a wider precision"
        )
    kind = "fp4" if precision == "nvfp4" else "fp8"
    if job.training.quantized and getattr(gpu.peak_tflops, kind) is None:
        return (
            f"precision {precision} needs a peak_tflops.{kind}, and {gpu.name} has none; "
            "add it to the profile, or choose a wider precision"
        )
    return None


@RULES.reading("tp", "cp", "micro_batch", "sequence_parallel")
def quantized_tokens_align(job: Job, layout: Layout, profile: Profile) -> str | None:
    if not job.training.quantized:
        return None
    ways = layout.cp * (layout.tp if layout.sequence_parallel else 1)
    tokens = job.training.seq_len * layout.micro_batch
    problem = misaligned(job, "a microbatch's token count", tokens, ways)
    return problem and f"{problem}; change tp, cp or micro_batch, or use bf16"


@RULES.reading("tp", "cp", "sequence_parallel")
def tp_divides_sequence(job: Job, layout: Layout, profile: Profile) -> str | None:
    seq_len = job.training.seq_len
    if not layout.sequence_parallel or seq_len % (layout.tp * layout.cp) == 0:
        return None
    return (
        f"sequence_parallel needs tp {layout.tp} x cp {layout.cp} to divide seq_len {seq_len}; "
        "change one of them"
    )


@RULES.reading("cp")
def cp_divides_sequence(job: Job, layout: Layout, profile: Profile) -> str | None:
    cp, seq_len = layout.cp, job.training.seq_len
    if cp == 1 or seq_len % (2 * cp) == 0:
        return None
    return (
        f"cp {cp} cuts a sequence into {2 * cp} pieces, which does not divide seq_len {seq_len}; "
        "change one of them"
    )


@RULES.reading("dp", "micro_batch")
def batch_divides(job: Job, layout: Layout, profile: Profile) -> str | None:
    batch, at_once = job.training.global_batch, layout.dp * layout.micro_batch
    if batch % at_once == 0:
        return None
    return (
        f"dp {layout.dp} x micro_batch {layout.micro_batch} = {at_once} does not divide "
        f"global_batch {batch}; change those, or use a batch of {(batch // at_once + 1) * at_once}"
    )


@RULES.reading("pp", "vpp")
def vpp_needs_pp(job: Job, layout: Layout, profile: Profile) -> str | None:
    if layout.vpp == 1 or layout.pp > 1:
        return None
    return f"vpp {layout.vpp} interleaves a pipeline, but pp is 1; raise pp, or use vpp 1"


@RULES.reading("pp", "vpp")
def chunks_within_depth(job: Job, layout: Layout, profile: Profile) -> str | None:
    model, chunks = job.model, layout.pp * layout.vpp
    if chunks <= model.layers + model.mtp_layers + 2:
        return None
    return (
        f"pp {layout.pp} x vpp {layout.vpp} = {chunks} chunks are more than {model.layers} layers, "
        "the embedding and the loss can fill; lower pp or vpp"
    )


@RULES.reading("pp", "vpp", "stage_layers")
def stages_match_chunks(job: Job, layout: Layout, profile: Profile) -> str | None:
    listed, chunks = len(layout.stage_layers), layout.pp * layout.vpp
    if listed == chunks:
        return None
    return (
        f"stage_layers lists {listed} chunks, but pp {layout.pp} x vpp {layout.vpp} = {chunks}; "
        "list one count for each"
    )


@RULES.reading("stage_layers")
def stages_sum_to_depth(job: Job, layout: Layout, profile: Profile) -> str | None:
    held, layers = sum(layout.stage_layers), job.model.layers
    if held == layers:
        return None
    return f"stage_layers sums to {held}; make it sum to the model's {layers} layers"


@RULES.reading("recompute", "recompute_modules")
def modules_go_with_selective(job: Job, layout: Layout, profile: Profile) -> str | None:
    modules = layout.recompute_modules
    if (layout.recompute == "selective") == bool(modules):
        return None
    if not modules:
        return "recompute selective names no module; set recompute_modules, such as core_attn"
    return (
        f"recompute_modules ({', '.join(modules)}) needs recompute selective, not "
        f"{layout.recompute}; change one of them"
    )


@RULES.reading("recompute", "recompute_layers")
def layers_go_with_full(job: Job, layout: Layout, profile: Profile) -> str | None:
    if layout.recompute_layers is None or layout.recompute == "full":
        return None
    return (
        f"recompute_layers {layout.recompute_layers} needs recompute full, not "
        f"{layout.recompute}; change one of them"
    )
