"""What the steps share: the card, a server with its agent, and the form of a result."""

import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urljoin

import ridgetune
from agents import backends
from ridgetune.connection import Connection
from ridgetune.study import Study

ROOT = Path(__file__).resolve().parents[2]
RIDGETUNE = ("manage.py",)
_PACKAGES = ("torch", "triton", "cupy", "numpy", "scipy", "cuda-bindings", "nvidia-cuda-nvrtc")


class Check(NamedTuple):
    name: str
    status: str
    """`passed`, `missed` or `not run`."""
    detail: str = ""
    figures: Mapping[str, Any] = {}


class NotRun(Exception):
    """Ends a step, with what is left of it and why."""


def check(name: str, holds: object, detail: str = "", **figures: Any) -> Check:
    return Check(name, "passed" if holds else "missed", detail, figures)


class Host:
    def __init__(self, folder: Path, exits: ExitStack) -> None:
        self.folder, self._exits = folder, exits
        os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
        self.cuda = backends.load("cuda").discover()
        self.card = next(iter(self.cuda.devices), None)
        # Neither the user's own data and server, nor kernels that Triton has compiled before.
        foreign = ("RIDGETUNE_", "DATABASE_URL", "REDIS_URL", "TRITON_INTERPRET", "TRITON_BUILD_FOR")
        self.environment = {name: text for name, text in os.environ.items() if not name.startswith(foreign)}
        self.environment |= {
            "RIDGETUNE_DATA": str(folder / "data"),
            "TRITON_CACHE_DIR": str(folder / "triton"),
        }
        if not self.card:
            self.environment |= {"TRITON_INTERPRET": "1", "TRITON_BUILD_FOR": "sm_90"}
        self.studies: dict[str, Study] = {}

    @property
    def description(self) -> dict[str, Any]:
        return {
            "gpu": self.card and self.card.model,
            "properties": self.card and self.card.properties,
            "python": platform.python_version(),
            "cores": len(os.sched_getaffinity(0)),
            "packages": {
                each.name: each.version for each in distributions() if each.name.startswith(_PACKAGES)
            },
        }

    def require_card(self, what: str) -> None:
        if not self.card:
            raise NotRun(what, "There is no GPU")

    def require_triton(self, what: str) -> None:
        """A card without them is a miss, which the first step reports."""
        if not (find_spec("torch") and find_spec("triton")):
            raise NotRun(what, "torch or Triton is not installed")

    def python(self, *arguments: object) -> subprocess.CompletedProcess[str]:
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(
            command, cwd=ROOT, env=self.environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )

    def document(self, *arguments: object) -> Any:
        """What a Python command prints as JSON, also if it then fails."""
        ran = self.python(*arguments)
        try:
            return json.loads(ran.stdout)
        except ValueError:
            raise RuntimeError(f"exit status {ran.returncode}: {ran.stderr[-3000:]}") from None

    def peer(self, name: str, *arguments: object) -> Any:
        """In a process of its own, so that the card is the agent's alone afterwards."""
        return self.document("-m", f"{__package__}.peers", name, json.dumps(arguments))

    @cached_property
    def server(self) -> Connection:
        """Its agent is not allowed to change a card's settings."""
        token = self.python(*RIDGETUNE, "token")
        if token.returncode:
            raise RuntimeError(f"`ridgetune token` failed: {token.stderr[-3000:]}")
        command = [sys.executable, *RIDGETUNE, "serve", "--port", "0", "--no-probes"]
        with open(self.folder / "server.log", "w") as log:
            process = subprocess.Popen(
                command, cwd=ROOT, env=self.environment, stdout=subprocess.PIPE, stderr=log, text=True
            )
        self._exits.callback(_stop, process)
        assert process.stdout
        if not (link := process.stdout.readline().strip()):
            raise RuntimeError("the server did not start")
        url = urljoin(link, "/").rstrip("/")
        self.environment |= {"RIDGETUNE_SERVER": url, "RIDGETUNE_TOKEN": token.stdout.strip()}
        server = ridgetune.connect(url, token.stdout.strip())
        while not any(agent["devices"] for agent in server.agents()):
            time.sleep(0.1)
        return server

    def tune(self, name: str, problem: Path, **options: Any) -> Study:
        """On the card, or with none in Triton's interpreter."""
        device = "gpu" if self.card else ""
        self.studies[name] = self.server.tune(problem, device=device, remeasure=True, wait=False, **options)
        return self.studies[name].wait(progress=False)

    def cancel_studies(self) -> None:
        for study in self.server.studies() if "server" in vars(self) else ():
            if not study.done:
                study.cancel()

    def server_log(self) -> str:
        log = self.folder / "server.log"
        return log.read_text(errors="replace")[-3000:] if log.exists() else ""


@contextmanager
def opened() -> Iterator[Host]:
    with ExitStack() as exits:
        folder = Path(tempfile.mkdtemp(prefix="ridgetune-gpu-check-"))
        exits.callback(shutil.rmtree, folder, ignore_errors=True)
        yield Host(folder, exits)


def _stop(process: subprocess.Popen[str]) -> None:
    process.terminate()
    try:
        process.communicate(timeout=10)
    except subprocess.TimeoutExpired:
        process.kill()
