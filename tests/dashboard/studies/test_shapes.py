"""A sweep over a file of shapes, through the API and on scripted agents."""

import io
import json
import zipfile

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from agents.protocol.jobs import Build, Compare
from agents.protocol.messages import NO_SUCH_BLOB
from agents.protocol.results import Failed, Fault, Outcome
from dashboard.fleet import blobs
from dashboard.fleet.models import Job, Queue
from dashboard.studies.kind import SWEEPS
from dashboard.studies.models import Study, Sweep
from dashboard.studies.shape_models import ShapeRun

from .problems import SOURCE, TEXT

SIZES = [8, 12, 16, 24, 32, 40, 1000, 1500, 2000, 3001, 4000, 6000]
SHAPES = "n\n" + "\n".join(map(str, SIZES))
FEW = "n\n8\n16\n3001"
SMALL = TEXT.replace("Y = [1, 2, 3, 4]", "Y = [1]")


def by_size(candidate):
    """X=2 is best for small sizes, and X=5 for large ones."""
    n = candidate.scalars["n"]
    return n * (1.0 + 0.3 * abs(candidate.config["X"] - (2 if n < 100 else 5)))


@pytest.fixture
def client(client_of):
    return client_of("owner")


def post(client, shapes=SHAPES, text=SMALL, **fields):
    files = {
        "problem": ("toy.toml", text.encode()),
        "files": ("toy.c", SOURCE),
        "shapes": ("s.csv", shapes.encode()),
    }
    uploads = {name: SimpleUploadedFile(*each) for name, each in files.items()}
    return client.post("/api/sweeps", {"budget": 30, **uploads, **fields})


def start(client, *arguments, **fields):
    response = post(client, *arguments, **fields)
    assert response.status_code == 200, response.text
    return response.json()["sweep"]


def swept(fleet, client, *arguments, **fields):
    """Its document, and each size's X."""
    number = start(client, *arguments, **fields)
    fleet.run()
    return read(client, number)


def read(client, number):
    rows = client.get(f"/api/sweeps/{number}/shapes").json()
    chosen = {row["sizes"]["n"]: row["config"] and row["config"]["X"] for row in rows}
    return client.get(f"/api/sweeps/{number}").json(), chosen


def lookup(client, sweep):
    exec(client.get(f"/api/sweeps/{sweep['sweep']}/export?format=python").text, module := {})
    return lambda n: (module["lookup"](n=n) or {}).get("X")


def test_every_shape_gets_a_checked_variant_from_one_piece_of_work(fleet, client, owner):
    host = fleet.join(by_size)
    sweep, chosen = swept(fleet, client, variants=2)
    assert chosen == {n: 2 if n < 100 else 5 for n in SIZES}
    assert (sweep["state"], sweep["missing"], sweep["warnings"], Study.objects.count()) == (
        "finished",
        [],
        [],
        0,
    )
    assert (sweep["shapes"]["held_out_loss"]["shapes"], sweep["shapes"]["held_out_loss"]["estimate"]) == (
        2,
        0,
    )
    assert list(map(lookup(client, sweep), (5, 9999))) == [2, 5]

    ran = [each for job in host.jobs if isinstance(job, Compare) for each in job.candidates]
    assert sweep["shapes"]["measurements"] == len(ran)
    assert chosen.items() <= {(each.scalars["n"], each.config["X"]) for each in ran}
    assert all(job.verify.baseline.artifact for job in host.jobs if isinstance(job, Compare))
    assert sum(isinstance(job, Build) for job in host.jobs) <= 6

    number = sweep["sweep"]
    page = client.get(f"/sweeps/{number}/").text
    assert "n &lt;= " in page and page.count(">held out<") == 2 and page.count("C header") == 1
    assert "2 variants for 12 of 12 shapes" in client.get("/work/").text
    assert (
        "CMakeLists.txt"
        in zipfile.ZipFile(io.BytesIO(client.get(f"/sweeps/{number}/export/cmake/").content)).namelist()
    )
    assert len(client.get(f"/api/sweeps/{number}/export").json()["cases"]) == 12
    assert client.get(f"/api/sweeps/{number}/export?format=csv").text.count("\n") == 13
    assert "BLOCK_SIZE_M" in client.get(f"/api/sweeps/{number}/export?format=vllm").json()["detail"]

    again = SWEEPS.run_again(owner, number)
    assert read(client, again.id)[0]["shapes"]["measurements"] == 0
    SWEEPS.cancel(again.id)
    for each in number, again.id:
        SWEEPS.delete_as(owner, each)
    assert not (Queue.objects.filter(name="toy").exists() or ShapeRun.objects.exists())


