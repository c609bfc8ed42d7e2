import pytest

from agents.protocol.jobs import Compare, Measure
from agents.protocol.results import Fault
from dashboard.comparisons import serializers
from dashboard.comparisons.engine.submission import Source
from dashboard.comparisons.kind import COMPARISONS
from dashboard.comparisons.models import Comparison
from dashboard.fleet.models import Job
from dashboard.studies import lookup
from dashboard.studies.models import Study
from tuner.errors import InputError

from ..studies.problems import TEXT, tuned
from .versions import compared, join, source, submit, version


@pytest.fixture
def host(fleet):
    return join(fleet, noise=0.003)


def timed(host):
    return [job for job in host.jobs if isinstance(job, Compare)]


@pytest.mark.parametrize(
    ("behaviour", "threshold", "verdict", "passed"),
    [
        ({"ms": 10}, None, "slower", True),
        ({"ms": 10}, 0.05, "slower", False),
        ({"ms": 1.04}, 0.05, "slower", True),
        ({"ms": 1.01}, 0.05, "tie", True),
        ({"ms": 0.5}, 0.05, "faster", True),
        ({"ms": 0.5, "fails": "wrong_result"}, None, "wrong", False),
        ({"fails": "build_failed"}, None, "wrong", False),
    ],
)
def test_the_verdict_and_whether_it_passes(fleet, owner, host, behaviour, threshold, verdict, passed):
    found = compared(fleet, owner, version("old"), version("new", **behaviour), threshold=threshold)
    assert (found["status"], found["verdict"], found["passed"]) == ("finished", verdict, passed)
    assert "+// " in found["versions"][0]["diff"]
    assert found["versions"][0]["provenance"]["compiler"] == "cc 1"
    if verdict == "wrong":
        assert (found["speedup"], found["versions"][0]["outcome"]) == (None, behaviour["fails"])
    else:
        assert found["interval"][0] < 1 / behaviour["ms"] < found["interval"][1]


def test_a_gain_at_one_size_hides_no_loss_at_another_and_the_worst_version_decides(fleet, owner, host):
    mixed, wrong = version("mixed", at={"1": 0.1, "2": 1.5}), version("wrong", fails="crashed")
    found = compared(fleet, owner, version("old"), mixed, version("fast", ms=0.5), sizes=[{"n": 1}, {"n": 2}])
    assert (found["version"], found["verdict"], round(found["speedup"], 2)) == ("mixed", "slower", 0.67)
    assert [case["verdict"] for case in found["versions"][0]["cases"]] == ["faster", "slower"]
    assert [len(job.candidates) for job in timed(host)] == [3, 3]
    found = compared(fleet, owner, version("old"), mixed, wrong, version("fast", ms=0.5))
    assert [found["verdict"], *(each["verdict"] for each in found["versions"])] == [
        "wrong",
        "tie",
        "wrong",
        "faster",
    ]


def test_noise_gives_longer_looks_and_then_an_honest_tie(fleet, owner):
    host = join(fleet, noise=0.3)
    host.disturbances = ["others competed"]
    found = compared(fleet, owner, version("old"), version("new", note=1), threshold=0.05)
    assert (found["verdict"], found["passed"]) == ("tie", True)
    assert [job.min_rounds for job in timed(host)] == [10, 20, 40]
    assert "disturbed" in found["warnings"][0] and "vary too much to tell" in found["warnings"][1]


def test_a_version_is_checked_by_the_bases_rules_on_the_bases_arrays(fleet, owner, host):
    loose = TEXT.replace('name = "out"', 'name = "y"').replace("n = 100", "n = 200") + "[verify]\nrtol = 1.0"
    found = compared(fleet, owner, version("old"), version("new", loose))
    (job,) = timed(host)
    assert job.verify.rtol < 0.01 and job.verify.baseline == job.candidates[0]
    assert job.candidates[1].kernel.arguments == job.kernel.arguments
    assert found["warnings"] == ["new sets n=200, but ran at the base's 100."]


