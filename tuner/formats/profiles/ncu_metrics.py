"""Our counters, from the metrics that Nsight Compute collected for one kernel.

Which metrics there are depends on the card, on ncu's version and on the sections that were asked for.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

_SHARE = r"\.pct_of_peak_sustained_(elapsed|active)"
# Each of our counters, and the metric's name on the raw page or its label on the details page.
_COUNTERS = {
    "seconds": r"gpu__time_duration\.(sum|avg)|Duration",
    "cycles": r"(sm|smsp|gpc)__cycles_elapsed\.(avg|max)|Elapsed Cycles",
    "clock_hz": r"(sm|smsp|gpc)__cycles_elapsed\.avg\.per_second|SM Frequency",
    "compute_share": rf"sm__throughput\.avg{_SHARE}|Compute \(SM\) Throughput|SM \[%\]",
    "memory_share": rf"gpu__compute_memory_throughput\.avg{_SHARE}|Memory Throughput|Memory \[%\]",
    "achieved_occupancy": rf"sm__warps_active\.avg{_SHARE}|Achieved Occupancy",
    "l1_hit_rate": r"l1tex__t_sector_hit_rate\.pct|L1/TEX Hit Rate",
    "l2_hit_rate": r"lts__t_sector_hit_rate\.pct|L2 Hit Rate",
    "registers": r"launch__registers_per_thread|Registers Per Thread",
    "waves": r"launch__waves_per_multiprocessor|Waves Per SM",
}
# For each total, the metrics that give it and what one of their units is worth. The first that exists counts.
# The last for L1 and L2 are those of `--set roofline`: cycles in which the cache hands data back.
TOTALS: dict[str, dict[str, int]] = {
    "instructions": {"sm__inst_executed": 1},
    "tensor_instructions": {"sm__inst_executed_pipe_tensor": 1},
    "l1_bytes": {
        "l1tex__t_bytes": 1,
        "l1tex__t_sectors": 32,
        "l1tex__lsu_writeback_active_mem_lg": 128,
        "l1tex__lsu_writeback_active_mem_lgds": 128,
        "l1tex__lsu_writeback_active": 128,
    },
    "l2_bytes": {"lts__t_bytes": 1, "lts__t_sectors": 32, "lts__lts2xbar_cycles_active": 32},
    "dram_bytes": {
        "dram__bytes": 1,
        "dram__bytes_read dram__bytes_write": 1,
        "dram__sectors_read dram__sectors_write": 32,
    },
    "bank_conflicts": {"l1tex__data_bank_conflicts_pipe_lsu_mem_shared": 1},
    "shared_wavefronts": {"l1tex__data_pipe_lsu_wavefronts_mem_shared": 1},
}
# FLOPs of one instruction. Half precision works on pairs, and so do Blackwell's FADD2, FMUL2 and FFMA2.
_FLOPS = {
    "float64": {"dadd": 1, "dmul": 1, "dfma": 2},
    "float32": {"fadd": 1, "fmul": 1, "ffma": 2, "fadd2": 2, "fmul2": 2, "ffma2": 4},
    "float16": {"hadd": 2, "hmul": 2, "hfma": 4},
}
_TENSOR_OPS = re.compile(
    r"sm__ops_path_tensor(?:_op_([a-z]+))?_src_(\w+?)(?:_dst_([a-z0-9]+))?(?:_sparsity_(on|off))?(?=\.sum)"
)
# By a type of operand. Of a counter for several types, the first here is taken.
_TENSOR_PRECISIONS = {
    "fp16": "float16",
    "bf16": "float16",
    "tf32": "float32",
    "fp64": "float64",
    "fp8": "float8",
    "fp6": "float8",
    "fp4": "float4",
    "int8": "int8",
}
_TENSOR_USE = re.compile(rf"sm__(pipe_tensor\w*_cycles_active|inst_executed_pipe_tensor\w*)\.avg{_SHARE}")
_IDLE_TENSOR_SHARE = 0.05
"""Compilers also use the tensor pipe to set registers to constants."""
_LEAST_FLOPS_PER_TENSOR_INSTRUCTION = 512


class _TensorCounter(NamedTuple):
    """A part that is None covers all of its kind."""

    instruction: str | None
    operands: frozenset[str]
    result: str | None
    sparsity: str | None

    def covers(self, other: "_TensorCounter") -> bool:
        # Products of fp4 alone have an instruction of their own, which the mixed types' counter misses.
        alike = self.operands == other.operands or (self.operands > other.operands != {"fp4"})
        return alike and all(self[at] in (None, other[at]) for at in (0, 2, 3))


def counters_among(figures: Mapping[str, object]) -> dict[str, float]:
    """Other tuners, such as KTT, record ncu's metrics under their own names, with shares in percent."""
    values = {
        name: value / (100 if ".pct" in name else 1)
        for name, value in figures.items()
        if "__" in name and isinstance(value, int | float)
    }
    return Metrics(values).counters


