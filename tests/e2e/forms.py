"""Every form of the site, with input that it takes and input that it refuses."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from tests.dashboard.metaschedule.test_batches import FILES as TVM_FILES
from tests.dashboard.pages import showcase
from tests.tuner.formats.ncu_files import A100

RECORDING = "tile,time_ms\n" + "".join(f"{n},{1 + abs(n - 5)}\n" for n in range(1, 9))


@dataclass
class Form:
    """`good` and `bad` are values by field name. `bad` is filled in over `good`, and must be refused."""

    template: str
    path: str
    button: str
    """A pattern for its whole label."""
    count: str
    """Of what it makes."""
    good: dict = field(default_factory=dict)
    bad: dict = field(default_factory=dict)
    setup: str = ""
    """SQL that makes the button appear."""


def audited(verb, kind="%"):
    return f"SELECT count(*) FROM audit_entry WHERE verb = '{verb}' AND kind LIKE '{kind}'"


def rows(table):
    return f"SELECT count(*) FROM {table}"


STUDY, MANAGE = "/studies/{study}/", "/studies/{study}/#notes"
REVISION = "SELECT revision FROM studies_study WHERE id = {study}"
EXPLAIN, WATCH = "/studies/{study}/trials/1/explain/?against=1", "/watches/{watch}/"
INSPECTIONS, TESTS_SENT = rows("studies_inspection"), rows("notifications_delivery") + " WHERE event = 'test'"
DUE = f"{rows('kernels_target')} WHERE next_check_at < '{datetime.now(UTC) + timedelta(hours=2):%F %T}'"
WAITING, HOST = "/studies/{waiting}/", "/fleet/?q=node-2"
LOSE_COMPILER = """UPDATE studies_study SET run_need = json_object('backend', 'c'), build_need = (
    SELECT json_set(json_extract(offers, '$[0]'), '$.compiler', 'gone') FROM fleet_device d, fleet_agent a
    WHERE d.agent_id = a.id AND a.name = 'slots' AND d.kind = 'builder') WHERE id = {waiting}"""
SUITE = {"suite.toml": 'devices = 64\ntests = ["t.py"]', "t.py": "#"}
FORMS = [
    Form("kernels/_targets.html", WATCH, "Check now", DUE + " AND watch_id = {watch}"),
    Form("kernels/_slowdowns.html", WATCH, "Accept", audited("accepted a slowdown of")),
    Form(
        "kernels/watch.html",
        WATCH,
        "Save",
        audited("changed the settings of"),
        {"every_hours": "6"},
        {"every_hours": "99999"},
    ),
    Form("studies/_listings.html", EXPLAIN, "Disassemble", INSPECTIONS),
    Form("studies/_profiles.html", EXPLAIN, "Profile", INSPECTIONS),
    Form(
        "studies/pair.html",
        "/studies/{study}/trials/2/explain/",
        "Import",
        INSPECTIONS,
        {"file": {"a.csv": A100}, "kernel": ""},
        {"kernel": "another"},
    ),
    Form(
        "studies/_finding_list.html",
        "/studies/{edge}/#findings",
        "Tune again with .*",
        rows("studies_study"),
    ),
    Form(
        "surrogates/_summary.html",
        "/models/{model}/",
        "Cancel",
        audited("cancelled"),
        setup="UPDATE surrogates_training SET state = 'sharded' WHERE surrogate_id = {model}",
    ),
    Form("surrogates/_summary.html", "/models/{model}/", "Train again", audited("started training")),
    Form(
        "comparisons/new.html",
        "/comparisons/new/",
        "Compare",
        rows("comparisons_comparison"),
        {"base": {"a.toml": showcase.text(), "toy.c": "//"}, "options": "-O1", "sizes": ""},
        {"sizes": "n"},
    ),
    Form(
        "kernels/kernel.html",
        "/kernels/history/?name=stencil",
        "Watch",
        rows("kernels_watch"),
        {"threshold": "5"},
        {"threshold": "99999"},
    ),
    Form(
        "surrogates/list.html",
        "/models/",
        "Train",
        audited("started training"),
        {"ranks": ""},
        {"ranks": "9999"},
    ),
    Form(
        "studies/new.html",
        "/studies/new/",
        "Start tuning",
        rows("studies_sweep"),
        {"files": {"a.toml": showcase.text(), "toy.c": "//"}, "sizes": "n=1; n=2; n=3", "devices": "H100"},
        {"sizes": "n=1; n=-2; n=3"},
    ),
    Form(
        "studies/_heading.html",
        WAITING,
        "Add trials",
        audited("extended"),
        {"trials": "7"},
        {"trials": "9999999"},
    ),
    Form("studies/_heading.html", WAITING, "Pause", audited("paused"), {"trials": "0"}),
    Form("studies/_heading.html", WAITING, "Resume", audited("resumed")),
    Form(
        "studies/_heading.html",
        WAITING,
        "Go on with .*",
        audited("changed the compiler of"),
        setup=LOSE_COMPILER,
    ),
    Form("studies/_heading.html", WAITING, "Cancel", audited("cancelled")),
    Form("studies/_heading.html", WAITING, "Archive", audited("archived")),
    Form("studies/_heading.html", WAITING, "Restore", audited("restored")),
    Form("studies/_heading.html", WAITING, "Run again", rows("studies_study")),
    Form("studies/_corrections.html", WAITING + "#notes", "Delete", audited("deleted")),
    Form("studies/_notes.html", MANAGE, "Save", REVISION, {"notes": "Mine", "tags": "a"}, {"tags": "x" * 41}),
    Form(
        "studies/_corrections.html", MANAGE, "Apply", audited("renamed"), {"name": "b"}, {"name": "x" * 201}
    ),
    Form("studies/_corrections.html", MANAGE, "Exclude", audited("excluded")),
    Form("studies/_corrections.html", MANAGE, "Include again", audited("included")),
    Form(
        "exchange/import.html",
        "/import/",
        "Import",
        audited("submitted"),
        {"file": {"a.csv": RECORDING}, "flops": "8"},
        {"flops": "8 *"},
    ),
    Form(
        "suites/new.html",
        "/suites/new/",
        "Run",
        rows("suites_suiterun"),
        {"files": SUITE, "suite": ""},
        {"suite": "b.toml"},
    ),
    Form("work/_buttons.html", "/suites/{suite}/", "Cancel", audited("cancelled")),
    Form("work/_buttons.html", "/suites/{suite}/", "Run again", rows("suites_suiterun")),
    Form("suites/_heading.html", "/suites/{suite}/", "Run the rest", rows("suites_suiterun")),
    Form("work/_buttons.html", "/suites/{suite}/", "Delete", audited("deleted")),
    Form(
        "layouts/studies/new.html",
        "/layouts/new/",
        "Start",
        rows("layouts_layoutstudy"),
        {"files": {"a.toml": showcase.LAYOUTS, "pretrain_gpt.py": "#"}, "command": ""},
        {"command": "torchrun 'unclosed"},
    ),
    Form(
        "metaschedule/list.html",
        "/tvm/",
        "Measure the candidates",
        rows("metaschedule_batch"),
        {"files": TVM_FILES, "target": ""},
        {"target": "{"},
    ),
    Form(
        "links/list.html",
        "/fleet/links/",
        "Measure links",
        rows("links_linkprobe"),
        {"model": ""},
        {"model": "none such"},
    ),
    Form("rooflines/device.html", "/fleet/devices/{device}/", "Measure again", rows("rooflines_calibration")),
    Form("fleet/_hosts.html", "/fleet/?q=slots", "Drain", audited("drained")),
    Form("fleet/add_host.html", "/fleet/add/", "Make the line to paste", rows("fleet_enrolmenttoken")),
    Form("fleet/_hosts.html", HOST, "Stop draining", audited("stopped draining")),
    Form("fleet/_hosts.html", HOST, "Release", audited("released")),
    Form(
        "fleet/_hosts.html",
        HOST,
        "Revoke with its token",
        audited("revoked", "agent"),
        setup="UPDATE fleet_agent SET enrolled_with_id = (SELECT max(id) FROM fleet_enrolmenttoken)",
    ),
    Form(
        "fleet/_hosts.html",
        HOST,
        "Let it back",
        audited("readmitted"),
        setup="UPDATE fleet_agent SET local = 1 WHERE name = 'node-2'",
    ),
    Form("fleet/_hosts.html", HOST, "Revoke", audited("revoked")),
    Form(
        "fleet/_hosts.html",
        HOST,
        "Revoke token",
        audited("revoked"),
        setup="UPDATE fleet_enrolmenttoken SET uses_left = 1",
    ),
    Form(
        "accounts/account.html",
        "/accounts/",
        "Make a token",
        rows("accounts_apitoken"),
        {"name": "ci"},
        {"name": " "},
    ),
    Form("accounts/account.html", "/accounts/", "Revoke", audited("revoked")),
    Form(
        "accounts/password.html",
        "/accounts/password/",
        "Set it",
        audited("set the password of"),
        dict.fromkeys(["new_password1", "new_password2"], "a long passphrase"),
        {"new_password2": "another passphrase"},
    ),
]
# The browser sends these itself.
ADMIN_FORMS = [
    Form(
        "admin/change_form.html",
        "/admin/notifications/destination/add/",
        "Save",
        rows("notifications_destination"),
        {"address": "{url}/no-such-page"},
        {"address": "nowhere"},
    ),
    Form("admin/change_list.html", "/admin/notifications/destination/", "Send a test", TESTS_SENT),
    Form("admin/ask_first.html", "/admin/fleet/agent/?q=watched", "Revoke", audited("revoked")),
    Form(
        "admin/remove.html",
        "/admin/accounts/user/{leaver}/delete/",
        "Yes",
        audited("handed over the work of"),
    ),
]
# They change nothing, but can be refused. Each has a test below.
ONLY_ASK = {"accounts/sign_in.html", "layouts/planner/page.html", "studies/program.html"}
SIGN_OUT = "base.html"
