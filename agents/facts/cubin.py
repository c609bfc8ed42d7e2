"""Facts and listings of a cubin and its PTX, whichever compiler made them. No GPU is needed."""

from __future__ import annotations

import re
import shutil
import struct
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata

from ..protocol.devices import Figures
from . import elf, tensor

# Attributes of the .nv.info sections, which nvdisasm prints as EIATTR_FRAME_SIZE and so on.
_FRAME_SIZE, _REGISTER_COUNT, _ANNOTATIONS = 0x11, 0x2F, 0x55
_WITH_LENGTH = 4
_SPILL_OR_REFILL = 1
_SECONDS = 120


def facts(cubin: bytes, ptx: str, entry: str) -> Figures:
    """Registers and stack are for each thread. `entry` is the kernel's symbol."""
    found = tensor.facts(kernel_ptx(ptx, entry)) if ptx else {}
    # The format is NVIDIA's to change, and a build does not fail for want of facts.
    with suppress(struct.error, LookupError, ValueError):
        sections = {name: each.content for name, each in elf.sections(cubin).items()}
        symbols = [
            elf.text(sections[".strtab"], at) for (at,) in struct.iter_unpack("<I20x", sections[".symtab"])
        ]
        for attribute, content in _attributes(sections[".nv.info"]):
            if attribute in (_REGISTER_COUNT, _FRAME_SIZE):
                symbol, value = struct.unpack("<II", content)
                if symbols[symbol] == entry:
                    found["registers" if attribute == _REGISTER_COUNT else "stack_bytes"] = value
        marks = b"".join(
            content
            for attribute, content in _attributes(sections[f".nv.info.{entry}"])
            if attribute == _ANNOTATIONS
        )
        spills = sum(kind == _SPILL_OR_REFILL for kind, _ in struct.iter_unpack("<II", marks))
        # Older assemblers mark nothing, so with a stack, no mark is no proof that nothing was spilled.
        if spills or not found["stack_bytes"]:
            found["spill_instructions"] = spills
    return found


def listings(cubin: bytes, ptx: str, entry: str) -> dict[str, str]:
    return {"sass": _sass(cubin, entry), "ptx": kernel_ptx(ptx, entry)}


def kernel_ptx(ptx: str, entry: str) -> str:
    """The entry and the device functions, without the module's other kernels and its comments."""
    parts = re.split(r"^(?=(?:\.\w+ +)*\.(?:entry|func)\b)", ptx, flags=re.M)[1:]
    kept = (
        part
        for part in parts
        if (name := re.match(r".*\.entry +([^\s(]+)", part)) is None or name[1] == entry
    )
    lines = (line.rstrip() for part in kept for line in part.expandtabs(4).splitlines())
    return "\n".join(line for line in lines if line.strip("\0") and not line.lstrip().startswith("//"))


def _sass(cubin: bytes, entry: str) -> str:
    if not (program := _nvdisasm()):
        return "// This host has no nvdisasm. To get it: pip install nvidia-cuda-nvdisasm"
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        printed = subprocess.run(
            [program, "--print-code", file.name],
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS,
        )
    if printed.returncode:
        return f"// nvdisasm failed: {printed.stderr.strip()}"
    code = printed.stdout.partition(f"\n.text.{entry}:\n")[2].partition("\n//---")[0]
    # Offsets would make every line differ between two builds.
    lines = (re.sub(r"^\s*/\*[0-9a-f]+\*/\s*", "    ", line).rstrip() for line in code.splitlines())
    return "\n".join(re.sub(r"(?<=\S) {2,}", " ", line) for line in lines if line and line != "    NOP;")


def _nvdisasm() -> str | None:
    """NVIDIA's wheel keeps it off the PATH."""
    with suppress(metadata.PackageNotFoundError):
        for file in metadata.files("nvidia-cuda-nvdisasm") or ():
            if file.name == "nvdisasm":
                return str(file.locate())
    return shutil.which("nvdisasm")


def _attributes(section: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(section):
        form, attribute, length = struct.unpack_from("<BBH", section, at)
        at += 4
        if form == _WITH_LENGTH:
            yield attribute, section[at : at + length]
            at += length