class Metrics:
    def __init__(self, values: Mapping[str, float]) -> None:
        """By name or label, in seconds, bytes, hertz and shares of 1."""
        # A sum over the multiprocessors' partitions is one over the multiprocessors.
        self._values = values = {re.sub("^smsp(?=__(sass|inst))", "sm", k): v for k, v in values.items()}
        self.counters = counters = {
            ours: values[theirs]
            for ours, pattern in _COUNTERS.items()
            for theirs in sorted(filter(re.compile(pattern).fullmatch, values))[:1]
        }
        if counters.get("clock_hz") and "cycles" in counters:
            counters.setdefault("seconds", counters["cycles"] / counters["clock_hz"])
        for ours, sources in TOTALS.items():
            for stems, worth in sources.items():
                if (total := self._total(*stems.split())) is not None:
                    counters.setdefault(ours, total * worth)

    def flops(self) -> dict[str, float]:
        """By precision. Empty if they were not counted, or if those of busy tensor cores were not."""
        flops: dict[str, float] = defaultdict(float)
        for precision, instructions in _FLOPS.items():
            for name, each in instructions.items():
                if (count := self._total(f"sm__sass_thread_inst_executed_op_{name}_pred_on")) is not None:
                    flops[precision] += count * each
        for precision, count in (tensor := list(self._tensor_flops())):
            flops[precision] += count
        if not any(count for _, count in tensor):
            # Tensor instructions differ in size, so their number tells only whether most FLOPs are missed.
            least = self.counters.get("tensor_instructions", 0) * _LEAST_FLOPS_PER_TENSOR_INSTRUCTION
            shares = (value for name, value in self._values.items() if _TENSOR_USE.fullmatch(name))
            if least > 1.01 * sum(flops.values()) or max(shares, default=0) > _IDLE_TENSOR_SHARE:
                return {}
        return flops

    def _tensor_flops(self) -> Iterator[tuple[str, float]]:
        """ncu has totals beside their parts. A part that some total covers is not counted again."""
        counts = {
            _TensorCounter(found[1], frozenset(found[2].split("_")), found[3], found[4]): count
            for found in map(_TENSOR_OPS.match, self._values)
            if found and (count := self._total(found[0])) is not None
        }
        for counter, count in counts.items():
            precisions = [ours for theirs, ours in _TENSOR_PRECISIONS.items() if theirs in counter.operands]
            if precisions and not any(other != counter and other.covers(counter) for other in counts):
                yield f"tensor_{precisions[0]}", count

    def _total(self, *stems: str) -> float | None:
        """Their sum. The roofline sections collect rates, where `--metrics` collects sums."""
        seconds, cycles = self.counters.get("seconds"), self.counters.get("cycles")
        for suffix, factor in ("", 1), (".per_second", seconds), (".per_cycle_elapsed", cycles):
            names = [name for stem in stems if (name := f"{stem}.sum{suffix}") in self._values]
            if factor and names:
                return factor * sum(self._values[name] for name in names)
        return None
