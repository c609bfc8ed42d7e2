"""Runs one job: fetches what it needs, takes the device's lock, and hands it to a child."""

import asyncio
import contextlib
import hashlib
import math
import os
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from pathlib import Path
from weakref import WeakKeyDictionary

from ..backends.base import Binary
from ..host.stamps import SEARCH_VARIABLES
from ..protocol.devices import Device, Inventory
from ..protocol.features import GPU_SETTINGS
from ..protocol.jobs import Build, Compare, Job, Measure, Probe
from ..protocol.limits import MAX_BLOB_BYTES, clip
from ..protocol.messages import BUILDER
from ..protocol.results import Built, Failed, Fault, Outcome, Result
from ..protocol.runs import RUN, Run
from . import gpu_settings
from .child import Child
from .disk import disk_trouble
from .locks import DeviceLocks
from .state import CPU
from .store import Store, name_for

# An idle child holds memory and a GPU context that others could use.
IDLE_CHILD_SECONDS = 30
# After waiting this long for a device's lock, a job goes back to the server, which may have another host.
LOCK_SECONDS = 30.0
_DISK_CHECK_SECONDS = 1.0


class Executor:
    def __init__(
        self,
        inventory: Inventory,
        store: Store,
        locks: DeviceLocks,
        wrapper: Sequence[str],
        rank_wrapper: Sequence[str] | None = None,
        interpreters: Mapping[str, str] = {},
    ) -> None:
        self._interpreters = {"": sys.executable, **interpreters}
        self._devices = {device.key: device for device in inventory.devices}
        self._toolchains = {(tool.backend, tool.family): tool for tool in inventory.toolchains}
        self._store = store
        self._locks = locks
        self.wrapper = wrapper
        self.rank_wrapper = wrapper if rank_wrapper is None else rank_wrapper
        self._folders = [store.cache.folder, store.cache.folder.parent, Path(tempfile.gettempdir())]
        self._trouble, self._disk_checked_at = "", -math.inf
        self._in_use: Counter[str] = Counter()
        self._losses_seen: WeakKeyDictionary[Child, int] = WeakKeyDictionary()
        self._warming: set[asyncio.Task[None]] = set()
        self._idle: dict[str, list[tuple[Child, float]]] = defaultdict(list)

    @property
    def waiting(self) -> dict[str, str]:
        return self._locks.waiting

    def trouble(self, *, fresh: bool = False) -> str:
        """Why this host can take no work now. Empty if it can."""
        if fresh or time.monotonic() > self._disk_checked_at + _DISK_CHECK_SECONDS:
            self._trouble, self._disk_checked_at = clip(disk_trouble(self._folders), 1_000), time.monotonic()
        return self._trouble

    def refusal(self, job: Job, device: str) -> str | None:
        """The host's own settings decide what runs here, whatever the server sends."""
        if isinstance(job, Run):
            return self._run_refusal(job)
        backend = _backend(job)
        if not isinstance(job, Probe) and job.kernel.interpreter not in self._interpreters:
            return f"this agent offers no interpreter named {job.kernel.interpreter!r}"
        if isinstance(job, Build):
            accepted = device == BUILDER and (backend, job.target.family) in self._toolchains
        else:
            offered = self._devices[device].backends if device in self._devices else {}
            accepted = backend in offered and backend != RUN
            if (
                accepted
                and gpu_settings.changed_by(job)
                and GPU_SETTINGS not in self._devices[device].features
            ):
                return "this agent does not change a card's settings; that takes --allow gpu-settings"
        return None if accepted else f"this agent does not accept {backend!r} jobs on {device!r}"

    async def prefetch(self, job: Job) -> None:
        with self._store.cache.pinned(_cache_entries(job)):
            await self._fetch(job)

    def warm_up(self, job: Job, device: str) -> None:
        """Start the children that will measure this job or its binary, while it is fetched or built."""
        if isinstance(job, Build):
            keys = [
                key
                for key, each in self._devices.items()
                if each.backends.get(job.kernel.backend) == job.target
            ]
        else:
            keys = [] if isinstance(job, Run) else [device]
        for key in keys:
            if not (self._idle[key] or self._in_use[key]):
                self._idle[key].append((child := Child(self.wrapper, self._python(job)), time.monotonic()))
                self._losses_seen[child] = self._store.cache.losses
                self._warming.add(task := asyncio.create_task(child.start(_backend(job), key)))
                task.add_done_callback(self._warming.discard)

    async def run(
        self, job: Build | Measure | Compare | Probe, device: str, starting: Callable[[], None] = lambda: None
    ) -> tuple[Result, float]:
        """The result, and for how many seconds the device was held. `starting` is called once it is."""
        cache = self._store.cache
        with cache.pinned(_cache_entries(job)):
            losses = cache.losses
            result, seconds = await self._run(job, device, starting)
            if not isinstance(result, Failed | Fault):
                return result, seconds
            # A kernel must not be blamed for what this host did to it.
            await self._store.drop_damaged(name_for("files", _files(job)), _files(job), _artifacts(job))
            if cache.losses != losses:
                return Fault("files in the agent's cache were deleted or damaged"), seconds
            if self.trouble(fresh=True):
                await self.close_idle_children(older_than=0)  # The kernel itself may have filled the disk.
                if trouble := self.trouble(fresh=True):
                    return Fault(trouble, handed_back=True), seconds
            return result, seconds

    async def _run(
        self, job: Build | Measure | Compare | Probe, device: str, starting: Callable[[], None]
    ) -> tuple[Result, float]:
        folder, artifacts = await self._fetch(job)
        if isinstance(job, Build):
            return await self._build(job, folder, starting)
        async with self._child(device, job) as child:
            await child.start()
            lock = CPU if self._devices[device].kind == "cpu" else device  # Triton's interpreter is one too.
            async with self._locks.hold(lock, timeout=LOCK_SECONDS):
                starting()
                began = time.monotonic()
                try:
                    async with gpu_settings.kept(self._locks.folder, device, gpu_settings.changed_by(job)):
                        result = await child.run(job, self._devices[device], folder, artifacts)
                except gpu_settings.SettingsError as error:
                    result = Fault(clip(str(error), 1_000))
                seconds = time.monotonic() - began
        if isinstance(result, Binary):  # A dry run's report.
            await self._store.publish(digest := hashlib.sha256(result.content).hexdigest(), result.content)
            return Built(digest, log=clip(result.log)), seconds
        return result, seconds

    async def put_back_settings(self) -> None:
        """Those that an agent left changed, when it was killed together with its keeper."""
        for key in self._devices:
            if gpu_settings.left_changed(self._locks.folder, key):
                # If that fails, the card's first job tries again, and says why.
                with contextlib.suppress(gpu_settings.SettingsError):
                    async with gpu_settings.kept(self._locks.folder, key):
                        pass

    def devices(self, keys: Sequence[str]) -> list[Device]:
        return [self._devices[key] for key in keys]

    @contextlib.asynccontextmanager
    async def prepared(self, run: Run, devices: Sequence[Device]) -> AsyncIterator[Path]:
        """The folder of a run's files, while its GPUs are locked."""
        async with contextlib.AsyncExitStack() as stack:
            stack.enter_context(self._store.cache.pinned(_cache_entries(run)))
            folder, _ = await self._fetch(run)
            for key in sorted(device.key for device in devices if device.kind == "gpu"):
                await stack.enter_async_context(self._locks.hold(key))
                while self._idle[key]:
                    await self._idle[key].pop()[0].close()
            if devices[0].kind == "slots":
                # Let waiting measurements go first, then release the lock. Keeping it until the other hosts
                # are ready could deadlock, since they may be agents of this same machine.
                async with self._locks.hold(CPU, shared=True):
                    pass
            yield folder

    def cores(self, devices: Sequence[Device]) -> contextlib.AbstractAsyncContextManager[None]:
        """Keeps measurements off the CPU while ranks are on its slots."""
        return self._locks.join(CPU) if devices[0].kind == "slots" else contextlib.nullcontext()

    async def publish(self, digest: str, content: bytes) -> None:
        await self._store.publish(digest, content)

    async def close(self) -> None:
        for task in self._warming:
            task.cancel()
        await asyncio.gather(*self._warming, return_exceptions=True)
        await self.close_idle_children(older_than=0)

    async def close_idle_children(self, older_than: float = IDLE_CHILD_SECONDS) -> None:
        expired = []
        for idle in self._idle.values():
            while idle and time.monotonic() - idle[0][1] >= older_than:
                expired.append(idle.pop(0)[0])
        await asyncio.gather(*(child.close() for child in expired))

    def _run_refusal(self, run: Run) -> str | None:
        if not (run.share and run.share.devices and run.command):
            return "the run names no devices or no command"
        for key, count in Counter(run.share.devices).items():
            device = self._devices.get(key)
            if device is None or RUN not in device.backends or count > device.slots:
                return f"this agent does not accept runs on {count} x {key!r}; they take --allow command"
        return None

    async def _fetch(self, job: Job) -> tuple[Path, dict[str, Path]]:
        files = _files(job)
        folder = await self._store.folder(name_for("files", files), files)
        return folder, {digest: await self._store.blob(digest) for digest in _artifacts(job)}

    async def _build(self, job: Build, folder: Path, starting: Callable[[], None]) -> tuple[Result, float]:
        toolchain = self._toolchains[job.kernel.backend, job.target.family]
        settings = [os.fsencode(os.environ.get(variable, "")) for variable in ("CC", *SEARCH_VARIABLES)]
        name = name_for(
            "build", (toolchain, settings, job.target, job.kernel, job.config, job.listings, job.call)
        )
        seconds = 0.0
        if remembered := self._store.recall_build(name):
            built, content = remembered
        else:
            async with (
                self._child(BUILDER, job) as child,
                self._locks.hold(CPU, shared=True, timeout=LOCK_SECONDS),
            ):
                starting()
                began = time.monotonic()
                binary = await child.build(job, folder)
                seconds = time.monotonic() - began
            if not isinstance(binary, Binary):
                return binary, seconds
            content = binary.content
            if len(content) > MAX_BLOB_BYTES:
                return Failed(Outcome.BUILD_FAILED, f"the binary is over {MAX_BLOB_BYTES} bytes"), seconds
            built = Built(hashlib.sha256(content).hexdigest(), binary.figures, clip(binary.log))
            self._store.remember_build(name, built, content, binary.stamps)
        await self._store.publish(built.artifact, content)
        return built, seconds

    @contextlib.asynccontextmanager
    async def _child(self, device: str, job: Job) -> AsyncIterator[Child]:
        idle, python = self._idle[device], self._python(job)
        suitable = [position for position, (child, _) in enumerate(idle) if child.python == python]
        child = idle.pop(suitable[-1])[0] if suitable else Child(self.wrapper, python)
        self._in_use[device] += 1
        try:
            # A sandbox keeps seeing a cache folder that was deleted, and not the one that replaced it.
            if self._losses_seen.setdefault(child, losses := self._store.cache.losses) != losses:
                self._losses_seen[child] = losses
                await child.close()
            yield child
        finally:
            self._in_use[device] -= 1
            idle.append((child, time.monotonic()))

    def _python(self, job: Job) -> tuple[str, ...]:
        """`env` sets the variables inside the wrapper, so that they cannot affect the wrapper itself."""
        if isinstance(job, Probe | Run):
            return (sys.executable,)
        variables = [f"{name}={text}" for name, text in sorted(job.kernel.environment.items())]
        return (*(["env", "--", *variables] if variables else []), self._interpreters[job.kernel.interpreter])


def _backend(job: Job) -> str:
    return RUN if isinstance(job, Run) else job.backend if isinstance(job, Probe) else job.kernel.backend


def _files(job: Job) -> dict[str, str]:
    if isinstance(job, Run):
        return job.files
    return {} if isinstance(job, Probe) else job.kernel.files


def _artifacts(job: Job) -> set[str]:
    if not isinstance(job, Measure | Compare):
        return set()
    candidates = [job.candidate] if isinstance(job, Measure) else job.candidates
    return {each.artifact for each in (*candidates, job.verify.baseline) if each and each.artifact}


def _cache_entries(job: Job) -> list[str]:
    return [name_for("files", _files(job)), *_artifacts(job)]
