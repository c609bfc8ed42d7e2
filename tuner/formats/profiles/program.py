"""A whole program's operators, from a table, an `ncu --csv` file or a PyTorch trace."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tuner.errors import InputError
from tuner.files.packing import pieces, unpack
from tuner.files.text import decode_pieces
from tuner.formats.operators import MAX_NAME_LENGTH, read_operators
from tuner.roofline import Operator, Roof
from tuner.roofline.position import peak_for
from tuner.roofline.tensor import with_peak

from . import ncu
from .trace import read_trace

MAX_BYTES = 256 * 1024**2


@dataclass(frozen=True)
class Program:
    operators: Sequence[Operator] = ()
    notes: Sequence[str] = ()
    """Where the figures came from, and what is left out."""
    profiled: bool = False

    def under(self, roof: Roof) -> "Program":
        """Without the operators whose precision has no roof. In a table that is the user's to mend."""
        roofs = {each.precision: with_peak(roof, each.precision) for each in self.operators if each.flops}
        lacking = {precision for precision, (own, _) in roofs.items() if not peak_for(precision, own)}
        notes = [*self.notes, *(note for _, note in roofs.values() if note)]
        if not (self.profiled and lacking):
            return replace(self, notes=notes)
        precisions = ", ".join(sorted(lacking))
        kept = [each for each in self.operators if not (each.flops and each.precision in lacking)]
        if not kept:
            raise InputError(f"every operator computes in {precisions}, and the device has no such roof")
        share = 1 - sum(each.total_seconds for each in kept) / sum(
            each.total_seconds for each in self.operators
        )
        note = (
            f"Operators in {precisions}, {share:.1%} of the time, are left out: the device has no such roof."
        )
        return replace(self, operators=kept, notes=[*notes, note])


def read_program(data: bytes, name: str) -> Program:
    ncu.refuse_report(data, name)
    start = next(decode_pieces(pieces(io.BytesIO(data), name, MAX_BYTES), name), "").lstrip("\ufeff \t\r\n")
    if start.startswith("{"):
        return Program(*read_trace(unpack(data, name, MAX_BYTES), name), profiled=True)
    if ncu.is_ncu(start):
        return _counted(ncu.read_ncu(data, name), name)
    return Program(read_operators(data, name))


def _counted(kernels: list[ncu.ProfiledKernel], name: str) -> Program:
    operators, missed = [], []
    for kernel in kernels:
        flops, moved, seconds = map(kernel.counters.get, ("flops", "dram_bytes", "seconds"))
        if flops is None or moved is None or not seconds:
            missed.append(kernel.name[:80])
        else:
            title = kernel.name[:MAX_NAME_LENGTH]
            operators.append(Operator(title, flops, max(moved, 1), seconds, kernel.precision, kernel.calls))
    if not operators:
        raise InputError(
            f"{name}: no kernel has a time, DRAM bytes and FLOPs; "
            "record them with ncu --set roofline --page raw --csv"
        )
    notes = ["FLOPs and bytes were counted by Nsight Compute."]
    if missed:
        count = f"{len(missed):,} of {len(kernels):,} kernels"
        notes.append(f"{count} lack a count and are left out, such as {missed[0]}.")
    return Program(operators, notes, profiled=True)
