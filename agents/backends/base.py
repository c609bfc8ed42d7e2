"""A `Backend` finds devices and compiles, a `Runtime` holds one device, and a `Program` launches on it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from ..host.stamps import Stamps
from ..protocol.devices import Device, Figures, Inventory
from ..protocol.jobs import Build, Candidate, Compare, Kernel, Measure, Probe
from ..protocol.results import Outcome, Roofs

if TYPE_CHECKING:
    import numpy as np

Sampled = TypeVar("Sampled", bound=Measure | Compare)


class KernelFailure(Exception):
    """The candidate is at fault. Any other exception is a fault of the host, and the job is retried."""

    outputs_key = ""

    def __init__(self, outcome: Outcome, reason: str, log: str = "", *, fatal: bool = False) -> None:
        """`fatal` says that this process can no longer be trusted and must be replaced."""
        super().__init__(reason)
        self.outcome = outcome
        self.reason = reason
        self.log = log
        self.fatal = fatal


class MissingLibrary(Exception):
    """The user's code needs a library that this host lacks. The job goes to another host."""


@dataclass(frozen=True)
class Binary:
    content: bytes
    """Equal inputs must give equal bytes, so that identical candidates are timed once."""
    log: str = ""
    figures: Figures = field(default_factory=dict)
    host_files: tuple[str, ...] = ()
    """Files and folders that it may depend on. The job's own, and relative paths, are passed over."""
    stamps: Stamps = field(default_factory=list)
    """Of those, taken by the worker."""


class Poison(Enum):
    """What an array's guards hold. A NaN spoils a sum, but a maximum or a minimum may pass over it."""

    NAN = auto()
    HIGHEST = auto()
    LOWEST = auto()


class Buffer(ABC):
    """An array in the device's memory."""

    @abstractmethod
    def write(self, array: np.ndarray) -> None:
        """Copy the array in, and wait for the copy."""

    @abstractmethod
    def read(self) -> np.ndarray:
        """The content, which may be a view that the next launch changes."""

    def poison_guards(self, poison: Poison) -> None:  # noqa: B027 - it may have none
        pass

    def overrun(self) -> str | None:
        """Where a kernel is known to have written outside it: `before the start of` or `past the end of`."""
        return None

    @abstractmethod
    def free(self) -> None: ...


class Program(ABC):
    """One candidate, bound to its buffers."""

    reading_metric: Callable[[], AbstractContextManager[object]] = staticmethod(nullcontext)
    """Set by the worker. A time limit that runs out inside it is put down to `metric.pattern`."""

    @abstractmethod
    def launch(self, count: int) -> float:
        """Run `count` times back to back and wait. Returns milliseconds per launch, or the metric."""

    def figures(self) -> Figures:
        """Named values that join the result, once the candidate has run."""
        return {}

    def returned(self) -> Mapping[str, np.ndarray]:
        """What the last launch returned, by name, for a dry run."""
        return {}

    def metrics(self) -> dict[str, list[float]]:
        """What each launch so far has reported beside its result."""
        return {}

    def untimed(self) -> Program:
        """The same launches without any kernel that only serves to time them, for a profiler."""
        return self

    def state(self) -> bytes | None:
        """All that it keeps between launches, apart from its arrays. None where that cannot be known."""
        return None

    def close(self) -> None:  # noqa: B027 - most programs hold nothing
        pass


class Runtime(ABC):
    """One device, open in this process."""

    compiles_on_first_launch = False
    shortest_sample_ms = 0.2
    """Launches are batched until a sample is this long."""
    warms_up = True
    """False where each launch stands alone: the first is a sample, and none is batched or verified."""
    repeats_exactly = False
    in_process = True
    """False where a launch starts another process, whose load an observer would take for a neighbour's."""

    def allocate(self, array: np.ndarray, kernel: Kernel) -> Buffer:
        """A buffer that holds a copy of the array."""
        raise KernelFailure(Outcome.LAUNCH_FAILED, f"the {kernel.backend} back end takes no arrays")

    @abstractmethod
    def load(
        self,
        kernel: Kernel,
        folder: Path,
        candidate: Candidate,
        artifact: Path | None,
        buffers: Mapping[str, Buffer],
    ) -> Program:
        """`folder` holds the kernel's files; `buffers` has one entry for each array argument."""

    def copies_inputs(self, kernel: Kernel) -> bool:
        """Whether a program keeps the inputs that it was loaded with, whatever the buffers hold later."""
        return False

    def flush_caches(self) -> None:  # noqa: B027 - a command or a recording has none
        pass


class Backend(ABC):
    """Each folder of this package defines one subclass, and names an instance of it `backend`."""

    @abstractmethod
    def discover(self) -> Inventory:
        """This back end's devices and toolchains. What is absent goes in `missing`; it is no error."""

    def build(self, job: Build, folder: Path) -> Binary:
        """`folder` holds the kernel's files and is not written to."""
        raise NotImplementedError("this back end has no build step")

    def complete(self, job: Sampled, folder: Path) -> Sampled:
        """Fills in what only the kernel's files can tell, before any array is made."""
        return job

    def warm_up(self, device: str) -> None:  # noqa: B027 - few have anything to load
        """Loads what a first measurement would, while its binary is built. It must not use a GPU."""

    @abstractmethod
    def open(self, device: Device) -> Runtime: ...

    def probe(self, job: Probe, device: Device, progress: Callable[[float], None]) -> list[Roofs]:
        """The device's roofs. `progress(seconds)` says that the probe may take this much longer."""
        raise KernelFailure(Outcome.LAUNCH_FAILED, f"the {job.backend!r} back end has no roofline probes")
