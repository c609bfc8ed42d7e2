"""The main journeys in Chromium, and a check of every page. They share a server, an agent and a browser."""

import json
import shlex
import sqlite3
import subprocess
import sys
from contextlib import closing
from importlib.resources import files

import pytest

from tests.dashboard.pages.showcase import MARKUP
from tests.optional import require_module

from .browser import chromium_page
from .kernels import PROBLEM, SLEEPING, write_problem
from .processes import AGENT, Site

pytestmark = pytest.mark.slow

SERVE = ("--no-local-agent", "--no-probes")
PAGES = """
    / /work/ /studies/ /studies/new/?example=matmul_c /studies/{study}/ /studies/{waiting}/ /studies/{large}/
    /studies/{study}/trials/1/ /studies/{study}/trials/2/explain/ /studies/{study}/trials/{failed_trial}/
    /studies/compare/?study={study}&study={large} /sweeps/{sweep}/ /import/ /programs/ /tvm/ /tvm/{batch}/
    /planner/ /layouts/ /layouts/new/ /layouts/{layouts}/ /suites/ /suites/new/ /suites/{suite}/ /fleet/
    /fleet/add/ /fleet/roofs/ /fleet/devices/{device}/ /fleet/links/ /fleet/links/{probe}/ /accounts/
    /accounts/password/ /accounts/sign-in/ /admin/ /admin/audit/entry/
    /admin/fleet/pool/1/change/ /models/ /models/{model}/?device=A /kernels/ /kernels/history/?name=toy
    /watches/{watch}/ /comparisons/ /comparisons/new/ /comparisons/{comparison}/
"""
SETTLED = """() => (!document.querySelector("script[src$='live.js']") || document.body.dataset.live === "on")
    && [...document.querySelectorAll(".chart:not([hidden])")]
        .every((chart) => !chart.offsetWidth || chart.querySelector("svg"))"""
AXE = """async (options) =>
    (await axe.run({ ...options, preload: false, resultTypes: ["violations"] })).violations
    .filter(({ impact }) => impact === "serious" || impact === "critical")
    .map(({ id, nodes }) => `${id}: ${nodes[0].html.slice(0, 200)} ${nodes[0].failureSummary}`)"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("browser"), {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    try:
        fill = [sys.executable, "-m", "tests.dashboard.pages.showcase", 1_500]
        site.ids = json.loads(
            site.finish(site.start(fill, stdout=subprocess.PIPE, stderr=subprocess.PIPE)).stdout
        )
        site.serve(*SERVE)
        yield site
    finally:
        site.close()


@pytest.fixture(scope="module")
def signed_in(site):
    with chromium_page(base_url=site.url, permissions=["clipboard-read", "clipboard-write"]) as page:
        page.on(
            "request",
            lambda request: request.url.startswith((site.url, "data:")) or page.errors.append(request.url),
        )
        page.goto(site.link)
        yield page


@pytest.fixture
def page(signed_in):
    signed_in.set_viewport_size({"width": 1280, "height": 900})
    signed_in.emulate_media(color_scheme="light")
    yield signed_in
    errors, signed_in.errors[:] = list(signed_in.errors), []
    assert not errors


@pytest.fixture(scope="module")
def host(site, signed_in):
    """It joins as a user's would: with the address and the token in the line that the page gives."""
    signed_in.goto("/fleet/")
    signed_in.get_by_role("link", name="Add a host").click()
    signed_in.get_by_role("button", name="Make the line").click()
    words = shlex.split(signed_in.inner_text("#command"))
    state = ["--state", site.folder / "agent-real"]
    enrol = [*AGENT, *words[words.index("enrol") :][:3], "--name", "real", *state]
    signed_in.get_by_role("link", name="Watch it join").click()
    assert site.start(enrol, stdout=subprocess.DEVNULL).wait(90) == 0
    site.agent("real", "--allow", "command", "--cpu-slots", "1")
    signed_in.wait_for_selector("h2:has-text('real') .online")


def audit(page):
    """What is wrong with the page on a phone, in either theme."""
    require_module("axe_playwright_python")
    page.wait_for_function(SETTLED)
    for tab in page.locator(".tabs a:visible").all():
        tab.click()
        page.wait_for_function(SETTLED)
    page.evaluate("document.querySelectorAll('.tab-pane').forEach((each) => (each.hidden = false))")
    page.evaluate(files("axe_playwright_python").joinpath("axe.min.js").read_text())
    page.evaluate("document.querySelectorAll('main details').forEach((each) => (each.open = true))")
    faults = page.evaluate(AXE, {})
    if (width := page.evaluate("document.documentElement.scrollWidth")) > 400:
        faults.append(f"it is {width} px wide")
    if page.locator("img[src=x], b:text-is('bold')").count():
        faults.append("a user's text became markup")
    page.emulate_media(color_scheme="dark")
    return faults + page.evaluate(AXE, {"runOnly": ["color-contrast"]})


