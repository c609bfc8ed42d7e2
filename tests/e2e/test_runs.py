"""Jobs on N devices, with a real server and real agents that offer CPU slots."""

import json
import os
import signal
import sys

import psutil
import pytest
from django.utils import timezone

from agents.protocol.results import Fault
from agents.protocol.runs import PYTHON, Run
from dashboard.fleet import blobs
from dashboard.fleet.models import Attempt, Device, Job
from dashboard.fleet.scheduling import jobs, leases, multi_device
from dashboard.fleet.scheduling.gang_scheduler import open_parts
from dashboard.fleet.scheduling.multi_device import Demand
from dashboard.fleet.web import rank_logs
from tests.dashboard.fleet.live import live_fleet

from .processes import alive, wait_for

RENDEZVOUS = b"""
import json, os, socket, time
rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
master = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
if rank == 0:
    with socket.create_server(master) as server:
        print("sum", sum(server.accept()[0].recv(1)[0] for _ in range(world - 1)))
else:
    while (peer := socket.socket()).connect_ex(master):
        time.sleep(0.05)
    peer.send(bytes([rank]))
json.dump(dict(os.environ), open("environment.json", "w"))
"""
# Each rank leaves a process behind in a session of its own, and prints both ids.
LINGER = Run(("sh", "-c", "setsid sleep 600 & echo $$ $!; exec sleep 600"), seconds=600, grace_seconds=0)


@pytest.fixture
def live(transactional_db, tmp_path):
    with live_fleet(tmp_path) as fleet:
        yield fleet


def lingering(job, ranks):
    def printed():
        return (
            len(pids := " ".join(rank.log for rank in rank_logs.ranks(job.id)).split()) == 2 * ranks and pids
        )

    return [psutil.Process(int(pid)) for pid in wait_for(printed, "the ranks' logs")]


def wait_until_free():
    wait_for(
        lambda: not (open_parts().exists() or Device.objects.filter(withheld=True).exists()), "free devices"
    )


def test_two_agents_of_one_machine_serve_one_job(live):
    live.agent("a", "--cpu-slots", "2", "--wrapper", "env WRAPPED=yes")
    live.agent("b", "--cpu-slots", "1")
    files = multi_device.store_bundle(live.pool.id, {"src/meet.py": RENDEZVOUS})
    run = Run((PYTHON, "src/meet.py"), 100, files, {"OF": "{RANK}/{WORLD_SIZE}"}, outputs=("*.json",))

    ran = live.result(live.submit(run, Demand(3)))

    assert ran.ok, ran
    assert [(each.rank, each.host, each.log) for each in ran.ranks] == [
        (0, "a", "sum 3\n"),
        (1, "a", ""),
        (2, "b", ""),
    ]
    seen = [json.loads(blobs.read_file(live.pool.id, each.outputs["environment.json"])) for each in ran.ranks]
    assert [(each["OF"], each["LOCAL_RANK"], each.get("WRAPPED")) for each in seen] == [
        ("0/3", "0", "yes"),
        ("1/3", "1", "yes"),
        ("2/3", "0", None),
    ]
    for environment in seen:
        assert not [name for name in environment if name.startswith("RIDGETUNE_")]
        assert environment["CUDA_VISIBLE_DEVICES"] == ""
        assert environment["PATH"].startswith(os.path.dirname(sys.executable) + ":")
        assert not os.path.exists(environment["PWD"])

    per_host = Run(
        ("echo", "{NODE_RANK}/{NNODES}", "{RANK}", "{LOCAL_WORLD_SIZE}"), 100, processes="per_host"
    )
    ran = live.result(live.submit(per_host, Demand(3)))
    assert [each.log for each in ran.ranks] == ["0/2 0 2\n", "1/2 2 1\n"]

    one_fails = Run(("sh", "-c", "[ $RANK = 1 ] && exit 7; exec sleep 600"), 600, grace_seconds=0)
    ran = live.result(live.submit(one_fails, Demand(3)))
    assert [each.summary for each in ran.ranks] == ["was stopped", "exited with status 7", "was stopped"]
    assert ran.culprit.rank == 1

    job = live.submit(LINGER, Demand(3))
    processes = lingering(job, 3)
    jobs.cancel(Job.objects.filter(id=job.id))
    wait_until_free()
    assert not any(map(alive, processes))


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_killing_an_agent_leaves_no_rank_running_and_no_device_held(live, how):
    live.agent("a", "--cpu-slots", "1")
    victim = live.agent("b", "--cpu-slots", "1")
    job = live.submit(LINGER, Demand(2))
    processes = lingering(job, 2)

    victim.send_signal(how)
    victim.wait()
    wait_for(lambda: not any(map(alive, processes[2:])), "the end of the killed agent's rank")
    if how == signal.SIGKILL:
        wait_for(lambda: live.pool.agents.get(name="b").status == "offline")
        Attempt.objects.filter(device__agent__name="b").update(lease_expires_at=timezone.now())
        leases.reap()

    fault = live.result(job)
    assert isinstance(fault, Fault) and fault.reason.startswith("b: the agent")
    assert not any(map(alive, processes))
    wait_until_free()
    assert live.result(live.submit(Run(("true",), 100), Demand(1))).ok


@pytest.mark.slow
def test_an_idle_agent_leaves_but_not_in_mid_job(live):
    job = live.submit(Run(("sleep", "4"), 100), Demand(1))
    agent = live.agent("a", "--cpu-slots", "1", "--idle-exit", "3")
    assert live.result(job).ok
    assert agent.wait(60) == 0
