"""The test kernel of the python back end."""

from importlib.util import find_spec

from ...protocol.jobs import Kernel
from ..support.test_kernel import ARGUMENTS, Flaw, TestKernel

_SOURCE = f"""
import ctypes, sys, time

seen = set()

def twice(config, y, x, total, n):
    flaw = config["FLAW"]
    if flaw == {Flaw.WRITES_NOTHING:d} or (flaw == {Flaw.IS_RIGHT_ONLY_ONCE:d} and flaw in seen):
        return
    seen.add(flaw)
    written = n - (flaw == {Flaw.MISSES_ONE_ELEMENT:d})
    y[:written] = 2 * x[:written]
    total += x
    for _ in range(200 * (flaw == {Flaw.IS_SLOW:d})): y[:] = 2 * x
    if flaw == {Flaw.PRINTS:d}: print("hello from the kernel")
    if flaw == {Flaw.DOES_NOT_BUILD:d}: compile("def (", "generated.py", "exec")
    if flaw == {Flaw.CANNOT_LAUNCH:d}: raise ValueError("this configuration is not supported")
    if flaw == {Flaw.CRASHES:d}: ctypes.string_at(8)
    if flaw == {Flaw.HANGS:d}: time.sleep(3600)
    if flaw == {Flaw.EXITS:d}: sys.exit(0)
    if flaw == {Flaw.WRITES_NAN:d}: y[n // 2] = float("nan")
    if flaw == {Flaw.IS_SLIGHTLY_OFF:d}: y[n // 2] += 0.01
    if flaw == {Flaw.CHANGES_ITS_INPUT:d}: x[0] = -1
"""

test_kernel = TestKernel(
    Kernel("python", source="twice.py", entry="twice", arguments=ARGUMENTS),
    {"twice.py": _SOURCE},
    set(Flaw) - {Flaw.WRITES_OUT_OF_BOUNDS},
    gpu_changes={"arrays": next(filter(find_spec, ("cupy", "torch", "numpy")))},
)
