"""What a job can use that not every agent understands.

An agent ignores fields that it does not know, so an older one would misread a job that depends on a newer
field. Each agent therefore lists its features in `hello`, and a study goes only to agents that have all
that it uses. A field that is harmless to ignore needs no feature.
"""

from collections.abc import Callable

from .devices import Toolchain
from .jobs import ENERGY, Kernel, Measure

VERSIONS = "versions of a kernel"
LISTINGS, PROFILES = "assembly listings", "profiles"
ENERGY_COUNTER, GPU_SETTINGS = "an energy counter", "GPU settings"
STRICT_CHECKS = "strict checks"
UNLINKED = "unlinked OpenCL programs"
_LATER_TYPES = ("bool", "complex", "float8", "{")

FEATURES: dict[str, Callable[[Measure], object]] = {
    VERSIONS: lambda job: job.candidate.kernel,
    LISTINGS: lambda job: False,  # No study needs it, only a request for a listing.
    PROFILES: lambda job: job.profile,
    UNLINKED: lambda job: False,
    "further metrics": lambda job: job.kernel.metrics,
    "calls from Python": lambda job: (
        job.dry_run or any("ridgetune_call" in path for path in job.kernel.files)
    ),
    "several sources": lambda job: job.kernel.sources,
    "a kernel's environment": lambda job: job.kernel.environment,
    "returned times": lambda job: job.kernel.returns_time,
    "FP8, bool, complex and struct arguments": lambda job: any(
        each.type.startswith(_LATER_TYPES) for each in job.kernel.arguments
    ),
    "strided, scratch and returned arrays": lambda job: any(
        each.strides or each.returned or each.role == "scratch" for each in job.kernel.arguments
    ),
    "normal and generated inputs": lambda job: any(
        each.fill.kind in ("normal", "generator") for each in job.kernel.arguments
    ),
    # An agent without it may run the default checks in their weaker form, and the verdict then says so.
    STRICT_CHECKS: lambda job: job.verify.launches and job.verify.launch_seconds is None,
    "verify.compare": lambda job: job.verify.compare,
    "verify.enabled": lambda job: not job.verify.enabled,
    "timing.samples": lambda job: job.timing.samples,
    "timing.warm_up": lambda job: job.timing.warm_up,
}
"""By name, whether a study uses it, given its baseline's job. Users read the names, which never change."""


def used_by(job: Measure) -> tuple[str, ...]:
    return tuple(sorted(name for name, uses in FEATURES.items() if uses(job)))


def quicker_with(job: Measure) -> list[str]:
    """Features that a study uses only if every device that could run it has them."""
    return [UNLINKED] if job.kernel.backend == "opencl" else []


def needed_of_device(job: Measure) -> list[str]:
    """Features that depend on the hardware, or on what its owner allows. A device lists its own."""
    return [*[ENERGY_COUNTER] * counts_energy(job.kernel), *[GPU_SETTINGS] * bool(job.candidate.gpu)]


def counts_energy(kernel: Kernel) -> bool:
    return ENERGY in kernel.metrics and ENERGY not in kernel.patterns and kernel.backend != "replay"


# A host's named interpreters and compilers are features too, so that the same rule sends work to them.
INTERPRETER, COMPILER = "the interpreter ", "the compiler "


def offered_by(toolchain: Toolchain) -> list[str]:
    """Each compiler by its name alone, and with its version, to which a study is then tied."""
    return [f"{COMPILER}{name}{end}" for name, version in toolchain.named for end in ("", f" = {version}")]
