"""Every kind of work, cancelled and failed: its page, its row in the list of all work, and its exports."""

import io
import re
import zipfile
from datetime import timedelta

import pytest
from django.utils import timezone

from agents.protocol.results import Failed, Outcome
from agents.protocol.runs import RUN
from dashboard.exchange.exporting import STUDY_FORMATS, SWEEP_FORMATS
from dashboard.kernels import watching
from dashboard.layouts.studies import submission as layouts
from dashboard.links import probes
from dashboard.metaschedule import batches
from dashboard.metaschedule.schemas import Choices
from dashboard.studies.engine import control, sweeps
from dashboard.studies.kind import STUDIES, SWEEPS
from dashboard.studies.models import Study, Sweep
from dashboard.studies.options import Options
from dashboard.suites.engine import control as suites
from dashboard.surrogates import control as trainings
from dashboard.work.kinds import State, all_kinds, kind_of
from tuner.layouts.study.reader import Overrides
from tuner.suites.reader import uploaded_suite

from ..comparisons import versions
from ..metaschedule import test_batches as tvm
from ..pages.showcase import LAYOUTS
from ..studies.problems import bowl, submit, toy_files, tuned
from ..surrogates.conftest import SMALL

SIZES = [{"n": 100}, {"n": 200}, {"n": 300}]


def study(fleet, owner, pool):
    fleet.join(bowl)
    study = submit(owner)
    fleet.run(until=lambda: study.trials.done().count() > 2)
    return study


def sweep(fleet, owner, pool, until=lambda first: first.verdict):
    fleet.join(bowl)
    sweep = sweeps.submit(owner, pool, toy_files(), Options(budget=3, strategy="grid"), SIZES, [])
    fleet.run(until=lambda: until(sweep.studies.earliest("id")))
    return sweep


def batch(fleet, owner, pool):
    tvm.join(fleet)
    batch = batches.submit(owner, pool, tvm.FILES, Choices())
    fleet.run(until=lambda: batch.studies.get().trials.filter(value__isnull=False).count() > 1)
    return batch


def suite(fleet, owner, pool):
    return suites.submit(owner, pool, uploaded_suite({"suite.toml": b'tests = ["t.py"]', "t.py": b""}))


def layout_study(fleet, owner, pool):
    files = {"a.toml": LAYOUTS, "pretrain_gpt.py": b""}
    return layouts.submit(owner, pool, layouts.from_upload(files, "", Overrides()))


def link_probe(fleet, owner, pool):
    agent = pool.agents.create(name="a", secret_digest="a", online_until=timezone.now() + timedelta(hours=1))
    for key in range(2):
        agent.devices.create(key=key, kind="gpu", model="G", offers=[{"backend": RUN}])
    return probes.request(owner, pool)


def training(fleet, owner, pool):
    fleet.join(bowl)
    tuned(fleet, owner)
    return trainings.request(owner, pool, "toy", SMALL).latest


def comparison(fleet, owner, pool):
    return versions.submit(owner, versions.version("base"), versions.version("new", ms=2))


def watch(fleet, owner, pool):
    fleet.join(bowl)
    tuned(fleet, owner, budget=2)
    return watching.watch(owner, pool, "toy", 24, 0.05, 0)


# By kind: how to get it under way, its downloads, and what those with room for a note must say.
KINDS = {
    "study": (study, [f"export/{name}/" for name in STUDY_FORMATS], "before its verdict"),
    "sweep": (sweep, [f"export/{name}/" for name in SWEEP_FORMATS], r"study \d+ (was cancelled|failed)"),
    "tvm-batch": (batch, ["database/"], r"\d of 6 records measured"),
    "suite": (suite, ["junit.xml"], "not finished: the run is"),
    "layout-study": (layout_study, ["history.csv"], ""),
    "link-probe": (link_probe, [], ""),
    "comparison": (comparison, [], ""),
    "watch": (watch, [], ""),
    "model": (training, [], ""),
}
NO_ROOM_FOR_A_NOTE = {("study", "export/flags/"), ("study", "export/csv/")}


def status_on(client, work):
    """As its page and the list give it."""
    kind = kind_of(type(work))
    address = kind.subject(work).get_absolute_url()
    page = re.search(r'<h1>.*?class="badge[^>]*>(\w+)', client.get(address).text, re.DOTALL)[1]
    listed = client.get("/work/", {"kind": kind.name, "status": page}).text
    assert re.search(rf'href="{address}">[^\n]*\s*<td><span class="badge {page}">', listed)
    return page


def text_of(download):
    if download["Content-Type"] != "application/zip":
        return download.content.decode()
    archive = zipfile.ZipFile(io.BytesIO(download.content))
    return b"".join(map(archive.read, archive.namelist())).decode()


def test_every_listed_kind_is_walked():
    assert {kind.name for kind in all_kinds() if kind.listed} - {"countdown"} == set(KINDS)


