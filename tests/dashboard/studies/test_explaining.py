"""Findings, listings and profiles of a study's trials."""

import hashlib
import json
import shutil
from datetime import timedelta

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.http import QueryDict
from msgspec.structs import replace

from agents.protocol.jobs import Build, Measure
from agents.protocol.results import Built, Failed, Outcome, Profile
from dashboard.fleet import blobs
from dashboard.studies.analysis.roofline import Placer
from dashboard.studies.core.problems import problem_of
from dashboard.studies.explaining import inspections
from dashboard.studies.models import Inspection, Study
from dashboard.studies.web.study_page import StudyPage
from tests.tuner.formats.ncu_files import A100, BLACKWELL
from tuner.roofline import Roof, place

from .problems import TEXT, bowl, submit, tuned


@pytest.fixture
def host(fleet):
    """Its builds spill from X=5 on."""
    host = fleet.join(bowl)
    host.profile = Profile({"flops": 1e8, "l2_bytes": 1e7, "dram_bytes": 1e6})
    plain = host.answer

    def answer(job):
        if isinstance(job, Build) and job.listings:
            content = json.dumps({"hot_loop": "    load\n" + "    spill\n" * (job.config["X"] > 4)}).encode()
            blobs.store(blobs.ARTIFACTS, fleet.pool.id, content)
            return Built(hashlib.sha256(content).hexdigest())
        if isinstance(job, Build):
            spills = 57 * max(job.config["X"] - 4, 0)
            return replace(plain(job), figures={"loop_instructions": 99, "stack_accesses": spills})
        return (
            replace(plain(job), profile=host.profile)
            if isinstance(job, Measure) and job.profile
            else plain(job)
        )

    host.answer = answer
    return host


@pytest.fixture
def study(fleet, host, owner):
    return tuned(fleet, owner)


@pytest.fixture
def client(client_of):
    return client_of("owner")


def explained(client, study, **query):
    return client.get(f"/api/studies/{study.id}/explanation", query).json()


def panels(owner, study, query=""):
    page = StudyPage(owner, QueryDict(query), study.id)
    return page.panels(page.context(), "") | page.analyses()


def test_spills_are_reported_for_those_that_have_them_and_are_a_column(study, client, owner):
    for trial in study.trials.all():
        kinds = [each["kind"] for each in explained(client, study, trial=trial.number)["findings"]]
        assert ("spills" in kinds) == (trial.config["X"] > 4)
    (finding,) = explained(client, study)["findings"]
    assert finding["text"].startswith("8 of the 24 measured configurations run out of registers")
    shown = panels(owner, study, "least.stack_accesses=100&sort=-f.stack_accesses")
    assert "4 trials" in shown["trials"] and "Stack accesses ≥ 100" in shown["trials"]
    assert "facts-chart" in shown["facts"]
    assert "16 trials" in panels(owner, study, "most.stack_accesses=0")["trials"]


def test_listings_are_made_once_after_the_study_has_ended_and_compared(study, fleet, host, client):
    numbers = [24, study.winner.number]
    for _ in range(2):
        client.post(f"/studies/{study.id}/listings/", {"trials": numbers})
        fleet.run()
    assert sum(isinstance(job, Build) and job.listings for job in host.jobs) == 2
    assert explained(client, study, trial=24, listings=True)["diffs"]["hot_loop"].endswith("+    spill")
    page = client.get(f"/studies/{study.id}/trials/24/explain/").text
    assert '<tr class="differs"><td>    spill</td><td></td>' in page and "Spills: 114 stack accesses" in page


@pytest.mark.parametrize("report", ["", A100])
def test_a_profile_is_placed_by_level_even_if_the_binary_was_lost(study, fleet, host, client, owner, report):
    host.profile = Profile(report=report) if report else host.profile
    shutil.rmtree(blobs.find(study.pool_id, study.winner.artifact).parent)
    client.post(f"/studies/{study.id}/profile/", {"trials": [study.winner.number, 1]})
    fleet.run()
    points = explained(client, study)["trial"]["roofline"]
    assert [each["level"] for each in points] == ["l1", "l2", "dram"][not report :]
    assert {each["origin"] for each in points} == {"counted"}
    assert report or (points[1]["intensity"], points[1]["gflops"]) == (100, 100)
    assert "The winner (counted)" in panels(owner, study)["profiles"]


def test_a_host_that_cannot_profile_or_is_gone_says_so(study, fleet, host, client, owner):
    host.profile = Profile(lack="it has no hardware counters")
    client.post(f"/studies/{study.id}/profile/", {"trials": 1})
    fleet.run()
    assert "host cannot profile it: it has no hardware counters." in panels(owner, study)["profiles"]
    client.post(f"/studies/{study.id}/profile/", {"trials": 1})
    fleet.agents.clear()
    host.row.devices.update(offers=[])
    Inspection.objects.update(requested_at=study.created_at - timedelta(hours=1))
    client.post(f"/studies/{study.id}/profile/", {"trials": 2})
    assert study.trials.get(number=2).inspections.get().message == "No host with Model A is connected."
    inspections.give_up_on_old()
    assert "half an hour" in study.trials.get(number=1).inspections.get().message


