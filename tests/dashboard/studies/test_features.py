"""A study that uses something new goes only to agents that understand it."""

import pytest

from agents.protocol import features
from agents.protocol.features import FEATURES, UNLINKED
from agents.protocol.jobs import Build
from dashboard.fleet.hosts import agents

from .problems import TEXT, bowl, submit, tuned

NEW = TEXT.replace('entry = "toy"', 'entry = "novel"')


@pytest.fixture(autouse=True)
def novelty(monkeypatch):
    monkeypatch.setitem(FEATURES, "novelty", lambda job: job.kernel.entry == "novel")


def test_an_older_agent_gets_only_the_studies_that_it_understands(fleet, owner):
    old, new = fleet.join(bowl, name="old", features=()), fleet.join(bowl, name="new")
    studies = [tuned(fleet, owner, text, budget=8) for text in (NEW, TEXT)]
    assert [study.state for study in studies] == ["finished", "finished"]
    entries = [{job.kernel.entry for job in host.jobs if hasattr(job, "kernel")} for host in (old, new)]
    assert entries == [{"toy"}, {"novel", "toy"}]


@pytest.mark.parametrize(("other", "unlinked"), [(FEATURES, True), ((), False)])
def test_a_quicker_build_is_used_only_if_every_device_can_load_it(fleet, owner, monkeypatch, other, unlinked):
    monkeypatch.setattr(features, "quicker_with", lambda job: [UNLINKED])
    hosts = fleet.join(bowl, name="new"), fleet.join(bowl, name="other", features=other)
    assert tuned(fleet, owner, TEXT, budget=8).state == "finished"
    assert {job.unlinked for host in hosts for job in host.jobs if isinstance(job, Build)} == {unlinked}
    assert all(host.measured() for host in hosts)


@pytest.mark.parametrize("lacking", ["runner", "builder"])
def test_a_study_that_no_host_understands_says_why_until_one_joins(fleet, owner, lacking):
    has = {name: () if name == lacking else FEATURES for name in ("runner", "builder")}
    fleet.join(bowl, name="runner", builds=False, features=has["runner"])
    fleet.join(model="", name="builder", features=has["builder"])
    study = tuned(fleet, owner, NEW, budget=3)
    assert study.state == "waiting"
    assert f"{lacking} lacks: " in study.message and "novelty" in study.message
    assert not any(isinstance(job, Build) for host in fleet.agents for job in host.jobs)
    fleet.join(bowl)
    fleet.run()
    study.refresh_from_db()
    assert study.state == "finished"


def test_a_running_study_says_why_when_only_older_agents_are_left(fleet, owner):
    old, new = fleet.join(bowl, name="old", features=()), fleet.join(bowl, name="new")
    study = submit(owner, NEW)
    fleet.run(until=lambda: study.trials.done().exists())
    agents.revoke(new.row)
    fleet.agents.remove(new)
    fleet.run()
    study.refresh_from_db()
    assert study.state == "running" and "old lacks: " in study.message
    assert not any(hasattr(job, "kernel") for job in old.jobs)
