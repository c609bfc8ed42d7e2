from django.utils import timezone

from agents.protocol.devices import Vitals
from agents.protocol.messages import Heartbeat
from agents.protocol.results import Failed, Outcome
from dashboard.fleet.hosts import agents
from dashboard.fleet.models import Agent, Attempt, Device


def test_the_overview_tells_what_runs_and_what_needs_attention(begin, tune, fleet, client_of, monkeypatch):
    host = fleet.agents[0]
    won, lacking = tune(budget=20), begin(device="H100")
    cost, host.cost = host.cost, lambda candidate: Failed(Outcome.CRASHED, "it crashed")
    failed = tune(remeasure=True)
    host.cost = cost
    running = begin(remeasure=True)
    fleet.run(until=lambda: running.trials.done().count() > 1 and host.device.attempts.filter(ended_at=None))
    gone, broken = fleet.join(name="gone", model="Model B"), fleet.join(name="broken", model="Model C")
    Agent.objects.filter(id=gone.row.id).update(online_until=timezone.now())
    agents.quarantine(broken.device.id, "wrong results")

    context = client_of("viewer").get("/").context
    assert (context["running"], context["waiting"], list(context["won"])) == ([running], [lacking], [won])
    assert context["running"][0].done == running.trials.done().count()
    assert context["models"] == [("Model A", 1, 1)]
    assert [(each.word, each.subject) for each in context["concerns"]] == [
        ("waiting", str(lacking)),
        ("failed", str(failed)),
        ("offline", "gone"),
        ("quarantined", "Model C on broken"),
    ]
    assert f'<a href="{running.get_absolute_url()}">stencil</a>' in client_of("viewer").get("/fleet/").text
    assert not client_of("outsider").get("/").context["concerns"]
    monkeypatch.setattr("dashboard.overview.pages.MOST_ROWS", 1)
    assert "Model C on broken" in client_of("viewer").get("/").text.partition("3 more")[2]


def test_the_fleet_shows_vitals_for_as_long_as_their_host_is_online(fleet, client_of):
    host = fleet.join()
    host.send(Heartbeat([], {"cpu": Vitals(0.5, 91, 2**30, 2**33)}))
    host.send(Heartbeat([]))
    shown = ("50%", "91 °C", ">hot<", "1.00 GiB of 8.00 GiB")
    text = client_of("viewer").get("/fleet/").text
    assert all(each in text for each in shown)
    host.send(None)
    text = client_of("viewer").get("/fleet/").text
    assert not any(each in text for each in shown)


def test_a_cpu_is_busy_while_ranks_run_in_its_slots(begin, fleet, client_of):
    host = fleet.agents[0]
    begin()
    fleet.run(until=lambda: Attempt.objects.open().exists())
    slots = Device.objects.create(agent=host.row, key="slots", kind="slots", model="Model A", slots=2)
    Attempt.objects.open().update(device=slots)
    assert client_of("viewer").get("/").context["models"] == [("Model A", 1, 1)]