def column(page, place):
    return page.locator(f"#trials tbody td:nth-child({place})").all_text_contents()


def test_a_host_joins_and_reports_its_memory(page, host):
    page.goto("/fleet/?q=real")
    page.wait_for_selector("#hosts td:has-text('iB of') progress")
    assert page.locator("#hosts section").count() == 1


def test_trials_arrive_without_a_reload_and_keep_the_readers_place(page, host, tmp_path):
    problem = write_problem(
        tmp_path,
        {"MICROSECONDS": [3000, 2000, 1000, 50, -1, 2500]},
        f"{SLEEPING}\n#if MICROSECONDS < 0\n#error no such sleep\n#endif\n",
    )
    page.goto("/studies/new/")
    page.fill("#id_problem", PROBLEM.format(name="x", parameters="A = [1]\n[paramters]"))
    page.get_by_role("button", name="Show the line").click()
    assert "paramters" in page.inner_text("#check .error")
    assert (
        page.eval_on_selector("#id_problem", "(e) => e.value.slice(e.selectionStart, e.selectionEnd)")
        == "[paramters]"
    )
    page.set_input_files("[name=files]", problem)
    page.wait_for_selector("#check .error:has-text('kernel.c')")
    page.set_input_files("[name=files]", tmp_path / "kernel.c")
    page.wait_for_selector("#check :text('6 legal configurations')")
    assert "It runs on 1 ×" in page.inner_text("#check")
    page.fill("#id_budget", "2")
    page.get_by_text("More choices").click()
    page.select_option("#id_strategy", "grid")
    page.get_by_role("button", name="Start tuning").click()
    page.wait_for_selector("h1 .finished")
    page.wait_for_function("() => document.getElementById('convergence').data?.[0].x.length === 2")

    page.evaluate("window.stayed = true")
    chart = page.locator("#convergence .nsewdrag").bounding_box()
    drag(page, chart["x"] + 20, chart["y"] + 20, 150, 100)
    zoomed = "document.getElementById('convergence').layout.xaxis"
    page.wait_for_function(f"() => {zoomed}.autorange === false")
    before = page.evaluate(f"scrollTo(0, 120), [scrollY, {zoomed}.range]")
    study = page.url.split("/")[-2]
    page.request.post(
        f"/studies/{study}/extend/",
        form={
            "trials": 4,
            "csrfmiddlewaretoken": page.locator("[name=csrfmiddlewaretoken]").first.input_value(),
        },
    )
    page.wait_for_selector("#done:text-is('6')")
    page.wait_for_selector("h1 .finished")  # Until then, the earlier verdict stands.
    page.wait_for_selector("#answer dd.faster")
    page.wait_for_function("() => document.getElementById('convergence').data[0].x.length === 5")
    assert page.evaluate(f"window.stayed && [scrollY, {zoomed}.range]") == before
    assert sorted(column(page, 1)) == list("123456")

    page.locator("[data-copy=winner]").click()
    assert page.evaluate("navigator.clipboard.readText()") == "MICROSECONDS=50"
    page.locator("#answer").get_by_role("link", name="Export").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="C header").click()
    assert "#define MICROSECONDS 50" in download.value.path().read_text()

    page.get_by_role("link", name="1 failed").click()
    page.locator("#failures summary").click()
    page.locator("#failures a").first.click()
    page.wait_for_selector("pre:has-text('no such sleep')")
    assert '{"MICROSECONDS": -1}' in page.inner_text("#command")


def drag(page, x, y, across, down):
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + across, y + down, steps=3)
    page.mouse.up()


