"""vLLM's tables for its fused mixture-of-experts kernel: a JSON file for each layer shape, dtype and device.

A file maps batch sizes to configurations, and vLLM uses the entry whose batch size is nearest.
"""

import json
import math
import re
from collections.abc import Mapping, Sequence

from tuner.errors import InputError
from tuner.files.json_document import read_json_object, whole
from tuner.messages import quote
from tuner.problem.parameters import Size
from tuner.space import Point
from tuner.space.values import value_fault

from .dispatch import Dispatch
from .space import ShapeSpace

MAX_ENTRIES = 1_000
_BATCH = ("M", "batch_size", "num_tokens")
_NEEDED = ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "GROUP_SIZE_M")
# vLLM's file names have no dtype for these.
_UNNAMED_TYPES = ("float16", "bfloat16", "half", "auto", "fp16", "bf16")


def read_hints(files: Mapping[str, bytes], shapes: ShapeSpace) -> tuple[dict[int, list[Point]], list[str]]:
    """Each entry goes to the nearest batch size that it is legal for. The texts say what was left out."""
    hints: dict[int, list[Point]] = {}
    notes = []
    batch, space = _batch_size(shapes.sizes[0]), shapes.space
    for name, data in files.items():
        rows = [at for at, sizes in enumerate(shapes.sizes) if _is_for(name, sizes)] or range(len(shapes))
        entries, unfit = _entries(data, name), []
        for size, given in entries.items():
            ours = {key: value for key, value in given.items() if key in space.names}
            point = space.point(space.config(shapes.baseline(rows[0])) | ours) if ours else None
            legal = shapes.legal([point])[:, 0] if point and space.legal([point])[0] else None  # type: ignore[arg-type]
            if point and legal is not None and (able := [each for each in rows if legal[each]]):
                nearest = min(
                    able,
                    key=lambda each: abs(math.asinh(float(shapes.sizes[each][batch])) - math.asinh(size)),
                )
                hints[nearest] = list(dict.fromkeys([*hints.get(nearest, ()), point]))
            else:
                unfit.append(size)
        if len(unfit) == len(entries):
            raise InputError(f"{name}: none of its entries is a legal configuration of this problem")
        if unfit:
            sizes = ", ".join(map(str, unfit[:20])) + ", ..." * (len(unfit) > 20)
            notes.append(
                f"{name}: the entries for {sizes} are not in this problem's space, so they were not tried."
            )
        if extra := sorted({key for each in entries.values() for key in each}.difference(space.names)):
            notes.append(f"{name}: the problem has no parameter {', '.join(map(quote, extra[:20]))}.")
    return hints, notes


def write_tables(dispatch: Dispatch) -> dict[str, str]:
    """By the name under which vLLM looks for it."""
    answer = dispatch.answer
    if lacking := [name for name in _NEEDED if name not in answer.variants[0]]:
        raise InputError(f"vLLM's kernel needs the parameters {', '.join(lacking)}, which this problem lacks")
    tables: dict[str, dict[int, tuple[float, int]]] = {}
    for row in answer.rows:
        if row.checked:
            sizes = dispatch.all_sizes(row.shape.sizes)
            table = tables.setdefault(file_name(sizes, dispatch.device), {})
            # vLLM cannot tell apart shapes that differ in another size, so the heaviest decides.
            batch = whole(sizes[_batch_size(sizes)], "the batch size", most=2**40)
            table[batch] = max(table.get(batch, (-1, 0)), (row.shape.weight, row.checked.variant))
    return {
        name: json.dumps({size: answer.variants[table[size][1]] for size in sorted(table)}, indent=4) + "\n"
        for name, table in tables.items()
    }


def suits(config: Mapping[str, object]) -> bool:
    return all(name in config for name in _NEEDED)


def file_name(sizes: Mapping[str, Size], device: str) -> str:
    if lacking := [name for name in ("E", "N") if name not in sizes]:
        raise InputError(f"vLLM names its files by the sizes E and N, and this problem has no {lacking[0]}")
    words = re.split(r"[\s/]+", device)
    parts = [f"E={sizes['E']}", f"N={sizes['N']}"]
    parts.append(f"device_name={'NVIDIA_H200' if 'H200' in words else '_'.join(words)}")
    if (dtype := sizes.get("dtype", "auto")) not in _UNNAMED_TYPES:
        parts.append(f"dtype={dtype}")
    if sizes.get("block_n") and sizes.get("block_k"):
        parts.append(f"block_shape=[{sizes['block_n']},{sizes['block_k']}]")
    return ",".join(parts) + ("_down.json" if sizes.get("down") else ".json")


def _is_for(name: str, sizes: Mapping[str, Size]) -> bool:
    """Whether the file is for these sizes on some device."""

    def without_device(text: str) -> str:
        return re.sub(r",device_name=.*?(?=,|(_down)?$)", "", text.removesuffix(".json")).replace(" ", "")

    return {"E", "N"} <= sizes.keys() and without_device(name) == without_device(file_name(sizes, ""))


def _batch_size(sizes: Mapping[str, Size]) -> str:
    names: Sequence[str] = [name for name in _BATCH if isinstance(sizes.get(name), int | float)]
    if not names:
        raise InputError("vLLM's tables go by the batch size, so the problem needs a size named M")
    return names[0]


def _entries(data: bytes, name: str) -> dict[int, dict[str, bool | int | float | str]]:
    document = read_json_object(data, name)
    document.pop("triton_version", None)
    if not 1 <= len(document) <= MAX_ENTRIES:
        raise InputError(f"{name}: a table of vLLM's has 1 to {MAX_ENTRIES:,} entries, not {len(document):,}")
    for key, config in document.items():
        if not isinstance(config, dict) or any(map(value_fault, config.values())):
            raise InputError(f'{name}, entry {quote(key)}: expected an object such as {{"BLOCK_SIZE_M": 16}}')
    return {
        whole(key, f"{name}, the batch size of an entry", most=2**40): each for key, each in document.items()
    }