@pytest.mark.parametrize(
    ("outcome", "elsewhere"), [(Outcome.WRONG_RESULT, False), (Outcome.LAUNCH_FAILED, True)]
)
def test_a_variant_that_fails_on_one_shape_is_not_handed_out_there(fleet, client, outcome, elsewhere):
    def cost(candidate):
        fails = (candidate.scalars["n"], candidate.config["X"]) == (3001, 5)
        return Failed(outcome, "it is odd") if fails else by_size(candidate)

    fleet.join(cost)
    # With no weight, the search passes that shape over, and only its check can find the fault.
    sweep, chosen = swept(fleet, client, "n,weight\n8,1\n16,1\n2000,1\n4000,1\n3001,0", budget=8)
    assert chosen[3001] not in (5, None) and lookup(client, sweep)(3001) == chosen[3001]
    assert (lookup(client, sweep)(5000) == 5) == (5 in chosen.values()) == elsewhere
    assert any("it is odd" in each for each in sweep["warnings"]) != elsewhere


def test_a_shape_that_its_variant_slows_down_is_named(fleet, client):
    fleet.join(by_size)
    sweep, chosen = swept(fleet, client, "n,weight\n8,1\n3001,1000", variants=1)
    assert chosen == {8: 5, 3001: 5}
    [warning] = sweep["warnings"]
    assert "On 1 shape" in warning and "n=8, at 0.68×" in warning


def test_a_shape_whose_baseline_fails_is_named_everywhere(fleet, client):
    fleet.join(lambda each: Failed(Outcome.CRASHED, "too large") if each.scalars["n"] > 99 else by_size(each))
    sweep, chosen = swept(fleet, client, FEW)
    assert chosen == {8: 2, 16: 2, 3001: None} and lookup(client, sweep)(3001) is None
    assert [(each["sizes"], each["why"]) for each in sweep["missing"]] == [
        ({"n": 3001}, "its baseline failed (crashed): too large")
    ]
    for path in (
        "/sweeps/{}/",
        *(f"/api/sweeps/{{}}/export?format={each}" for each in ("c", "python", "json", "csv")),
    ):
        assert "too large" in client.get(path.format(sweep["sweep"])).text


@pytest.mark.parametrize("result", [Failed(Outcome.CRASHED, "always"), Fault("always")])
def test_a_sweep_that_can_measure_nothing_fails(fleet, client, result):
    host = fleet.join()
    build = host.answer
    host.answer = lambda job: result if isinstance(job, Compare) else build(job)
    sweep, _ = swept(fleet, client, FEW)
    assert sweep["state"] in ("failed", "waiting") and sweep["message"]
    assert isinstance(result, Fault) or "always" in sweep["message"]
    assert client.get(f"/sweeps/{sweep['sweep']}/").status_code == client.get("/").status_code == 200


def test_a_cancelled_sweep_hands_out_only_what_it_checked(fleet, client, monkeypatch):
    monkeypatch.setattr("dashboard.studies.shapes.launching.RUNS_AHEAD", 2)
    number = start(client)
    fleet.run()
    assert (
        "No connected device" in read(client, number)[0]["message"]
        and read(client, number)[0]["state"] == "waiting"
    )
    fleet.join(by_size)
    fleet.run(until=ShapeRun.objects.filter(stage="check", state="done").exists)
    client.post(f"/api/sweeps/{number}/cancel")
    fleet.run()
    sweep, chosen = read(client, number)
    assert sweep["state"] == "cancelled" and 0 < len(sweep["missing"]) < len(SIZES)
    assert {each["why"] for each in sweep["missing"]} == {"the sweep was cancelled first"}
    assert {n: lookup(client, sweep)(n) for n in SIZES} == chosen
    assert "-cancelled.h" in client.get(f"/api/sweeps/{number}/export?format=c")["Content-Disposition"]
    assert not Job.objects.filter(state__in=Job.OPEN, kind__startswith="shapes").exists()


