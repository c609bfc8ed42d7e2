"""The sections of a 64-bit little-endian ELF file, such as an x86-64 library or a cubin."""

from __future__ import annotations

import struct
from typing import NamedTuple


class Section(NamedTuple):
    address: int
    content: bytes


def sections(elf: bytes) -> dict[str, Section]:
    table, size, count, names = struct.unpack_from("<40xQ10xHHH", elf)
    headers = [struct.unpack_from("<I12xQQQ", elf, table + size * number) for number in range(count)]
    found = [Section(address, elf[start : start + length]) for _, address, start, length in headers]
    return {text(found[names].content, header[0]): each for header, each in zip(headers, found, strict=True)}


def text(table: bytes, start: int) -> str:
    return table[start : table.index(b"\0", start)].decode(errors="replace")
