"""In Chromium: nothing that a user does is lost or doubled, and pages follow what happens."""

import json
import re
import sqlite3
import sys
from contextlib import closing

import pytest

from tests.dashboard.pages import showcase
from tests.optional import require_module

from . import test_browser
from .forms import ADMIN_FORMS, FORMS, ONLY_ASK, RECORDING, SIGN_OUT, STUDY
from .processes import AGENT, EXAMPLES, ROOT, wait_for

pytestmark = pytest.mark.slow

# The same fixtures, with a server of this module's own: these tests change what it shows.
page, signed_in, site = test_browser.page, test_browser.signed_in, test_browser.site

# Every form goes to the server twice, as after a lost answer. The page gets the first answer.
SEND_TWICE = """{
    const send = fetch;
    window.fetch = async (address, options) => {
        const first = await send(address, options);
        if (options?.headers?.["X-Form"] && sessionStorage.twice) {
            sessionStorage.second = (await send(address, options)).headers.has("X-Location");
        }
        return first;
    };
}"""
SEND_AHEAD = """(button) =>
    fetch(location, { method: "POST", body: new FormData(button.form, button), redirect: "manual" })"""
LEAVER = """INSERT INTO accounts_user
    (username, password, first_name, last_name, email, role, is_active, is_staff, is_superuser, date_joined)
    VALUES ('leaver', '!', '', '', '', 'submitter', 1, 0, 0, '2025-01-01')"""
TYPED = """(form) => [...form.querySelectorAll("textarea, select, input:not([type=hidden])")]
    .map((each) => each.files ? [...each.files].map((file) => file.name) : each.value)"""


@pytest.fixture(scope="module", autouse=True)
def agreeable(signed_in):
    signed_in.on("dialog", lambda dialog: dialog.accept())
    signed_in.add_init_script(SEND_TWICE)


@pytest.fixture(scope="module")
def slots(site):
    site.agent("slots", "--allow", "command", "--cpu-slots", "2")
    wait_for(lambda: site.sql("SELECT 1 FROM fleet_device WHERE kind = 'slots'"), "the host")


def execute(site, statement):
    with closing(sqlite3.connect(site.data / "ridgetune.sqlite3", timeout=30)) as database, database:
        return database.execute(statement).lastrowid


def drop(page, files, name="files"):
    encoded = {path: text.encode() if isinstance(text, str) else text for path, text in files.items()}
    chosen = [{"name": path, "mimeType": "text/plain", "buffer": data} for path, data in encoded.items()]
    page.set_input_files(f"[name={name}]", chosen)
    page.wait_for_function("() => !window.editors?.inert")


def fill(form, values):
    for name, value in values.items():
        if isinstance(value, dict):
            drop(form.page, value, name)
        else:
            form.locator(f"[name={name}]").fill(value)


def press(page, name):
    """And wait for the page that follows."""
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).click()


def test_no_form_is_left_out_of_the_walk():
    with_forms = {
        str(path).partition("/templates/")[2]
        for path in (ROOT / "dashboard").rglob("*.html")
        if re.search('method="post"|name="submission_id"', path.read_text())
    }
    assert with_forms == {form.template for form in FORMS + ADMIN_FORMS} | ONLY_ASK | {SIGN_OUT}


def test_no_button_of_a_form_is_left_out_of_the_walk():
    for template in {form.template for form in FORMS}:
        [path] = (ROOT / "dashboard").glob(f"*/templates/{template}")
        posted = "".join(re.findall('<form[^>]*method="post".*?</form>', path.read_text(), re.DOTALL))
        walked = "|".join(form.button for form in FORMS if form.template == template)
        for label in re.findall(r'<button(?! type="button")[^>]*>(.*?)</button>', posted):
            assert any(re.fullmatch(walked, each) for each in re.split("{%.*?%}", label)), (template, label)


def test_a_verdict_survives_added_trials_and_a_cancel(page, site):
    study = site.sql(f"SELECT min(id) FROM studies_study WHERE sweep_id = {site.ids['sweep']}")[0][0]
    page.goto(f"/studies/{study}/")
    winner = page.inner_text("#winner")
    press(page, "Add trials")
    page.wait_for_selector("#answer :text('It stands until')")
    press(page, "Cancel")
    assert (page.inner_text("h1 .badge"), page.inner_text("#winner")) == ("cancelled", winner)
    page.goto(STUDY.format(**site.ids))
    page.get_by_role("button", name="Add trials").click()
    page.wait_for_selector(".refusal :text('No configuration is left')")


