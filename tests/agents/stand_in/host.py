"""A host with stand-in GPUs, as a test sees it."""

import hashlib
import json
import os
import re
import subprocess
from pathlib import Path

import msgspec

from agents.backends.support.compiler import define_lines

HERE = Path(__file__).parent
H100 = "NVIDIA H100 80GB HBM3"
DEFAULTS = {
    "driver_version": 13_000,
    "memory_bytes": 64 * 1024**2,
    "cards": [
        {"name": H100, "uuid_byte": 0xA0, "sm_clock": 1755},
        {"name": H100, "uuid_byte": 0xA1, "sm_clock": 1410},
    ],
    # With None, a launch takes as long as its emulation.
    "launch_milliseconds": 0.25,
    "launch_error": None,
    "context_events": True,
    # The id under which NVML lists the child, where a container makes it differ.
    "own_pid": None,
    "nvml_errors": {},
}


class Host:
    def __init__(self, folder):
        self.folder = folder
        for source, library in ("libraries.c", "libcuda.so.1"), ("opencl_icd.c", "libnvidia-opencl.so"):
            subprocess.run(["gcc", "-shared", "-fPIC", HERE / source, "-o", folder / library], check=True)
        (folder / "libnvidia-ml.so.1").symlink_to("libcuda.so.1")
        (folder / "nvidia.icd").write_text(f"{folder / 'libnvidia-opencl.so'}\n")
        self.reset()

    def wrapper(self, **variables):
        """A wrapper command under which a child finds the stand-ins, and no real card."""
        paths = [str(HERE.parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
        variables |= {
            "LD_LIBRARY_PATH": ":".join(filter(None, [str(self.folder), os.environ.get("LD_LIBRARY_PATH")])),
            "OCL_ICD_VENDORS": self.folder,
            "PYTHONPATH": ":".join(paths),
            "STAND_IN_FOLDER": self.folder,
        }
        return ["env", "-u", "CUDA_VISIBLE_DEVICES", *(f"{name}={text}" for name, text in variables.items())]

    def reset(self):
        self._settings = {}
        self.set(**DEFAULTS)
        (self.folder / "events.jsonl").write_text("")

    def set(self, **settings):
        assert settings.keys() <= DEFAULTS.keys()
        self._settings |= settings
        (self.folder / "settings.json").write_text(json.dumps(self._settings))

    def set_first_card(self, **facts):
        first, *others = DEFAULTS["cards"]
        self.set(cards=[first | facts, *others])

    def card_settings(self):
        """The first card's locked clock and power limit, as they stand."""
        state = {"clock": None, "milliwatts": 650_000}
        for event in self.events("set"):
            state |= event
        return state["clock"], state["milliwatts"] // 1000

    def events(self, kind):
        lines = (self.folder / "events.jsonl").read_text().splitlines()
        return [event for event in map(json.loads, lines) if event["kind"] == kind]

    def emulate(self, job, folder, binary, idle=False):
        """From now on, a launch of this binary runs its source on the CPU, or if `idle` does nothing."""
        artifact = msgspec.msgpack.decode(binary.content)
        source = (folder / job.kernel.source).read_text()
        source = re.sub(r"extern __shared__ (\w+) (\w+)\[\];", r"\1* \2 = (\1*)emulation::shared;", source)
        source = source.replace('#include "', f'#include "{folder}/')
        name = f"{hashlib.sha256(artifact['cubin']).hexdigest()}-{artifact['entry']}.cpp"
        if idle:
            (self.folder / name).unlink(missing_ok=True)
            return
        (self.folder / name).write_text(
            f'#include "emulation.h"\n{define_lines(job.config)}{source}\n'
            'extern "C" int emulate(const unsigned* geometry, void** values) {\n'
            f"    return emulation::run([] {{ emulation::call(&{job.kernel.entry}); }}, geometry, values);\n"
            "}\n"
        )
