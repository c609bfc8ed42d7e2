"""Every legal layout of a job, and a reason for each one that is not."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tuner.errors import InputError
from tuner.messages import quote, suggest

from .job import LAYOUT_COLUMNS, MAX_BATCH, RECOMPUTE, Job, Layout, chunk_layers
from .profiles import Profile
from .shapes import check_count

MAX_CONSIDERED = 500_000
LEAST_CONTEXT_TOKENS = 2048
LEAST_EXPERT_UNITS = 2048
MOST_CHUNKS = 8
MOST_IDLE = 0.05
"""Interleaved chunks of uneven size are considered while they leave at most this share of a step idle."""
DEGREES = ("dp", "tp", "pp", "cp", "vpp", "micro_batch", "shard", "ep", "etp")
DIMENSIONS = (*DEGREES, "zero_stage", "recompute", "sequence_parallel")


@dataclass(frozen=True)
class Choices:
    """The values to consider for each dimension. None leaves it to the planner."""

    dp: Sequence[int] | None = None
    tp: Sequence[int] | None = None
    pp: Sequence[int] | None = None
    cp: Sequence[int] | None = None
    vpp: Sequence[int] | None = None
    micro_batch: Sequence[int] | None = None
    zero_stage: Sequence[int] | None = None
    shard: Sequence[int] | None = None
    sequence_parallel: Sequence[bool] | None = None
    recompute: Sequence[str] | None = None
    extras: Callable[[Layout], Sequence[Mapping[str, Any]]] | None = None
    """The settings of further dimensions that go with a layout."""
    veto: Callable[[Layout], str | None] | None = None
    """A reason to drop a layout that is otherwise legal."""
    ep: Sequence[int] | None = None
    etp: Sequence[int] | None = None
    uneven_stages: bool = True
    """Off, pp x vpp must divide the layers, at least with the embedding and the loss as two more."""

    def __post_init__(self) -> None:
        for name in DEGREES:
            for value in getattr(self, name) or ():
                check_count(name, value, MAX_BATCH)
        for stage in self.zero_stage or ():
            if stage not in (0, 1, 2, 3):
                raise InputError(f"the ZeRO stage must be 0, 1, 2 or 3, not {quote(stage)}")
        for kind in self.recompute or ():
            if kind not in RECOMPUTE:
                raise InputError(f"unknown kind of recompute {quote(kind)}{suggest(kind, RECOMPUTE)}")


class Dropped(NamedTuple):
    choices: dict[str, Any]
    """It stands for every layout that has these values."""
    reason: str


@dataclass
class LayoutSpace:
    layouts: list[Layout] = field(default_factory=list)
    dropped: list[Dropped] = field(default_factory=list)


def divisors(number: int) -> list[int]:
    small = [each for each in range(1, math.isqrt(number) + 1) if number % each == 0]
    return sorted({*small, *(number // each for each in small)})


def layout_space(job: Job, profile: Profile, choices: Choices | None = None) -> LayoutSpace:
    return _Builder(job, profile, choices or Choices()).build()


def _on_request(dimension: str) -> str:
    return f"this {dimension} is considered only on request"


class _Builder:
    """Dimensions are settled one after another, so that one reason covers all that lies below it."""

    def __init__(self, job: Job, profile: Profile, choices: Choices) -> None:
        self.job, self.profile, self.choices = job, profile, choices
        self.space = LayoutSpace()
        self.considered = 0

    def build(self) -> LayoutSpace:
        options = divisors(self.job.cluster.gpus)
        kinds = list(self.each({}, "recompute", RECOMPUTE, self.recompute_fault))
        for tp in self.each({}, "tp", options, self.tp_fault):
            splits = list(self.each({"tp": tp}, "sequence_parallel", (True, False), self.sequence_fault))
            # Asking for sequence parallelism does not rule out the layouts that have no use for it.
            splits = splits if tp > 1 else [False]
            for cp in self.each({"tp": tp}, "cp", options, self.cp_fault):
                for pp in self.each({"tp": tp, "cp": cp}, "pp", options, self.pp_fault):
                    self.add_all({"tp": tp, "cp": cp, "pp": pp}, splits, kinds)
        return self.space

    def add_all(self, degrees: dict[str, int], splits: list[bool], kinds: list[str]) -> None:
        tp, cp, pp = degrees.values()
        dp = self.job.cluster.gpus // (tp * cp * pp)
        local = self.job.global_batch // dp
        shardings = list(self.shardings(degrees, dp * cp))
        experts = list(self.expert_degrees(degrees))
        # Dimensions that do not depend on the micro batch are combined once.
        rest = [
            (stage, shard, split, kind, (), ep, etp)
            for (stage, shard), (ep, etp) in itertools.product(shardings, experts)
            if self.shards_experts(degrees | {"zero_stage": stage, "shard": shard, "ep": ep, "etp": etp})
            for split, kind in itertools.product(splits, kinds)
        ]
        chunkings = range(1, MOST_CHUNKS + 1) if pp > 1 else (1,)
        for vpp in self.each(degrees, "vpp", chunkings, self.vpp_fault):
            for size in self.each(degrees | {"vpp": vpp}, "micro_batch", divisors(local), self.batch_fault):
                self.count(len(rest))
                first = (dp, tp, pp, cp, vpp, size, local // size)
                for others in rest:
                    self.add(tuple.__new__(Layout, first + others))

    def add(self, layout: Layout) -> None:
        if self.choices.veto and (reason := self.choices.veto(layout)):
            self.space.dropped.append(
                Dropped({name: getattr(layout, name) for name in LAYOUT_COLUMNS}, reason)
            )
        elif self.choices.extras:
            for settings in self.choices.extras(layout):
                self.count()
                self.space.layouts.append(layout._replace(extras=tuple(sorted(settings.items()))))
        else:
            self.space.layouts.append(layout)

    def count(self, more: int = 1) -> None:
        self.considered += more
        if self.considered > MAX_CONSIDERED:
            raise InputError(
                f"there are more than {MAX_CONSIDERED:,} layouts to consider; fix some dimensions"
            )

    def each(
        self, settled: dict[str, int], name: str, usual: Sequence[Any], fault: Callable[..., str | None]
    ) -> Iterator[Any]:
        chosen = getattr(self.choices, name)
        for value in usual if chosen is None else dict.fromkeys(chosen):
            self.count()
            if name in self.profile.unsupported and value > 1:
                reason: str | None = f"the {self.profile.name} profile has no {name} above 1"
            else:
                reason = fault(**settled, **{name: value})
            if reason:
                self.space.dropped.append(Dropped(settled | {name: value}, reason))
            else:
                yield value

    def shardings(self, degrees: dict[str, int], ranks: int) -> Iterator[tuple[int, int]]:
        # Besides sharding over every rank there is hybrid sharding, which stays inside a node or a rack.
        in_node = math.gcd(ranks, max(self.job.cluster.domain_gpus // degrees["tp"], 1))
        for stage in self.each(degrees, "zero_stage", range(4), self.stage_fault):
            usual = sorted({ranks, in_node} - {1}) if stage > 1 else [ranks]
            if stage == 0 or ranks == 1:
                yield 0, 1
            else:
                for shard in self.each(degrees | {"zero_stage": stage}, "shard", usual, self.shard_fault):
                    yield stage, shard

    def expert_degrees(self, degrees: dict[str, int]) -> Iterator[tuple[int, int]]:
        experts = self.job.model.experts
        for etp in self.each(degrees, "etp", sorted({1, degrees["tp"]}) if experts else [1], self.etp_fault):
            ranks = self.job.cluster.gpus // (degrees["pp"] * etp)
            usual = divisors(math.gcd(experts or 1, ranks))
            yield from ((ep, etp) for ep in self.each(degrees | {"etp": etp}, "ep", usual, self.ep_fault))

    def shards_experts(self, settled: dict[str, int]) -> bool:
        if settled["zero_stage"] and settled["shard"] * settled["tp"] % (settled["ep"] * settled["etp"]):
            reason = "the ranks that share one sharded copy do not hold every expert: ep x etp is too large"
            self.space.dropped.append(Dropped(settled, reason))
            return False
        return True

    def etp_fault(self, tp: int, cp: int, pp: int, etp: int) -> str | None:
        model = self.job.model
        if etp > 1 and not model.experts:
            return "the model has no experts"
        if self.job.cluster.gpus // pp % etp:
            return "etp does not divide the GPUs of a pipeline stage"
        if model.expert_ffn % etp:
            return f"etp does not divide an expert's {model.expert_ffn} units"
        if etp > 1 and self.choices.etp is None and model.expert_ffn < etp * LEAST_EXPERT_UNITS:
            return f"a GPU would get under {LEAST_EXPERT_UNITS} units of an expert; {_on_request('etp')}"
        return None

    def ep_fault(self, tp: int, cp: int, pp: int, etp: int, ep: int) -> str | None:
        model = self.job.model
        if ep > 1 and not model.experts:
            return "the model has no experts"
        if model.experts % ep:
            return f"ep does not divide the {model.experts} experts"
        if self.job.cluster.gpus // pp % (ep * etp):
            return "ep x etp does not divide the GPUs of a pipeline stage"
        return None

    def recompute_fault(self, recompute: str) -> str | None:
        if self.choices.recompute is None:
            if recompute == "selective" and self.job.flash_attention:
                return "flash attention keeps no scores, so selective recompute saves nothing"
            if recompute == "attention":
                return f"few frameworks can recompute the attention block alone; {_on_request('recompute')}"
        return None

    def tp_fault(self, tp: int) -> str | None:
        model, cluster = self.job.model, self.job.cluster
        for what, size in (
            ("GPUs", cluster.gpus),
            ("attention heads", model.heads),
            ("key-value heads", model.kv_heads),
            ("hidden units", model.hidden),
            ("MLP units", model.ffn * (model.expert_layers < model.layers)),
            ("units of the shared experts", model.shared_expert_ffn),
        ):
            if size % tp:
                return f"tp does not divide the {size} {what}"
        if self.choices.tp is None and tp > 2 * cluster.gpus_per_node:
            return f"tensor parallelism would span more than two nodes; {_on_request('tp')}"
        return None

    def sequence_fault(self, tp: int, sequence_parallel: bool) -> str | None:
        possible = tp > 1 and self.job.seq % tp == 0
        wanted = self.choices.sequence_parallel
        if sequence_parallel and not possible:
            return "sequence parallelism needs a tp above 1 that divides the sequence length"
        if not sequence_parallel and tp > 1 and self.job.model.experts:
            return "with experts, tensor parallelism needs sequence parallelism"
        if not sequence_parallel and possible and wanted is None:
            return (
                "sequence parallelism saves memory for nearly the same traffic, so it is off only on request"
            )
        return None

    def cp_fault(self, tp: int, cp: int) -> str | None:
        if self.job.cluster.gpus % (tp * cp):
            return "tp x cp does not divide the number of GPUs"
        if cp > 1 and not self.job.flash_attention:
            return "context parallelism needs flash attention"
        if cp > 1 and self.job.seq % (2 * cp * tp):
            return "2 x cp x tp does not divide the sequence length"
        if cp > 1 and self.choices.cp is None and self.job.seq < cp * LEAST_CONTEXT_TOKENS:
            return f"a GPU would get under {LEAST_CONTEXT_TOKENS} tokens of a sequence; {_on_request('cp')}"
        return None

    def pp_fault(self, tp: int, cp: int, pp: int) -> str | None:
        dp, left = divmod(self.job.cluster.gpus, tp * cp * pp)
        if left:
            return "tp x cp x pp does not divide the number of GPUs"
        if pp > self.job.model.layers:
            return "there are more pipeline stages than layers"
        if self.choices.dp is not None and dp not in self.choices.dp:
            return "the GPUs that are left make a dp that was not asked for"
        if self.job.global_batch % dp:
            return "dp does not divide the global batch"
        return None

    def vpp_fault(self, tp: int, cp: int, pp: int, vpp: int) -> str | None:
        model, chunks = self.job.model, pp * vpp
        if vpp > 1 and pp == 1:
            return "interleaving needs a pipeline"
        if model.layers % chunks == 0 or self.profile.balanced_stages:
            return None
        slots = model.layers + 2 + model.mtp_layers
        if slots % chunks and not self.choices.uneven_stages:
            return "pp x vpp does not divide the layers, even with the embedding and the loss as two more"
        if chunks > slots or 0 in chunk_layers(model.layers, chunks, model.mtp_layers)[1:-1]:
            return "there are more chunks than layers"
        if vpp > 1 and self.choices.vpp is None and -slots % chunks > MOST_IDLE * slots:
            return f"the interleaved chunks would be far from even; {_on_request('vpp')}"
        return None

    def batch_fault(self, tp: int, cp: int, pp: int, vpp: int, micro_batch: int) -> str | None:
        steps, left = divmod(self.job.global_batch * tp * cp * pp // self.job.cluster.gpus, micro_batch)
        if left:
            return "the micro batch does not divide a replica's share of the global batch"
        if steps < pp:
            return "there are fewer micro batches than pipeline stages"
        if vpp > 1 and steps % pp:
            return "interleaving needs a number of micro batches that is a multiple of pp"
        return None

    def stage_fault(self, tp: int, cp: int, pp: int, zero_stage: int) -> str | None:
        if zero_stage not in self.profile.zero_stages:
            return f"the {self.profile.name} profile has no ZeRO stage {zero_stage}"
        if self.job.cluster.gpus == tp * pp:
            if zero_stage != min(set(self.choices.zero_stage or (0,)) & set(self.profile.zero_stages)):
                return "with one replica there is nothing to shard, so this repeats stage 0"
        elif pp > 1 and zero_stage > 1:
            return "a pipeline accumulates whole gradients, which ZeRO stages 2 and 3 do not keep"
        return None

    def shard_fault(self, tp: int, cp: int, pp: int, zero_stage: int, shard: int) -> str | None:
        if shard == 1:
            return "sharding over one rank repeats stage 0"
        if self.job.cluster.gpus // (tp * pp) % shard:
            return "the sharding degree does not divide dp x cp"
        return None
