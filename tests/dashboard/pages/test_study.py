"""What the study page shows, held against the trials themselves."""

import re
from itertools import product

import pytest
from django.http import QueryDict

from dashboard.rooflines import calibrations
from dashboard.studies.analysis import charts
from dashboard.studies.analysis.columns import TrialColumns, columns_of
from dashboard.studies.analysis.landscape import MOST_LINES, Landscape
from dashboard.studies.analysis.selection import Selection
from dashboard.studies.kind import STUDIES
from dashboard.studies.models import Study
from dashboard.studies.web.study_page import StudyPage

from .showcase import large_study, text


def page_of(study, query=""):
    return StudyPage(study.owner, QueryDict(query), study_id=study.id)


def listed(study, query):
    """The numbers on every page."""
    pages = page_of(study, query).context()["page"].paginator.page_range
    return [
        trial.number for page in pages for trial in page_of(study, f"{query}&page={page}").context()["page"]
    ]


def test_the_table_filters_sorts_and_pages(tune):
    study = tune()
    trials = list(study.trials.order_by("number"))
    filters = {
        "": lambda trial: True,
        "outcome=crashed": lambda trial: trial.outcome == "crashed",
        "min.TILE=16&max.TILE=64": lambda trial: 16 <= trial.config["TILE"] <= 64,
        "min.TILE=20.5": lambda trial: trial.config["TILE"] > 20,
        "min.ORDER=rows&max.ORDER=rows&max=2": lambda trial: (
            trial.config["ORDER"] == "rows" and (trial.value or 9) <= 2
        ),
    }
    orders = {
        "": lambda trial: trial.value or 99,
        "-value": lambda trial: -(trial.value or -99),
        "-number": lambda trial: -trial.number,
        "p.ORDER": lambda trial: trial.config["ORDER"],
        "-p.TILE": lambda trial: -trial.config["TILE"],
    }
    for (query, keeps), (sort, key) in product(filters.items(), orders.items()):
        expected = [trial.number for trial in sorted(filter(keeps, trials), key=key)]
        assert expected and listed(study, f"{query}&sort={sort}") == expected, (query, sort)


def test_a_query_that_makes_no_sense_still_gives_a_page(tune, client_of):
    study, client = tune(budget=8), client_of("viewer")
    keys = [
        "page",
        "sort",
        "outcome",
        "cause",
        "min",
        "max",
        "min.TILE",
        "max.ORDER",
        "x",
        "y",
        "q",
        "tag",
        "show",
    ]
    for value in "nan", "-1", "1e999", "9" * 5_000, "%00", "p.", "²", "TILE", "1":
        for query in *(f"{key}={value}" for key in keys[:8]), "&".join(f"{key}={value}" for key in keys):
            assert page_of(study, query).context()["page"].number == 1
            assert page_of(study, query).analyses()
        for path in study.get_absolute_url(), "/studies/", "/fleet/":
            assert client.get(f"{path}?{query}").status_code == 200


def test_a_page_follows_its_study_and_reads_only_what_changed(begin, fleet, django_assert_num_queries):
    study, seen = begin(), set()
    while study.active:
        fleet.step()
        study.refresh_from_db()
        context = page_of(study).context()
        assert context["done"] == study.trials.done().count()
        assert listed(study, "") == [
            each.number
            for each in sorted(study.trials.order_by("number"), key=lambda trial: trial.value or 99)
        ]
        seen.add(context["done"])
        assert context["seconds_left"] is None or (study.active and context["seconds_left"] >= 0)
    assert len(seen) > 2
    with django_assert_num_queries(0):
        columns_of(study)


def test_the_time_left_follows_the_pace_and_ignores_a_pause(owner, pool):
    study = large_study(owner, pool, 30)  # One a second.
    first = study.trials.get(number=1)
    study.trials.filter(number=1).update(finished_at=first.finished_at.replace(year=2020))
    Study.objects.update(state="running", budget=150)
    assert page_of(study).context()["seconds_left"] == pytest.approx(120)
    Study.objects.update(time_limit=90, worked_seconds=30, working_since=None)
    assert page_of(study).context()["seconds_left"] == 60


def test_only_a_time_is_called_faster(tune, client_of):
    study = tune(budget=8)
    Study.objects.update(metric="energy", unit="J")
    for path in "/", "/work/", "/studies/", f"/studies/{study.id}/", f"/studies/{study.id}/export/html/":
        page = client_of("owner").get(path).text
        assert f"{study.speedup:.2f}× better" in page and "× faster" not in page, path


