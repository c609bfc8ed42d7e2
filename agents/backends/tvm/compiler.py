"""Builds a tuning record as a shared library, as MetaSchedule's own builder would."""

from __future__ import annotations

import sys
import tempfile
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import psutil
import tvm
from tvm.s_tir import transform

from ...protocol.devices import Target
from ...protocol.jobs import Build
from ...protocol.results import Outcome
from ..base import Binary, KernelFailure
from .artifact import ENTRY, Rewrite, pack
from .workload import blamed, blocks_in, entry_of, read_record

_REWRITE_MARK = "meta_schedule.layout_rewrite_preproc"
# Without symbol tables and a build id, equal code gives equal bytes.
_LINK = ["-s", "-Wl,--build-id=none"] if sys.platform == "linux" else []
_LEVEL_NEEDED = {"avx512f": "x86-64-v4", "avx2": "x86-64-v3"}


def build(job: Build, folder: Path, linker: str) -> Binary:
    workload, record = read_record(folder / job.kernel.source, int(job.config["record"]))
    instructions = record[0][0]
    if any(instruction[0] == "Tensorize" for instruction in instructions):
        import_module("tvm.s_tir.tensor_intrin")  # It takes most of a minute.
    with blamed(Outcome.BUILD_FAILED, "the record's target cannot be used"):
        target = _target(record[2], job.target)
    with blamed(Outcome.BUILD_FAILED, "the trace does not apply to the workload"):
        # `TuningRecord.from_json` does the same, but does not say why an instruction fails.
        schedule = tvm.s_tir.Schedule(workload.mod, error_render_level="detail")
        tvm.s_tir.schedule.Trace.apply_json_to_schedule(record[0], schedule)
    with blamed(Outcome.BUILD_FAILED, "TVM cannot build it"):
        functions, rewrites = _without_rewrites(schedule.mod)
        if target.kind.name == "cuda":
            unscheduled = [name for name in functions if name != ENTRY or not instructions]
            functions |= {name: _on_threads(functions[name], target) for name in unscheduled}
        library = tvm.tirx.build(tvm.IRModule(functions), target)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "kernel.so")
        library.export_library(str(path), cc=linker, options=_LINK)
        return Binary(pack(path.read_bytes(), rewrites), host_files=(linker, *_tvm_libraries()))


@cache
def _tvm_libraries() -> list[str]:
    """A TVM that is built from source changes without a new version."""
    mapped = psutil.Process().memory_maps() if sys.platform == "linux" else []
    return [each.path for each in mapped if Path(each.path).name.startswith("libtvm")]


def _target(recorded: dict[str, Any], device: Target) -> Any:
    on_gpu = device.name.startswith("sm_")
    if recorded["kind"] != ("cuda" if on_gpu else "llvm"):
        raise ValueError(f"it is {recorded['kind']}, and the device is a {'GPU' if on_gpu else 'CPU'}")
    if on_gpu:
        # The card and its host decide these, whatever the record was tuned on.
        return tvm.target.Target({**recorded, "arch": device.name, "host": {"kind": "llvm"}})
    target = tvm.target.Target(recorded)
    machine = device.family.partition("/")[0].partition("-")[2].replace("arm64", "aarch64")
    triple = recorded.get("mtriple") or machine
    if triple.partition("-")[0].replace("arm64", "aarch64") != machine:
        raise ValueError(f"it is for {triple}, and the device is {machine}")
    if (level := device.name.partition("/")[0]).startswith("x86-64"):
        for feature, needed in _LEVEL_NEEDED.items():
            if level < needed and tvm.target.codegen.llvm_cpu_has_features(feature, target):
                raise KernelFailure(
                    Outcome.BUILD_FAILED, f"the record's target uses {feature}, which the device lacks"
                )
    return target


def _on_threads(function: Any, target: Any) -> Any:
    """A GPU runs nothing that has no threads. This gives one to each element of each block."""
    from tvm.s_tir.dlight.gpu import Fallback

    schedule = Fallback().apply(function, target, False)
    return entry_of(schedule.mod) if schedule else function


def _without_rewrites(module: Any) -> tuple[dict[str, Any], list[Rewrite]]:
    """A weight's new layout is made ahead of time, so it is not timed.

    TVM drops the block that makes it, and could then check no result. Here it becomes a function of its own.
    """
    scheduled = entry_of(module)
    timed = entry_of(transform.RemoveWeightLayoutRewriteBlock(skip_tensor_rewrite=True)(module))
    functions, rewrites = {ENTRY: timed}, []
    body = scheduled.body.block.body if isinstance(scheduled.body, tvm.s_tir.SBlockRealize) else None
    for loops in body.seq if isinstance(body, tvm.tirx.SeqStmt) else ():
        for block in blocks_in(loops):
            if _REWRITE_MARK in block.annotations:
                weight, rewritten = block.reads[0].source, block.writes[0].source
                position = [each.same_as(weight) for each in scheduled.params].index(True)
                rewrites.append(Rewrite(f"rewrite_{position}", position, tuple(map(int, rewritten.shape))))
                root = tvm.s_tir.SBlockRealize([], True, tvm.s_tir.SBlock([], [], [], "root", loops))
                function = tvm.tirx.PrimFunc([weight, rewritten], root)
                functions[rewrites[-1].function] = function.with_attr("s_tir", True)
    return {name: each.with_attr("global_symbol", name) for name, each in functions.items()}, rewrites