@pytest.mark.parametrize(
    ("others", "choices", "message"),
    [
        ([], {}, "at least one other version"),
        (
            [version("new", TEXT.replace("float32", "float64"))],
            {},
            r"new: its array out is out float64\[100\]",
        ),
        ([version("new", TEXT.replace('"c"', '"python"'))], {}, "new: its `backend` differs"),
        ([version("new")], {"sizes": [{"m": 1}]}, "old: .*no size"),
        ([version("new")], {"threshold": float("nan")}, "threshold"),
        ([version("new")], {"config": "fast"}, "config must be"),
        ([version("new")] * 3, {"sizes": [{"n": n + 1} for n in range(2_001)]}, "the limit is"),
    ],
)
def test_bad_input_is_refused_by_name(owner, others, choices, message):
    with pytest.raises(InputError, match=message):
        submit(owner, version("old"), *others, **choices)
    assert not Comparison.objects.exists()


def test_there_is_no_verdict_if_the_base_or_the_fleet_fails(fleet, owner, host):
    found = compared(fleet, owner, version("old", fails="crashed"), version("new"))
    assert (found["status"], found["verdict"], found["passed"]) == ("failed", None, False)
    assert found["message"].startswith("The base, old, failed (crashed)")
    host.answer = lambda job: Fault("no disk")
    found = compared(fleet, owner, version("old"), version("new"))
    assert found["verdict"] is None and "no disk" in found["message"]


def test_it_says_what_it_waits_for_and_an_old_agent_gets_none_of_it(fleet, owner):
    old = join(fleet, features=())
    comparison = submit(owner, version("old"), version("new"))
    fleet.run()
    comparison.refresh_from_db()
    assert "versions of a kernel" in comparison.message and not old.jobs
    assert COMPARISONS.status(comparison) == "waiting"
    join(fleet, name="newer")
    fleet.run()
    comparison.refresh_from_db()
    assert (comparison.verdict, comparison.message, timed(old)) == ("tie", "", [])


def test_each_version_runs_the_best_known_configuration_where_that_is_fair(fleet, owner, host):
    def configs(new_text=TEXT, **choices):
        found = compared(
            fleet, owner, version("old", best=4), version("new", new_text, best=4, v=2), **choices
        )
        (case,) = found["versions"][0]["cases"]
        return case["base"]["config"]["X"], case["config"]["X"], case["config_origin"]

    assert configs() == (1, 1, "shipped")
    tuned(fleet, owner, TEXT, source(best=4))
    assert configs() == (4, 4, "best known")
    assert configs(config="shipped") == configs(sizes=[{"n": 7}]) == (1, 1, "shipped")
    assert configs(TEXT + "[baseline]\nX = 2") == (1, 2, "shipped")
    without = TEXT.replace("3, 4, 5", "3, 5")
    assert (configs(without), configs(without, config="best")) == ((1, 1, "shipped"), (4, 1, "shipped"))
    # A short study of the new sources ends behind the base's winner, which it never tried.
    tuned(fleet, owner, TEXT, source(best=4, v=2), budget=5)
    assert (configs(), configs(config="best")) == ((4, 4, "best known"), (4, 2, "best known"))


@pytest.mark.parametrize(("behaviour", "budget"), [({"ms": 1}, 2), ({"ms": 2}, 20)])
def test_a_version_keeps_its_own_winner_if_that_is_as_fast_or_beat_the_bases(
    fleet, owner, host, behaviour, budget
):
    tuned(fleet, owner, TEXT, source(best=4))
    tuned(fleet, owner, TEXT, source(best=1, **behaviour), budget=budget)
    found = compared(fleet, owner, version("old", best=4), version("new", best=1, **behaviour))
    (case,) = found["versions"][0]["cases"]
    assert (case["base"]["config"]["X"], case["config"]["X"]) == (4, 1)


@pytest.mark.parametrize(("ms", "verdict", "cause"), [(1, "tie", "configuration"), (2, "slower", "code")])
def test_retuning_tells_slower_code_from_a_configuration_that_moved(fleet, owner, host, ms, verdict, cause):
    text = TEXT.replace("Y = [1, 2, 3, 4]", "")
    versions = (
        version("old", text, best=1),
        version("new", text, best=5, ms=ms),
        version("bad", text, fails="crashed"),
    )
    new = compared(fleet, owner, *versions, retune=6, threshold=0.05)["versions"][0]
    assert (new["before_retuning"]["verdict"], new["verdict"], new["cause"]) == ("slower", verdict, cause)
    assert (new["cases"][0]["config"], new["passed"]) == ({"X": 5}, verdict == "tie")
    assert Study.objects.count() == 2 and lookup.answer(owner, "toy", "", {}) is None