def test_it_pauses_while_its_owner_lacks_the_right_and_rebuilds_lost_binaries(fleet, client, owner, pool):
    host, number = fleet.join(by_size), start(client, FEW)
    pool.members.remove(owner)
    fleet.run()
    assert SWEEPS.status(Sweep.objects.get()) == "paused" and not ShapeRun.objects.exists()
    pool.members.add(owner)
    fleet.run(until=ShapeRun.objects.filter(state="done").exists)
    answer = host.answer
    for job in host.jobs:
        for each in getattr(job, "candidates", ()):
            if path := blobs.find(pool.id, each.artifact):
                path.unlink()

    def needs_binaries(job):
        lost = any(not blobs.find(pool.id, each.artifact) for each in getattr(job, "candidates", ()))
        return Fault(NO_SUCH_BLOB) if lost else answer(job)

    host.answer = needs_binaries
    fleet.run()
    assert read(client, number)[1] == {8: 2, 16: 2, 3001: 5}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shapes": "n\n8\n-4"}, "s.csv, line 3: toy.toml"),
        (
            {"shapes": "n\n8\n7\n16", "text": f'constraints = ["n % X == 0"]\n{SMALL}\n[baseline]\nX = 2'},
            "line 3",
        ),
        ({"variants": 65}, "from 1 to 64"),
        ({"devices": ["A", "B"]}, "one device model"),
        ({"strategy": "grid"}, "no strategy"),
        ({"sizes": "n=4"}, "both"),
    ],
)
def test_what_it_cannot_do_is_refused(client, changes, message):
    response = post(client, **changes)
    assert response.status_code in (400, 422) and message in response.json()["detail"]


def test_the_form_takes_a_pasted_table(client, pool):
    fields = {"problem": SMALL, "pool": pool.id, "budget": 9, "strategy": "gp", "shapes": FEW, "variants": 2}
    assert (
        "sweep over 3 shapes"
        in client.post("/studies/new/check/", {**fields, "files": SimpleUploadedFile("toy.c", SOURCE)}).text
    )
    response = client.post("/studies/new/", {**fields, "files": SimpleUploadedFile("toy.c", SOURCE)})
    assert response.url == Sweep.objects.get(shape_search__most_variants=2).get_absolute_url()


MOE = SMALL.replace("n = 100", 'M = 1\nn = "M"\nE = 8\nN = 64\ndtype = "float16"\ndown = 0').replace(
    "X = [1, 2, 3, 4, 5, 6]\nY = [1]",
    "\n".join(
        f"{name} = [16, 32, 64, 128, 256]"
        for name in ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "GROUP_SIZE_M")
    ),
)


def test_vllms_table_starts_the_search_and_is_written_under_its_name(fleet, client):
    needle = {"BLOCK_SIZE_M": 64, "BLOCK_SIZE_N": 256, "BLOCK_SIZE_K": 32, "GROUP_SIZE_M": 128}
    fleet.join(lambda each: 1.0 if each.config == needle else 2.0, model="NVIDIA H200 NVL")
    table = {"triton_version": "3.5", "48": needle | {"SPLIT_K": 1}, "512": needle | {"BLOCK_SIZE_M": 7}}
    given = SimpleUploadedFile("E=8,N=64,device_name=NVIDIA_A100.json", json.dumps(table).encode())
    shapes = "M,dtype,down\n1,float16,0\n64,float16,0\n64,fp8_w8a8,0\n8,float16,1"
    number = start(client, shapes, MOE, vllm=given, budget=4)
    fleet.run()
    warnings = " ".join(client.get(f"/api/sweeps/{number}").json()["warnings"])
    assert "entries for 512" in warnings and "SPLIT_K" in warnings
    files = zipfile.ZipFile(io.BytesIO(client.get(f"/api/sweeps/{number}/export?format=vllm-zip").content))
    assert {name: json.loads(files.read(name)) for name in files.namelist()} == {
        "E=8,N=64,device_name=NVIDIA_H200.json": {"1": needle, "64": needle},
        "E=8,N=64,device_name=NVIDIA_H200,dtype=fp8_w8a8.json": {"64": needle},
        "E=8,N=64,device_name=NVIDIA_H200_down.json": {"8": needle},
    }
