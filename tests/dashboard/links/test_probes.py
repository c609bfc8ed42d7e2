import json
from datetime import timedelta

import pytest
from django.utils import timezone

from agents.protocol.runs import RUN, Exit, Ran
from dashboard.audit.models import Entry
from dashboard.fleet import blobs
from dashboard.fleet.scheduling.handlers import Completion
from dashboard.links import probes
from dashboard.links.measured import pool_links
from dashboard.links.models import LinkProbe
from tuner.errors import InputError
from tuner.layouts.hardware import describe_cluster

MODEL = "NVIDIA H100 80GB HBM3"


@pytest.fixture(autouse=True)
def two_hosts_of_four_gpus(pool):
    for name in "ab":
        agent = pool.agents.create(
            name=name, secret_digest=name, online_until=timezone.now() + timedelta(hours=1)
        )
        for key in range(4):
            agent.devices.create(key=key, kind="gpu", model=MODEL, offers=[{"backend": RUN}])


def ended(probe, hosts="a", seconds=0.01, status=0):
    curves = {name: [[64, 2e-5], [10**9, seconds]] for name in ("all_reduce", "all_gather", "point_to_point")}
    content = json.dumps({"backend": "nccl", "curves": curves, "left_out": {}}).encode()
    outputs = {probes.REPORT: blobs.store(blobs.FILES, probe.pool_id, content)}
    exits = [
        Exit(0, status, log="...\nNo <torch>", outputs=outputs, host=host, model=MODEL) for host in hosts
    ]
    probes.probes_ended([Completion(probe.id, Ran(exits), 0, 1.0)])
    probe.refresh_from_db()
    return probe


def test_a_probe_takes_one_host_whole_unless_told_otherwise(owner, pool):
    wanted = [{}, {"per_host": 4}, {"per_host": 1}, {"devices": 2}]
    assert [probes.request(owner, pool, **each).devices for each in wanted] == [4, 8, 2, 2]
    for each, message in (
        ({"devices": 1}, "at least 2"),
        ({"devices": 9}, "needs 9"),
        ({"model": "V100"}, "V100"),
    ):
        with pytest.raises(InputError, match=message):
            probes.request(owner, pool, **each)


def test_the_planner_gets_bus_bandwidths_within_and_across_hosts(owner, pool):
    assert pool_links(pool.id, "H100").figures == {}
    ended(probes.request(owner, pool), seconds=0.02)
    ended(probes.request(owner, pool), seconds=0.005)
    ended(probes.request(owner, pool, devices=2), seconds=0.001)
    ended(probes.request(owner, pool, per_host=4), hosts="ab", seconds=0.01)
    links = pool_links(pool.id, "h100")
    assert {name: link.bus_gbs for name, link in links.within_host.items()} == pytest.approx(
        {"all_reduce": 300, "all_gather": 150, "point_to_point": 200}
    )
    assert links.across_hosts["all_reduce"].latency_seconds == 2e-5
    cluster = describe_cluster("H100", 2, 4, measured=links.figures)
    assert (cluster.network_gbs, cluster.origins["link_gbs"]) == (pytest.approx(175), "measured")
    assert pool_links(pool.id, "A100").figures == pool_links(pool.id + 1, "H100").figures == {}


def test_a_failed_garbled_or_disturbed_probe_says_why_and_is_never_used(owner, pool):
    failed = ended(probes.request(owner, pool), status=1)
    garbled = ended(probes.request(owner, pool), seconds=0)
    assert (failed.state, failed.note) == ("failed", "Rank 0 on a exited with status 1. No <torch>")
    assert garbled.state == "failed" and "cannot be read" in garbled.note
    assert ended(probes.request(owner, pool), seconds=1e-6).state == "disturbed"
    assert pool_links(pool.id, "").figures == {}


@pytest.mark.parametrize(
    ("person", "page", "api"),
    [("owner", 200, 200), ("viewer", 200, 200), ("outsider", 404, 404), ("anonymous", 302, 401)],
)
def test_who_may_see_start_and_cancel_a_probe(owner, pool, client_of, person, page, api):
    probe, client = ended(probes.request(owner, pool)), client_of(person)
    assert client.get(f"/fleet/links/{probe.id}/").status_code == page
    assert client.get(f"/api/links/{probe.id}").status_code == api
    for listing in "/fleet/links/", "/api/links":
        assert (MODEL.encode() in client.get(listing).content) == (page == 200)
    client.post("/fleet/links/measure/", {"pool": "team"})
    client.post("/api/links", {"pool": "team"}, content_type="application/json")
    assert LinkProbe.objects.count() == (3 if person == "owner" else 1)
    waiting = probes.request(owner, pool)
    client.post(f"/fleet/links/{waiting.id}/cancel/")
    waiting.refresh_from_db()
    assert waiting.active == (person != "owner")
    assert Entry.objects.filter(verb="cancelled", kind="link probe").exists() == (person == "owner")
