from datetime import timedelta

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db.models import F
from msgspec.structs import replace

from agents.protocol.results import Probed
from dashboard.fleet.models import Device
from dashboard.rooflines import calibrations
from dashboard.rooflines.models import Calibration
from dashboard.studies import serializers
from dashboard.studies.analysis.roofline import Placer
from dashboard.studies.models import Study, Trial
from tuner.roofline import Roof

from ..scripted import ROOFS
from ..studies.problems import TEXT, bowl, tuned


def probed(fleet, host, *roofs):
    usual, host.answer = host.answer, lambda job: Probed(list(roofs))
    calibration = calibrations.request(host.device)
    fleet.run()
    host.answer = usual
    calibration.refresh_from_db()
    return calibration


def an_hour_passes():
    Device.objects.update(joined_at=F("joined_at") - timedelta(hours=1))
    Calibration.objects.update(created_at=F("created_at") - timedelta(hours=1))
    calibrations.probe_new_devices()


def test_a_device_is_probed_once_after_it_joins(fleet):
    host = fleet.join()
    calibrations.probe_new_devices()
    assert not Calibration.objects.exists()
    for _ in range(3):
        an_hour_passes()
        fleet.run()
    assert Calibration.objects.get().state == "measured"
    assert calibrations.current_roofs(host.device.id)[0].compute_gflops["float32"] == 100


def test_a_disturbed_probe_is_flagged_repeated_and_never_the_roof(fleet):
    host = fleet.join()
    calibration = probed(fleet, host, ROOFS, replace(ROOFS, threads=2, disturbances=["a busy neighbour"]))
    assert (calibration.state, calibration.note) == ("disturbed", "a busy neighbour")
    assert [roof.threads for roof in calibrations.current_roofs(host.device.id)] == [1]
    an_hour_passes()
    assert Calibration.objects.filter(state="pending").count() == 1


def test_a_device_below_its_past_or_its_siblings_is_marked(fleet):
    first, second = fleet.join(), fleet.join()
    slow = replace(ROOFS, compute_gflops={"float32": 60.0})
    assert probed(fleet, first, ROOFS).shortfall == ""
    assert probed(fleet, second, slow).shortfall.startswith("Below its siblings. The float32 peak is 60.0")
    assert probed(fleet, first, slow).shortfall.startswith("Below its own past.")
    assert probed(fleet, fleet.join(model="Model B"), slow).shortfall == ""


@pytest.mark.parametrize(
    ("busy", "threads"), [(1, 1), (1.0, 1), (1.1, 1), (1.4, 2), (7.6, 8), (None, 8), ("x", 8)]
)
def test_the_cores_kept_busy_choose_the_roof(busy, threads):
    placer = Placer(Study())
    placer.roofs = [Roof(count, {"float32": 100.0 * count}, {"dram": 10.0}, {}) for count in (1, 8)]
    assert placer.roof_of(Trial(figures={"threads": busy})).threads == threads


def test_the_winner_is_placed_under_the_roof_of_its_threads(fleet, owner):
    probed(
        fleet,
        fleet.join(lambda each: 2 * bowl(each)),
        ROOFS,
        replace(ROOFS, threads=8, compute_gflops={"float32": 800.0}),
    )
    position = serializers.study_document(tuned(fleet, owner))["best"]["roofline"]
    assert (position["gflops"], position["share"], position["limit"]) == (pytest.approx(50), 0.5, "compute")
    assert "Bytes are assumed" in position["note"]


@pytest.mark.parametrize(("slowdown", "stops"), [(1.1, True), (0.01, False)])
def test_a_study_stops_near_the_roof_but_not_above_it(fleet, owner, slowdown, stops):
    probed(fleet, fleet.join(lambda each: slowdown * bowl(each)), ROOFS)
    text = TEXT.replace("[1, 2, 3, 4, 5, 6]", str(list(range(1, 60))))
    study = tuned(fleet, owner, text, budget=200, stop_at_roof=0.9)
    assert (study.trial_count < 200) == stops
    assert ("91% of the roof" in study.stop_reason) == stops


