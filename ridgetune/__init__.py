"""Ridgetune from Python.

    study = ridgetune.tune(blur, args=(image,), space={"tile": [8, 16, 32]})
    print(study.best.config, study.verdict)

`tune` runs on this host, or on the server that RIDGETUNE_SERVER names. `connect` offers all the rest.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import (
    AuthenticationError,
    ForbiddenError,
    InputError,
    NotFoundError,
    RidgetuneError,
    ServerError,
    TableMissError,
    TuningError,
)

if TYPE_CHECKING:
    from .comparisons import Comparison
    from .connection import Connection, compare, connect, tune
    from .handles import LayoutStudy, SuiteRun, Sweep
    from .study import Speedup, Study, Trial
    from .triton.autotuner import autotune as autotune
    from .triton.autotuner import use_tables as use_tables

__version__ = "0.2.0"
__all__ = [
    "AuthenticationError",
    "Comparison",
    "Connection",
    "ForbiddenError",
    "InputError",
    "LayoutStudy",
    "NotFoundError",
    "RidgetuneError",
    "ServerError",
    "Speedup",
    "Study",
    "SuiteRun",
    "Sweep",
    "TableMissError",
    "Trial",
    "TuningError",
    "compare",
    "connect",
    "tune",
]

# Loaded on first use, so that a program which only imports us does not wait for an HTTP library.
_MODULES = {
    "comparisons": ("Comparison",),
    "connection": ("Connection", "compare", "connect", "tune"),
    "handles": ("LayoutStudy", "SuiteRun", "Sweep"),
    "study": ("Speedup", "Study", "Trial"),
    "triton.autotuner": ("autotune", "use_tables"),  # They need Triton, so `import *` leaves them out.
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f".{module}", __name__), name)
    if name == "kernel_tuner":
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "autotune", "use_tables"]
