"""What the C, CUDA and OpenCL compilers share."""

from __future__ import annotations

import codecs
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from ...protocol.jobs import Kernel, Value
from ...protocol.limits import clip


def read_source(path: Path) -> bytes:
    """The source with no byte-order mark, which would be an error after the #define lines."""
    source = path.read_bytes()
    if source.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return source.decode("utf-16", errors="replace").encode()
    return source.removeprefix(codecs.BOM_UTF8)


def joined_sources(kernel: Kernel, folder: Path) -> bytes:
    """For a compiler that takes one text. Messages keep each file's name and lines."""
    return b"".join(
        b"#line 1 %s\n%s\n\n" % (json.dumps(name, ensure_ascii=False).encode(), read_source(folder / name))
        for name in kernel.all_sources
    )


@contextmanager
def working_in(folder: Path) -> Iterator[None]:
    """Relative -I options then work, and no path of this host gets into a binary."""
    previous = os.getcwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(previous)


def first_error(log: str) -> str:
    # A line that ends in a colon, such as "Error(s) while linking:", has its cause in the next.
    line = re.search(r"^.*\berror\b(?:.*: *\n)?.*", log, re.MULTILINE | re.IGNORECASE)
    return clip(
        re.sub(r" *\n", " ", line[0]).strip() if line else log.strip() or "the compiler refused the source",
        500,
    )


def define_line(name: str, value: Value) -> str:
    return f"#define {name} {int(value) if isinstance(value, bool) else ' '.join(str(value).splitlines())}"


def define_lines(config: Mapping[str, Value]) -> str:
    return "".join(f"{define_line(name, value)}\n" for name, value in config.items())
