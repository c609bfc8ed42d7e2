"""The work that an agent can be given. The server has resolved every expression in it."""

from typing import Literal

from msgspec import Struct

from .devices import Target
from .limits import Digest
from .runs import Run

Value = bool | int | float | str
GpuSetting = Literal["clock_mhz", "memory_clock_mhz", "power_limit_watts"]

ENERGY, ERROR, TIME = "energy_j", "error", "time_ms"


class Fill(Struct, frozen=True, omit_defaults=True):
    """How an input array is made."""

    kind: Literal["random", "constant", "range", "file", "normal", "generator"] = "random"
    low: int | float | None = None
    high: int | float | None = None
    """Random values lie in [low, high). The default is [0, 1) for floats and [0, 100) for integers."""
    value: int | float = 0
    """The constant, or the first element of a range."""
    step: int | float = 1
    file: str = ""
    """A `.npy` file among the kernel's files, or the generator's module."""
    function: str = ""
    mean: int | float = 0
    std: int | float = 1


class Argument(Struct, frozen=True, omit_defaults=True):
    name: str
    type: str
    """A type's name in numpy or ml_dtypes, or a struct as JSON: see `backends/support/dtypes.py`."""
    shape: tuple[int, ...] | None = None
    """None for a scalar, whose value is in `Candidate.scalars`. Empty if it is in `Candidate.shapes`."""
    role: Literal["in", "out", "inout", "scratch"] = "in"
    fill: Fill = Fill()
    memory: Literal["global", "constant"] = "global"
    """On CUDA, a constant array is copied to the `__constant__` symbol of its name and is not passed."""
    strides: tuple[int, ...] | None = None
    """In elements. None for a dense array in row-major order."""
    returned: bool = False
    """An `out` array that a Python function returns, and is not passed."""
    c_type: str = ""
    """A struct's name in the source."""


class Metric(Struct, frozen=True, omit_defaults=True):
    """Where a command prints its result: the first group of the last match of `pattern`."""

    pattern: str
    maximise: bool = False


class Kernel(Struct, frozen=True, omit_defaults=True):
    """What all candidates of a study share."""

    backend: str
    files: dict[str, Digest] = {}
    """Relative path to blob."""
    source: str = ""
    entry: str = ""
    compiler_options: tuple[str, ...] = ()
    arguments: tuple[Argument, ...] = ()
    seed: int = 0
    arrays: Literal["numpy", "torch", "cupy"] = "numpy"
    """What the `python` back end hands to the function."""
    metric: Metric | None = None
    """Without one, a command's wall time is the result."""
    sources: tuple[str, ...] = ()
    """All of them, if there are several. `source` is the one that holds the entry point."""
    compilers: tuple[str, ...] = ()
    """The host's named compilers that the study uses. A `Build` has only its own."""
    interpreter: str = ""
    """The name of one of the host's Python interpreters."""
    environment: dict[str, str] = {}
    """For the process that builds or runs it."""
    sizes: dict[str, Value] = {}
    """For input generators."""
    returns_time: bool = False
    """The entry point returns its own time in milliseconds."""
    metrics: tuple[str, ...] = ()
    """What to report beside the samples: `energy_j`, `error`, a pattern's name or a recording's column."""
    patterns: dict[str, str] = {}
    """By name, where a command prints further metrics."""

    @property
    def all_sources(self) -> tuple[str, ...]:
        return self.sources or (self.source,)


class Launch(Struct, frozen=True, omit_defaults=True):
    grid: tuple[int, ...]
    """In blocks (work-groups), on OpenCL too."""
    block: tuple[int, ...]
    shared_bytes: int = 0