def test_a_program_is_ranked_by_the_time_it_could_save(fleet, owner, client_of):
    host = fleet.join(lambda each: 2 * bowl(each))
    probed(fleet, host, ROOFS)
    study = tuned(fleet, owner)
    table = SimpleUploadedFile("ops.csv", b"name,flops,bytes,time_ms\ncopy,0,1e7,6\nnear,1e9,1e6,10.5\n")
    form = {"roof": f"device {host.device.id}", "studies": [study.id], "operators": table}
    ranked = client_of("viewer").post("/programs/", form).context["ranked"]
    savings = [(each.operator.name, round(each.saving_seconds * 1000, 3)) for each in ranked]
    assert savings == [("copy", 5), (str(study), 1), ("near", 0.5)]


def test_roofs_are_compared_only_at_equal_thread_counts(fleet, client_of):
    quiet, busy = fleet.join(name="quiet"), fleet.join(name="busy")
    two = replace(ROOFS, threads=2, compute_gflops={"float32": 200.0})
    probed(fleet, quiet, ROOFS, two)
    probed(fleet, busy, ROOFS, replace(two, disturbances=["a busy neighbour"]))
    groups = client_of("viewer").get("/fleet/roofs/").context["groups"]
    assert [(each["threads"], [row[2] for row in each["rows"]]) for each in groups] == [
        (2, [200]),
        (1, [100, 100]),
    ]


def test_the_history_marks_the_roof_in_use_and_opens_an_older_probe(fleet, client_of):
    host, client = fleet.join(), client_of("viewer")
    first = probed(fleet, host, ROOFS)
    slow = replace(ROOFS, compute_gflops={"float32": 60.0})
    for cores in 1.1, 1.2:
        probed(fleet, host, slow, replace(ROOFS, threads=2, disturbances=[f"others used {cores} cores"]))
    page = client.get(f"/fleet/devices/{host.device.id}/", {"probe": first.id})
    rows = [(each["record"]["threads"], each["in_use"]) for each in page.context["history"]]
    assert rows == [(1, True), (2, False), (1, False), (2, False), (1, False)]
    assert page.text.count("others used") == 1
    assert page.context["compared"][0]["rows"][0] == ("float32", "FLOP/s", 100, 60, 100 / 60)


def test_a_device_marked_low_in_a_partly_disturbed_probe_needs_attention(fleet, client_of):
    host = fleet.join()
    probed(fleet, host, ROOFS)
    slow = replace(ROOFS, compute_gflops={"float32": 60.0})
    probed(fleet, host, slow, replace(ROOFS, threads=2, disturbances=["a busy neighbour"]))
    assert [each.word for each in client_of("viewer").get("/").context["concerns"]] == ["low"]


def test_a_study_has_one_share_of_the_roof_on_its_page_and_in_a_program(fleet, owner, client_of):
    host, client = fleet.join(bowl), client_of("owner")
    one = replace(ROOFS, bandwidth_gbs={"l1": 90.0, "dram": 10.0}, capacity_bytes={"l1": 2**15})
    probed(fleet, host, one, replace(one, threads=2, compute_gflops={"float32": 200.0}))
    study = tuned(fleet, owner, budget=4)
    [ranked] = client.post("/programs/", {"roof": f"device {host.device.id}", "studies": study.id}).context[
        "ranked"
    ]
    on_page = client.get(study.get_absolute_url()).context["position"]
    assert (ranked.position.share, ranked.position.level) == (on_page.share, "l1")


@pytest.mark.parametrize(
    ("instructions", "used", "share"),
    [
        (None, "float16", 4),
        ("tensor_float16", "tensor_float16", 0.5),
        ("tensor_float8", "tensor_float8", 0.25),
    ],
)
def test_the_binarys_instructions_choose_the_peak(instructions, used, share):
    placer = Placer(Study(workload={"precision": "float16", "working_set_bytes": 1e6}))
    placer.roofs = [Roof(0, {"float16": 100e3, "tensor_float16": 800e3}, {"dram": 3000.0})]
    figures = {"tensor_precision": instructions} if instructions else {}
    position = placer.place(Trial(figures=figures, flops=400e9, bytes=1e6), 1.0)
    assert (position.precision, position.share) == (used, pytest.approx(share))
    assert ("2 times the tensor_float16" in position.note) == (used == "tensor_float8")
