"""What one trial's facts and counters say. A rule states its fact, and is silent where it has none."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from tuner.space import Value

from . import facts
from .facts import Figures
from .occupancy import WARP

_BEHIND = 1.05
"""A trial must cost this many times as much as another before a difference is offered as the cause."""


@dataclass(frozen=True)
class Finding:
    kind: str
    text: str
    parameter: str = ""
    values: tuple[Value, ...] = ()
    """Of an `edge`: what to add to the parameter's list."""


@dataclass(frozen=True)
class Subject:
    name: str
    """Such as `the winner`, or `trial 7`."""
    cost: float | None
    figures: Figures
    counters: Figures = field(default_factory=dict)
    grid: Sequence[int] = ()
    block: Sequence[int] = ()
    multiprocessors: int = 0
    least_bytes: float = 0
    """What it has to move."""
    seconds: float | None = None
    """Of one launch, as it was timed."""

    def fact(self, name: str) -> float | None:
        return facts.number(self.figures, name)

    def counter(self, name: str) -> float | None:
        return facts.number(self.counters, name)

    def trails(self, other: "Subject") -> bool:
        return bool(self.cost and other.cost and self.cost > _BEHIND * other.cost)


NOBODY = Subject("", None, {})
Rule = Callable[[Subject, Subject], Iterator[Finding]]


def explain(trial: Subject, other: Subject = NOBODY) -> list[Finding]:
    """`other` is what it is held against: the winner, or for the winner, the baseline."""
    return [finding for rule in _RULES for finding in rule(trial, other)]


def _against(other: Subject, value: float | None, form: str = "{:,.0f}") -> str:
    return "" if value is None else f", against {form.format(value) if value else 'none'} in {other.name}"


def _spills(trial: Subject, other: Subject) -> Iterator[Finding]:
    amount, unit = facts.spills(trial.figures) or (0, "")
    theirs = (facts.spills(other.figures) or (None, ""))[0]
    if not amount:
        return
    registers = f" at {count:.0f} registers" if (count := trial.fact("registers")) else ""
    if not facts.spills_heavily(trial.figures):
        advice = f"So few in {trial.fact('loop_instructions'):,.0f} instructions cost little."
    elif trial.trails(other) and theirs is not None and theirs >= amount:
        advice = "So spilling is not what sets the two apart."
    elif trial.cost and other.cost and not trial.trails(other) and theirs is not None and theirs < amount:
        advice = "It is about as fast or faster all the same."
    else:
        advice = "Keep fewer values live: a smaller tile, or less unrolling"
        advice += ". A higher register limit also helps." if 0 < (count or 0) < 255 else "."
    yield Finding("spills", f"Spills: {amount:,.0f} {unit}{registers}{_against(other, theirs)}. {advice}")


def _local_arrays(trial: Subject, other: Subject) -> Iterator[Finding]:
    remedy = "If it is meant to live in registers, unroll the loops that index it, or make it smaller."
    if count := trial.fact("local_array_accesses"):
        compared = _against(other, other.fact("local_array_accesses"))
        text = f"The hot loop makes {count:,.0f} accesses to an array on the stack{compared}. {remedy}"
        yield Finding("local_array", text)
    elif (size := trial.fact("stack_bytes")) and not facts.spills_heavily(trial.figures):
        compared = _against(other, other.fact("stack_bytes"))
        yield Finding(
            "local_array", f"Each thread keeps {size:,.0f} bytes in local memory{compared}. {remedy}"
        )


def _vectors(trial: Subject, other: Subject) -> Iterator[Finding]:
    ours, theirs = trial.fact("vector_bits"), other.fact("vector_bits")
    if ours is None:
        return
    width = f"uses {ours:.0f}-bit vectors" if ours else "is not vectorised"
    if theirs and theirs > ours and trial.trails(other):
        yield Finding("vector_width", f"The hot loop {width}; {other.name} uses {theirs:.0f}-bit vectors.")
    elif not ours and not theirs:
        text = f"The hot loop {width}. -fopt-info-vec-missed (GCC) or -Rpass-analysis=vec (Clang) says why."
        yield Finding("vector_width", text)


def _arithmetic(trial: Subject, other: Subject) -> Iterator[Finding]:
    pairs, fused = trial.fact("unfused_multiply_adds"), other.fact("fused_multiply_adds")
    if pairs and fused and trial.trails(other) and not trial.fact("fused_multiply_adds"):
        text = (
            f"The hot loop has no fused multiply-adds{_against(other, fused)}: it multiplies and adds apart."
        )
        yield Finding("unfused", text)
    for name, remedy in (
        ("divisions", "Multiply by a reciprocal where the divisor does not change."),
        ("calls", "A call keeps the compiler from holding values in registers: inline it, or move it out."),
    ):
        if count := trial.fact(name):
            what = f"{count:,.0f} {name.removesuffix('s' * (count == 1))}"
            what += " or square root" + "s" * (count > 1) if name == "divisions" else ""
            yield Finding(name, f"The hot loop has {what}{_against(other, other.fact(name))}. {remedy}")
    if trial.fact("tensor_instructions") == 0 and other.fact("tensor_instructions") and trial.trails(other):
        yield Finding(
            "tensor", f"It has no tensor instructions{_against(other, other.fact('tensor_instructions'))}."
        )


