"""Makes the files that every later release has to open: python -m tests.released.record

A scripted agent does the work, so they hold nothing of the machine that made them.
"""

import io
import json
import zipfile
from pathlib import Path

from .surface import set_up_django

set_up_django()

from django.conf import settings  # noqa: E402
from django.db import connection  # noqa: E402
from django.test import Client  # noqa: E402

from agents import __version__  # noqa: E402
from agents.protocol.messages import Finished, Heartbeat, Hello, Report, encode  # noqa: E402
from agents.protocol.results import Failed, Outcome  # noqa: E402
from dashboard.accounts import services  # noqa: E402
from dashboard.common.db.database import migrate  # noqa: E402
from dashboard.exchange.importing import Labels, import_results  # noqa: E402
from dashboard.fleet.hosts.agents import default_pool  # noqa: E402
from dashboard.fleet.models import Pool  # noqa: E402
from dashboard.operations import backup  # noqa: E402
from dashboard.rooflines import calibrations  # noqa: E402
from dashboard.studies.engine import sweeps  # noqa: E402
from dashboard.studies.options import Options  # noqa: E402
from dashboard.studies.shapes import submission as shape_submission  # noqa: E402
from tests.dashboard.pages import showcase  # noqa: E402
from tests.dashboard.scripted import ScriptedFleet  # noqa: E402
from tests.dashboard.studies.problems import TEXT, bowl, submit, toy_files, tuned  # noqa: E402

ROUTES = (
    *("/studies/1", "/studies/1/trials", "/studies/1/trials/2", "/studies/4", "/studies/4/trials"),
    *("/sweeps/1", "/devices/1/calibrations", "/best?problem=toy&device=Model+A&sizes=n=100", "/pools"),
)


def cost(candidate):
    return Failed(Outcome.CRASHED, "it crashed", "a log") if candidate.config["Y"] == 2 else bowl(candidate)


def shape(message):
    """One message of each shape is kept."""
    jobs = frozenset(json.loads(bytes(each.job))["type"] for each in getattr(message, "assignments", []))
    return type(message), jobs


def fill_other_kinds(fleet, owner, pool):
    """So that every app has rows for later migrations to keep. Returns the routes of those that ended."""
    text = TEXT.replace("Y = [1, 2, 3, 4]", 'Y = { values = [1, 3], when = "X > 2" }')
    timed = tuned(fleet, owner, text, budget=5, time_limit=600, tags="released", sizes={"n": 33})
    shapes = shape_submission.ShapeChoices("shapes.csv", b"n\n8\n16\n3001")
    sweep = shape_submission.submit(shape_submission.draft(owner, pool, toy_files(text), Options(20), shapes))
    fleet.run()
    other = Pool.objects.create(name="other")  # These bring hosts of their own.
    ids = {}
    for fill in showcase.fill, showcase.fill_other_kinds, showcase.fill_watch:
        ids |= fill(owner, other)
    return [
        *(f"/studies/{timed.id}{part}" for part in ("", "/trials")),
        *(f"/sweeps/{sweep.id}{part}" for part in ("", "/shapes")),
        f"/comparisons/{ids['comparison']}",
    ]


def main():
    folder = Path(__file__).parent / __version__
    folder.mkdir()
    migrate()
    owner, pool = services.first_administrator(), default_pool()
    pool.members.add(owner)
    fleet = ScriptedFleet(pool)
    host = fleet.join(cost)
    calibrations.request(host.device)
    tuned(fleet, owner, budget=16)
    sweeps.submit(owner, pool, toy_files(), Options(budget=4, strategy="grid"), [{"n": 10}, {"n": 20}], [])
    fleet.run()
    import_results(owner, pool, io.BytesIO(b"A,time_ms\n1,2.5\n2,1.5\n3,\n"), "other__A100.csv", Labels())
    routes = [*ROUTES, *fill_other_kinds(fleet, owner, pool)]
    # This one is left in mid-flight, with results that its agent has yet to send.
    unfinished = submit(owner, budget=4, sizes={"n": 7})
    fleet.run(until=lambda: unfinished.trials.filter(state="measuring").count() == 3)
    report = Report([Finished(attempt, host.answer(job), 0.05) for attempt, job in host.held.items()])
    hello = next(each for each in host.sent if isinstance(each, Hello))
    hello.attempts = list(host.held)

    token = services.create_api_token(owner, "released")
    client = Client(headers={"Authorization": f"Bearer {token}", "Host": "localhost"})
    answers = {route: client.get(f"/api{route}") for route in routes}
    for route, answer in answers.items():
        assert answer.status_code == 200, f"{route}: {answer.text}"
    record = {
        "token": token,
        "agent_secret": host.secret,
        "answers": {route: each.json() for route, each in answers.items()},
        "unfinished": unfinished.id,
        "from_agent": [encode(each) for each in (hello, Heartbeat(list(host.held)), report)],
        "from_server": list({shape(each): encode(each) for each in host.heard}.values()),
    }
    (folder / "record.json").write_text(json.dumps(record, indent=0) + "\n")
    backup.write(folder / "backup.zip")
    connection.cursor().execute("VACUUM")
    connection.close()
    with zipfile.ZipFile(folder / "data.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in [settings.DATA_DIR / "ridgetune.sqlite3", *settings.DATA_DIR.glob("*/*/*")]:
            archive.write(path, path.relative_to(settings.DATA_DIR))


if __name__ == "__main__":
    main()
