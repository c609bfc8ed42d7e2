"""A trace from `torch.profiler`, recorded with `record_shapes=True`."""

import re
from collections import Counter, defaultdict
from typing import Any

import msgspec

from tuner.errors import InputError
from tuner.files.text import decode_text
from tuner.roofline import Operator

from . import aten

_SHAPES_ARE_BOUNDS = (
    "FLOPs and bytes are worked out from the operators' shapes; bytes are the least possible."
)
_TF32_KERNEL = re.compile(r"tf32|s1688|s16816|tensorop")


class _Arguments(msgspec.Struct):
    external_id: int | None = msgspec.field(default=None, name="External id")
    shapes: list[Any] | None = msgspec.field(default=None, name="Input Dims")
    types: list[str] = msgspec.field(default_factory=list, name="Input type")
    values: list[str] = msgspec.field(default_factory=list, name="Concrete Inputs")


class _Event(msgspec.Struct):
    name: str = ""
    cat: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: float = 0
    dur: float = 0
    args: _Arguments = msgspec.field(default_factory=_Arguments)


class _Trace(msgspec.Struct, rename="camel"):
    trace_events: list[_Event]


Key = tuple[str, str, float, float]
"""An operator's name with its shapes, its precision, and its FLOPs and bytes."""


def read_trace(data: bytes, name: str) -> tuple[list[Operator], list[str]]:
    """Its operators, and notes on what they leave out. With a GPU, only its kernels' time counts."""
    try:
        events = msgspec.json.decode(decode_text(data, name), type=_Trace).trace_events
    except (msgspec.MsgspecError, RecursionError) as error:
        raise InputError(f"{name}: this is not a whole trace of torch.profiler: {error}") from None
    calls = [each for each in events if each.cat == "cpu_op"]
    if not any(each.args.shapes for each in calls):
        raise InputError(f"{name}: no operator has shapes; record it with profile(record_shapes=True)")
    kernels = [each for each in events if each.cat in ("kernel", "gpu_memcpy", "gpu_memset")]
    owners, own_time = _owners(calls, on_gpu=bool(kernels))
    places = {each.args.external_id: at for at, each in enumerate(calls) if each.args.external_id}
    # A copy between host and device is bound by their link, which is no part of the roofline.
    spans = [
        (
            None if re.search("HtoD|DtoH", each.name) else places.get(each.args.external_id or 0),
            each.name,
            each.dur,
        )
        for each in kernels
    ] or [(at, calls[at].name, time) for at, time in enumerate(own_time)]

    microseconds: dict[Key, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    unplaced: dict[str, float] = defaultdict(float)
    longest: dict[Key, tuple[float, str]] = {}
    for at, title, time in spans:
        if not 0 < time < 1e15:
            continue
        if at is not None and (owner := owners[at]):
            microseconds[owner[1]][owner[0]] += time
            longest[owner[1]] = max(longest.get(owner[1], (0, "")), (time, title))
        else:
            unplaced[title[:80]] += time
    operators = [
        Operator(
            (f"{key[0]}: {longest[key][1]}" if kernels else key[0])[:300],
            *key[2:],
            seconds=max(sum(times.values()) / len(times) / 1e6, 1e-12),
            precision=_precision(key, longest[key][1]),
            calls=len(times),
        )
        for key, times in microseconds.items()
    ]
    if not operators:
        raise InputError(f"{name}: none of its operators has a known FLOP count; profile it with ncu instead")
    notes = [_SHAPES_ARE_BOUNDS]
    if missed := sum(unplaced.values()):
        share = missed / (missed + 1e6 * sum(each.total_seconds for each in operators))
        names = ", ".join(title for title, _ in Counter(unplaced).most_common(5))
        notes.append(
            f"{share:.1%} of the time is left out, for want of a formula. Most of that is in: {names}."
        )
    if not kernels:
        notes.append("The trace has no GPU kernels. Its times are the CPU's, and belong under a CPU's roof.")
    return operators, notes


def _precision(key: Key, kernel: str) -> str:
    """PyTorch may run float32 products on tensor cores, as TF32. Only the kernel's name shows it."""
    return "tensor_float32" if key[1] == "float32" and _TF32_KERNEL.search(kernel) else key[1]


def _owners(calls: list[_Event], on_gpu: bool) -> tuple[list[tuple[int, Key] | None], list[float]]:
    """For each call: the outermost call around it that has a formula, and its time without its callees'."""
    owners: list[tuple[int, Key] | None] = [None] * len(calls)
    own_time = [each.dur for each in calls]
    stacks: dict[object, list[int]] = defaultdict(list)
    for at in sorted(range(len(calls)), key=lambda at: (calls[at].ts, -calls[at].dur)):
        call = calls[at]
        stack = stacks[call.pid, call.tid]
        while stack and calls[stack[-1]].ts + calls[stack[-1]].dur <= call.ts:
            stack.pop()
        if stack:
            owners[at] = owners[stack[-1]]
            own_time[stack[-1]] -= call.dur
        if owners[at] is None and (key := _key(call, on_gpu)):
            owners[at] = at, key
        stack.append(at)
    return owners, own_time


def _key(event: _Event, on_gpu: bool) -> Key | None:
    call = aten.Call(event.args.shapes or [], event.args.types, event.args.values)
    if (work := aten.work_of(event.name, call)) is None:
        return None
    precision = call.precision
    if on_gpu and precision not in ("float32", "float64") and aten.USES_TENSOR_CORES.search(event.name):
        precision = f"tensor_{precision.removeprefix('b')}"
    shapes = ", ".join("×".join(map(str, shape)) for shape, _ in call.tensors if shape)
    return f"{event.name} {shapes}".strip(), precision, *work
