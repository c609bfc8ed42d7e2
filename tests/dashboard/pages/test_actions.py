"""Notes, the archive, cloning, checking a form, comparing, and who may do each."""

import io
import shlex
import zipfile

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import transaction

from dashboard.studies.models import Study
from dashboard.studies.options import MAX_BUDGET
from dashboard.studies.web.editors import Editors

from . import showcase

EVERYONE = {"owner", "colleague", "viewer", "outsider", "admin"}
MEMBERS = EVERYONE - {"outsider"}
ROUTES = {
    "GET /": EVERYONE,
    "GET /studies/": EVERYONE,
    "GET /studies/compare/?study={0}&study={1}": EVERYONE,
    "GET /studies/new/?clone={0}": MEMBERS - {"viewer"},
    "POST /studies/new/check/": EVERYONE - {"viewer"},
    "GET /studies/{0}/problem.zip": MEMBERS,
    **{f"POST /studies/{{0}}/{verb}/": {"owner", "admin"} for verb in ("notes", "archive", "restore")},
    "GET /admin/audit/entry/": {"admin"},
}


def form_data(client, path):
    """What a browser would send back."""
    context = client.get(path).context
    form, editors = context["form"], context["editors"]
    data = {field.name: field.value() for field in form if field.value() not in (None, False)}
    data |= {name: getattr(editors, name) for name in ("problem", "problem_name", "source", "source_name")}
    return {name: str(value).replace("\n", "\r\n") for name, value in data.items()}


def test_each_route_admits_exactly_those_it_should(tune, people, client_of):
    ids = [tune(budget=2).id, tune(budget=3).id]
    for name in [*people, "anonymous"]:
        client = client_of(name)
        for route, allowed in ROUTES.items():
            method, path = route.format(*ids).split()
            with transaction.atomic():
                response = client.generic(method, path)
                transaction.set_rollback(True)
            location = response.headers.get("Location", "")
            admitted = response.status_code < 400 and "sign-in" not in location and "login" not in location
            assert response.status_code < 500 and admitted == (name in allowed), (name, route)
            assert name in MEMBERS or not (b"stencil (" in response.content or b"Model A" in response.content)
            assert "script-src 'self';" in response.headers["Content-Security-Policy"]


def test_an_outsider_cannot_clone_by_naming_a_study_in_the_form(tune, people, client_of):
    data = form_data(client_of("owner"), f"/studies/new/?clone={tune(budget=2).id}")
    data |= {"pool": people["outsider"].pools.get().id, "source": ""}
    for path in "/studies/new/", "/studies/new/check/":
        assert b"there is no study" in client_of("outsider").post(path, data).content
    assert Study.objects.count() == 1


@pytest.mark.parametrize("source", [b"// plain\nint x;\n", b"// Latin-1: \xe9\n"])
def test_an_unedited_clone_is_the_same_study(tune, client_of, source):
    study, client = (
        tune(source=source, budget=3, seed=7, sizes={"n": 64}, stop_below_gain=0.07),
        client_of("colleague"),
    )
    assert (
        client.post("/studies/new/", form_data(client, f"/studies/new/?clone={study.id}")).status_code == 302
    )
    same = ("file_name", "text", "files", "sizes", "budget", "seed", "strategy", "stop_below_gain")
    original, clone = Study.objects.order_by("id").values(*same)
    assert clone == original


@pytest.mark.parametrize(
    ("typed", "budget"), [({}, 100), ({"time_limit": 60}, MAX_BUDGET), ({"time_limit": 60, "budget": 5}, 5)]
)
def test_a_time_limit_lifts_only_the_default_budget(pool, client_of, typed, budget):
    client = client_of("owner")
    data = {"pool": pool.id, "strategy": "gp", "problem": showcase.text(), "source": "//"}
    page = client.post("/studies/new/", data | typed, follow=True).text
    assert ("search of up to 60 s" in page) == bool(typed)
    client.post("/studies/new/", form_data(client, f"/studies/new/?clone={Study.objects.get().id}"))
    assert list(Study.objects.values_list("budget", "time_limit")) == [(budget, typed.get("time_limit"))] * 2


def test_a_clone_unfolds_the_choices_that_it_has_set(begin, client_of):
    for seed in 0, 7:
        page = client_of("owner").get(f"/studies/new/?clone={begin(strategy='gp', seed=seed).id}").text
        assert ("<details open><summary>More choices" in page) == bool(seed)


def test_the_first_of_several_sources_opens_beside_the_problem():
    problem = showcase.text().replace('source = "toy.c"', 'sources = ["toy.c", "more.c"]')
    assert Editors("a.toml", problem, dict.fromkeys(["a.h", "more.c", "toy.c"], "")).source_name == "toy.c"


