import pytest

from dashboard.common.live import wakeups
from dashboard.console.embedded import embedded
from dashboard.fleet.models import Pool
from dashboard.rooflines import calibrations
from dashboard.studies.engine import submission
from dashboard.studies.options import Options
from dashboard.surrogates import advance, changes, control, sources
from dashboard.surrogates.kind import TRAININGS
from dashboard.surrogates.models import Surrogate, Training
from dashboard.work import kinds
from tests.dashboard.studies.problems import bowl, submit
from tuner.errors import InputError
from tuner.problem import prepare_files

from .conftest import SMALL, settle
from .tables import bowl_table


def best(client, **query):
    return client.get("/api/best", {"problem": "toy", **query})


def test_a_model_trains_itself_and_answers_only_where_nothing_was_measured(tune, fleet, client_of):
    calibrations.request(fleet.agents[0].device)
    tune(100)
    tune(100, remeasure=True, budget=4)
    assert settle() is None
    tune(400)
    client = client_of("viewer")
    assert best(client, sizes="n=200").json()["origin"] == "measured"

    model = settle()
    assert (model.serving.state, model.serving.rows, model.serving.owner) == ("finished", 48, None)
    context = sources.contexts_of(model.serving)[-1]
    assert (context.roofs, context.work) == ({"gflops": 100.0, "gbs": 10.0}, 4e8)
    measured = best(client, sizes="n=400").json()
    assert (measured["origin"], measured["exact"], measured["low_ms"]) == ("measured", True, None)

    answer = best(client, device="model a", sizes="n=200").json()
    assert (answer["origin"], answer["exact"], answer["calibrated"]) == ("predicted", False, False)
    assert (answer["device"], answer["sizes"], answer["model"]) == ("Model A", {"n": 200}, model.id)
    assert abs(answer["config"]["X"] - 4) + abs(answer["config"]["Y"] - 3) <= 1
    assert answer["low_ms"] < answer["time_ms"] < answer["high_ms"]
    assert 1 < answer["time_ms"] < 5 and answer["failure_chance"] < 0.1
    assert best(client, device="H100").json()["origin"] == "predicted"
    assert best(client, device="H100", sizes="m=1").status_code == 400
    assert "must be above 0" in client.get(f"/api/models/{model.id}/predict?device=H100&sizes=n=0").text
    assert best(client_of("outsider"), device="H100").status_code == 404


def test_replays_count_as_the_devices_that_were_recorded(fleet, owner, pool, client_of):
    fleet.join(bowl, builds=False)
    for device in "A100", "H100":
        text = f'name = "toy"\nbackend = "replay"\nsource = "toy__{device}.csv"'
        files = prepare_files("toy.toml", text.encode(), {f"toy__{device}.csv": bowl_table().encode()})
        submission.submit(owner, pool, files, Options(budget=8, strategy="random"))
    fleet.run()
    assert [each.device for each in sources.contexts_of(settle().serving)] == ["A100", "H100"]
    assert best(client_of("owner"), device="V100").json()["config"].keys() == {"X", "Y"}


def test_it_trains_again_for_a_new_device_or_enough_new_rows(trained, bring):
    first = trained.serving
    bring("Card A", content="X,Y,time_ms\n1,1,14.5\n")
    assert settle().serving == first
    bring("Card C", content="X,Y,time_ms\n1,1,15.5\n")
    second = settle().serving
    assert (second.rows, second.settings) == (242, first.settings)
    bring("Card A", 1.01)
    control.start_due()
    assert Surrogate.objects.get().serving == second
    assert settle().serving.rows == 352  # The 10 failures are the same rows as before.


def test_a_model_learns_only_times_and_only_from_its_pool(imported, bring, owner, pool):
    bring("Secret", into=Pool.objects.get(name="elsewhere"))
    scores = bring("Card D", 3.0)["study"]
    sources.timed_studies().filter(id=scores).update(unit="points", maximise=True)
    control.request(owner, pool, "toy", SMALL)
    training = settle().serving
    assert [each.device for each in sources.contexts_of(training)] == ["Card A", "Card B"]
    assert (training.rows, training.report["failures"]) == (240, 20)
    assert training.rank_correlation > 0.8


def test_slices_keep_one_file_and_survive_its_loss(trained, owner, pool, checkpoints, monkeypatch):
    monkeypatch.setattr(advance, "SLICE_SECONDS", 0)
    monkeypatch.setattr(sources, "CHUNK_ROWS", 50)
    training = control.request(owner, pool, "toy").latest
    for slices in range(12):
        advance.advance(training.id)
        [file] = checkpoints.glob("*/*")
        if slices == 1:
            assert Training.objects.get(id=training.id).rows == 100
    training.refresh_from_db()
    assert training.state == "fitting" and 0 < training.progress < 1 and training.report["curve"]
    file.write_bytes(file.read_bytes()[:1000])
    monkeypatch.setattr(advance, "SLICE_SECONDS", 0.25)
    again = settle().serving
    assert (again.id, again.report) == (training.id, trained.serving.report)
    assert not list(checkpoints.iterdir())


def test_a_slice_that_was_overtaken_changes_nothing(imported, owner, pool, checkpoints):
    stale = control.request(owner, pool, "toy", SMALL).latest
    advance.advance(stale.id)
    assert not changes.save_checkpoint(stale, b"late", rows=1)
    assert len(list(checkpoints.glob("*/*"))) == 1
    TRAININGS.cancel(stale.id)
    advance.advance(stale.id)
    assert not list(checkpoints.iterdir())
    model = settle()
    assert (model.latest.state, model.serving) == ("cancelled", None)


def test_it_yields_to_running_studies(imported, owner, pool, django_capture_on_commit_callbacks, monkeypatch):
    training = control.request(owner, pool, "toy", SMALL).latest

    def asks_for_more():
        monkeypatch.setattr(wakeups, "_relay", (lines := []).append)
        with django_capture_on_commit_callbacks(execute=True):
            advance.advance(training.id)
        return f"task {changes.ADVANCE} {training.id}" in lines

    assert asks_for_more()
    submit(owner)
    assert not asks_for_more()


def test_a_command_s_own_stack_trains_nothing(settings):
    schedule = kinds.schedule() | settings.CELERY_BEAT_SCHEDULE
    ours = {name for name, entry in schedule.items() if "surrogates" in entry["task"]}
    for probes in True, False:
        with embedded(probes=probes) as stack:
            assert ours and ours <= set(stack._without)


def test_a_request_replaces_an_automatic_training_but_not_a_person_s(imported, owner, pool):
    control.start_due()
    control.request(owner, pool, "toy", SMALL)
    assert [each.state for each in Training.objects.order_by("id")] == ["cancelled", "gathering"]
    with pytest.raises(InputError, match="being trained"):
        control.request(owner, pool, "toy")
