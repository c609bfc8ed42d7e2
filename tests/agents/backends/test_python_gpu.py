"""The python back end's GPUs and tensors."""

import numpy as np
import pytest

from tests.optional import require_module

require_module("cuda.bindings")

from agents.backends import load  # noqa: E402
from agents.backends.cuda import driver  # noqa: E402
from agents.backends.python import gpu  # noqa: E402
from agents.backends.support.dtypes import dtype_of  # noqa: E402
from agents.protocol.devices import Device, Target  # noqa: E402


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "bool"])
def test_a_tensor_holds_what_was_written_and_shows_what_the_function_did(dtype):
    require_module("torch")
    require_module("ml_dtypes")
    ones = np.ones((2, 2), dtype_of(dtype))
    ones.flags.writeable = False
    buffer = gpu.TorchBuffer(np.zeros_like(ones), "cpu")
    buffer.write(ones)
    buffer.argument()[0, 1] = 0
    assert (buffer.read().tolist(), buffer.overrun()) == ([[1, 0], [1, 1]], None)
    tensor = buffer.argument()
    tensor.as_strided((5,), (1,))[4] = 1
    assert buffer.overrun() == "past the end of"


@pytest.mark.parametrize("backend", ["python", "command"])
def test_gpus_keep_the_keys_of_the_cuda_back_end(monkeypatch, backend):
    card = Device("GPU-1234", "gpu", "H100", {"cuda": Target("cuda", "sm_90")})
    monkeypatch.setattr(driver, "visible_devices", lambda: [card])
    [found] = load(backend).discover().devices[1:]
    assert (found.key, found.kind, found.model, found.backends) == (
        "GPU-1234",
        "gpu",
        "H100",
        {backend: None},
    )
