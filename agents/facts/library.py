"""Facts and listings of a shared library that was built from C."""

from __future__ import annotations

import os
import struct
import subprocess
import tempfile
from contextlib import suppress

from ..protocol.devices import Figures
from .reachable import reachable_functions
from .x86 import Disassembly

_X86_64 = b"\x3e\x00"
"""The machine field of an ELF header."""
_MOST_BYTES = 4 * 1024**2
_SECONDS = 20


class Unreadable(Exception):
    """Why a binary cannot be disassembled on this host."""


def facts(library: bytes, harness: str) -> Figures:
    """Empty where they cannot be had: a build does not fail for want of them."""
    with suppress(Unreadable):
        return _disassemble(library, harness).facts()
    return {}


def listings(library: bytes, harness: str) -> dict[str, str]:
    try:
        return _disassemble(library, harness, "--demangle").listings()
    except Unreadable as cause:
        return {"assembly": f"# There is no listing: {cause}."}


def _disassemble(library: bytes, harness: str, *options: str) -> Disassembly:
    if not library.startswith(b"\x7fELF") or library[18:20] != _X86_64:
        raise Unreadable("only x86-64 code for Linux is disassembled")
    if len(library) > _MOST_BYTES:
        raise Unreadable(f"the binary is larger than {_MOST_BYTES >> 20} MiB")
    with tempfile.NamedTemporaryFile() as file:
        file.write(library)
        file.flush()
        command = ["objdump", "--disassemble", "--section=.text", "--no-show-raw-insn", *options, file.name]
        try:
            printed = subprocess.run(
                command, capture_output=True, check=True, timeout=_SECONDS, env=os.environ | {"LC_ALL": "C"}
            )
        except FileNotFoundError:
            raise Unreadable("this host has no objdump: install binutils") from None
        except (OSError, subprocess.SubprocessError) as error:
            raise Unreadable(f"objdump failed: {error}") from None
    text = printed.stdout.decode(errors="replace")
    try:
        return Disassembly(text, reachable_functions(library, text), harness)
    except (struct.error, LookupError, ValueError):
        raise Unreadable("the binary's sections cannot be read") from None
