import re

import pytest
from django.utils import timezone

from agents.protocol.results import Failed, Outcome
from dashboard.comparisons.models import Comparison
from dashboard.fleet.models import Job
from dashboard.kernels import watching
from dashboard.kernels.kind import WATCHES
from dashboard.kernels.models import Slowdown, Target, page_of
from dashboard.notifications.models import Delivery, Destination
from dashboard.studies.core.provenance import Revision
from dashboard.studies.models import Study

from ..comparisons.versions import join, source
from ..studies.problems import TEXT, tuned


@pytest.fixture
def host(fleet, owner):
    host = join(fleet, noise=0.002)
    host.row.devices.update(properties={"nvidia_driver": "1"})
    Destination.objects.create(address="a@example.com")
    tuned(fleet, owner, TEXT, source(best=2), budget=5)
    return host


@pytest.fixture
def watch(fleet, owner, pool, host):
    watch = watching.watch(owner, pool, "toy")
    fleet.run()
    return watch


def use_compiler(host, name, code_factor):
    builder = host.row.devices.get(kind="builder")
    builder.offers[0]["compiler"], host.code_factor = name, code_factor
    builder.save()


def next_check(fleet):
    Target.objects.update(next_check_at=timezone.now())
    fleet.run()


def test_a_new_compiler_is_timed_against_the_old_ones_binary(fleet, host, watch, client_of):
    (check,) = Comparison.objects.all()
    assert (check.verdict, check.queue.priority, check.cases[1].config["X"]) == ("tie", -100, 2)
    use_compiler(host, "clang 9", 1.3)
    fleet.run()
    next_check(fleet)
    (slowdown,), (delivery,) = Slowdown.objects.all(), Delivery.objects.all()
    assert "takes 30% longer" in slowdown.text and "compiler cc 1 → clang 9" in slowdown.text
    assert (delivery.title, delivery.text, Comparison.objects.count()) == ("toy is slower", slowdown.text, 3)
    for path in "/", page_of("toy"), watch.get_absolute_url():
        assert "30% longer" in client_of("viewer").get(path).text, path
        assert "30% longer" not in client_of("outsider").get(path).text

    use_compiler(host, "clang 10", 2)
    fleet.run()
    use_compiler(host, "clang 11", 1)
    fleet.run()
    assert list(Slowdown.objects.order_by("id").values_list("end", flat=True)) == ["worsened", "recovered"]
    assert Delivery.objects.count() == 2 and "longer" not in client_of("viewer").get("/").text


def test_a_new_driver_takes_three_checks_and_accepting_sets_a_new_reference(fleet, host, watch, client_of):
    host.row.devices.update(properties={"nvidia_driver": "2"})
    host.slowness = 1.5
    fleet.run()
    (slowdown,) = client_of("viewer").get("/api/slowdowns").json()
    assert "3 checks in a row" in slowdown["text"] and "driver 1 → 2" in slowdown["text"]
    assert Comparison.objects.count() == 4
    assert client_of("colleague").post(f"/slowdowns/{slowdown['id']}/accept/").status_code == 403
    assert client_of("owner").post(f"/api/slowdowns/{slowdown['id']}/accept").status_code == 200
    for _ in range(4):
        next_check(fleet)
    assert Slowdown.objects.get().end == "accepted"


def test_a_busy_host_or_one_slow_check_raises_no_alarm(fleet, host, watch):
    for host.slowness, host.disturbances in [(2, ["busy"])] * 3 + [(2, []), (2, []), (1, []), (2, [])]:
        next_check(fleet)
    assert (Comparison.objects.count(), Slowdown.objects.count()) == (8, 0)


def test_what_a_host_has_always_varied_by_is_not_blamed_on_a_new_driver(fleet, host, watch):
    host.slowness = 1.3
    for driver in "11112222":
        host.row.devices.update(properties={"nvidia_driver": driver})
        next_check(fleet)
    assert not Slowdown.objects.exists()
    host.slowness = 1.5
    next_check(fleet)
    assert "50% longer" in Slowdown.objects.get().text


def test_small_slowdowns_of_new_commits_add_up(fleet, owner, watch):
    for depth, ms in (1, 1.04), (2, 1.08):
        assert not Slowdown.objects.exists()
        revision = Revision(str(depth) * 40, committed_at=depth, depth=depth)
        tuned(fleet, owner, TEXT, source(best=2, ms=ms), budget=5, revision=revision)
    assert "8% longer" in Slowdown.objects.get().text and "commit 2222" in Slowdown.objects.get().text