def test_a_recording_is_cloned_and_downloaded_as_it_came(pool, client_of):
    client, recording = client_of("owner"), b"tile,time_ms\n8,2.5\n16,1.5\n"
    upload = SimpleUploadedFile("gemm.csv", recording)
    study = client.post(
        "/studies/new/", {"pool": pool.id, "budget": 2, "strategy": "grid", "files": upload}
    ).url
    assert (
        zipfile.ZipFile(io.BytesIO(client.get(f"{study}problem.zip").content)).read("gemm.csv") == recording
    )
    client.post("/studies/new/", form_data(client, f"/studies/new/?clone={Study.objects.get().id}"))
    original, clone = Study.objects.values("backend", "files")
    assert clone == original


def test_the_check_counts_the_space_names_the_devices_and_stores_nothing(
    fleet, pool, client_of, settings, tmp_path
):
    settings.DATA_DIR = tmp_path
    for model in "Model A", "Model A", "Model B":
        fleet.join(model=model)

    def check(**fields):
        source = SimpleUploadedFile("toy.c", b"// toy")
        data = {"pool": pool.id, "budget": 5, "strategy": "grid", "problem": showcase.text(), "files": source}
        return client_of("owner").post("/studies/new/check/", data | fields).text

    assert all(each in check() for each in ("57 legal", "of 60", "2 × Model A", "too: Model B"))
    assert "No connected device matches" in check(devices="H100")
    assert "sweep of 4 studies" in check(devices="a; b", sizes="n=1; n=2")
    assert "TYLE" in check(problem=showcase.text().replace("TILE *", "TYLE *"))
    assert "Budget: " in check(budget=0)
    assert not Study.objects.exists() and not list(tmp_path.iterdir())


def test_notes_and_tags_are_kept_searched_and_limited(tune, client_of):
    study, other, client = tune(budget=2), tune(budget=2), client_of("owner")
    client.post(f"/studies/{study.id}/notes/", {"notes": "Before\r\nthe release", "tags": "FP16, a&b fp16"})
    client.post(f"/studies/{other.id}/notes/", {"tags": "fp16x"})
    for refused, cause in ({"tags": "x" * 41}, "at most 40"), ({"notes": "x" * 20_001}, "limit is 20,000"):
        assert cause in client.post(f"/studies/{study.id}/notes/", refused, follow=True).text
    study.refresh_from_db()
    assert (study.notes, study.tags) == ("Before\nthe release", "fp16 a&b")
    for query in {"tag": "fp16"}, {"tag": "a&b"}, {"q": "release stencil"}:
        assert list(client.get("/studies/", query).context["page"]) == [study]


def test_an_archived_study_leaves_the_lists_and_a_running_one_cannot(tune, begin, client_of):
    ended, running, client = tune(budget=20), begin(), client_of("owner")
    assert list(client.get("/").context["won"]) == [ended]
    client.post(f"/studies/{ended.id}/archive/")
    assert "before archiving" in client.post(f"/studies/{running.id}/archive/", follow=True).text
    assert list(client.get("/studies/").context["page"]) == [running]
    assert list(client.get("/studies/?show=archived").context["page"]) == [ended]
    assert not client.get("/").context["won"]
    client.post(f"/studies/{ended.id}/restore/")
    assert len(client.get("/studies/").context["page"]) == 2


def test_a_comparison_shows_each_winner_in_the_other_study(tune, client_of):
    short, long = tune(budget=3), tune()
    context = client_of("viewer").get(f"/studies/compare/?study={short.id}&study={long.id}").context
    (_, of_short), (_, of_long) = context["transfers"]
    assert [loss for _, loss in of_short] == [0, pytest.approx(short.leader_value / long.leader_value - 1)]
    assert of_long == [(None, None), (long.winner, 0)]
    ends = [(trace["x"][-1], trace["y"][-1] / 1000) for trace in context["figure"]["data"]]
    assert ends == [(3, pytest.approx(short.leader_value)), (57, pytest.approx(long.leader_value))]
    for query, cause in ("study=x", "whole number"), ("", "two or more"), ("study=1&" * 17, "most 16"):
        assert cause in client_of("viewer").get(f"/studies/compare/?{query}").text


def test_a_trial_comes_with_its_files_and_a_command(tune, client_of):
    study, client = tune(budget=2, sizes={"n": 64}), client_of("viewer")
    archive = zipfile.ZipFile(io.BytesIO(client.get(f"/studies/{study.id}/problem.zip").content))
    assert {name: archive.read(name) for name in archive.namelist()} == {
        "toy.c": b"// toy\n",
        "toy.toml": study.text.encode(),
    }
    words = shlex.split(client.get(f"/studies/{study.id}/trials/2/").context["command"])
    assert words[2] == '[{"TILE": 8, "UNROLL": 1, "ORDER": "columns"}]' and "--size=n=64" in words
