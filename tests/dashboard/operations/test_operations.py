import json
import logging
from datetime import timedelta

import pytest
from django.db import OperationalError
from django.db.models import F
from django.utils import timezone
from django.utils.module_loading import import_string
from prometheus_client.parser import text_string_to_metric_families

from agents.protocol.messages import Heartbeat
from agents.protocol.results import Measured
from dashboard import environment
from dashboard.accounts import throttle
from dashboard.accounts.models import Failure
from dashboard.accounts.services import create_api_token
from dashboard.common.web.asgi import Rejected
from dashboard.fleet.gateway import endpoints
from dashboard.fleet.hosts import agents
from dashboard.fleet.models import Attempt, Job, Listening
from dashboard.fleet.scheduling import leases
from dashboard.fleet.tasks import reap_leases
from dashboard.operations import health, retention
from dashboard.operations.models import Pulse
from dashboard.studies import serializers
from dashboard.studies.models import Study

from ..studies.problems import bowl, submit, tuned


def test_readiness_names_each_part(client, db, monkeypatch):
    assert client.get("/ready").json() == {"database": True, "worker": False}
    health.note_worker()
    assert client.get("/ready").json() == {"database": True, "worker": True}

    def refuse(**_):
        raise OperationalError

    monkeypatch.setattr(Pulse.objects, "filter", refuse)
    assert (client.get("/ready").status_code, client.get("/health").status_code) == (503, 200)


def test_metrics_are_for_admins_and_keep_names_as_text(client, fleet, people):
    model = 'A "quoted"\\ model\nridgetune_agents 99'
    fleet.join(model=model, builds=False)
    submit(people["owner"])

    def scrape(name):
        return client.get(
            "/metrics", headers={"Authorization": f"Bearer {create_api_token(people[name], 'x')}"}
        )

    assert (client.get("/metrics").status_code, scrape("owner").status_code) == (401, 403)
    families = text_string_to_metric_families(scrape("admin").content.decode())
    samples = {
        (each.name, *sorted(each.labels.values())): each.value
        for family in families
        for each in family.samples
    }
    assert samples == {
        ("ridgetune_agents", "online", "team"): 1,
        ("ridgetune_devices", model, "idle", "team"): 1,
        ("ridgetune_studies", "team", "waiting"): 1,
    }


@pytest.mark.parametrize(("days", "pruned"), [(30, True), (0, False), (90, False)])
def test_retention_drops_old_logs_and_jobs_and_keeps_results(fleet, owner, settings, days, pruned):
    settings.RETENTION_DAYS = days
    fleet.join(lambda candidate: Measured([bowl(candidate)], log="chatter"))
    old = tuned(fleet, owner, budget=3)
    before, age = serializers.trial_documents(old), timedelta(days=60)
    Study.objects.update(ended_at=F("ended_at") - age)
    Job.objects.update(created_at=F("created_at") - age)
    Attempt.objects.update(ended_at=F("ended_at") - age)
    new = tuned(fleet, owner, budget=2, remeasure=True)
    retention.prune()
    assert old.trials.exclude(log="").exists() != pruned
    assert old.queue.jobs.exists() != pruned
    assert serializers.trial_documents(old) == before
    assert new.queue.jobs.exists()
    assert not new.trials.filter(log="").exists()


@pytest.mark.parametrize("path", ["/accounts/sign-in/", "/admin/login/"])
def test_guessing_a_password_is_stopped_without_locking_its_owner_out(client, people, path):
    people["admin"].set_password("the right one")
    people["admin"].save()

    def attempt(password, address="192.0.2.1"):
        return client.post(path, {"username": "admin", "password": password}, REMOTE_ADDR=address).status_code

    assert {attempt("a guess") for _ in range(throttle.PER_ACCOUNT_AND_ADDRESS)} == {200}
    assert attempt("the right one") == 429
    assert "<main" in client.post(path, {"username": "admin"}, REMOTE_ADDR="192.0.2.1").text
    assert attempt("the right one", "192.0.2.2") == 302
    Failure.objects.update(at=timezone.now() - throttle.WINDOW)
    assert attempt("the right one") == 302


def test_a_structured_log_line_is_one_json_object(settings):
    options = settings.LOGGING["formatters"]["json"]
    formatter = import_string(options["()"])(options["format"], timestamp=options["timestamp"])
    line = formatter.format(logging.LogRecord("dashboard", logging.ERROR, "", 0, "two\n%s", ("lines",), None))
    assert "\n" not in line
    assert json.loads(line).items() >= {"message": "two\nlines", "levelname": "ERROR"}.items()


@pytest.mark.parametrize(
    ("name", "value", "read"),
    [
        ("DATABASE_URL", "mysql://me:hunter2@host/db", lambda: environment.database(None)),
        ("REDIS_URL", "redis://:hunter2@host:port", environment.redis_url),
        ("RIDGETUNE_URL", "https://host/path", environment.public_url),
        ("DAYS", "-1", lambda: environment.whole_number("DAYS", 1)),
    ],
)
def test_a_bad_setting_is_refused_by_name_and_shows_no_password(monkeypatch, name, value, read):
    monkeypatch.setenv(name, value)
    with pytest.raises(environment.ImproperlyConfigured, match=name) as refusal:
        read()
    assert "hunter2" not in str(refusal.value)


def test_guessing_an_enrolment_token_is_stopped(pool):
    def attempt(token, address="192.0.2.1"):
        try:
            return endpoints._enrol(
                {"client": (address, 1)}, json.dumps({"token": token, "name": "host"}).encode()
            ).pool
        except Rejected as rejection:
            return rejection.status

    token = agents.create_enrolment_token(pool, None)
    assert {attempt("a guess") for _ in range(throttle.PER_ADDRESS)} == {403}
    assert [attempt(token), attempt(token, "192.0.2.2")] == [429, "team"]


def test_agents_are_not_blamed_for_the_servers_silence(fleet, owner):
    host = fleet.join(bowl)
    submit(owner)
    fleet.step()
    host.send(Heartbeat([]))
    minute = timedelta(minutes=1)
    Attempt.objects.update(lease_expires_at=timezone.now() - minute)
    for since, until, reaped in (
        (2 * minute, minute, False),
        (0 * minute, 0 * minute, False),
        (minute, 0 * minute, True),
    ):
        leases.note_listening()
        Listening.objects.update(since=timezone.now() - since, until=timezone.now() - until)
        reap_leases.run()
        assert Attempt.objects.exclude(fault="").exists() == reaped