@pytest.mark.parametrize("lucky", [0, 1])
def test_a_luckier_search_does_not_pass_for_faster_code(fleet, owner, host, lucky):
    texts = [TEXT + f"[baseline]\nX = {5 if side == lucky else 1}" for side in (0, 1)]
    versions = version("old", texts[0], best=5), version("new", texts[1], best=5, v=2)
    (new,) = compared(fleet, owner, *versions, retune=1)["versions"]
    assert (new["before_retuning"]["verdict"], new["verdict"]) == (["slower", "faster"][lucky], "tie")


def test_retuning_says_when_a_version_no_longer_allows_the_bases_winner(fleet, owner, host):
    text = TEXT.replace("Y = [1, 2, 3, 4]", "")
    fewer = version("new", text.replace("3, 4, 5", "3, 5"), best=4)
    found = compared(fleet, owner, version("old", text, best=4), fewer, retune=6)
    assert (found["verdict"], found["warnings"]) == ("slower", ["new does not allow the base's winner, X=4."])


def test_the_two_times_agree_with_the_speedup_however_they_scatter(fleet, owner):
    join(fleet, noise=0.3)
    (case,) = compared(fleet, owner, version("old"), version("new", ms=2))["versions"][0]["cases"]
    assert case["base"]["value"] / case["value"] == pytest.approx(case["speedup"])


def test_cancelling_stops_its_jobs_and_its_studies(fleet, owner, host):
    comparison = submit(owner, version("old"), version("new", ms=2), retune=20)
    fleet.run(until=Study.objects.filter(trials__isnull=False).exists)
    COMPARISONS.cancel_as(owner, comparison.id)
    assert not Study.objects.active().exists() and not Job.objects.filter(state__in=Job.OPEN).exists()
    fleet.run()
    comparison.refresh_from_db()
    found = serializers.document(comparison)
    assert (found["status"], found["passed"], found["versions"][0]["verdict"]) == (
        "cancelled",
        False,
        "slower",
    )


def test_a_ranking_spends_little_on_the_wrong_and_the_far_behind(fleet, owner, host):
    rewrites = [version(f"near {i}", ms=0.5 + i / 20) for i in range(18)] + [version("twin", ms=0.5, v=2)]
    rewrites += [version(f"far {i}", ms=5 + i) for i in range(5)]
    rewrites += [version(name, ms=0.1, fails=name) for name in ("wrong_result", "build_failed")]
    rewrites.append(Source("unreadable", InputError("it is empty")))
    found = compared(fleet, owner, version("old"), *reversed(rewrites), ranking=True)
    labels = [each["label"] for each in found["versions"]]
    assert {*labels[:2]} == {"twin", "near 0"} and labels[2:24] == [
        each.label for each in rewrites[1:18] + rewrites[19:24]
    ]
    assert [each["verdict"] for each in found["versions"][19:]] == ["slower"] * 5 + ["wrong"] * 3
    assert (found["verdict"], found["passed"]) == ("faster", True)
    assert found["summary"].endswith(
        f"{labels[1]} may be as fast. In all: 11 faster, 1 tie, 12 slower, 3 wrong."
    )
    assert [job.run_seconds for job in host.jobs if isinstance(job, Measure)] == [30] + [2] * 25
    assert [len(job.candidates) - 1 for job in timed(host)] == [15, 4, 2, 2]


def test_a_busy_moment_does_not_rule_a_brief_kernel_out_of_a_ranking(fleet, owner, host):
    answer, screened = host.answer, []

    def busy_after_the_base(job):
        host.slowness = 8 if isinstance(job, Measure) and screened else 1
        screened.extend([job] * isinstance(job, Measure))
        return answer(job)

    host.answer = busy_after_the_base
    rewrites = [version(str(ms), ms=ms) for ms in (0.05, 0.1, 0.2)]
    found = compared(fleet, owner, version("old", ms=0.1, v=0), *rewrites, ranking=True)
    assert [(each["verdict"], bool(each["interval"])) for each in found["versions"]] == [
        *(("faster", True), ("tie", True), ("slower", False))
    ]


def test_the_best_of_a_ranking_has_an_interval_even_if_all_are_far_behind(fleet, owner, host):
    found = compared(
        fleet, owner, version("old"), version("a", ms=9), version("b", ms=5), ranking=True, retune=1
    )
    assert (found["version"], found["verdict"], round(found["interval"][1], 1)) == ("b", "slower", 0.2)
    found = compared(fleet, owner, version("old"), version("a", fails="crashed"), ranking=True, retune=1)
    assert (found["verdict"], found["passed"]) == ("wrong", False)
