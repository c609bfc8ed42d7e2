"""How many queries each page takes, with few rows in the database and with several times as many."""

from django.db import connection
from django.http import QueryDict
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.urls import resolve

from dashboard.accounts.services import create_api_token
from dashboard.sockets import PAGES
from dashboard.studies.models import Study

from . import showcase

PATHS = """
    / /work/ /studies/ /studies/new/ /studies/{study}/ /studies/{large}/ /studies/{large}/trials/1/
    /studies/{large}/trials/1/explain/
    /sweeps/{sweep}/ /studies/compare/?{all} /programs/ /tvm/ /tvm/{batch}/ /planner/ /layouts/
    /layouts/{layouts}/ /suites/ /suites/{suite}/ /fleet/ /fleet/roofs/ /fleet/devices/{device}/
    /fleet/links/ /accounts/ /admin/accounts/apitoken/ /admin/accounts/user/ /admin/audit/entry/
    /admin/fleet/agent/ /admin/fleet/device/ /admin/fleet/enrolmenttoken/ /admin/fleet/job/
    /admin/studies/study/ /admin/studies/trial/
    /comparisons/ /comparisons/{comparison}/ /kernels/ /kernels/history/?name=toy /watches/{watch}/
    /models/ /models/{model}/
"""


def query_counts(admin, pool):
    """By path: the count with few rows, and with many. A live page's includes its figures."""
    client = Client(SERVER_NAME="localhost")
    client.force_login(admin)
    counts = {path: [] for path in PATHS.split()}
    for scale in 1, 3:
        ids = showcase.fill(admin, pool, cases=scale)
        ids |= showcase.fill_other_kinds(admin, pool, cases=scale)
        ids |= showcase.fill_watch(admin, pool, cases=scale)
        ids["large"] = showcase.large_study(admin, pool, 40 * scale**2).id
        ids["all"] = "&".join(f"study={study.id}" for study in Study.objects.order_by("id")[:16])
        create_api_token(admin, "one more")
        for path, found in counts.items():
            connection.queries_log.clear()
            with CaptureQueriesContext(connection) as queries:
                _visit(client, admin, path.format(**ids))
            found.append(len(queries))
    return counts


def _visit(client, user, path):
    assert client.get(path).status_code == 200, path
    match = resolve(path.partition("?")[0])
    if page_class := PAGES.get(match.route):
        page = page_class(user, QueryDict(path.partition("?")[2]), **match.kwargs)
        page.cursor(), page.figures(), page.analyses()
