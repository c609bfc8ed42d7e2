"""Packs a package that ships alone as a wheel. An installed server has neither a checkout nor setuptools."""

import base64
import hashlib
import io
import tomllib
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from django.urls import URLPattern, path

EARLIER_VERSIONS = ("0.1.0",)
"""Scripts that set up hosts hold these versions' addresses."""


def address(package: str, version: str) -> str:
    return f"download/{package}-{version}-py3-none-any.whl"


def earlier_routes(package: str, view: Callable[..., Any]) -> list[URLPattern]:
    """They give today's code under the old version, since pip refuses a wheel that differs from its name."""
    return [path(address(package, each), view, {"version": each}) for each in EARLIER_VERSIONS]


def pack(source: Path, version: str = "") -> bytes:
    """`source` is the package's folder, with its own `pyproject.toml`. `version` replaces that file's."""
    description = tomllib.loads((source / "pyproject.toml").read_text())
    project, tool = description["project"], description["tool"]["setuptools"]
    project["version"] = version or project["version"]
    [top] = tool["package-dir"]
    files = {
        f"{top}/{file.relative_to(source).as_posix()}": file.read_bytes()
        for package in tool["packages"]
        for pattern in ("*.py", *tool["package-data"]["*"])
        for file in sorted(source.joinpath(*package.split(".")[1:]).glob(pattern))
    }
    info = f"{project['name'].replace('-', '_')}-{project['version']}.dist-info"
    scripts = (f"{name} = {target}" for name, target in project.get("scripts", {}).items())
    texts = {
        "METADATA": _metadata(project),
        "WHEEL": ["Wheel-Version: 1.0", "Generator: ridgetune", "Root-Is-Purelib: true", "Tag: py3-none-any"],
        "entry_points.txt": ["[console_scripts]", *scripts],
    }
    files |= {
        f"{info}/{name}": "".join(f"{line}\n" for line in lines).encode() for name, lines in texts.items()
    }
    record = "".join(f"{name},sha256={_hash(content)},{len(content)}\n" for name, content in files.items())
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def _metadata(project: dict) -> Iterator[str]:
    yield from ("Metadata-Version: 2.1", f"Name: {project['name']}", f"Version: {project['version']}")
    yield from (f"Summary: {project['description']}", f"Requires-Python: {project['requires-python']}")
    yield from (f"Requires-Dist: {each}" for each in project["dependencies"])
    for extra, needs in project["optional-dependencies"].items():
        yield f"Provides-Extra: {extra}"
        yield from (f'Requires-Dist: {each}; extra == "{extra}"' for each in needs)


def _hash(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
