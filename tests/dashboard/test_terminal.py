from types import SimpleNamespace

from dashboard.console import summaries, terminal


def test_a_reason_to_wait_is_said_only_if_it_lasts(monkeypatch, capsys):
    reporter = terminal.Reporter()
    for now, reason in (0, "No agent"), (1, "No agent"), (1.4, "Busy"), (2, "Busy"), (3, "Busy"), (4, "Busy"):
        monkeypatch.setattr(terminal, "time", SimpleNamespace(monotonic=lambda now=now: now))
        reporter.say_if_lasting(reason)
    assert capsys.readouterr().err == "Busy\n"


def test_a_summary_gives_the_reason_for_the_first_failure_of_each_kind():
    outcomes = "ok", "wrong_result", "crashed", "wrong_result"
    trials = [
        {"number": number, "outcome": outcome, "config": {"V": number}, "reason": f"cause\n{number}"}
        for number, outcome in enumerate(outcomes, 1)
    ]
    best = {"value": 1.0, "config": {"V": 1}, "roofline": None}
    study = dict.fromkeys(("name", "device", "origin", "stop_reason", "verdict_note", "speedup"), "")
    study |= {"study": 1, "outcomes": {}, "unit": "ms", "verdict": "tie", "baseline": best, "best": best}
    assert [line.strip() for line in summaries.study_text(study | {"trials": trials}).splitlines()[2:4]] == [
        "crashed, such as trial 3 (V=3): cause 3",
        "wrong_result, such as trial 2 (V=2): cause 2",
    ]