def test_notes_survive_another_button_and_another_tab(page, site):
    address = f"/studies/{site.ids['large']}/#notes"
    page.goto(address)
    page.fill("#notes-text", "From the first tab")
    press(page, "Archive")
    assert page.input_value("#notes-text") == "From the first tab"
    with page.context.new_page() as other:
        other.goto(address)
        other.fill("#notes-text", "From the second tab")
        other.fill("#tags", "kept")
        press(other, "Save")
    page.get_by_role("button", name="Save").click()
    page.wait_for_selector(".refusal :text('From the second tab')")
    press(page, "Save")
    assert (page.input_value("#notes-text"), page.input_value("#tags")) == ("From the first tab", "kept")
    page.locator("#heading").get_by_role("link", name="kept").click()
    page.wait_for_selector("#studies tr:has-text('large') .badge:text-is('archived')")


def test_ticks_survive_a_search(page, site):
    page.goto("/studies/")
    page.wait_for_selector("body[data-live=on]")
    for word, study in ("large", "large"), ("wwww", "waiting"):
        page.get_by_role("searchbox").fill(word)
        page.wait_for_function(
            "(word) => studies.querySelector('tbody').innerText.trim().startsWith(word)", arg=word
        )
        page.check(f"#studies [value='{site.ids[study]}']")
    press(page, "Compare the 2 ticked")
    assert page.url.endswith("?study={large}&study={waiting}".format(**site.ids))


def test_what_the_editors_show_is_what_runs(page, site, tmp_path):
    page.goto("/studies/new/?example=matmul_c")
    (problem := tmp_path / "mine.toml").write_text(showcase.text("mine"), "utf-16")
    page.set_input_files("[name=files]", problem)
    page.wait_for_selector("#check .error:has-text('toy.c')")
    drop(page, {"toy.c": '#include "more.h"\r\n', "more.h": "// first", "data.bin": b"\0\1"})
    page.wait_for_selector("#check :text('does not use')")
    problem.write_text("changed on disk")
    page.fill("#id_problem", page.input_value("#id_problem").replace('"mine"', '"edited"'))
    page.get_by_label("more.h").fill("// second")
    page.fill("#id_sizes", "n=256, n=1024")
    page.wait_for_selector("#check :text('n=256; n=1024')")
    page.fill("#id_sizes", "")
    page.fill("#id_devices", "H100")
    press(page, "Start tuning")
    assert page.inner_text("h1").startswith("edited")
    page.get_by_role("link", name="Clone and edit").click()
    assert page.input_value("#id_source") == '#include "more.h"\n'
    assert page.get_by_label("more.h").input_value() == "// second"
    page.fill("#id_source", "// unsent")
    page.reload()
    assert page.input_value("#id_source") == "// unsent"


def test_dropped_files_survive_a_reload_or_are_named(page):
    page.goto("/studies/new/?example=")
    headers = {"a.h": '#include "b.h"\n', "b.h": "// b"}
    drop(page, {"a.toml": showcase.text(), "toy.c": '#include "a.h"', **headers, "data.bin": b"\0\1"})
    page.wait_for_selector("#check .success")
    page.reload()
    assert "choose data.bin again" in page.inner_text(".unsaved")
    assert {name: page.get_by_label(name, exact=True).input_value() for name in headers} == headers


def test_a_folded_field_unfolds_when_it_is_restored_or_wrong(page):
    page.goto("/studies/new/?example=saxpy_c")
    page.get_by_text("More choices").click()
    page.fill("#id_seed", "-1")
    page.reload()
    assert page.locator("#id_seed").is_visible()
    page.get_by_text("More choices").click()
    page.get_by_role("button", name="Start tuning").click()
    page.wait_for_selector("#id_seed:focus")


