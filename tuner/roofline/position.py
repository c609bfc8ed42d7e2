"""One kernel's place under a roof, and what to do about it."""

from dataclasses import dataclass, replace
from typing import Literal

from tuner.errors import InputError

from .roof import Roof

NOISE = 0.05
NEAR_ROOF = 0.8
FAR_FROM_ROOF = 0.3
# Below this, the cost of a call or a launch is a large part of the time.
SHORT_SECONDS = 10e-6
# A cache still serves a good part of a working set that is up to this many times its size.
PARTLY_CACHED = 4

# Where a precision has no roof, the first of these that has one stands in. Without units of its own, a
# half-precision kernel computes in float32; a complex number is a pair of reals.
_STAND_INS = {
    "float16": ("float32",),
    "bfloat16": ("float16", "float32"),
    "tensor_float64": ("float64",),
    "complex64": ("float32",),
    "complex128": ("float64",),
}


@dataclass(frozen=True)
class Position:
    flops: float
    bytes: float
    intensity: float
    """FLOPs per byte."""
    gflops: float
    gbs: float
    level: str
    precision: str
    """The compute roof that was used. `note` says so if it is not the one asked for."""
    limit: Literal["compute", "memory"]
    attainable_gflops: float
    attainable_seconds: float
    share: float
    """Of the attainable speed. For a kernel without FLOPs, that is of the bandwidth."""
    above_roof: bool
    advice: str
    """One sentence. Above the roof it is a warning."""
    note: str = ""
    """What was assumed, if anything was."""


def place(
    *,
    flops: float,
    bytes: float,
    working_set_bytes: float,
    seconds: float,
    precision: str,
    roof: Roof,
    cold: bool = False,
    bytes_assumed: bool = False,
) -> Position:
    """`cold` says that caches were flushed; `bytes_assumed`, that `bytes` is only the arguments' size."""
    _check("flops", flops, zero_allowed=True)
    _check("bytes", bytes)
    _check("the time", seconds)
    level = "dram" if cold else roof.level_for(working_set_bytes)
    if level not in roof.bandwidth_gbs:
        raise InputError("the device's roof has no DRAM bandwidth")
    used = _precision_with_roof(precision, roof) if flops else precision
    compute_seconds = flops / roof.compute_gflops[used] / 1e9 if flops else 0.0
    memory_seconds = bytes / roof.bandwidth_gbs[level] / 1e9
    attainable_seconds = max(compute_seconds, memory_seconds)
    share = attainable_seconds / seconds

    notes = []
    if bytes_assumed:
        notes.append("Bytes are assumed from the arguments' sizes and roles.")
    if used != precision:
        notes.append(f"The device has no {precision} roof, so its {used} roof stands in.")
    position = Position(
        flops=flops,
        bytes=bytes,
        intensity=flops / bytes,
        gflops=flops / seconds / 1e9,
        gbs=bytes / seconds / 1e9,
        level=level,
        precision=used,
        limit="compute" if compute_seconds >= memory_seconds else "memory",
        attainable_gflops=flops / attainable_seconds / 1e9,
        attainable_seconds=attainable_seconds,
        share=share,
        above_roof=share > 1 + NOISE,
        advice="",
        note=" ".join(notes),
    )
    if position.above_roof:
        cache_helps = not cold and any(
            capacity < working_set_bytes <= PARTLY_CACHED * capacity
            for capacity in roof.capacity_bytes.values()
        )
        return replace(position, advice=_warning(position, roof, bytes_assumed, cache_helps))
    return replace(position, advice=_advice(position, seconds))


def _check(name: str, value: float, *, zero_allowed: bool = False) -> None:
    # The upper limit also refuses NaN, and keeps every quotient finite.
    if not (1e-30 <= value <= 1e30 or (zero_allowed and value == 0)):
        least = "zero or a positive number" if zero_allowed else "a positive number"
        raise InputError(f"for the roofline, {name} must be {least} up to 1e30, not {value}")


def peak_for(precision: str, roof: Roof) -> str | None:
    """Which of the roof's peaks applies."""
    names = precision, *_STAND_INS.get(precision, ())
    return next((name for name in names if name in roof.compute_gflops), None)


def _precision_with_roof(precision: str, roof: Roof) -> str:
    if name := peak_for(precision, roof):
        return name
    known = ", ".join(roof.compute_gflops) or "none"
    raise InputError(f"the device has no roof for the precision {precision!r}; it has {known}")


def _ceiling(position: Position) -> str:
    if position.limit == "compute":
        return f"the {position.precision} peak"
    return f"the {position.level.upper()} bandwidth"


def _advice(position: Position, seconds: float) -> str:
    compute = position.limit == "compute"
    if position.share >= NEAR_ROOF:
        remedy = (
            "tuning has little left to gain, so only fewer operations or a lower precision will help much"
            if compute
            else "tuning has little left to gain, so move fewer bytes, with fused kernels or smaller types"
        )
    elif seconds < SHORT_SECONDS:
        remedy = (
            "it is so short that the cost of starting it counts, so batch it or fuse it with its neighbours"
        )
    elif position.share >= FAR_FROM_ROOF:
        remedy = (
            "try larger register tiles, more unrolling and blocks that fit the caches"
            if compute
            else "try wider loads, prefetching and more accesses in flight"
        )
    else:
        remedy = (
            "check that it fills the vector lanes, keeps independent sums and reuses what it loads"
            if compute
            else "check that it reads memory in order and reads nothing twice"
        )
    return f"{standing(position)}: {remedy}."


def standing(position: Position) -> str:
    return f"{position.limit.capitalize()}-bound, at {position.share:.0%} of {_ceiling(position)}"


def _warning(position: Position, roof: Roof, bytes_assumed: bool, cache_helps: bool) -> str:
    if position.limit == "compute":
        causes = ["the FLOP count is too high", f"it computes in something faster than {position.precision}"]
    else:
        causes = [
            "it touches only part of its arguments" if bytes_assumed else "the byte count is too high",
            "a cache holds part of its working set" if cache_helps else "its data comes from a faster cache",
        ]
        if cache_helps:
            causes.reverse()
    if roof.threads:
        causes.append(f"it uses more than {roof.threads} thread{'s' * (roof.threads > 1)}")
    causes.append(
        "the device was busy when its roof was measured"
        if roof.origin == "measured"
        else "the device runs above its datasheet clocks"
    )
    return (
        f"Above the roof, at {position.share:.0%} of {_ceiling(position)}: "
        f"most likely {', '.join(causes[:-1])}, or {causes[-1]}."
    )
