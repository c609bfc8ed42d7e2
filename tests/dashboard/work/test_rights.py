"""What follows when people lose their rights."""

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from agents.protocol.jobs import Probe
from dashboard.accounts.models import LAST_ADMIN, Role, User
from dashboard.accounts.services import create_api_token, user_of_api_token
from dashboard.fleet.hosts import agents
from dashboard.fleet.models import Job, Pool
from dashboard.fleet.scheduling import jobs
from dashboard.studies.engine import control, submission, sweeps
from dashboard.studies.kind import SWEEPS
from dashboard.studies.models import Study
from dashboard.studies.options import Options
from tuner.errors import InputError

from ..studies.problems import SOURCE, TEXT, bowl, submit, toy_files, tuned
from .countdowns.kind import COUNTDOWNS
from .countdowns.models import Countdown


def change(user, **fields):
    vars(user).update(fields)
    user.save()


LOSSES = {
    "deactivated": (lambda user, pool, has: change(user, is_active=has), "was deactivated"),
    "made a viewer": (
        lambda user, pool, has: change(user, role=Role.SUBMITTER if has else Role.VIEWER),
        "may no longer run code on pool team",
    ),
    "removed": (
        lambda user, pool, has: (user.pools.add if has else user.pools.remove)(pool),
        "may no longer run code on pool team",
    ),
    "pool emptied": (
        lambda user, pool, has: pool.members.add(user) if has else pool.members.clear(),
        "may no longer run code on pool team",
    ),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_work_pauses_with_its_owners_rights_and_goes_on_with_them(fleet, owner, pool, client_of, loss):
    (set_right, why), host = LOSSES[loss], fleet.join(bowl)
    study, paused_by_hand = submit(owner, budget=8), submit(owner)
    control.pause(paused_by_hand.id)
    other = COUNTDOWNS.submit(Countdown(owner=owner, pool=pool, name="rocket", left=3))
    fleet.run(until=lambda: study.trials.done().exists())
    set_right(owner, pool, False)
    jobs.enqueue([jobs.new_job(other.queue_id, "countdown", 1, Probe("c"), device_id=host.device.id)])
    host.work()
    handed_out = len(host.jobs)
    fleet.run()
    found = client_of("admin").get(f"/api/studies/{study.id}/progress").json()
    assert (found["status"], len(host.jobs)) == ("paused", handed_out)
    assert why in found["message"] and why in client_of("admin").get(other.get_absolute_url()).text

    jobs.cancel(Job.objects.filter(kind="countdown"))
    set_right(owner, pool, True)
    fleet.run()
    assert [each.status for each in Study.objects.order_by("id")] == ["finished", "paused"]


@pytest.mark.parametrize("loss", ["deactivated", "removed"])
def test_not_even_an_admin_sets_going_the_code_of_an_owner_without_the_right(
    fleet, owner, pool, client_of, loss
):
    (set_right, why), host, admin = LOSSES[loss], fleet.join(bowl), client_of("admin")
    finished, paused = tuned(fleet, owner, budget=3), submit(owner)
    set_right(owner, pool, False)
    handed_out = len(host.jobs)
    for study, verb in (
        (paused, "resume"),
        (paused, "extend"),
        (paused, "change-compiler"),
        (finished, "extend"),
    ):
        answer = admin.post(f"/api/studies/{study.id}/{verb}", {"trials": 2}, "application/json")
        assert answer.status_code == 400 and why in answer.json()["detail"]
    fleet.run()
    assert len(host.jobs) == handed_out

    # Paused by hand as well, it no longer promises to go on with the right.
    assert admin.post(f"/api/studies/{paused.id}/pause").json()["message"] == ""
    set_right(owner, pool, True)
    assert Study.objects.get(id=paused.id).status == "paused"
    assert admin.post(f"/api/studies/{paused.id}/resume").status_code == 200


def test_a_sweep_starts_no_second_round_for_an_owner_who_has_left(fleet, owner, pool):
    fleet.join(bowl)
    options = Options(budget=3, strategy="random")
    sweep = sweeps.submit(owner, pool, toy_files(), options, [{"n": 1}, {"n": 2}], [])
    Study.objects.filter(id=sweep.studies.first().id).update(seed=7)  # So that their best trials differ.
    fleet.TASKS = ["studies.advance_due"]
    fleet.run()
    change(owner, is_active=False)
    SWEEPS.advance(sweep.id)
    assert {study.status for study in Study.objects.active()} == {"paused"}


@pytest.mark.parametrize(
    "end",
    [lambda user: change(user, is_active=False), lambda user: change(user, role=Role.SUBMITTER), User.delete],
)
def test_an_admins_enrolment_tokens_end_with_their_role(people, pool, end):
    theirs = agents.create_enrolment_token(pool, people["admin"])
    others = agents.create_enrolment_token(pool, User.objects.create_superuser("second"))
    end(people["admin"])
    with pytest.raises(InputError, match="unknown, expired or used up"):
        agents.enrol(theirs, "host")
    assert agents.enrol(others, "host")


def test_api_tokens_do_not_return_with_a_reactivated_user(owner):
    token = create_api_token(owner, "laptop")
    change(owner, first_name="Ann")
    assert user_of_api_token(token) == owner
    change(owner, is_active=False)
    change(owner, is_active=True)
    assert user_of_api_token(token) is None


@pytest.mark.parametrize("alone", [True, False])
@pytest.mark.parametrize(
    ("path", "form"),
    [
        ("{}/change/", {"username": "admin", "role": "submitter", "is_active": "on"}),
        ("{}/change/", {"username": "admin", "role": "admin"}),
        ("{}/delete/", {"post": "yes"}),
        ("", {"action": "delete_selected", "post": "yes"}),
    ],
)
def test_the_last_admin_stays(people, client_of, path, form, alone):
    admin = people["admin"]
    User.objects.create_superuser("second", is_active=not alone)
    url = f"/admin/accounts/user/{path.format(admin.id)}"
    answer = client_of("admin").post(url, {**form, "_selected_action": admin.id})
    assert (LAST_ADMIN in answer.text, User.objects.admins().filter(id=admin.id).exists()) == (alone, alone)


def test_an_old_request_id_gives_nothing_of_a_pool_that_was_left(owner, pool, client_of):
    def post():
        files = {"problem": SimpleUploadedFile("toy.toml", TEXT.encode())}
        files["files"] = SimpleUploadedFile("toy.c", SOURCE)
        return client_of("owner").post("/api/studies", {**files, "request_id": "once"})

    assert post().status_code == 200
    owner.pools.set(Pool.objects.exclude(id=pool.id))
    assert post().status_code == 404


def test_a_warm_start_from_another_pool_is_named_only_to_those_who_may_see_it(fleet, owner, client_of):
    fleet.join(bowl)
    source, elsewhere = tuned(fleet, owner, budget=8), Pool.objects.get(name="elsewhere")
    owner.pools.add(elsewhere)
    study = submission.submit(owner, elsewhere, toy_files(), Options())
    Study.objects.filter(id=study.id).update(related=[source.id])
    seen = [client_of(name).get(f"/api/studies/{study.id}").json() for name in ("owner", "outsider")]
    assert [each["warm_started_from"] for each in seen] == [[source.id], []]
