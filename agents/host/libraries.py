"""The versions of the libraries that a back end's kernels run on. Studies record them."""

from __future__ import annotations

import os
import platform
from contextlib import suppress

from ..protocol.devices import Figures

_PACKAGES = ("numpy", "scipy", "torch", "triton", "cupy", "cupy-cuda12x", "cupy-cuda13x", "numba", "jax")


def libraries_of(backend: str) -> Figures:
    """As a device's properties, such as `python_uses_numpy`. Nothing is imported to find them."""
    found = {}
    with suppress(ValueError, OSError):
        name, _, version = (os.confstr("CS_GNU_LIBC_VERSION") or "").partition(" ")
        found[name] = version
    if backend in ("python", "triton"):
        from importlib import metadata  # It is slow to import, and a builder never asks.

        found["python"] = platform.python_version()
        for package in _PACKAGES:
            with suppress(metadata.PackageNotFoundError):
                found[package] = metadata.version(package)
    return {f"{backend}_uses_{name}": version[:200] for name, version in found.items() if version}
