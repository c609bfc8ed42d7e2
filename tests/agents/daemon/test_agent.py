"""The daemon without its socket: orders go in, messages come out, and the processes are real."""

import asyncio
import contextlib
import fcntl
import hashlib
import signal

import msgspec
import psutil
import pytest

from agents.daemon import shares
from agents.daemon.agent import Agent
from agents.daemon.disk import Cache, Outbox
from agents.daemon.executor import Executor
from agents.daemon.locks import DeviceLocks
from agents.daemon.store import Store
from agents.protocol.devices import Device, Inventory, Target, Toolchain
from agents.protocol.jobs import Build, Candidate, Kernel, Measure, Probe, Timing, Verify
from agents.protocol.messages import BUILDER, Assignment, Go, Orders, Output, Ready, Report
from agents.protocol.results import Fault, Measured
from agents.protocol.runs import PYTHON, RUN, Run, Share
from tests.e2e.processes import alive

ID = "a" * 32
TARGET = Target("family", "name")
DEVICES = [
    Device("cpu", "cpu", "CPU", {"command": None, "c": TARGET}),
    Device("slots", "slots", "CPU", {RUN: None}, slots=2),
    *(Device(f"GPU-{n}", "gpu", "GPU", {RUN: None}) for n in range(3)),
]


class Host:
    def __init__(self, folder, wrapper=()):
        self.folder, self.blobs, self.sent = folder, {}, []
        store = Store(Cache(folder / "cache", 10**8), self)
        inventory = Inventory(DEVICES, [Toolchain("c", TARGET.family, "cc")])
        executor = Executor(inventory, store, DeviceLocks(folder / "locks"), wrapper)
        self.agent = Agent({BUILDER: 1, "cpu": 1}, executor, Outbox(folder / "outbox"))
        self.connect()

    async def download_into(self, file, digest):
        file.write(self.blobs[digest])

    async def upload(self, digest, content):
        self.blobs[digest] = content

    def connect(self):
        self.agent.connected(self.sent.append, shares.Addresses("own", "server"))

    def assign(self, job, device="slots"):
        self.agent.obey(Orders(assignments=[Assignment(ID, device, msgspec.Raw(msgspec.json.encode(job)))]))

    async def next(self, kind):
        while not (found := [each for each in self.sent if isinstance(each, kind)]):
            await asyncio.sleep(0.01)
        self.sent.remove(found[0])
        return found[0]

    async def result(self):
        (finished,) = (await self.next(Report)).finished
        return finished.result

    async def start(self, *command, devices=("slots",), seconds=100, **options):
        self.assign(Run(command, seconds, share=Share(devices, 0, len(devices), 0, 1), **options))
        ready = await self.next(Ready)
        self.agent.obey(Orders(go=[Go(ID, ready.address, ready.port)]))

    async def run(self, *command, **options):
        await self.start(*command, **options)
        return await self.result()

    def is_locked(self, device):
        with open(self.folder / "locks" / f"{device}.lock") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False


@pytest.fixture
def play(tmp_path):
    def play(scene, wrapper=()):
        async def main():
            host = Host(tmp_path, wrapper)
            try:
                return await asyncio.wait_for(scene(host), 100)
            finally:
                await host.agent.hand_back()

        return asyncio.run(main())

    return play


def test_a_process_that_ignores_its_time_limit_is_killed_and_its_files_come_back(play):
    script = b"#!/bin/sh\ntrap '' TERM; mkdir out; echo kept > out/a.xml; echo more >> $0; sleep 600"

    async def scene(host):
        host.blobs[digest := hashlib.sha256(script).hexdigest()] = script
        ran = await host.run("./go.sh", seconds=1, files={"go.sh": digest}, outputs=("**/*.xml", "none"))
        assert (host.folder / "cache" / digest).read_bytes() == script
        return ran.ranks[0], host.blobs

    ending, blobs = play(scene)
    assert (ending.timed_out, ending.status) == (True, -signal.SIGKILL)
    assert {path: blobs[digest] for path, digest in ending.outputs.items()} == {"out/a.xml": b"kept\n"}


def test_outputs_and_logs_keep_to_their_limits(play, monkeypatch, tmp_path):
    monkeypatch.setattr(shares, "MAX_OUTPUT_BYTES", 100)
    (outside := tmp_path / "outside").write_text("not the job's")
    script = (
        f"seq 99 > big; echo 1 > small; ln -s {outside} link; mkfifo pipe; seq 300000; printf '\\0\\377' >&2"
    )
    (ending,) = play(lambda host: host.run("sh", "-c", script, outputs=("*",))).ranks
    assert ending.ok and (list(ending.outputs), ending.omitted) == (["small"], ["big"])
    assert ending.log.startswith("1\n2\n") and ending.log.endswith("300000\n\ufffd\ufffd")
    assert len(ending.log) <= 64_000


def test_the_memory_limit_covers_what_a_process_starts(play):
    hog = "import time; x = b'x' * 200_000_000; time.sleep(600)"
    (ending,) = play(
        lambda host: host.run("sh", "-c", f'{PYTHON} -c "{hog}"; true', memory_bytes=10**8)
    ).ranks
    assert ending.out_of_memory and ending.peak_memory_bytes > 10**8