class Candidate(Struct, frozen=True, omit_defaults=True):
    config: dict[str, Value]
    artifact: Digest | None = None
    scalars: dict[str, int | float] = {}
    """By name. A complex number or a struct has an entry for each part, as in `alpha.real` or `p.dims[1]`."""
    launch: Launch | None = None
    command: tuple[str, ...] = ()
    environment: dict[str, str] = {}
    kernel: Kernel | None = None
    """Another version of the code, to load instead of the job's. It runs on the job's arrays."""
    folder: str = ""
    """Where that version's files lie among the job's."""
    shapes: dict[str, tuple[int, ...]] = {}
    """Of the scratch arrays that it has its own of."""
    macros: dict[str, Value] = {}
    compiler: str = ""
    compiler_options: tuple[str, ...] | None = None
    """Where they depend on parameters. The server puts these three into the candidate's `Build`."""
    gpu: dict[GpuSetting, int] = {}
    """What the card is set to while the candidate runs."""


class Verify(Struct, frozen=True, omit_defaults=True):
    rtol: float
    atol: float
    baseline: Candidate | None = None
    """Its outputs are the expected ones, unless a reference is named."""
    reference: str = ""
    """`FILE.py:FUNCTION`, which takes the arguments as numpy arrays and fills or returns the outputs."""
    unstated: tuple[Literal["rtol", "atol"], ...] = ()
    """Without a stated `atol`, tolerances follow each output's scale. Older agents use the numbers above."""
    compare: str = ""
    """`FILE.py:FUNCTION`, which takes the expected and the actual outputs by name, and returns a bool."""
    enabled: bool = True
    second_inputs: bool = False
    """A comparison also checks its candidates on a second set of inputs."""
    launches: int = 0
    """A comparison also checks this many launches of its fastest candidate, and a few of the others."""
    launch_seconds: float | None = None
    """The time limit on those. Without one, every candidate gets all the launches."""


class Timing(Struct, frozen=True, omit_defaults=True):
    noise: float = 0.01
    """Sampling ends once the median's relative standard error is this small."""
    seconds: float = 0.5
    """Or once it has taken this long."""
    cold: bool = False
    """Flush the device's caches before every launch."""
    best: float | None = None
    """The best result so far. Sampling ends early for a candidate that is clearly worse."""
    samples: int | None = None
    """Take exactly this many, whatever the noise, the time and the best result."""
    warm_up: int | None = None
    """How many launches may be slow. Without it, the agent waits for a few if they are quick."""
    cutoff_seconds: float | None = None
    """A launch that takes longer cannot win, and is stopped as a timeout."""


class Build(Struct, frozen=True, omit_defaults=True, tag="build"):
    kernel: Kernel
    config: dict[str, Value]
    target: Target
    build_seconds: float
    listings: bool = False
    """The artifact is not the binary, but a JSON object of its listings, such as `assembly` or `sass`."""
    call: Candidate | None = None
    """For a back end that compiles by calling the entry: its scalars and scratch shapes."""
    unlinked: bool = False
    """The runners can link an OpenCL program themselves, so the builder may leave that to them."""


class Measure(Struct, frozen=True, omit_defaults=True, tag="measure"):
    kernel: Kernel
    candidate: Candidate
    verify: Verify
    timing: Timing
    build_seconds: float
    """The limit on loading a candidate and, where code is compiled on first use, on its first launch."""
    run_seconds: float
    """The limit on one launch."""
    profile: bool = False
    """Also run it under the device's hardware counters."""
    dry_run: Literal["", "roles", "writes", "outputs"] = ""
    """If set, nothing is timed or checked. The result is `Built`, and its artifact says what was written."""


class Compare(Struct, frozen=True, omit_defaults=True, tag="compare"):
    """Sample several candidates in rounds, each round in a new random order."""

    kernel: Kernel
    candidates: tuple[Candidate, ...]
    verify: Verify
    timing: Timing
    """Only `seconds`, for all the rounds together, and `cold` apply."""
    min_rounds: int
    max_rounds: int
    build_seconds: float
    run_seconds: float
    metric_rounds: int = 0
    """Set if time alone does not decide: any candidate may win, and energy gets this many rounds."""


class Probe(Struct, frozen=True, omit_defaults=True, tag="probe"):
    """Measure the device's roofs."""

    backend: str
    threads: tuple[int, ...] = ()
    """Thread counts for a CPU. The default is one, and all that the agent may use."""


Job = Build | Measure | Compare | Probe | Run
