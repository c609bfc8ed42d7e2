"""What a daemon and its child say to each other: MessagePack frames, each after its length."""

from __future__ import annotations

import re
import struct
import sys
from enum import IntEnum

import msgspec
from msgspec import Struct

from ..host.stamps import Stamps
from ..protocol.devices import Device, Figures, Inventory
from ..protocol.jobs import Build, Compare, Measure, Probe
from ..protocol.limits import Log
from ..protocol.results import Compared, Failed, Fault, Measured, Probed
from ..protocol.runs import Exit, Run

LENGTH = struct.Struct("<I")

END_OF_OUTPUT = b"\x00\x1b\xffridgetune: end of job\xff\x1b\x00"
"""Follows each job's output on standard error, which travels apart from the reply."""

SETUP_SECONDS = 900.0
"""The limit on our own steps, such as opening a device or filling the arguments."""

TERM_SECONDS = 2.0
"""How long a rank has between SIGTERM and SIGKILL."""


class Stage(IntEnum):
    """Whose code is running, and so who is to blame if the process dies."""

    IDLE = 0
    SETUP = 1
    BUILD = 2
    BASELINE = 3
    REFERENCE = 4
    LOAD = 5
    LAUNCH = 6
    METRIC = 7
    COMPARE = 8
    GENERATOR = 9
    CUTOFF = 10
    """A launch whose limit is `Timing.cutoff_seconds`."""


class DiscoverRequest(Struct, tag=True):
    backend: str


class BuildRequest(Struct, tag=True):
    job: Build
    folder: bytes


class RunRequest(Struct, tag=True):
    job: Measure | Compare | Probe
    device: Device
    folder: bytes
    artifacts: dict[str, bytes]


class Warm(Struct, tag=True):
    """Asks for the imports that measuring needs, and comes back once they are done."""

    backend: str = ""
    device: str = ""


Request = Warm | DiscoverRequest | BuildRequest | RunRequest


class Discovered(Struct, tag=True):
    inventory: Inventory


class Compiled(Struct, tag=True):
    content: bytes
    log: Log
    figures: Figures
    stamps: Stamps = []


Answer = Warm | Discovered | Compiled | Measured | Compared | Probed | Failed | Fault


class Tick(Struct, tag=True):
    seconds: float
    """The child counts as hung if nothing follows within this time."""


class Reply(Struct, tag=True):
    answer: Answer
    retire: bool = False
    """The process can no longer be trusted."""


class Death(Struct, tag=True):
    """How the worker ended, sent by the guardian."""

    status: int
    """The exit status, or minus the signal."""
    out_of_memory: bool
    stage: Stage
    candidate: int | None
    limit: float
    """The seconds that the stage was allowed."""


Report = Tick | Reply | Death


class RankRequest(Struct):
    run: Run
    rank: int
    folder: bytes
    devices: list[Device]
    """All that the run has on this host."""
    variables: dict[str, str]
    defaults: dict[str, str]
    """Variables that the host's or the job's own settings override."""
    output_bytes: int
    output_files: int

    def fill_in(self, text: str) -> str:
        """Replace `{python}` and `{VARIABLE}`. A shell's `${VARIABLE}` and all other braces stay."""
        values = self.variables | {"python": sys.executable}
        return re.sub(r"(?<!\$)\{(\w+)\}", lambda found: values.get(found[1], found[0]), text)


class RankStarted(Struct, tag=True):
    pid: int


class OutputFile(Struct, tag=True):
    path: str
    content: bytes


RankReport = RankStarted | OutputFile | Exit


def frame(message: Request | Report | RankRequest | RankReport) -> bytes:
    body = msgspec.msgpack.encode(message)
    return LENGTH.pack(len(body)) + body
