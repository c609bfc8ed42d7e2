"""The DeepSpeed files, trained with on two CPU ranks."""

import math
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.optional import require_module
from tuner.layouts import Job, Layout, ModelShape, describe_cluster
from tuner.layouts.frameworks.flags import launch_files
from tuner.layouts.frameworks.launch.deepspeed import TRAINER

from .scripts import require_frameworks, write

# On CPUs, DeepSpeed would first spend minutes compiling collectives of its own.
PLAIN_GLOO = "import deepspeed, sys\nsys.modules['deepspeed.comm.torch'].build_shm_op = lambda: None\n"
# On a busy host, a rank on gloo now and then aborts while the interpreter shuts down.
EXIT = "import os\nos._exit(0)\n"


def train(job, layout, folder):
    require_module("transformers")
    environment = require_frameworks() | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"
    files = launch_files("deepspeed", job, layout)
    write(folder, files | {TRAINER: PLAIN_GLOO + files[TRAINER] + EXIT})
    done = subprocess.run(
        ["bash", "launch.sh", "--steps", "2"], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return re.findall(r"sequences: (\d+) \| loss: (\S+) \| tokens/s", done.stdout)


@pytest.mark.slow
def test_a_sharded_mixture_trains_on_the_planned_batch(tmp_path):
    model = ModelShape("tiny", 2, 64, 128, 4, 256, experts=4, top_k=2, qk_norm=True)
    layout = Layout(dp=2, grad_accum=2, zero_stage=3, shard=2, recompute="full", ep=2)

    steps = train(Job(model, describe_cluster("H100", 1, 2), 16, 4), layout, tmp_path)

    assert [sequences for sequences, _ in steps] == ["4", "4"]
    assert float(steps[-1][1]) == pytest.approx(math.log(256), rel=0.02)
