"""torch tensors on a GPU of either make."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...protocol.results import Outcome
from ..base import KernelFailure
from ..support.gpu_runtime import MARGIN_BYTES, DeviceBuffer
from .runtime import array_library, as_tensor


class TorchBuffer(DeviceBuffer):
    def __init__(self, array: np.ndarray, device: str) -> None:
        super().__init__(array.shape, array.dtype)
        self._torch = torch = array_library("torch")
        self._bytes = torch.empty(self.size + 2 * MARGIN_BYTES, dtype=torch.uint8, device=device)
        self._add_guards(array.dtype, self.size, MARGIN_BYTES, MARGIN_BYTES)
        self.write(array)

    def argument(self) -> Any:
        element = as_tensor(np.zeros(1, self._dtype)).dtype
        return self._part(0, self.size).view(element).reshape(self._shape)

    def put(self, offset: int, content: np.ndarray) -> None:
        # torch warns of an array that cannot be written to.
        source = np.require(content, requirements="W").reshape(-1).view(np.uint8)
        self._part(offset, content.nbytes).copy_(self._torch.from_numpy(source))

    def get(self, offset: int, content: np.ndarray) -> np.ndarray:
        self._torch.from_numpy(content.reshape(-1).view(np.uint8)).copy_(self._part(offset, content.nbytes))
        return content

    def free(self) -> None:
        del self._bytes
        self._torch.cuda.empty_cache()

    def _part(self, offset: int, size: int) -> Any:
        return self._bytes[MARGIN_BYTES + offset :][:size]


def select_for_torch(ordinal: int) -> str:
    """torch calls AMD's cards `cuda` too."""
    torch = array_library("torch")
    if not torch.cuda.is_available():
        raise RuntimeError("this host's torch cannot use its GPU")
    torch.cuda.set_device(ordinal)
    return f"cuda:{ordinal}"


@contextmanager
def fitting(array: np.ndarray) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if type(error).__name__ != "OutOfMemoryError":  # torch's or CuPy's
            raise
        reason = f"an array of {array.nbytes:,} bytes does not fit in the GPU's free memory"
        raise KernelFailure(Outcome.OUT_OF_MEMORY, reason) from None
