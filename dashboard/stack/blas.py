"""Keeps numpy's BLAS from starting threads in a server's or a command's own process."""

import os

_SETTING = "OPENBLAS_NUM_THREADS"


def load_on_one_thread() -> None:
    """Each further thread would spin for a tenth of a second, while the stack is starting.

    The setting is not left behind, since users' code inherits this process's environment.
    """
    ours = _SETTING not in os.environ
    os.environ.setdefault(_SETTING, "1")
    import numpy  # noqa: F401

    if ours:
        del os.environ[_SETTING]