def test_brushing_sorting_and_paging_live_in_the_url(page, site):
    page.goto(f"/studies/{site.ids['study']}/")
    page.wait_for_selector("[data-axis=TILE] .handle")
    page.evaluate("window.stayed = true; document.getElementById('explore').scrollIntoView()")
    page.wait_for_function(SETTLED)
    axis = page.locator("[data-axis=TILE] line").bounding_box()
    drag(page, axis["x"], axis["y"] + 0.4 * axis["height"], 0, 0.45 * axis["height"])
    page.wait_for_selector("#selected:text-is('24 trials')")
    assert page.url.endswith("?min.TILE=16&max.TILE=32")
    page.wait_for_selector("#parallel .left-out", state="attached")
    page.locator("#trials th a", has_text="UNROLL").click()
    page.wait_for_selector("#trials th[aria-sort=ascending]:has-text('UNROLL')")
    page.get_by_role("link", name="Next").click()
    page.wait_for_selector("#trials :text('Page 2 of 2')")
    assert column(page, 4) == ["8"] * 4
    page.go_back()
    page.wait_for_selector("#trials :text('Page 1 of 2')")
    assert page.evaluate("window.stayed")
    page.reload()
    assert (set(column(page, 3)), column(page, 4)[0]) == ({"16", "32"}, "1")
    page.get_by_role("link", name="Parameters").click()
    page.select_option("#heat [name=y]", "ORDER")
    page.wait_for_selector("#heat th:text-is('columns')")


def test_ticked_studies_are_compared_with_their_names_as_text(page, site):
    page.goto("/studies/")
    page.get_by_role("searchbox").fill("onerror")
    page.wait_for_function("() => document.querySelectorAll('#studies tbody tr').length === 3")
    for box in page.get_by_role("checkbox").all():
        box.check()
    page.get_by_role("button", name="Compare").click()
    page.wait_for_selector(".legendtext")
    assert page.locator(".legendtext").first.text_content().startswith(MARKUP[:20])


def test_a_layout_is_planned(page):
    page.goto("/")
    page.get_by_role("link", name="Planner").click()
    page.get_by_label("Nodes", exact=True).fill("2")
    page.wait_for_selector("#answer h2:has-text('16 ×')")
    page.wait_for_function("() => JSON.stringify(window.frontier.data ?? '').includes('nodes=2')")
    assert (
        page.locator("#answer .legend").first.bounding_box()["y"]
        < page.locator("#layout-2").bounding_box()["y"]
    )
    page.click("#layout-2")
    page.wait_for_selector("#detail h2:has-text('2.')")
    assert page.locator("#detail pre").first.inner_text().strip()
    page.locator("#sizes").scroll_into_view_if_needed()
    page.wait_for_selector("#scaling .main-svg")
    assert "fewest GPUs" in page.inner_text("#sizes") and "layout=2" in page.url


def test_a_suite_run_is_read(page, host, tmp_path):
    (tmp_path / "suite.toml").write_text('name = "small"\ndevices = 1\ntests = ["test_small.py"]')
    (tmp_path / "test_small.py").write_text(
        f"def test_right(): pass\ndef test_wrong(): assert not {MARKUP!r}"
    )
    page.set_viewport_size({"width": 400, "height": 800})
    page.goto("/suites/new/")
    page.set_input_files("#files", list(tmp_path.iterdir()))
    page.get_by_role("button", name="Run").click()
    page.wait_for_selector("h1 .failed")
    assert MARKUP in page.inner_text("#findings summary:has-text('test_wrong')")
    assert audit(page) == []
    page.emulate_media(color_scheme="light")
    page.get_by_role("link", name="Each rank's log").click()
    page.wait_for_selector("h2:has-text('test_wrong')")
    assert audit(page) == []
    page.goto("/")
    assert page.locator("li:has(.failed) a", has_text="small").count() == 1


@pytest.mark.parametrize("path", PAGES.split())
def test_every_page_works_on_a_phone_and_for_a_screen_reader(page, site, path):
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.goto(path.format(**site.ids)).ok
    assert audit(page) == []


def test_the_api_docs_work_under_the_policy(page):
    page.goto("/api/docs")
    page.locator("[data-path='/api/pools']").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    page.wait_for_selector(".live-responses-table :text('default')")


def test_a_dropped_connection_shows_reconnects_and_catches_up(page, site):
    page.goto(f"/studies/{site.ids['waiting']}/")
    page.wait_for_selector("body[data-live=on]")
    site.server.kill()
    site.server.wait()
    page.wait_for_selector("#connection")
    with closing(sqlite3.connect(site.data / "ridgetune.sqlite3", timeout=30)) as database, database:
        database.execute("UPDATE studies_study SET notes = 'Written meanwhile', revision = revision + 1")
    site.serve(*SERVE)
    page.wait_for_selector("#heading :text('Written meanwhile')")
    assert page.locator("#connection").is_hidden()
