"""The layouts that the search considers, one decision at a time, filtered by the rules."""

import functools
import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from placer.cost.blocks.experts import EXPERT_KEYS, FUSED_DISPATCHERS
from placer.cost.grid_bounds import Grids
from placer.cost.model import CostModel
from placer.fabric.job_traffic import segment_nodes
from placer.search.layout.legality import DECISIONS, Legality
from placer.search.placement.pools import Pool
from placer.spec.layout import DEFAULT_MODULES, Layout, Recompute, RecomputeModule
from placer.spec.pins import Pins
from placer.spec.ranks import Ints
from placer.spec.rules import divisors


class Sizes(NamedTuple):
    """The GPU counts that a job may have: multiples of `step`, from `least` to `most`."""

    least: int
    most: int
    step: int

    @classmethod
    def exactly(cls, gpus: int) -> "Sizes":
        return cls(gpus, gpus, 1)


Modules = tuple[RecomputeModule, ...]


class Recomputing(NamedTuple):
    kind: Recompute
    modules: Modules = ()

    def applied(self, layout: Layout) -> Layout:
        return layout.model_copy(update={"recompute": self.kind, "recompute_modules": self.modules})


class Space:
    """Each method takes a layout with the earlier decisions made, and makes the next."""

    def __init__(
        self, cost: CostModel, sizes: Sizes, pools: Sequence[Pool] = (), pins: Pins | None = None
    ) -> None:
        """With `pools`, a layout must also fit the racks of one of them.
        `pins` stand in for the job's."""
        job = cost.job.model_copy(update={"layout": pins}) if pins else cost.job
        self.job, self.profile, self.sizes, self.pins = job, cost.profile, sizes, job.layout
        self._stack, self._values = cost.stack, cost.conventions.values
        self.legality = Legality(job, cost.profile, cost.conventions.rules)
        self.most_chunks = job.model.layers + job.model.mtp_layers + 2
        self.splits_found = self.grids_found = False
        """How far the search came, for when it finds nothing."""
        self._pools, self._blank = pools, Layout(stage_layers=[])
        self._recomputes = self._recompute_choices()
        read = {key for rule in self.legality.rules("recompute") for key in rule.reads}
        self._recompute_key = operator.attrgetter(*read)
        self._legal_recomputes: dict[object, list[Recomputing]] = {}

    def left_out(self) -> Iterator[str]:
        """What is not in the space and could be quicker, in the words of a report."""
        pins, offered = self.pins, self._stack.choices
        if pinned := [key for key, values in pins if values is not None]:
            yield f"other values of the pinned {', '.join(pinned)}"

        def leaves_nvlink(key: str) -> bool:
            sizes = [] if getattr(pins, key) else offered(key)
            return any(n <= self.sizes.most and not self._within_nvlink(n) for n in sizes)

        if leaves_nvlink("tp") or leaves_nvlink("etp"):
            yield "TP beyond NVLink"
        if self.profile.nvlink.domain_nodes > 1 and not pins.etp and leaves_nvlink("ep"):
            yield "EP across racks"
        lacked = [name for name in FUSED_DISPATCHERS if name not in self._values["dispatcher"]]
        if lacked and self._stack.has_experts and not pins.dispatcher:
            yield f"{' and '.join(lacked)}, which the cluster's `libraries` lacks"

    def splits(self) -> Iterator[Layout]:
        """Tensor and context parallelism, and the micro-batch."""
        if not (self.legality.allows_alone(self._blank) and self.expert_choices and self._pps):
            return
        training = self.job.training
        tps = self._choices("tp", filter(self._within_nvlink, self._stack.choices("tp")))
        cps = self._choices("cp", (n for n in divisors(training.seq_len) if n <= self.sizes.most))
        batches = self._choices("micro_batch", divisors(training.global_batch))
        for split in self._each(self._blank, "split", tp=tps, cp=cps, micro_batch=batches):
            self.splits_found = True
            yield split

    def grids(self, layout: Layout) -> Grids:
        """Every (pp, dp) that gives an allowed GPU count. `allows_grid` is still to be asked."""
        dps = self._choices(
            "dp", divisors(self.job.training.global_batch // layout.micro_batch) or [1]
        )
        if self.pins.dp or self.pins.micro_batch:
            batched = (layout.model_copy(update={"dp": dp}) for dp in dps)
            dps = [b.dp for b in batched if self.legality.allows_alone(b, "dp", "micro_batch")]
        least, most, step = self.sizes
        pp, dp = _pairs(self._pps, tuple(dps))
        gpus = pp * dp * (layout.tp * layout.cp)
        allowed = (gpus >= least) & (gpus <= most) & (gpus % step == 0)
        self.grids_found = self.grids_found or bool(allowed.any())
        return Grids(pp[allowed], dp[allowed])

    def allows_grid(self, layout: Layout) -> bool:
        if not self.legality.allows(layout, "grid"):
            return False
        run = segment_nodes(layout, self._pools[0].network) if self._pools else 1
        nodes = layout.gpus // self.profile.gpus_per_node
        if run == 1 or any(pool.holds(nodes, run) for pool in self._pools):
            return True
        self.legality.refuse_grid(
            "racks-hold-segments",
            f"the racks do not hold {nodes} nodes in runs of {run}, as its TP and EP groups need; "
            "lower tp or ep, or use fewer nodes",
        )
        return False

    def allows_flat(self, layout: Layout) -> bool:
        """Whether its experts' keys leave 1F1B open at its depth of pipeline."""
        return self.legality.allows_alone(layout, *EXPERT_KEYS, "pp", "vpp")

    @functools.cached_property
    def expert_recomputes(self) -> list[frozenset[str]]:
        """For each choice of experts, the modules that it may recompute, and "full" if it may."""
        keys = (*EXPERT_KEYS, *DECISIONS["recompute"])
        rules = [
            r
            for r in self.legality.rules("recompute")
            if r.reads <= {*keys} and r.reads - {*EXPERT_KEYS}
        ]
        key_of = operator.attrgetter("recompute", *{key for rule in rules for key in rule.reads})
        alike = {key_of(each): each for each in self.expert_choices}
        allowed = {
            key: frozenset(
                name
                for each in self._recomputes
                if not any(r.broken(self.job, each.applied(choice), self.profile) for r in rules)
                for name in (each.kind, *each.modules)
            )
            for key, choice in alike.items()
        }
        return [allowed[key_of(each)] for each in self.expert_choices]

    def attentions(self, layout: Layout) -> Iterator[Layout]:
        split, cp_comms = layout.tp > 1, self._values["cp_comm"]
        return self._each(
            layout,
            "attention",
            sequence_parallel=self._choices("sequence_parallel", _on_or_off(split)),
            cp_comm=self._choices("cp_comm", cp_comms if layout.cp > 1 else cp_comms[:1]),
            tp_overlap=self._choices("tp_overlap", _on_or_off(split)),
        )

    @functools.cached_property
    def expert_choices(self) -> list[Layout]:
        """Blank layouts but for `EXPERT_KEYS`. A dense model has one. Where no token leaves its
        GPU, all dispatchers are alike."""
        offered, racks = self._stack.choices, self.profile.nvlink.domain_nodes > 1
        dispatchers = self._choices("dispatcher", self._values["dispatcher"])
        choices = self._every(
            self._blank,
            ep=self._choices("ep", offered("ep")),
            etp=self._choices("etp", filter(self._within_nvlink, offered("etp"))),
            dispatcher=dispatchers,
            ep_overlap=self._choices("ep_overlap", offered("ep_overlap")),
        )
        anywhere = not racks or self.pins.ep or self.pins.etp
        return [
            each
            for each in choices
            if self.legality.allows_alone(each, *EXPERT_KEYS)
            and (
                each.etp * each.ep > 1 or each.dispatcher == dispatchers[0] or self.pins.dispatcher
            )
            and (anywhere or self._within_nvlink(each.etp * each.ep))
        ]

    def shardings(self, layout: Layout) -> Iterator[Layout]:
        """With no replicas there is nothing to shard."""
        shardings = self._values["sharding"][: None if self._has_replicas(layout) else 1]
        choices = self._choices("sharding", shardings)
        return self._each(layout, "sharding", sharding=choices, rank_order=self._orders(layout))

    def ordered(self, layout: Layout, vpp: int) -> list[Layout]:
        """The layout in each rank order that its degrees allow, as its flows need it."""
        every = self._every(layout, rank_order=self._orders(layout), vpp=[vpp])
        keys = ("rank_order", "tp", "cp", "pp", "dp", "ep", "etp")
        rules = [rule for rule in self.legality.rules("sharding") if rule.reads.issubset(keys)]
        return [x for x in every if not any(r.broken(self.job, x, self.profile) for r in rules)]

    def _orders(self, layout: Layout) -> list[str]:
        """Where a stage's TP and CP ranks fill whole nodes, the second is the first on permuted
        nodes."""
        alike = (
            1 in (layout.pp, layout.dp) or layout.tp * layout.cp % self.profile.gpus_per_node == 0
        )
        return self._choices("rank_order", self._values["rank_order"][: 1 if alike else None])

    def recomputes(self, layout: Layout) -> list[Recomputing]:
        key = self._recompute_key(layout)
        if key not in self._legal_recomputes:
            self._legal_recomputes[key] = [
                each
                for each in self._recomputes
                if self.legality.allows(each.applied(layout), "recompute")
            ]
        return self._legal_recomputes[key]

    def vpps(self, layout: Layout) -> list[int]:
        vpps: Sequence[int] = [1]
        if self.pins.stage_layers:
            vpps = [max(1, len(self.pins.stage_layers) // layout.pp)]
        elif layout.pp > 1 and layout.microbatches(self.job.training.global_batch) % layout.pp == 0:
            vpps = range(1, max(1, self.most_chunks // layout.pp) + 1)
        return [vpp for vpp in self._choices("vpp", vpps) if vpp <= self.most_chunks]

    def schedules(self, layout: Layout, vpp: int) -> Iterator[Layout]:
        """Overlapped sends never cost more than blocking ones, nor take more memory."""
        overlaps = self._choices("pp_overlap", [vpp > 1])
        return self._each(layout, "schedule", vpp=[vpp], pp_overlap=overlaps)

    def dp_overlaps(self, layout: Layout) -> Iterator[Layout]:
        """Overlap sends more and smaller messages, so it can lose."""
        overlaps = [True, False] if self._has_replicas(layout) else [True]
        return self._each(layout, "dp_overlap", dp_overlap=self._choices("dp_overlap", overlaps))

    def recompute_counts(self, layout: Layout) -> list[range]:
        """How many of a chunk's layers may be recomputed, ascending. The counts that cover an even
        split's chunks are one range, as they differ only on uneven splits."""
        layers = self.job.model.layers
        if layout.recompute != "full":
            return [range(1)]
        if self.pins.recompute_layers:
            return [range(count, count + 1) for count in sorted(set(self.pins.recompute_layers))]
        # A pin of `full` alone means what it means to Megatron's users: every layer.
        if self.pins.recompute == ("full",):
            return [range(layers, layers + 1)]
        covers = max(self.pins.stage_layers or [-(-layers // (layout.pp * layout.vpp))])
        return [*(range(count, count + 1) for count in range(1, covers)), range(covers, layers + 1)]

    def staged(self, layout: Layout, split: Sequence[int], count: int) -> Layout | None:
        """The whole layout, if it is legal. A count that covers every chunk is written as None."""
        covers = count >= max(split) and not self.pins.recompute_layers
        keys = {"stage_layers": list(split), "recompute_layers": None if covers else count or None}
        whole = layout.model_copy(update=keys)
        return whole if self.legality.allows(whole, "stages") else None

    def _recompute_choices(self) -> list[Recomputing]:
        """A pin of modules, or of a count of layers, implies its kind."""
        pins = self.pins
        implied: list[Recompute] = ["selective"] if pins.recompute_modules else []
        if pins.recompute_layers:
            implied.append("full")
        kinds = dict.fromkeys(pins.recompute or implied or ("none", "selective", "full"))
        if pins.recompute_modules is not None:
            return [Recomputing(kind, pins.recompute_modules) for kind in kinds]
        sets = self._stack.module_sets(self.job.training)
        if "none" not in kinds and DEFAULT_MODULES not in sets:
            # They may free nothing, but are the least that a pin of `selective` can mean.
            sets.insert(0, DEFAULT_MODULES)
        return [
            Recomputing(kind, modules)
            for kind in kinds
            for modules in (sets if kind == "selective" else [()])
        ]

    def _has_replicas(self, layout: Layout) -> bool:
        return layout.dp * layout.cp > 1 or (self._stack.has_experts and layout.edp > 1)

    def _choices(self, key: str, open_choices: Iterable[Any]) -> list[Any]:
        return list(dict.fromkeys(getattr(self.pins, key) or open_choices))

    def _each(self, layout: Layout, decision: str, **choices: Sequence[Any]) -> Iterator[Layout]:
        return (e for e in self._every(layout, **choices) if self.legality.allows(e, decision))

    def _every(self, layout: Layout, **choices: Sequence[Any]) -> Iterator[Layout]:
        for values in itertools.product(*choices.values()):
            yield layout.model_copy(update=dict(zip(choices, values, strict=True)))

    @functools.cached_property
    def _pps(self) -> tuple[int, ...]:
        stages = self.pins.stage_layers
        pps = self._choices(
            "pp", divisors(len(stages)) if stages else range(1, self.most_chunks + 1)
        )
        # Even one chunk a rank may be too many, which no rule can tell while vpp is open.
        return tuple(
            each.pp
            for each in self._every(self._blank, pp=pps)
            if self.legality.allows_alone(
                each, *(["pp"] if each.pp <= self.most_chunks else ["pp", "vpp"])
            )
        )

    def _within_nvlink(self, ranks: int) -> bool:
        """Whether runs of this many consecutive ranks can each sit in one NVLink domain."""
        node_gpus = self.profile.gpus_per_node
        if self.sizes.most <= node_gpus:
            return ranks <= self.sizes.most
        return math.lcm(ranks, node_gpus) <= self.profile.domain_gpus


def _on_or_off(possible: bool) -> list[bool]:
    return [True, False] if possible else [False]


@functools.lru_cache(maxsize=256)
def _pairs(firsts: tuple[int, ...], seconds: tuple[int, ...]) -> tuple[Ints, Ints]:
    first, second = np.array(firsts, dtype=np.int64), np.array(seconds, dtype=np.int64)
    return np.repeat(first, len(second)), np.tile(second, len(first))
