"""The functions of an x86-64 library that can run. A real source holds many that its entry never calls."""

from __future__ import annotations

import re
import struct
from bisect import bisect_right

from . import elf

_REFERENCE = re.compile(r" ([0-9a-f]+) <")
"""The target of a call or a jump, or an address that is taken."""
_HOLD_POINTERS = (".dynsym", ".rela.dyn", ".data", ".data.rel.ro")
"""Exported functions, and those in tables of pointers."""
_UNWIND_INDEX = b"\x01\x1b\x03\x3b"
"""The one encoding of .eh_frame_hdr that linkers write: a sorted table of 32-bit offsets."""


def reachable_functions(library: bytes, disassembly: str) -> list[str]:
    """The disassembly of each. The library is stripped, so the unwinder's index says where they start."""
    sections = elf.sections(library)
    code, index = sections[".text"], sections.get(".eh_frame_hdr")
    if not index or not index.content.startswith(_UNWIND_INDEX):
        return [disassembly]
    inside = range(code.address, code.address + len(code.content))
    starts, offsets = [code.address], [0]
    for start in (index.address + each for (each,) in struct.iter_unpack("<i4x", index.content[12:])):
        if start in inside[1:] and (offset := disassembly.find(f" {start:x}:\t", offsets[-1])) > 0:
            starts.append(start)
            offsets.append(disassembly.rfind("\n", 0, offset))
    offsets.append(len(disassembly))

    tables = (sections[name].content for name in _HOLD_POINTERS if name in sections)
    waiting = [word for each in tables for word in memoryview(each)[: len(each) // 8 * 8].cast("Q")]
    found: dict[int, str] = {}
    while waiting:
        if (address := waiting.pop()) in inside and (at := bisect_right(starts, address) - 1) not in found:
            found[at] = disassembly[offsets[at] : offsets[at + 1]]
            waiting += [int(each, 16) for each in set(_REFERENCE.findall(found[at]))]
    return [found[at] for at in sorted(found)]
