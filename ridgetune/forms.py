"""Turns a caller's arguments into the fields of the API's forms."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from . import transfers
from .client import Upload
from .errors import InputError

Config = Mapping[str, Any]
File = str | os.PathLike[str]

# What `tune` and `sweep` pass on to the study. Any other option is a key of the problem file.
STUDY_OPTIONS = (
    "seed",
    "strategy",
    "priority",
    "warm_start",
    "remeasure",
    "stop_at_roof",
    "stop_below_gain",
    "time_limit",
)


def is_source(target: object) -> bool:
    if not isinstance(target, str | os.PathLike):
        raise InputError(
            f"expected a function, kernel source or a problem file, not a {type(target).__name__}"
        )
    return isinstance(target, str) and ("\n" in target or ("(" in target and "{" in target))


def study_fields(budget: int | None, tags: str | Sequence[str], options: dict[str, Any]) -> dict[str, object]:
    """Takes its own out of `options`."""
    chosen = {name: options.pop(name) for name in STUDY_OPTIONS if name in options}
    return {**chosen, "budget": budget, "tags": " ".join(listed(tags))}


def candidates(configs: Sequence[Config], budget: int | None, timed: bool = False) -> dict[str, object]:
    if not configs:
        return {}
    text = json.dumps(list(configs), default=lambda number: number.item())
    return {"candidates": text, "budget": 1 if budget is None and not timed else budget}


def sizes(cases: Sequence[Config]) -> list[str]:
    if isinstance(cases, Mapping) or not all(isinstance(each, Mapping) for each in cases):
        raise InputError('sizes: a study takes one such as {"n": 512}, and a sweep takes a list of them')
    return [",".join(f"{name}={size}" for name, size in each.items()) for each in cases if each]


def shape_files(shapes: File | Iterable[Config] | None, vllm: File | Sequence[File]) -> list[Upload]:
    def upload(field: str, file: File) -> Upload:
        return field, Path(file).name, b"".join(transfers.read(Path(file)))

    uploads = [upload("vllm", each) for each in ([vllm] if isinstance(vllm, str | os.PathLike) else vllm)]
    if isinstance(shapes, str | os.PathLike):
        uploads.append(upload("shapes", shapes))
    elif shapes is not None:
        rows = shapes.to_dict("records") if hasattr(shapes, "to_dict") else list(shapes)
        text = json.dumps(rows, default=lambda each: each.item() if hasattr(each, "item") else str(each))
        uploads.append(("shapes", "shapes", text.encode()))
    return uploads


def listed(words: str | Sequence[str]) -> list[str]:
    return [words] if isinstance(words, str) else list(words)


def opened(file: File) -> BinaryIO:
    try:
        return open(file, "rb")
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None


def text_file(path: Path) -> dict[str, object]:
    """Its bytes, so that the server finds their encoding as the command does."""
    content = b"".join(transfers.read(path))
    return {"name": path.name[-200:], "text": content.decode("latin-1"), "undecoded": True}
