"""Studies on a real stack of processes, while seeded faults hit every part of it."""

import itertools
import random
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import psutil

from ..processes import RIDGETUNE, alive, free_port, wait_for
from . import disks
from .network import UnreliableNetwork
from .studies import Studies

HOSTS = 3
# Each kind's share of a run. Those that restart a process are rarer, because they take longer.
ON_A_HOST = {
    "kill_agent": 2,
    "freeze_agent": 4,
    "freeze_lock_holder": 3,
    "fill_disk": 5,
    "make_disk_read_only": 4,
    "remove_compiler": 4,
    "wipe_cache": 4,
}
ON_THE_SERVER = {
    "kill_web": 1,
    "kill_worker": 1,
    "freeze_worker": 1,
    "wipe_server_cache": 4,
    "fill_server_disk": 3,
    "make_server_files_read_only": 3,
}
ON_SERVICES = {"kill_redis": 1, "kill_postgresql": 1}
ON_THE_NETWORK = {"cut": 3, "repeat": 2, "delay": 2}
ALONE = {"give_wrong_results": 1, "back_up_and_restore": 1}
# Longer than a lease, so that the frozen agent's jobs go to others and its results come late.
LONG_FREEZE_SECONDS = 19
HOLD_AND_STOP = """
import fcntl, os, signal, sys
fcntl.flock(lock := open(sys.argv[1]), fcntl.LOCK_EX)
os.kill(os.getpid(), signal.SIGSTOP)
"""


class Host:
    def __init__(self, run, name):
        self.run, self.name = run, name
        self.disk = run.exits.enter_context(disks.disk(run.site.folder / f"disk-{name}", 48))
        self.compiler, self.wrong = (run.site.folder / f"{each}-{name}" for each in ("cc", "wrong"))
        self.compiler.symlink_to(shutil.which("cc"))
        self.state, self.locks = self.disk / "state", run.site.folder / f"locks-{name}"
        self.start()

    def start(self):
        flags = ["--backends", "c,replay", "--build-slots", "1", "--server", self.run.network.url]
        environment = {"CC": self.compiler, "TMPDIR": self.disk, "WRONG_WHILE_THIS_EXISTS": self.wrong}
        self.process = self.run.site.agent(
            self.name,
            *(*flags, "--locks", self.locks),
            state=self.state,
            environment={name: str(path) for name, path in environment.items()},
            **self.run.output,
        )


