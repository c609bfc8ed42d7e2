"""Fills a database with something for every page to show. As a script, it fills RIDGETUNE_DATA."""

import json
import math
import os
import random
import sys
from datetime import timedelta

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
TEXT = """
name = {name}
backend = "c"
source = "toy.c"
entry = "toy"
flops = "100000 * n"
bytes = "8000 * n"
constraints = ["TILE * UNROLL <= 512"]

[sizes]
n = 512

[parameters]
TILE = [8, 16, 32, 64, 128]
UNROLL = [1, 2, 4, 8]
ORDER = ["rows", "columns", {odd}]

[[arguments]]
name = "out"
type = "float32"
shape = ["n"]
role = "out"
"""
LAYOUTS = b"""
command = "torchrun /opt/Megatron-LM/pretrain_gpt.py {megatron_flags}"
framework = "megatron"
model = { preset = "llama3-8b" }
job = { seq = 8192, global_batch = 8 }
cluster = { device = "H100", nodes = 1, per_node = 2 }
metric = { name = "elapsed time per iteration", goal = "minimise" }
"""


def text(name="stencil", odd="diagonal"):
    return TEXT.format(name=json.dumps(name), odd=json.dumps(odd))


def files(*arguments):
    from tuner.problem import prepare_files

    return prepare_files("toy.toml", text(*arguments).encode(), {"toy.c": f"/* {MARKUP} */".encode()})


def cost(candidate):
    from agents.protocol.results import Failed, Outcome

    tile, unroll, order = candidate.config.values()
    if tile == 128 and unroll > 1:
        return Failed(Outcome.CRASHED, f"segmentation fault at 0x{unroll:x}f0", f"toy.c:12\n{MARKUP}")
    if tile == 8 and unroll == 8:
        return Failed(Outcome.WRONG_RESULT, f"out differs in {len(order)} places {MARKUP}")
    return 0.7 + (math.log2(tile) - 5) ** 2 + abs(unroll - 4) / 3 + len(order) / 50