def test_a_kernel_without_flops_is_shown_against_the_bandwidth(tune, fleet, client_of):
    calibrations.request(fleet.agents[0].device)
    study = tune(text=text().replace('"100000 * n"', '"0"'))
    roofs, kernel = page_of(study).figures()["roofline"]["data"]
    assert (roofs["x"], kernel["x"]) == ([10], pytest.approx([4.096 / 0.78, 4.096 / 5.78]))
    assert "FLOP" not in client_of("owner").get(study.get_absolute_url()).text


def test_failures_are_grouped_whatever_their_figures(tune):
    study = tune()
    groups = page_of(study).context()["failures"]
    assert [(group["outcome"], group["count"]) for group in groups] == [("crashed", 6), ("wrong_result", 3)]
    assert study.trials.filter(outcome="crashed").values("reason").distinct().count() == 2
    alike = listed(study, f"cause={groups[0]['examples'][0].number}")
    assert alike == sorted(study.trials.filter(outcome="crashed").values_list("number", flat=True))


@pytest.mark.parametrize(("maximise", "best_of"), [(False, min), (True, max)])
def test_slices_and_the_heat_map_show_the_best_of_each_value(tune, maximise, best_of):
    study = tune()
    study.maximise = maximise
    trials = list(study.trials.exclude(value=None))

    def best(**labels):
        alike = (
            each.value
            for each in trials
            if all(str(each.config[name]) == label for name, label in labels.items())
        )
        return best_of(alike, default=None)

    landscape = Landscape(study, columns_of(study), QueryDict("x=ORDER&y=TILE"))
    assert [each["name"] for each in landscape.slices()] == ["TILE", "UNROLL", "ORDER"]
    for each in landscape.slices():
        assert [row["best"] for row in each["rows"]] == [
            best(**{each["name"]: row["label"]}) for row in each["rows"]
        ]
    heat = landscape.heat_map()
    assert heat["columns"] == ["columns", "diagonal", "rows"]
    for tile, cells in heat["rows"]:
        assert [cell["value"] for cell in cells] == pytest.approx(
            [best(TILE=tile, ORDER=order) for order in heat["columns"]]
        )
        assert all(cell["shade"] == 5 for cell in cells if cell["value"] == best())
    assert charts.convergence(study, columns_of(study))["data"][1]["y"][-1] in (best(), best() * 1000)


def test_parameters_may_be_missing_continuous_or_of_mixed_types(tune):
    study = tune(budget=2)
    configs = [
        f'{{"rate": {n / 7}, "mode": {["true", "2", chr(34) + "x" + chr(34)][n % 3]}}}' for n in range(300)
    ]
    rows = [(n, "done", "ok", float(n), "", config) for n, config in enumerate([*configs, '{"late": 1}'], 1)]
    columns = TrialColumns().updated(1, rows[:100]).updated(2, rows[100:])
    assert columns.axis("mode").values == [True, 2, "x"]
    assert Selection(study, columns, QueryDict("min.mode=True&max.mode=True")).keeps.sum() == 100
    landscape = Landscape(study, columns, QueryDict())
    assert [[row["count"] for row in each["rows"]] for each in landscape.slices()] == [[30] * 10, [100] * 3]
    assert landscape.parallel()["lines"][0][:2] == [-1, -1]
    assert len(landscape.heat_map()["rows"]) == 3


def test_a_large_study_sends_a_sample_with_its_best_and_with_what_is_selected(owner, pool):
    study = large_study(owner, pool, 6_000)
    points = page_of(study).figures()["convergence"]["data"][0]["x"]
    assert len(points) <= charts.MOST_POINTS and study.leader.number in points
    query = QueryDict("min.WARPS=16&min.STAGES=16&min.SPLIT=16")
    drawn = Landscape(study, columns_of(study), query).parallel()
    selected = [
        each
        for each in study.trials.exclude(value=None)
        if each.config["WARPS"] == each.config["STAGES"] == each.config["SPLIT"] == 16
    ]
    assert sum(drawn["kept"]) == len(selected) > 0 and len(drawn["lines"]) <= 2 * MOST_LINES
    assert float(drawn["axes"][-1]["stops"][drawn["lines"][-1][-1]][2]) == study.leader_value


def test_trials_cut_off_by_a_cancel_are_not_failures(begin, fleet):
    study = begin()
    fleet.run(until=lambda: study.trials.done().count() > 1 and study.trials.filter(outcome="").exists())
    STUDIES.cancel(study.id)
    fleet.run()
    context = page_of(study).context()
    assert study.trials.count() > context["done"] > 1 and (context["failed"], context["failures"]) == (0, [])


def test_the_advice_for_a_missing_roofline_is_for_a_page(tune, client_of):
    study = tune(text=text().replace('flops = "100000 * n"', ""), budget=2)
    advice = client_of("owner").get(study.get_absolute_url()).text.split("There is no roofline.")[1]
    assert not re.search("`|--", advice.partition("</p>")[0])