@pytest.mark.parametrize("ending", ["cancelled", "failed"])
@pytest.mark.parametrize("name", KINDS)
def test_it_says_how_it_ended_everywhere(name, ending, fleet, owner, pool, client_of):
    start, downloads, note = KINDS[name]
    work, client = start(fleet, owner, pool), client_of("owner")
    kind = kind_of(type(work))
    address = kind.subject(work).get_absolute_url()
    assert status_on(client, work) in ("running", "waiting")
    if ending == "cancelled":
        client.post(f"{address}cancel/")
    elif hasattr(work, "studies"):
        for each in work.studies.all():
            STUDIES.finish(each.id, State.FAILED, "It broke.")
    else:
        kind.finish(work.id, State.FAILED, "It broke.")
    fleet.run()

    assert status_on(client, work) == ending
    assert ending == "cancelled" or "It broke." in client.get(address).text
    assert address not in client.get("/work/", {"status": "finished"}).text
    for path in downloads:
        download = client.get(address + path)
        assert ending in download["Content-Disposition"] or name == "suite", path
        assert (name, path) in NO_ROOM_FOR_A_NOTE or re.search(note, text_of(download)), path

    if kind.again:
        assert client_of("viewer").post(f"{address}again/").status_code == 403
        again = client_of("colleague").post(f"{address}again/").url
        repeat = kind.visible(owner).first()
        assert (repeat.get_absolute_url(), repeat.owner.username, repeat.active) == (again, "colleague", True)
        assert repeat.name == work.name
    if kind.deletable:
        assert client_of("colleague").post(f"{address}delete/").status_code == 403
        client.post(f"{address}delete/")
        assert client.get(address).status_code == 404


def test_a_sweep_cancelled_while_comparing_makes_no_claim(fleet, owner, pool, client_of):
    fleet.join(bowl)
    options = Options(budget=3, strategy="random", warm_start=False)
    work = sweeps.submit(owner, pool, toy_files(), options, SIZES, [])
    fleet.run(until=Sweep.objects.filter(state="comparing").exists)
    SWEEPS.cancel(work.id)
    fleet.run()
    client = client_of("owner")
    assert status_on(client, work) == "cancelled" and "behind" not in client.get(work.get_absolute_url()).text
    document = client.get(f"/api/sweeps/{work.id}").json()
    assert (document["state"], document["all_rounder"]) == ("cancelled", None)
    assert document["status"] == "finished"  # Or a released client would wait for ever.


@pytest.mark.parametrize("then", ["goes on", "cancelled", "failed"])
def test_a_sweep_keeps_a_cases_winner_while_trials_are_added_to_it(fleet, owner, pool, client_of, then):
    work, client = sweep(fleet, owner, pool, until=lambda first: False), client_of("owner")
    table = f"/sweeps/{work.id}/export/json/"
    before = [case["config"] for case in client.get(table).json()["cases"]]
    last = work.studies.latest("id")
    control.extend(last.id, 5)
    if then != "goes on":
        STUDIES.finish(last.id, State(then))
    assert [case["config"] for case in client.get(table).json()["cases"]] == before and len(before) == 3
    assert "Exclude the study" in client.post(f"/studies/{last.id}/delete/", follow=True).text


def test_a_sweep_with_a_failed_case_names_it_and_limits_its_claim(fleet, owner, pool, client_of):
    host = fleet.join()
    broken = Failed(Outcome.CRASHED, "no")
    host.cost = lambda each: broken if Study.objects.filter(state="running", sizes={"n": 200}) else bowl(each)
    work = sweeps.submit(owner, pool, toy_files(), Options(budget=3, strategy="grid"), SIZES, [])
    fleet.run()
    page = client_of("owner").get(work.get_absolute_url()).text
    assert re.search(r"n=200 on Model A: study \d+ failed", page) and "any case that has a winner" in page


def test_a_batch_with_nothing_measured_explains_its_download(fleet, owner, pool, client_of):
    work, client = batches.submit(owner, pool, tvm.FILES, Choices()), client_of("owner")
    client.post(f"/tvm/{work.id}/cancel/")
    assert "There is nothing to download" in client.get(f"/tvm/{work.id}/database/", follow=True).text


def test_the_list_is_filtered_by_words_owner_and_dates(fleet, owner, pool, client_of):
    old, new = submit(owner), suite(fleet, owner, pool)
    Study.objects.update(created_at="2020-05-06T12:00Z")

    def listed(who="owner", **query):
        return [row.work for row in client_of(who).get("/work/", query).context["rows"]]

    assert listed() == listed(mine=1) == listed(status="waiting") == listed(to="20x") == [new, old]
    assert listed(q="TOY owner") == listed(to="2020-05-06") == [old]
    assert listed(**{"from": "2020-05-07"}) == listed(kind="suite") == [new]
    assert listed("outsider") == listed("colleague", mine=1) == []