def test_the_planners_chart_catches_up_with_its_form_after_a_network_cut(page):
    page.goto("/planner/")
    page.wait_for_selector("#frontier .main-svg")
    page.route("**/planner/?*", lambda route: route.abort())
    page.get_by_label("Nodes", exact=True).fill("4")
    page.wait_for_selector("#unanswered")
    assert page.locator("#frontier").is_hidden()
    page.unroute("**/planner/?*")
    page.wait_for_selector("#answer h2:has-text('32 ×')")
    page.wait_for_function("() => JSON.stringify(window.frontier.data ?? '').includes('nodes=4')")
    page.errors[:] = [each for each in page.errors if not re.search("ERR_FAILED|htmx:", each)]


def test_a_form_that_only_asks_keeps_its_input_when_refused(page, site):
    page.goto("/planner/?nodes=2")
    page.fill("[name=seq]", "2048")
    page.set_input_files("[name=model_upload]", {"name": "a.json", "mimeType": "text/plain", "buffer": b"{"})
    page.wait_for_selector(".error:has-text('a.json')")
    assert [page.input_value(f"[name={name}]") for name in ("nodes", "seq")] == ["2", "2048"]
    page.goto("/programs/")
    form = page.locator("main form")
    fill(form, {"operators": {"ops.csv": "name,flops\na,1"}, "threads": "1"})
    typed = form.evaluate(TYPED)
    page.get_by_role("button", name="Rank the operators").click()
    assert page.inner_text(".refusal").startswith("ops.csv") and form.evaluate(TYPED) == typed
    page.goto("/accounts/sign-in/")
    fill(page.locator("main form"), {"username": "nobody", "password": "wrong"})
    press(page, "Sign in")
    assert page.locator(".errorlist").count() == 1 and page.input_value("[name=username]") == "nobody"


def test_a_roof_says_its_threads_and_date_and_its_probe_opens(page, site):
    page.goto("/fleet/roofs/")
    row = page.locator("section:has(h2:text-is('1 thread')) tr", has_text="Model B")
    assert row.locator("time").count() == 1
    row.get_by_role("link").click()
    page.wait_for_selector("body[data-live=on]")
    page.locator("#history tr:has-text('in use') a").click()
    page.wait_for_selector("#opened tr:has-text('float32'):has-text('100%')")


def test_a_person_is_added_to_a_pool_and_removed_from_their_own_page(page, site):
    page.goto("/admin/accounts/user/add/")
    page.fill("#id_username", "newcomer")
    page.get_by_label("Disabled").check()
    page.get_by_label("default").check()
    press(page, "Save and continue editing")
    assert page.get_by_label("default").is_checked()
    page.get_by_role("link", name="Delete").click()
    press(page, "Yes, I’m sure")
    assert site.sql("SELECT count(*) FROM accounts_user") == [(1,)]
    page.goto("/admin/accounts/user/1/delete/")
    assert "studies" in page.inner_text("#content") and page.get_by_label("Hand it to").is_visible()


def test_a_sweep_runs_on_two_device_models(page, site):
    for model in "Card A", "Card B":
        state = site.folder / model
        enrol = ["enrol", site.url, site.api("/enrolment-tokens", {})["token"], "--name", model]
        assert site.start([*AGENT, *enrol, "--state", state]).wait(90) == 0
        flags = ["--state", state, "--locks", state / "locks", "--backends", "replay"]
        site.start([sys.executable, "-m", "tests.e2e.replay_agent", model, "run", *flags])
    page.goto("/studies/new/")
    drop(page, {"tiles.csv": RECORDING})
    page.fill("#id_devices", "card a; card b")
    press(page, "Start tuning")
    page.wait_for_selector("h1 .finished")
    assert page.inner_text("#all-rounder") == "tile=5"
    with page.expect_download() as download:
        page.get_by_role("link", name="JSON").click()
    cases = json.loads(download.value.path().read_text())["cases"]
    assert [(case["device"], case["config"]) for case in cases] == [
        ("Card A", {"tile": 5}),
        ("Card B", {"tile": 5}),
    ]
    measured_on = (
        "SELECT DISTINCT s.device_model, d.model FROM studies_trial t, studies_study s, fleet_device d"
    )
    pairs = site.sql(f"{measured_on} WHERE t.study_id = s.id AND t.device_id = d.id AND s.name = 'tiles'")
    assert sorted(pairs) == [("Card A", "Card A"), ("Card B", "Card B")]
    page.goto("/work/")
    page.get_by_label("Kind").select_option("sweep")
    page.get_by_label("Status").select_option("finished")
    page.get_by_role("searchbox").fill("tiles")
    page.wait_for_function("() => work.querySelectorAll('tbody tr').length === 1")
    assert "2 of 2 cases have a winner" in page.inner_text("#work")