def large_study(owner, pool, trials):
    """A finished study, written straight to the database."""
    from django.db import connection, transaction
    from django.utils import timezone

    from dashboard.fleet.models import Device
    from dashboard.studies.engine import submission
    from dashboard.studies.models import Study, Trial
    from dashboard.studies.options import Options
    from tuner.problem import prepare_files

    names = ["TILE_M", "TILE_N", "TILE_K", "WARPS", "STAGES", "UNROLL", "VECTOR", "SPLIT"]
    levels = [1, 2, 4, 8, 16]
    head, _, rest = text("large").partition("constraints")
    lists = "".join(f"{name} = {levels}\n" for name in names)
    problem = f"{head}[sizes]\nn = 512\n[parameters]\n{lists}{rest[rest.index('[[arguments]]') :]}"
    files = prepare_files("large.toml", problem.encode(), {"toy.c": b""})
    rng, now = random.Random(0), timezone.now()
    with transaction.atomic():
        study = submission.submit(owner, pool, files, Options(budget=trials, strategy="random"))
        fields = [field for field in Trial._meta.concrete_fields if not field.primary_key]
        model = Trial(study=study, state="done", origin="measured", flops=5e7, bytes=4e6, samples=[1.0] * 10)
        if device := Device.objects.filter(agent__pool=pool, kind="cpu").first():
            model.device, model.measure_seconds = device, 0.5
            Study.objects.filter(id=study.id).update(device_model=device.model)
        shared = {
            field.column: field.get_db_prep_save(getattr(model, field.attname), connection)
            for field in fields
        }
        rows = []
        for number, code in enumerate(rng.sample(range(5**8), trials), 1):
            digits = [code // 5**place % 5 for place in range(8)]
            value = (
                1 + sum((digit - 2) ** 2 / weight for weight, digit in enumerate(digits, 1)) + rng.random()
            )
            failed = number % 20 == 0
            own = {
                "number": number,
                "revision": number,
                "config": json.dumps(
                    {name: levels[digit] for name, digit in zip(names, digits, strict=True)}
                ),
                "config_key": str(code),
                "outcome": "launch_failed" if failed else "ok",
                "value": None if failed else value,
                "reason": f"it asks for {code} bytes of shared memory" if failed else "",
                "finished_at": connection.ops.adapt_datetimefield_value(
                    now - timedelta(seconds=trials - number)
                ),
            }
            rows.append(list((shared | own).values()))
        columns, marks = ", ".join(f'"{column}"' for column in shared), ", ".join(["%s"] * len(shared))
        with connection.cursor() as cursor:
            cursor.executemany(f"INSERT INTO {Trial._meta.db_table} ({columns}) VALUES ({marks})", rows)
        best = study.trials.best_first(study).first()
        Study.objects.filter(id=study.id).update(
            state="finished",
            ended_at=now,
            trial_count=trials,
            revision=trials,
            leader=best,
            leader_value=best.value,
        )
    study.refresh_from_db()
    return study


def fill(owner, pool, cases=1):
    """Returns the ids that pages' paths need."""
    from django.utils import timezone

    from dashboard.fleet.models import Agent, Device
    from dashboard.rooflines import calibrations
    from dashboard.studies.core import labels
    from dashboard.studies.engine import submission, sweeps
    from dashboard.studies.options import Options
    from tests.dashboard.scripted import ScriptedFleet

    fleet = ScriptedFleet(pool)
    host = fleet.join(cost, name=f"node {MARKUP}", model=f"Model A {MARKUP}")
    other = fleet.join(cost, name="node-2", model="Model B")
    for each in host, other:
        calibrations.request(each.device)
    study = submission.submit(
        owner, pool, files(MARKUP, "<b>x</b>"), Options(budget=57, strategy="grid", device="model a")
    )
    sizes = [{"n": 512 + case} for case in range(cases)]
    sweep = sweeps.submit(
        owner, pool, files(), Options(budget=4, strategy="random"), sizes, ["model a", "model b"]
    )
    waiting = submission.submit(owner, pool, files("w" * 120), Options(device="H100"))
    fleet.run()
    labels.annotate(study.id, f"Tried before the release.\n{MARKUP}", "release <i>x</i>")
    gpus = [f"GPU-{number:08x}" for number in range(4)]
    for key in gpus:
        links = {each: "NV4" for each in gpus if each != key}
        Device.objects.create(
            agent=other.row,
            key=key,
            kind="gpu",
            model="Model G",
            links=links,
            offers=[{"backend": "cuda", "model": "Model G"}],
        )
    Device.objects.filter(key=gpus[0]).update(quarantine="Its baseline gave a wrong result.")
    vitals = {"load": 0.97, "celsius": 86, "memory_used_bytes": 2**34, "memory_bytes": 80 * 2**30}
    # One host has gone. The other stays in sight, and takes no work.
    Agent.objects.filter(id=host.row.id).update(online_until=timezone.now())
    Agent.objects.filter(id=other.row.id).update(
        vitals=dict.fromkeys(gpus, vitals), draining=True, online_until=timezone.now() + timedelta(days=1)
    )
    return {
        "study": study.id,
        "failed_trial": study.trials.filter(outcome="crashed").earliest("number").number,
        "waiting": waiting.id,
        "sweep": sweep.id,
        "device": host.device.id,
        "agent": host.row.id,
    }


def fill_other_kinds(owner, pool, cases=1):
    from dashboard.fleet.models import Queue
    from dashboard.layouts.studies import submission
    from dashboard.links.models import LinkProbe
    from dashboard.metaschedule.models import Batch
    from dashboard.studies.engine.submission import submit
    from dashboard.studies.options import Options
    from dashboard.suites.engine import control
    from dashboard.surrogates import control as trainings
    from tests.dashboard.surrogates.conftest import SMALL, settle
    from tuner.layouts.study.reader import Overrides
    from tuner.suites.reader import uploaded_suite

    named = {"owner": owner, "pool": pool, "name": MARKUP}
    batch = Batch.objects.create(**named)
    batch.studies.set([submit(owner, pool, files(), Options(device="H100")) for _ in range(cases)])
    queue = Queue.objects.create(pool=pool, name="links")
    probe = LinkProbe.objects.create(**named, queue=queue, devices=2, state="failed", note=MARKUP)
    layouts = submission.submit(owner, pool, submission.from_upload({"a.toml": LAYOUTS}, "", Overrides()))
    suite = uploaded_suite({"suite.toml": b'devices = 64\ntests = ["test_a.py"]', "test_a.py": b"#"})
    run = control.submit(owner, pool, suite)
    trainings.request(owner, pool, MARKUP, SMALL)
    return {
        "model": settle().id,
        "batch": batch.id,
        "probe": probe.id,
        "layouts": layouts.id,
        "suite": run.id,
    }


def fill_watch(owner, pool, cases=1):
    """A kernel whose best value is the last of its list, and which a new compiler has made slower."""
    from django.utils import timezone

    from dashboard.fleet.models import Agent
    from dashboard.kernels import watching
    from dashboard.studies.engine.submission import submit
    from dashboard.studies.options import Options
    from tests.dashboard.comparisons import versions
    from tests.dashboard.scripted import ScriptedFleet
    from tests.dashboard.studies import problems

    fleet = ScriptedFleet(pool)
    host = versions.join(fleet, name="watched", model="Model W")
    toy = problems.toy_files(problems.TEXT.replace("3, 4, 5, 6]", "3]"), versions.source(best=3))
    for case in range(cases):
        edge = submit(owner, pool, toy, Options(device="model w", sizes={"n": 64 + case}))
    fleet.run()
    watch = watching.watch(owner, pool, "toy")
    fleet.run()
    builder = host.row.devices.get(kind="builder")
    builder.offers[0]["compiler"], host.code_factor = MARKUP, 1.3
    builder.save()
    fleet.run()
    Agent.objects.filter(id=host.row.id).update(online_until=timezone.now())
    return {"edge": edge.id, "watch": watch.id, "comparison": watch.targets.latest("id").latest_id}


def main(trials):
    import django

    os.environ["DJANGO_SETTINGS_MODULE"] = "dashboard.settings"
    django.setup()
    from dashboard.accounts.services import first_administrator
    from dashboard.common.db.database import migrate
    from dashboard.fleet.hosts.agents import default_pool

    migrate()
    owner, pool = first_administrator(), default_pool()
    ids = fill(owner, pool)
    ids |= fill_other_kinds(owner, pool) | fill_watch(owner, pool)
    print(json.dumps({**ids, "large": large_study(owner, pool, trials).id}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