def test_new_arguments_start_a_new_reference(fleet, owner, watch):
    study = tuned(fleet, owner, TEXT.replace("float32", "float64"), source(ms=3), budget=1)
    assert (Target.objects.get().study, Slowdown.objects.count()) == (study, 0)


def test_a_winner_that_breaks_is_reported(fleet, host, watch):
    host.cost = lambda candidate: Failed(Outcome.CRASHED, "it crashed")
    next_check(fleet)
    assert "no longer works (crashed)" in Slowdown.objects.get().text and Comparison.objects.count() == 3


def test_a_change_of_software_retunes_once(fleet, owner, pool, host, watch):
    assert watching.watch(owner, pool, "toy", retune=3) == watch
    use_compiler(host, "clang 9", 1.3)
    fleet.run()
    next_check(fleet)
    _, again = Study.objects.order_by("id")
    assert (again.tags, again.queue.priority, again.provenance["compiler"]) == ("watch", -100, "clang 9")
    assert (again.winner.config["X"], Target.objects.get().checked_study) == (2, again.id)


def test_each_host_is_checked_and_a_check_does_not_wait_for_one_that_left(fleet, owner, host, watch):
    other = join(fleet, name="other")
    fleet.run(until=lambda: Target.objects.filter(pending__isnull=False).exists())
    other.row.devices.update(present=False)
    fleet.agents.remove(other)
    fleet.run()
    assert Comparison.objects.latest("id").state == "cancelled"
    host.row.devices.update(present=False)
    fleet.run()
    assert "No Model A" in WATCHES.message(WATCHES.find(owner, watch.id))
    assert WATCHES.status(WATCHES.find(owner, watch.id)) == "waiting"
    host.row.devices.update(present=True)
    Target.objects.update(next_check_at=timezone.now())
    fleet.step()
    WATCHES.cancel_as(owner, watch.id)
    assert not Comparison.objects.filter(state="running") and not Job.objects.filter(state__in=Job.OPEN)


def test_a_watch_pauses_when_its_owner_may_no_longer_run_code(fleet, owner, pool, watch):
    pool.members.remove(owner)
    next_check(fleet)
    watch.refresh_from_db()
    assert "may no longer run code" in WATCHES.message(watch) and Comparison.objects.count() == 1


def test_who_may_watch_and_what(host, client_of):
    def post(who, **fields):
        return client_of(who).post("/api/watches", {"name": "toy", **fields}, "application/json")

    assert 'did you mean "toy"' in post("owner", name="toi").json()["detail"]
    statuses = [post(name).status_code for name in ("viewer", "outsider", "owner", "colleague", "admin")]
    assert statuses == [403, 400, 200, 403, 200]
    assert [post("owner", **bad).status_code for bad in ({"every_hours": 0}, {"threshold": 0})] == [400, 400]
    form = {"name": "toy", "every_hours": "0.5", "threshold": "10"}
    assert client_of("owner").post("/watches/new/", form).status_code == 302
    (found,) = client_of("viewer").get("/api/watches").json()
    assert (found["every_hours"], found["threshold"]) == (0.5, 0.1)


def test_a_stale_tab_neither_overwrites_a_watchs_settings_nor_starts_it_again(host, owner, pool, client_of):
    client = client_of("owner")

    def opened(path):
        return dict(re.findall(r'<input [^>]*name="([\w.]+)"[^>]* value="([^"]*)"', client.get(path).text))

    def save(path, tab, **typed):
        tab.pop("submission_id", None)
        return client.post(path, tab | typed, headers={"X-Form": "background"})

    unwatched = opened(page_of("toy"))
    watch = watching.watch(owner, pool, "toy", every_hours=0.125)
    assert "Every hours: 0.125" in save("/watches/new/", unwatched).text
    tab, path = opened(watch.get_absolute_url()), f"/watches/{watch.id}/settings/"
    assert save(path, tab, threshold="7").status_code == save(path, tab, retune="9").status_code == 200
    assert "Threshold: 7" in save(path, tab, threshold="8").text
    watch.refresh_from_db()
    assert (watch.every_hours, watch.threshold, watch.retune) == (0.125, 0.07, 9)
    client.post(f"/watches/{watch.id}/cancel/")
    assert "has ended" in save(path, tab, every_hours="3").text and not WATCHES.running(owner)
