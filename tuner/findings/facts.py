"""The facts that a build records, by their names among a trial's figures."""

from collections.abc import Mapping

Figures = Mapping[str, object]

OF_C = {
    "vector_bits": "Vector bits",
    "fused_multiply_adds": "Fused multiply-adds",
    "stack_accesses": "Stack accesses",
    "loop_instructions": "Loop instructions",
    "unfused_multiply_adds": "Unfused multiply-adds",
    "local_array_accesses": "Local array accesses",
    "divisions": "Divisions",
    "calls": "Calls",
}
"""Each is counted over one pass of the hot loop."""
OF_GPU = {
    "registers": "Registers",
    "spill_bytes": "Spill bytes",
    "occupancy": "Occupancy",
    "occupancy_limit": "Occupancy limit",
    "shared_bytes": "Shared bytes",
    "tensor_instructions": "Tensor instructions",
    "spill_instructions": "Spill instructions",
    "stack_bytes": "Stack bytes",
}
FACTS = OF_C | OF_GPU
TITLES = FACTS | {
    "threads": "Busy threads",
    "tensor_precision": "Tensor precision",
    "seconds": "Profiled time",
    "cycles": "Cycles",
    "clock_hz": "Clock, Hz",
    "instructions": "Instructions",
    "flops": "FLOPs",
    "compute_share": "Use of compute",
    "memory_share": "Use of memory",
    "achieved_occupancy": "Achieved occupancy",
    "waves": "Waves of blocks",
    "l1_hit_rate": "L1 hit rate",
    "l2_hit_rate": "L2 hit rate",
    **{f"{level}_bytes": f"{level.upper()} traffic" for level in ("l1", "l2", "l3", "dram")},
    "bank_conflicts": "Bank conflicts",
    "shared_wavefronts": "Shared-memory passes",
    "branches": "Branches",
    "branch_misses": "Mispredicted branches",
}
"""Also of a profile's counters."""
HEADLINE = (*list(OF_C)[:3], *list(OF_GPU)[:3])
"""Those that a table of trials always shows."""

_FEW_SPILLS = 0.05
"""Of a loop's instructions. So few are loop counters and addresses, and cost next to nothing."""


def number(figures: Figures, name: str) -> float | None:
    value = figures.get(name)
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None


def spills(figures: Figures) -> tuple[float, str] | None:
    """How much it spills, and in what that is counted. None if the binary does not tell."""
    for name, unit in (
        ("stack_accesses", "stack accesses in the hot loop"),
        ("spill_bytes", "bytes of spill stores for each thread"),
        ("spill_instructions", "spill instructions"),
    ):
        if (amount := number(figures, name)) is not None:
            return amount, unit.replace("accesses", "access") if amount == 1 else unit
    return None


def spills_heavily(figures: Figures) -> bool:
    amount = (spills(figures) or (0, ""))[0]
    return amount > _FEW_SPILLS * (number(figures, "loop_instructions") or 0)
