"""How long a training takes and what it costs, and how both change with the size of the cluster."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from tuner.errors import InputError
from tuner.messages import quote

from .cost.estimates import Breakdown, Estimate, Range
from .cost.model import LayoutCostModel
from .job import Job
from .planning import Plan, plan
from .space import Choices

MAX_NODES = 4096
MAX_TOKENS = 1e18
MAX_PRICE = 1e9
SCALING_STEPS = (1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8)
_MULTIPLES = {"": 1, "k": 1e3, "m": 1e6, "b": 1e9, "g": 1e9, "t": 1e12}

ChoicesFor = Callable[[Job], Choices]


def token_count(text: str) -> float:
    """Such as `300B`, `1.4T` or `2e12`."""
    written = re.fullmatch(r"([0-9]*\.?[0-9]+(?:e\+?[0-9]{1,2})?)([kmbgt]?)", _plain(text[:100]))
    if not written:
        raise InputError(f"expected a number of tokens such as 300B, 1.4T or 2e12, not {quote(text, 40)}")
    return float(written[1]) * _MULTIPLES[written[2]]


def _plain(text: str) -> str:
    return re.sub(r"[\s_]|,(?=[0-9]{3}\b)", "", text.lower())


@dataclass(frozen=True)
class Budget:
    tokens: float
    price: float | None = None
    """Of one GPU for an hour, in any currency."""

    def __post_init__(self) -> None:
        if not 1 <= self.tokens <= MAX_TOKENS:
            raise InputError(
                f"the number of tokens must be from 1 to {MAX_TOKENS:g}, not {quote(self.tokens)}"
            )
        if self.price is not None and not 0 < self.price <= MAX_PRICE:
            raise InputError(f"the price must be above 0 and at most {MAX_PRICE:g}, not {quote(self.price)}")

    def bill(self, speed: Range, gpus: int) -> dict[str, Range]:
        """`days`, `gpu_hours` and, with a price, `cost`. Only steps count: no restarts or evaluation."""
        hours = [self.tokens / each / 3600 for each in (speed.value, speed.high, speed.low)]
        rates = {"days": 1 / gpus / 24, "gpu_hours": 1, "cost": self.price}
        return {name: Range(*(each * rate for each in hours)) for name, rate in rates.items() if rate}

    def to_json(self, speed: Range, gpus: int) -> dict[str, Any]:
        row: dict[str, Any] = {}
        for name, each in self.bill(speed, gpus).items():
            row[name], *row[f"{name}_range"] = each
        return row

    def billed(self, ranked: Plan, document: dict[str, Any]) -> dict[str, Any]:
        """The plan's JSON, with a bill for each layout."""
        rows = zip(document["layouts"], ranked.best, strict=True)
        gpus = ranked.job.cluster.gpus
        layouts = [row | self.to_json(found.tokens_per_s_per_gpu, gpus) for row, (found, _) in rows]
        return document | {"layouts": layouts, **vars(self)}


def budget_of(tokens: float | str | None, price: float | None) -> Budget | None:
    if tokens is None and price is not None:
        raise InputError("a price needs the number of tokens to train on")
    if tokens is None:
        return None
    return Budget(token_count(tokens) if isinstance(tokens, str) else tokens, price)


@dataclass(frozen=True)
class Sized:
    """The first layout of the job's plan on a cluster of one size."""

    job: Job
    found: Estimate
    parts: Breakdown

    @property
    def tokens_per_s(self) -> float:
        return self.found.tokens_per_s_per_gpu.value * self.job.cluster.gpus

    def to_json(self, budget: Budget | None = None) -> dict[str, Any]:
        cluster, speed = self.job.cluster, self.found.tokens_per_s_per_gpu
        return {
            "nodes": cluster.nodes,
            "gpus": cluster.gpus,
            "layout": self.found.layout.to_json(),
            "fit_chance": self.found.fit_chance,
            "tokens_per_s": self.tokens_per_s,
            "tokens_per_s_per_gpu": speed.value,
            "mfu": self.parts.mfu,
            **(budget.to_json(speed, cluster.gpus) if budget else {}),
        }


def scaling(job: Job, model: LayoutCostModel, choices_for: ChoicesFor) -> dict[int, Sized | None]:
    """By nodes, from an eighth to eight times the job's, with its global batch. None where nothing fits."""
    own = job.cluster.nodes
    counts = sorted({own} | {min(math.ceil(own * step), MAX_NODES) for step in SCALING_STEPS})
    jobs = (_resized(job, nodes, job.cluster.gpus_per_node) for nodes in counts)
    return {each.cluster.nodes: _first(each, model, choices_for(each)) for each in jobs}


def efficiencies(sizes: dict[int, Sized | None]) -> dict[int, float]:
    """A GPU's speed, as a share of its speed on the size where it is fastest."""
    speeds = {nodes: each.found.tokens_per_s_per_gpu.value for nodes, each in sizes.items() if each}
    return {nodes: speed / max(speeds.values()) for nodes, speed in speeds.items()}


def fewest_gpus(job: Job, model: LayoutCostModel, choices_for: ChoicesFor) -> Sized | None:
    """None if no cluster of up to `MAX_NODES` will do."""
    # No fewer can hold the 16-bit weights.
    least = 2 * job.model.parameters / 2**30 / job.cluster.memory_gib
    for nodes, per_node in _sizes(job.cluster.gpus_per_node):
        if nodes * per_node >= least:
            smaller = _resized(job, nodes, per_node)
            choices = choices_for(smaller)
            # Only the leanest layouts need to be looked at to know whether any fits.
            leanest: dict[str, Any] = {"micro_batch": [1], "vpp": [1], "recompute": ["full"]}
            lean = replace(
                choices, **{name: getattr(choices, name) or each for name, each in leanest.items()}
            )
            if plan(smaller, model, lean, 0).fitting:
                return _first(smaller, model, choices)
    return None


def sizing_json(
    job: Job,
    model: LayoutCostModel,
    choices_for: ChoicesFor,
    budget: Budget | None,
    fewest: bool,
    scaled: bool,
) -> dict[str, Any]:
    document: dict[str, Any] = {}
    if fewest:
        least = fewest_gpus(job, model, choices_for)
        document["fewest_gpus"] = least and least.to_json(budget)
    if scaled:
        sizes = scaling(job, model, choices_for)
        shares = efficiencies(sizes)
        document["scaling"] = [
            each.to_json(budget) | {"efficiency": shares[nodes]} if each else {"nodes": nodes, "layout": None}
            for nodes, each in sizes.items()
        ]
    return document


def _sizes(per_node: int) -> Iterator[tuple[int, int]]:
    """Part of a node, then each number of nodes up to 64, then eight steps to each doubling."""
    yield from ((1, gpus) for gpus in range(1, min(per_node, 17)))
    nodes = 1
    while nodes <= MAX_NODES:
        yield nodes, per_node
        nodes += 1 if nodes < 64 else 2 ** (nodes.bit_length() - 4)


def _resized(job: Job, nodes: int, per_node: int) -> Job:
    return replace(job, cluster=replace(job.cluster, nodes=nodes, gpus_per_node=per_node))


def _first(job: Job, model: LayoutCostModel, choices: Choices) -> Sized | None:
    best = plan(job, model, choices, 1).best
    return Sized(job, *best[0]) if best else None
