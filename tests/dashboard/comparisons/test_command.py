import pytest
from django.core.management import CommandError, call_command

from dashboard.console.regressions.management.commands import compare
from tuner.suites.junit import read_junit


@pytest.mark.parametrize(
    ("passed", "outcome", "speedup", "threshold", "skipped"),
    [
        (False, "build_failed", None, 0.1, True),
        (False, "wrong_result", None, 0.1, False),
        (False, None, 0.5, 0.1, False),
        (True, None, 0.8, 0.1, True),
        (True, None, 0.95, 0.1, False),
        (True, None, 0.5, None, False),
    ],
)
def test_which_commits_a_bisection_skips(passed, outcome, speedup, threshold, skipped):
    result = {
        "passed": passed,
        "speedup": speedup,
        "threshold": threshold,
        "versions": [{"outcome": outcome}],
    }
    assert compare.neither_good_nor_bad(result) == skipped


def test_bad_input_replaces_earlier_reports_with_its_reason(db, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.md").write_text("### faster")
    with pytest.raises(CommandError, match="No such file") as caught:
        call_command("compare", "p.toml", "gone.c", "--markdown", "old.md", "--junit", "out/new.xml")
    assert caught.value.returncode == 2
    assert (tmp_path / "old.md").read_text() == "### No verdict\n\ngone.c: No such file or directory\n"
    (case,) = read_junit((tmp_path / "out/new.xml").read_bytes(), "")
    assert case.outcome.value == "failed" and "gone.c" in case.message
