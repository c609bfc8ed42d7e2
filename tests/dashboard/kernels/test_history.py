from django.http import QueryDict

from dashboard.kernels import history
from dashboard.kernels.models import page_of
from dashboard.studies.core.provenance import Revision
from dashboard.studies.web.study_page import StudyPage

from ..comparisons.versions import compared, join, source, version
from ..studies.problems import TEXT, tuned


def at(depth, **more):
    return {
        "commit": f"{depth:x}" * 40,
        "subject": f"Change {depth}",
        "committed_at": 9,
        "depth": depth,
        **more,
    }


def steps(owner):
    (series,) = history.series_of(owner, "toy")
    return [(step.word, round(step.factor, 2), step.cause) for step in series.steps]


def test_studies_stand_in_the_order_of_commits_and_each_step_names_its_cause(fleet, owner, client_of):
    host = join(fleet)

    def tune(ms, **revision):
        return tuned(fleet, owner, TEXT, source(ms=ms), budget=1, revision=Revision(**revision))

    for depth, ms in (6, 2.0), (1, 1.0), (2, 1.02), (5, 2.02):
        tune(ms, **at(depth))
    tune(9, **at(7, main_line=False))
    host.row.devices.update(properties={"nvidia_driver": "1"})
    tune(2.0, **at(8))
    host.row.devices.update(properties={"nvidia_driver": "<2>"})
    host.slowness = 0.25
    latest = tune(2.0, **at(8))
    assert steps(owner) == [
        ("slower", 2.0, "commit 5555555555 Change 5, or one of the 2 before it"),
        ("faster", 4.0, "driver 1 → <2>"),
    ]
    viewer = client_of("viewer")
    for order in "", "&by=date":
        page = viewer.get(page_of("toy") + order).text
        assert "2.00× slower" in page and "<del>-// " in page and "<2>" not in page
    (series,) = viewer.get("/api/kernels/history", {"name": "toy"}).json()
    assert [each["provenance"]["depth"] for each in series["points"]] == [1, 2, 5, 6, 8, 8]
    assert page_of("toy") in viewer.get("/kernels/").text
    outsider = client_of("outsider")
    assert {outsider.get(each).status_code for each in (page_of("toy"), "/api/kernels/history?name=toy")} == {
        404
    }
    assert outsider.get("/api/kernels").json() == []

    panel = StudyPage(owner, QueryDict(), tune(3.0).id).analyses()["provenance"]
    assert f"base_study={latest.id}" in panel and "8888888888 Change 8" in panel and "<ins>+// " in panel


def test_neither_an_untuned_comparison_nor_an_experiment_is_a_step(fleet, owner):
    join(fleet, noise=0.002)
    base = version("good", revision=at(1), best=4)
    for depth, ms in (2, 1), (3, 2):
        compared(fleet, owner, base, version("new", revision=at(depth), best=4, ms=ms))
    tuned(fleet, owner, TEXT, source(best=4), revision=Revision(**at(1)))
    tuned(fleet, owner, TEXT, source(ms=9), budget=1, revision=Revision(**at(1, dirty=True)))
    assert steps(owner) == [("slower", 2.0, "commit 3333333333 Change 3")]


def test_comparisons_of_commits_count_by_their_ratio_whatever_the_load(fleet, owner):
    host = join(fleet, noise=0.002)
    base = version("good", revision=at(1))
    for depth, ms, host.slowness in (5, 1.06, 1), (3, 1.0, 3), (4, 1.06, 0.5), (2, 1.0, 2):
        compared(fleet, owner, base, version("new", revision=at(depth), ms=ms))
    for other in at(6, dirty=True), at(7, main_line=False), at(1):
        compared(fleet, owner, base, version("new", revision=other, ms=5))
    assert steps(owner) == [("slower", 1.06, "commit 4444444444 Change 4")]