def _occupancy(trial: Subject, other: Subject) -> Iterator[Finding]:
    ours, theirs = trial.fact("occupancy"), other.fact("occupancy")
    if ours is None:
        return
    fact = f"Occupancy is {ours:.0%}, limited by {trial.figures.get('occupancy_limit')}"
    if theirs and theirs >= 1.25 * ours and trial.trails(other):
        yield Finding(
            "occupancy", f"{fact}{_against(other, theirs, '{:.0%}')}. Fewer warps hide less latency."
        )
    elif not ours:
        yield Finding("occupancy", f"{fact}: not even one block fits on a multiprocessor.")
    elif ours <= 0.25 and not trial.trails(other):
        yield Finding("occupancy", f"{fact}. That is enough only if each thread has much work in flight.")


def _launch(trial: Subject, other: Subject) -> Iterator[Finding]:
    if not trial.multiprocessors or not trial.block:
        return
    threads, blocks = math.prod(trial.block), math.prod(trial.grid)
    if (idle := -threads % WARP) > threads / 10:
        text = f"A block of {threads} threads leaves {idle} lanes of a warp idle. Use a multiple of {WARP}."
        yield Finding("partial_warp", text)
    if blocks < 0.9 * trial.multiprocessors:
        text = (
            f"The grid has {blocks:,} blocks for {trial.multiprocessors} multiprocessors, so some stay idle."
        )
        yield Finding("small_grid", text)


def _traffic(trial: Subject, other: Subject) -> Iterator[Finding]:
    moved = trial.counter("dram_bytes")
    if moved and trial.least_bytes and moved > 2 * trial.least_bytes:
        theirs = (count := other.counter("dram_bytes")) and count / trial.least_bytes
        fact = f"Counted DRAM traffic is {moved / trial.least_bytes:.1f} times what it has to move"
        yield Finding("traffic", f"{fact}{_against(other, theirs, '{:.1f}')}, so data is fetched repeatedly.")


def _foreign_profile(trial: Subject, other: Subject) -> Iterator[Finding]:
    """An imported file can be of anything. ncu's own lowering of the clocks costs less than this factor."""
    profiled = trial.counter("seconds")
    if profiled and trial.seconds and (ratio := max(profiled / trial.seconds, trial.seconds / profiled)) > 2:
        yield Finding(
            "profile",
            f"The profiled launch was {ratio:.1f} times {'slower' if profiled > trial.seconds else 'faster'} "
            "than the trial. Check that it had the same kernel, sizes, device and state of the caches.",
        )


def _stalls(trial: Subject, other: Subject) -> Iterator[Finding]:
    compute, memory = trial.counter("compute_share"), trial.counter("memory_share")
    if compute is not None and memory is not None:
        busiest = "memory" if memory > compute else "arithmetic"
        limit = "latency" if max(compute, memory) < 0.6 else busiest
        text = (
            f"Counted use is {compute:.0%} of compute and {memory:.0%} of memory, so {limit} sets the pace."
        )
        yield Finding("bottleneck", text)
    for kind, part, whole, least, text in (
        (
            "bank_conflicts",
            "bank_conflicts",
            "shared_wavefronts",
            0.1,
            "of shared-memory passes are bank conflicts",
        ),
        ("branch_misses", "branch_misses", "branches", 0.05, "of its branches are mispredicted"),
    ):
        if (share := _ratio(trial, part, whole)) and share >= least:
            compared = _against(other, _ratio(other, part, whole), "{:.0%}")
            yield Finding(kind, f"As counted, {share:.0%} {text}{compared}.")
    ours, theirs = trial.counter("instructions"), other.counter("instructions")
    if ours and theirs and ours > 1.2 * theirs and trial.trails(other):
        yield Finding(
            "instructions", f"As counted, it runs {ours / theirs:.1f} times the instructions of {other.name}."
        )


def _ratio(subject: Subject, part: str, whole: str) -> float | None:
    above, below = subject.counter(part), subject.counter(whole)
    return above / below if above is not None and below else None


def _gains(trial: Subject, other: Subject) -> Iterator[Finding]:
    """Why it is the better of the two."""
    if not other.trails(trial):
        return
    ours, theirs = facts.spills(trial.figures), facts.spills(other.figures)
    if ours and theirs and not ours[0] and facts.spills_heavily(other.figures):
        yield Finding(
            "gain", f"It keeps its values in registers, where {other.name} has {theirs[0]:,.0f} {theirs[1]}."
        )
    for name, form in (
        ("vector_bits", "Its hot loop's vectors have {} bits"),
        ("fused_multiply_adds", "A pass of its hot loop does {} fused multiply-adds"),
        ("tensor_instructions", "It has {} tensor instructions"),
    ):
        more, fewer = trial.fact(name), other.fact(name)
        if more and fewer is not None and more > fewer:
            yield Finding("gain", f"{form.format(f'{more:,.0f}')}{_against(other, fewer)}.")


_RULES: tuple[Rule, ...] = (
    *(_spills, _local_arrays, _vectors, _arithmetic, _occupancy, _launch),
    *(_foreign_profile, _traffic, _stalls, _gains),
)