def test_a_command_that_does_not_exist_is_a_result(play):
    (ending,) = play(lambda host: host.run("no-such-program")).ranks
    assert ending.status == 127 and "cannot run no-such-program" in ending.log


def test_a_broken_wrapper_is_a_fault(play):
    fault = play(lambda host: host.run("true"), wrapper=["sh", "-c", "echo denied >&2"])
    assert isinstance(fault, Fault) and "denied" in fault.log


def test_ranks_see_their_gpus_and_may_finish_after_another_has_failed(play):
    script = "echo ${LOCAL_RANK} $CUDA_VISIBLE_DEVICES $MASTER_ADDR; sleep {RANK}; exit 1"
    ran = play(lambda host: host.run("sh", "-c", script, devices=("GPU-2", "GPU-0"), grace_seconds=60))
    assert [(each.status, each.log) for each in ran.ranks] == [
        (1, f"{n} GPU-2,GPU-0 127.0.0.1\n") for n in (0, 1)
    ]


def test_a_first_host_beside_the_server_is_reached_where_the_server_is():
    addresses, share = shares.Addresses("own", "server"), Share(("slots",), 1, 2, 1, 2)
    assert [addresses.of_master(told, share) for told in ("::1", "first")] == ["server", "first"]


def test_the_cpu_is_locked_while_ranks_run_and_a_killed_keeper_takes_them_along(play):
    async def scene(host):
        await host.start("sh", "-c", "sleep 600 & echo $PPID $$ $!; wait")
        keeper, *others = (psutil.Process(int(pid)) for pid in (await host.next(Output)).log.split())
        assert host.is_locked("cpu")
        keeper.kill()
        assert isinstance(await host.result(), Fault)
        assert not host.is_locked("cpu")
        while any(map(alive, others)):
            await asyncio.sleep(0.01)

    play(scene)


def test_a_run_that_waits_for_other_hosts_says_so_again_and_can_be_stopped(play):
    async def scene(host):
        host.assign(Run(("true",), 10, share=Share(("GPU-1",), 3, 4, 1, 2)))
        ready = await host.next(Ready)
        host.agent.disconnected()
        host.connect()
        assert await host.next(Ready) == ready and host.is_locked("GPU-1")
        host.agent.obey(Orders(stop=[ID, ID]))
        assert [(each.rank, each.stopped) for each in (await host.result()).ranks] == [(3, True)]
        assert not host.is_locked("GPU-1")

    play(scene)


@pytest.mark.parametrize(
    ("job", "device", "cause"),
    [
        ({"type": "of the future"}, "cpu", "upgrade it"),
        (Probe("cuda"), "cpu", "does not accept 'cuda'"),
        (Probe(RUN), "GPU-0", "does not accept 'run'"),
        (Run(("true",), 1, share=Share(("cpu",), 0, 1, 0, 1)), "cpu", "--allow command"),
        (Run(("true",), 1, share=Share(("slots",) * 3, 0, 3, 0, 1)), "slots", "3 x 'slots'"),
    ],
)
def test_the_host_refuses_what_it_did_not_offer(play, job, device, cause):
    async def scene(host):
        host.assign(job, device)
        return await host.result()

    assert cause in play(scene).reason


def test_a_missing_compiler_is_said_in_plain_words_and_logged_once(play, monkeypatch, caplog):
    monkeypatch.setenv("CC", "no-such-cc")

    async def scene(host):
        host.blobs[digest := hashlib.sha256(b"").hexdigest()] = b""
        reasons = set()
        for _ in range(2):
            host.assign(Build(Kernel("c", {"k.c": digest}, "k.c", "k"), {}, TARGET, 60), BUILDER)
            reasons.add((await host.result()).reason)
            host.agent.obey(Orders(acknowledged=[ID]))
        return reasons

    (reason,) = play(scene)
    assert reason.startswith("the compiler cannot be started: no-such-cc") and caplog.text.count(reason) == 1


@pytest.fixture
def numpy_is_loaded():
    """In any process that the test has started."""
    earlier = set(psutil.Process().children(recursive=True))

    def look():
        for child in set(psutil.Process().children(recursive=True)) - earlier:
            with contextlib.suppress(psutil.Error):
                if any("numpy" in each.path for each in child.memory_maps()):
                    return True
        return False

    return look


def test_a_measurement_does_its_imports_before_it_has_the_lock(play, numpy_is_loaded):
    job = Measure(
        Kernel("command"), Candidate({}, command=("true",)), Verify(0, 0), Timing(seconds=0), 60, 60
    )

    async def scene(host):
        async with DeviceLocks(host.folder / "locks").hold("cpu"):
            host.assign(job, "cpu")
            while not numpy_is_loaded():
                await asyncio.sleep(0.05)
        return await host.result()

    assert isinstance(play(scene), Measured)


def test_a_build_starts_the_child_that_will_measure_and_shutting_down_hands_it_back(
    play, tmp_path, numpy_is_loaded
):
    async def scene(host):
        async with DeviceLocks(host.folder / "locks").hold("cpu"):
            host.assign(Build(Kernel("c"), {}, TARGET, 60), BUILDER)
            while not numpy_is_loaded():
                await asyncio.sleep(0.05)
            await host.agent.hand_back()

    play(scene)
    assert Outbox(tmp_path / "outbox").results[ID].result.handed_back
    assert not numpy_is_loaded()
