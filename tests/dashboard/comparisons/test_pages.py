import hashlib
import json
from xml.etree import ElementTree

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.http import QueryDict
from markdown_it import MarkdownIt

from dashboard.comparisons.models import Comparison
from dashboard.comparisons.web.pages import ComparisonPage
from tuner.suites.junit import read_junit

from ..studies.problems import TEXT, tuned
from .versions import compared, join, source, version

HOSTILE = "<b>a|b</b> *c* [d](http://e) @all #1 `f`"


def upload(name, content):
    return SimpleUploadedFile(name, content if isinstance(content, bytes) else content.encode())


@pytest.fixture
def found(fleet, owner):
    join(fleet, noise=0.003)
    slow, wrong = version(HOSTILE, ms=2, note="```<i>"), version("bad", fails="build_failed")
    return compared(fleet, owner, version("old"), slow, wrong, version("same"), threshold=0.05)


def test_the_page_and_the_reports_keep_users_text_as_text(found, client_of, owner):
    client, number = client_of("viewer"), found["comparison"]
    page = client.get(f"/comparisons/{number}/?version=1").text
    assert "&lt;b&gt;a|b" in page and "&lt;i&gt;" in page and "<b>" not in page
    assert "the compiler&#x27;s log" in client.get(f"/comparisons/{number}/").text
    figure = ComparisonPage(owner, QueryDict(), number).figures()["speedups"]
    assert [each["name"] for each in figure["data"]] == ["tie", "slower", "base"]

    text = client.get(f"/api/comparisons/{number}/report.md").text
    tokens = MarkdownIt("commonmark").enable("table").parse(text)
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text"}
    assert HOSTILE in [child.content.replace("\u200b", "") for child in inline] and "@all" not in text
    assert sum(token.type == "td_open" for token in tokens) == 3 * 8
    assert "```<i>" in next(token.content for token in tokens if token.type == "fence")

    xml = client.get(f"/api/comparisons/{number}/junit.xml").content
    assert ElementTree.fromstring(xml).get("failures") == "2"
    cases = [(case.name, case.outcome.value) for case in read_junit(xml, "junit.xml")]
    assert cases == [(f"toy::{HOSTILE}", "failed"), ("toy::bad", "failed"), ("toy::same", "passed")]


def test_only_the_pool_sees_it_and_only_submitters_start_one(found, client_of):
    number, outsider = found["comparison"], client_of("outsider")
    api = [f"/api/comparisons/{number}{end}" for end in ("", "/progress", "/report.md", "/junit.xml")]
    assert {outsider.get(path).status_code for path in (f"/comparisons/{number}/", *api)} == {404}
    assert outsider.get("/api/comparisons").json() == [] and "toy" not in outsider.get("/comparisons/").text
    assert "toy" in client_of("viewer").get("/comparisons/").text
    assert client_of("viewer").get("/comparisons/new/").status_code == 403
    assert client_of("viewer").post("/api/comparisons", {"versions": "[]"}).status_code == 403
    assert client_of("colleague").post(f"/api/comparisons/{number}/cancel").status_code == 403


def test_it_can_be_run_again_and_deleted(found, fleet, client_of):
    path = f"/comparisons/{found['comparison']}/"
    again = client_of("colleague").post(f"{path}again/").url
    fleet.run()
    client_of("owner").post(f"{path}delete/")
    left = Comparison.objects.get()
    assert (left.get_absolute_url(), left.verdict, left.versions.count()) == (again, "wrong", 4)
    assert "wrong" in client_of("viewer").get("/work/").text


def test_the_api_takes_files_by_digest_and_a_repeated_request_once(fleet, client_of):
    join(fleet)
    client = client_of("owner")

    def sent(content):
        digest = hashlib.sha256(content).hexdigest()
        client.post(f"/api/files/{digest}", {"size": len(content), "piece": upload("piece", content)})
        return digest

    def post(*versions):
        return client.post("/api/comparisons", {"versions": json.dumps(versions), "request_id": "a"}).json()

    base = {
        "label": "a",
        "problem": "p.toml",
        "digest": sent(TEXT.replace(" =", "\xa0=", 1).encode()),  # As pasted from a web page.
        "files": {"toy.c": sent(source())},
    }
    rewrite = {"label": "a", "source": "b.c", "digest": sent(source(ms=3))}
    for bad, message in [
        ({"label": 1}, "versions: Expected `str`"),
        ({**rewrite, "files": {"b.c": "0" * 64}}, "does not have"),
        ({**rewrite, "source": ""}, "it needs a `digest`"),
        ({**base, "options": "'-O2"}, "quote that is not closed"),
        ({**base, "compiler": "/bin/cc"}, "give no path"),
    ]:
        assert message in post(base, bad)["detail"]
    versions = base, rewrite, {**base, "options": "-O1 -DX2"}
    number = post(*versions)["comparison"]
    assert post(*versions)["comparison"] == number
    fleet.run()
    slow, other = client.get(f"/api/comparisons/{number}").json()["versions"]
    assert (slow["label"], slow["verdict"]) == ("a (2)", "slower")
    assert '+compiler_options = ["-O1", "-DX2"]' in other["diff"]


def test_the_form_takes_sources_problem_files_and_studies(fleet, owner, pool, client_of):
    join(fleet)
    study = tuned(fleet, owner, TEXT, source(), budget=1, sizes={"n": 7})

    def post(**fields):
        response = client_of("owner").post("/comparisons/new/", {"pool": pool.id, "config": "auto", **fields})
        fleet.run()
        return Comparison.objects.latest("id") if response.status_code == 302 else response.text

    def files(**behaviour):
        return [upload("p.toml", TEXT), upload("toy.c", source(**behaviour))]

    assert post(base=files(), new=files(ms=0.5)).verdict == "faster"
    made = post(base_study=study.id, new=[upload("a.c", source(ms=2)), upload("b.c", source())], threshold=5)
    assert (made.verdict, made.threshold, made.cases[0].sizes) == ("slower", 0.05, {"n": 7})
    assert post(base_study=study.id, options="-O1").versions.last().label == f"study {study.id} -O1"
    assert "base takes one problem file" in post(new=files())
    assert "no study 99" in post(base_study=99)
    assert "at least one other" in post(base=files())