def test_each_rank_under_mpiexec_has_its_own_log_and_a_cancel_keeps_what_passed(page, slots):
    require_module("mpi4py")
    faults = (EXAMPLES / "collectives" / "test_mpi_faults.py").read_text()
    settings = 'devices = 2\nlaunch = "mpiexec"\narguments = ["-k", "not wrong"]\ntests = ["test_f.py"]'
    page.goto("/suites/new/")
    drop(page, {"suite.toml": settings, "test_f.py": faults})
    press(page, "Run")
    page.wait_for_selector(".test.running[title^=test_after_the_hang], .test.running[title^=test_message]")
    press(page, "Cancel")
    assert page.locator(".tests .passed[title^=test_after_the_crash]").count() == 1
    page.get_by_text("test_crash_on_one_rank", exact=True).click()
    page.get_by_role("link", name="Each rank's log").click()
    ranks = [" ".join(each.split()) for each in page.locator("#logs summary").all_inner_texts()]
    assert re.fullmatch(r"Rank 1 failed slots · 1 CPU slot · was killed by SIGSEGV", ranks[1])
    assert "0.00 ns" not in page.inner_text("main")
    assert ranks[0].startswith("Rank 0 stopped") and "Failed 1 of 1" in " ".join(
        page.inner_text("#history").split()
    )


@pytest.mark.timeout(900)
def test_every_form_keeps_its_input_when_refused_and_acts_once_when_sent_twice(page, site, slots):
    for each in FORMS:
        execute(site, each.setup.format(**site.ids))
        page.goto("about:blank")  # An address that differs only in its fragment would not load.
        page.goto(each.path.format(**site.ids))
        button = page.get_by_role("button", name=re.compile(f"^{each.button}$")).first
        form, count = button.locator("xpath=ancestor::form"), each.count.format(**site.ids)
        [(before,)] = site.sql(count)
        fill(form, each.good | each.bad)
        if each.bad:
            typed = form.evaluate(TYPED)
            button.click()
            form.locator(".refusal").wait_for()
            assert (form.evaluate(TYPED), site.sql(count)) == (typed, [(before,)]), each
            fill(form, {name: each.good[name] for name in each.bad})
        page.evaluate("sessionStorage.twice = true; sessionStorage.removeItem('second')")
        button.dblclick()
        page.wait_for_function(
            "() => sessionStorage.second && !document.querySelector('form[aria-busy=true]')"
        )
        assert page.evaluate("sessionStorage.removeItem('twice'), sessionStorage.second") == "true", each
        page.reload()
        assert site.sql(count) == [(before + 1,)], each


def test_every_form_of_the_admin_panel_does_the_same(page, site):
    leaver = execute(site, LEAVER)
    execute(site, f"UPDATE studies_study SET owner_id = {leaver} WHERE id = {site.ids['edge']}")
    for each in ADMIN_FORMS:
        page.goto(each.path.format(leaver=leaver))
        [(before,)] = site.sql(each.count)
        form = page.locator("#content form[method=post]")
        send = form.locator("[type=submit]").first
        if page.locator("[name=action]").count():
            page.check("#action-toggle")
            page.select_option(
                "[name=action]", page.get_attribute(f"option:has-text('{each.button}')", "value")
            )
        if each.template == "admin/ask_first.html":
            with page.expect_navigation():
                send.click()
        if each.template == "admin/remove.html":
            page.get_by_label("Hand it to").select_option(index=1)
        if each.bad:
            fill(form, each.bad)
            typed = form.evaluate(TYPED)
            send.evaluate(SEND_AHEAD)
            send.click()
            page.wait_for_selector(".errorlist")
            assert (form.evaluate(TYPED), site.sql(each.count)) == (typed, [(before,)]), each
        fill(form, {name: value.format(url=site.url) for name, value in each.good.items()})
        send.evaluate(SEND_AHEAD)
        send.click()
        page.wait_for_selector(".messagelist :text('nothing was done twice')")
        assert site.sql(each.count) == [(before + 1,)], each