def test_an_ncu_file_is_imported_for_one_kernel(study, client):
    def send(text, **fields):
        file = SimpleUploadedFile("p.csv", text.encode())
        return client.post(f"/api/studies/{study.id}/trials/2/ncu", {"file": file, **fields})

    two = A100 + A100.partition("\n")[2].replace("gemm_v1", "gemm_v2")
    assert 'none is "toy"' in send(two).json()["detail"]
    assert send(two, kernel="v2").status_code == send(BLACKWELL).status_code == 200
    texts = [each["text"] for each in explained(client, study, trial=2)["findings"]]
    assert "times faster than the trial" in texts[0] and "so latency sets the pace" in texts[1]
    assert texts[2].startswith("Nsight Compute: The 3.00")


def test_counters_go_before_the_rooflines_guess(study, client, monkeypatch):
    roof = Roof(1, {"float32": 100}, {"dram": 10})
    position = place(flops=1e9, bytes=1, working_set_bytes=1, seconds=0.1, precision="float32", roof=roof)
    monkeypatch.setattr(Placer, "place", lambda *_: position)
    assert explained(client, study, trial=2)["findings"][-1]["text"].startswith("Compute-bound")
    inspections.import_ncu(study, 2, BLACKWELL.replace('"21.68"', '"90"').encode(), "p.csv")
    text = " ".join(each["text"] for each in explained(client, study, trial=2)["findings"])
    assert "memory sets the pace" in text and "10% of the roof" in text and "Compute-bound" not in text


def test_an_imported_trials_own_counters_are_findings(study, client):
    for number, instructions in (study.winner.number, 1e6), (1, 3e6):
        study.trials.filter(number=number).update(figures={"smsp__inst_executed.sum": instructions})
    (finding,) = explained(client, study, trial=1)["findings"]
    assert "3.0 times the instructions of the winner" in finding["text"]


def test_the_winner_is_held_against_the_trial_that_is_named_and_never_itself(study, client):
    assert (
        "where trial 24 has 114 stack accesses" in explained(client, study, against=24)["findings"][0]["text"]
    )
    assert explained(client, study, trial=24, against=24)["against"]["name"] == "the winner"


def test_a_study_whose_baseline_failed_is_explained_by_that(fleet, host, owner, client):
    host.answer = lambda job: Failed(Outcome.BUILD_FAILED, "no such header")
    (finding,) = explained(client, tuned(fleet, owner))["findings"]
    assert finding["kind"] == "failure" and "no such header" in finding["text"]


def test_a_cancel_half_way_leaves_no_request_waiting(fleet, host, owner, client):
    study = submit(owner, TEXT)
    fleet.run(until=study.trials.exclude(value=None).exists)
    inspections.request(study.id, [1], "profile")
    client.post(f"/api/studies/{study.id}/cancel")
    fleet.run()
    assert explained(client, study, trial=1)["trial"]["profile"]["state"] != "waiting"
    inspections.request(study.id, [1], "listings")
    fleet.run()
    assert explained(client, study, trial=1)["trial"]["listings"]["state"] == "done"


def test_one_click_adds_values_past_an_edge_and_tries_them_first(fleet, owner, client):
    fleet.join(bowl)
    study = tuned(fleet, owner, TEXT.replace("[1, 2, 3, 4, 5, 6]", "[1, 2, 3]"))
    assert "Tune again with 4 and 5" in panels(owner, study)["findings"]
    client.post(f"/studies/{study.id}/widen/", {"parameter": "X"})
    fleet.run()
    wider = Study.objects.latest("id")
    assert tuple(problem_of(wider).space.values[0]) == (1, 2, 3, 4, 5)
    assert (wider.winner.number, wider.winner.config) == (2, {"X": 4, "Y": 3})


def test_a_trial_is_picked_from_the_front_and_exported(fleet, host, owner, client):
    host.cost = lambda candidate: 10.0 - candidate.config["X"] + candidate.config["Y"]
    study = tuned(fleet, owner, f'objectives = ["time_ms", "stack_accesses"]{TEXT}')
    front = client.get(f"/api/studies/{study.id}").json()["front"]
    assert [each["config"]["X"] for each in front] == [6, 5, 4]
    link = f"/studies/{study.id}/export/c/?trial={front[2]['number']}"
    assert link in panels(owner, study)["front"]
    header = client.get(link).getvalue().decode()
    assert "#define X 4" in header and "time_ms 7, stack_accesses 0" in header
