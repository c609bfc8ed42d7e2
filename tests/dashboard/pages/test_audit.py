from django.test import Client

from dashboard.accounts.services import create_api_token
from dashboard.audit.models import Entry
from dashboard.notifications.models import Destination


def told_since(entry):
    return [f"{each} {each.detail}".strip() for each in Entry.objects.filter(id__gt=entry.id).order_by("id")]


def test_the_trail_names_who_did_it_through_pages_the_api_and_the_admin(begin, fleet, people, client_of):
    agent, admin = fleet.agents[0].row, client_of("admin")
    by_token = Client(headers={"Authorization": f"Bearer {create_api_token(people['admin'], 'ci')}"})
    start = Entry.objects.latest("id")
    study = begin()
    client_of("owner").post(f"/studies/{study.id}/pause/")
    client_of("viewer").post(f"/studies/{study.id}/cancel/")
    by_token.post(f"/api/studies/{study.id}/cancel")
    client_of("owner").post(f"/studies/{study.id}/resume/")
    admin.post(f"/fleet/agents/{agent.id}/drain/")
    admin.post("/admin/fleet/agent/", {"action": "revoke", "confirmed": "yes", "_selected_action": agent.id})
    admin.post(f"/accounts/tokens/{people['admin'].api_tokens.get().id}/revoke/")
    admin.post(
        f"/admin/accounts/user/{people['viewer'].id}/change/",
        {"username": "viewer", "role": "admin", "is_active": "on"},
    )
    members = [people[name].id for name in ("owner", "viewer", "outsider")]
    admin.post(f"/admin/fleet/pool/{study.pool_id}/change/", {"name": "team", "members": members})
    assert told_since(start) == [
        f"owner submitted study {study} pool team",
        f"owner paused study {study}",
        f"admin cancelled study {study}",
        "admin drained agent host",
        "admin revoked agent host",
        "admin revoked API token ci of admin",
        "admin changed the role of user viewer from viewer to admin",
        "admin removed user colleague from pool team",
        "admin added user outsider to pool team",
    ]


def test_not_even_an_admin_can_change_the_trail(client_of):
    admin, entry = client_of("admin"), Entry.objects.first()
    assert admin.get(f"/admin/audit/entry/{entry.id}/change/").status_code == 200
    for path in f"{entry.id}/change/", f"{entry.id}/delete/", "add/":
        assert admin.post(f"/admin/audit/entry/{path}", {"post": "yes"}).status_code == 403


def test_a_destination_is_in_the_trail_without_its_path_and_is_safe_from_a_stale_tab(client_of):
    admin, address = client_of("admin"), "https://hooks.example.com/secret"
    start = Entry.objects.latest("id")
    admin.post("/admin/notifications/destination/add/", {"address": address, "events": ["failed"]})
    path = f"/admin/notifications/destination/{Destination.objects.get().id}/change/"
    tab = {"address": address, "shown": admin.get(path).context["adminform"].form["shown"].value()}
    assert admin.post(path, tab | {"events": ["finished"]}).status_code == 302
    assert "changed after you opened" in admin.post(path, tab | {"events": ["slowdown"]}).text
    assert told_since(start) == [
        "admin created destination webhook at hooks.example.com",
        "admin changed destination webhook at hooks.example.com events",
    ]
