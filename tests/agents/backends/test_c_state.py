"""What a C kernel can carry from one launch to the next."""

import numpy as np
import pytest

from agents.backends.c.runtime import CProgram
from agents.protocol.jobs import Argument
from tests.agents.lab import shared_loop
from tests.optional import require_program

require_program("cc")
pytestmark = shared_loop


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        ("", "same"),
        ("static char table[99999]; __builtin_memset(table, 1, 9999 + n);", "same"),
        ("static int calls; calls++;", "changed"),
        ("static int left = 5; left--;", "changed"),
        ("static __thread int calls; calls++;", "unknown"),
        ("static int *calls; if (!calls) calls = calloc(1, 4); ++*calls;", "unknown"),
        ("usleep(n);", "unknown"),
        ("static char table[9999999]; table[n] = 1;", "unknown"),
    ],
)
async def test_static_memory_is_all_the_state_of_a_kernel_that_calls_nothing(lab, tmp_path, body, verdict):
    binary = await lab.c(body, (Argument("n", "int32"),), "int n").build()
    (library := tmp_path / "k.so").write_bytes(binary.content)
    program, states = CProgram(library, [np.array(1, np.int32)]), []
    for _ in range(2):
        program.launch(1)
        states.append(program.state())
    program.close()
    assert verdict == ("unknown" if None in states else "same" if states[0] == states[1] else "changed")
