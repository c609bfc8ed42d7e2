"""Finds the memory in which a loaded C kernel could carry something from one launch to the next."""

from __future__ import annotations

import ctypes
import re
import struct

# What compilers and start-up code import, and functions that keep nothing and cannot tell the time.
_STATELESS = re.compile(
    rb"|_ITM_\w+|__gmon_start__|__cxa_finalize|__stack_chk_fail|__assert_fail|mem(cpy|move|set|cmp)"
    rb"|(sqrt|cbrt|exp|exp2|log|log2|pow|sin|cos|sincos|tanh?|erf|fma|fmax|fmin|floor|ceil|round)f?"
)
_MOST_BYTES = 4 * 1024**2
"""Copying more would cost as much as the launches that it saves."""
_LITTLE_ENDIAN_ELF64 = b"\x7fELF\x02\x01"
_DYNAMIC_SYMBOLS = 11
_WRITABLE, _THREAD_LOCAL = 0x1, 0x400
_RTLD_DI_LINKMAP = 2


def static_memory(library: bytes, handle: int) -> list[tuple[int, int]] | None:
    """The address and size of each writable section. None if the library may keep state anywhere else."""
    if not library.startswith(_LITTLE_ENDIAN_ELF64):
        return None
    table, entry_size, count = struct.unpack_from("<40xQ10xHH", library)
    sections = [struct.unpack_from("<4xIQQQQI", library, table + entry_size * each) for each in range(count)]
    writable = []
    for kind, flags, address, offset, size, link in sections:
        if flags & _THREAD_LOCAL:
            return None
        if flags & _WRITABLE:
            writable.append((address, size))
        if kind == _DYNAMIC_SYMBOLS:
            for name, defined in struct.iter_unpack("<I2xH16x", library[offset : offset + size]):
                start = sections[link][3] + name
                if not (defined or _STATELESS.fullmatch(library[start : library.index(0, start)])):
                    return None
    if not writable or sum(size for _, size in writable) > _MOST_BYTES:
        return None
    link_map = ctypes.POINTER(ctypes.c_size_t)()  # It starts with the address at which the library is loaded.
    ctypes.CDLL(None).dlinfo(ctypes.c_void_p(handle), _RTLD_DI_LINKMAP, ctypes.byref(link_map))
    return [(link_map[0] + address, size) for address, size in writable]