class FaultRun:
    """With `services`, two web processes on PostgreSQL and Redis. Without, one on SQLite."""

    def __init__(self, site, services, seed, log):
        self.site, self.services, self.rng, self.log = site, services, random.Random(seed), log
        self.output = {"stdout": subprocess.DEVNULL, "stderr": log}
        self.studies = Studies(site, random.Random(seed))
        self.ports = [site.port, free_port()] if services else [site.port]
        self.exits = ExitStack()

    def run(self, faults):
        """If `faults` is None, one of each kind."""
        with self.exits:
            self.exits.enter_context(disks.disk(self.site.data, 96))
            self.network = UnreliableNetwork(self.ports)
            self.exits.callback(self.network.close)
            self.exits.callback(self.site.close)
            assert self.site.token
            self.start_server()
            self.hosts = [Host(self, f"host{number}") for number in range(HOSTS)]
            self.site.wait_for_agents(HOSTS)
            kinds = self.draw(faults)
            try:
                for wave in self.waves(kinds):
                    self.wait_for_work()
                    print(
                        time.strftime("%X"), "FAULTS", *(each[0] for each in wave), file=self.log, flush=True
                    )
                    with ThreadPoolExecutor() as threads:
                        list(threads.map(lambda each: getattr(self, each[0])(*each[1:]), wave))
                wait_for(lambda: not self.studies.active(), "the studies to end", 300)
                with suppress(AssertionError):  # The audit counts them.
                    wait_for(lambda: not self.site.sql("select 1 from fleet_attempt where ended_at is null"))
                return {**self.studies.audit(), "faults": dict(Counter(kinds))}
            finally:
                self.describe_the_end()

    def draw(self, faults):
        shares = ON_A_HOST | ON_THE_SERVER | ON_THE_NETWORK | ALONE | (ON_SERVICES if self.services else {})
        deck = list(shares if faults is None else Counter(shares).elements())
        shuffled = (kind for _ in itertools.count() for kind in self.rng.sample(deck, len(deck)))
        return list(itertools.islice(shuffled, faults or len(deck)))

    def waves(self, kinds):
        """Faults come together: on two of the hosts, the server and the network at most."""
        waiting = list(kinds)
        while waiting:
            if waiting[0] in ALONE:
                yield [(waiting.pop(0), random.Random(self.rng.random()), self.rng.choice(self.hosts))]
                continue
            wave, hosts = [], self.rng.sample(self.hosts, HOSTS - 1)
            for place, host in [
                *((ON_A_HOST, each) for each in hosts),
                *((each, None) for each in (ON_THE_SERVER | ON_SERVICES, ON_THE_NETWORK)),
            ]:
                if kind := next((each for each in waiting[:8] if each in place), None):
                    waiting.remove(kind)
                    wave.append((kind, random.Random(self.rng.random()), host))
            yield wave

    def wait_for_work(self):
        """Until results are coming in, so that the next faults meet work in flight."""

        def results():
            return self.site.sql("select count(*) from fleet_attempt where recorded")

        def moving():
            self.studies.keep_going(["c"])
            self.restart_agents()
            self.release_quarantined()
            time.sleep(0.1)
            return results() > before and "c" in self.studies.active().values()

        self.studies.note_results()
        self.studies.keep_going()
        before = results()
        wait_for(moving, "results", 180)

    def restart_agents(self):
        """As a service manager would. An agent refuses to start on a disk that it cannot write to."""
        for host in self.hosts:
            if host.process.poll() == 2:
                host.start()

    def release_quarantined(self):
        """As an admin would, once the host is mended."""
        for device, host, reason in self.site.sql(
            "select device.id, name, quarantine from fleet_device device"
            " join fleet_agent agent on agent.id = agent_id where quarantine != ''"
        ):
            print(time.strftime("%X"), "RELEASING", host, reason, file=self.log, flush=True)
            self.studies.note_quarantine(host)
            with suppress(OSError):
                self.site.api(f"/devices/{device}/release", {})

    def describe_the_end(self):
        for statement in (
            "select id, backend, state, message, stop_reason from studies_study"
            " where state != 'finished' or verdict != 'faster'",
            "select study_id, number, state, outcome, reason from studies_trial where outcome != 'ok'",
            "select id, kind, state, faulted_on from fleet_job where state in ('queued', 'assigned')",
            "select agent_id, set_aside, quarantine from fleet_device where set_aside || quarantine != ''",
            "select name, device.key, max(assigned_at) from fleet_attempt join fleet_device device"
            " on device.id = device_id join fleet_agent agent on agent.id = agent_id group by 1, 2",
        ):
            for row in self.site.sql(statement):
                print(
                    "AT THE END", statement.partition(" from ")[2].split()[0], row, file=self.log, flush=True
                )

    def start_server(self):
        self.webs = [self.start_web(number) for number in range(len(self.ports))]

        def answers():
            with suppress(OSError):
                return self.site.api("/pools") is not None

        wait_for(answers, "the web process")

    def start_web(self, number):
        flags = ["--port", self.ports[number], "--no-local-agent", "--no-probes", *["--no-worker"] * number]
        return self.site.start([*RIDGETUNE, "serve", *flags], **self.output)

    def worker(self):
        children = psutil.Process(self.webs[0].pid).children
        return wait_for(lambda: list(filter(alive, children())), "the worker")[0]

    def kill_agent(self, rng, host):
        host.process.kill()
        host.process.wait()
        host.start()

    def freeze_agent(self, rng, host):
        host.process.send_signal(signal.SIGSTOP)
        time.sleep(LONG_FREEZE_SECONDS) if rng.random() < 0.15 else linger(rng)
        host.process.send_signal(signal.SIGCONT)

    def freeze_lock_holder(self, rng, host):
        """It is never woken. It stays until the host's next such fault."""
        if holder := getattr(host, "lock_holder", None):
            holder.kill()
        host.locks.mkdir(exist_ok=True)
        (lock := host.locks / "cpu.lock").touch()
        host.lock_holder = self.site.start([sys.executable, "-S", "-c", HOLD_AND_STOP, lock])
        linger(rng)

    def fill_disk(self, rng, host):
        with disks.full(host.disk):
            linger(rng)

    def make_disk_read_only(self, rng, host):
        with disks.read_only(host.disk):
            linger(rng)

    def remove_compiler(self, rng, host):
        host.compiler.unlink()
        linger(rng)
        host.compiler.symlink_to(shutil.which("cc"))

    def wipe_cache(self, rng, host):
        shutil.rmtree(host.state / "cache", ignore_errors=True)

    def give_wrong_results(self, rng, host):
        """Until it is found out. That takes another host to compare with, so all are there first."""

        def cpus(condition):
            # Short jobs are sent ahead to one process's hosts, and might never reach this one.
            self.studies.keep_going(["c"], milliseconds=150)
            time.sleep(0.1)
            return self.site.sql(
                "select name from fleet_device device join fleet_agent agent on agent.id = agent_id"
                f" where key = 'cpu' and {condition}"
            )

        def all_there():
            self.restart_agents()
            self.release_quarantined()
            online = [each for each in self.site.api("/agents") if each["status"] == "online"]
            return len(online) == len(cpus("set_aside || quarantine || trouble = ''")) == HOSTS

        wait_for(all_there, "all hosts to work", 180)
        host.wrong.touch()
        wait_for(lambda: (host.name,) in cpus("quarantine != ''"), f"the quarantine of {host.name}", 180)
        host.wrong.unlink()
        self.release_quarantined()

    def kill_web(self, rng, host):
        self.webs[number := rng.randrange(len(self.webs))].kill()
        self.webs[number].wait()
        self.webs[number] = self.start_web(number)

    def kill_worker(self, rng, host):
        self.worker().kill()

    def freeze_worker(self, rng, host):
        self.worker().suspend()

    def kill_redis(self, rng, host):
        restart(self.services.redis, rng)

    def kill_postgresql(self, rng, host):
        restart(self.services.postgresql, rng)

    def wipe_server_cache(self, rng, host):
        shutil.rmtree(self.site.data / "artifacts", ignore_errors=True)

    def fill_server_disk(self, rng, host):
        with disks.full(self.site.data):
            linger(rng)

    def make_server_files_read_only(self, rng, host):
        with disks.read_only(self.site.data / "files"), disks.read_only(self.site.data / "artifacts"):
            linger(rng)

    def back_up_and_restore(self, rng, host):
        """Work goes on for a moment after the backup, so the restored server is behind its agents."""
        (backup := self.site.folder / "backup.zip").unlink(missing_ok=True)
        # The agents wait while the command starts, or the studies could end before it reads them.
        self.studies.note_results()
        for each in self.hosts:
            each.process.send_signal(signal.SIGSTOP)
        self.site.run("backup", backup)
        for each in self.hosts:
            each.process.send_signal(signal.SIGCONT)
        linger(rng)
        workers = psutil.Process(self.webs[0].pid).children()
        for web in self.webs:
            web.kill()
            web.wait()
        for worker in workers:
            with suppress(psutil.NoSuchProcess):
                worker.kill()
        wait_for(lambda: not any(map(alive, workers)))
        for path in self.site.data.iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        if self.services:
            self.site.environment.update(self.services.environment())
        self.site.run("restore", backup)
        self.start_server()

    def cut(self, rng, host):
        time.sleep(rng.uniform(0, 0.5))
        self.network.cut()

    def repeat(self, rng, host):
        self.network.repeat = True
        linger(rng)
        self.network.repeat = False

    def delay(self, rng, host):
        self.network.delay = 0.4
        linger(rng)
        self.network.delay = 0.0


def linger(rng):
    time.sleep(rng.uniform(0.5, 4))


def restart(service, rng):
    service.kill()
    linger(rng)
    service.start()
