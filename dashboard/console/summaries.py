"""The results of studies and suite runs, in words."""

import textwrap
from collections.abc import Iterator, Sequence

from dashboard.common import units
from ridgetune.client import Document

from .terminal import plain

_SHOWN = 20
_DETAILS_SHOWN = 5
_DETAIL_LINES = 30


def progress_text(progress: Document) -> str:
    best = progress["best_so_far"]
    text = "comparing the finalists" if progress["status"] == "judging" else progress["status"]
    if (left := progress.get("seconds_left")) is not None:
        text += f", {left:,.0f} s left" if left else ", finishing the trials under way"
    return f"{text}, best {units.measurement(best, progress['unit'])}" if best else text


def study_text(study: Document) -> str:
    counts = ", ".join(f"{count} {outcome}" for outcome, count in study["outcomes"].items())
    lines = [
        ("Study", f"{study['study']}, {study['name']} on {study['device']} ({study['origin']})"),
        ("Trials", f"{counts}. {study['stop_reason']}"),
    ]
    lines += [("", text) for text in _failures(study.get("trials", ()))]
    for title, result in ("Baseline", study["baseline"]), ("Best", study["best"]):
        value = _metrics_text(result.get("metrics")) or units.measurement(result["value"], study["unit"])
        lines.append((title, f"{value}  {units.settings_text(result['config'])}"))
    if bounds := study.get("bounds"):
        lines.append(("Bounds", ", ".join(bounds)))
    for place, each in enumerate(front := study.get("front", [])[:_SHOWN]):
        metrics, config = _metrics_text(each["metrics"]), units.settings_text(each["config"])
        lines.append(("" if place else "Front", f"trial {each['number']}: {metrics}  {config}"))
    if more := len(study.get("front", [])) - len(front):
        lines.append(("", f"and {more} more"))
    verdict = study["verdict"]
    if speedup := study["speedup"]:
        verdict += ", {estimate:.3f}x (95% interval {low:.3f} to {high:.3f})".format(**speedup)
    lines.append(("Verdict", f"{verdict}. {study['verdict_note']}"))
    if position := study["best"]["roofline"]:
        speeds = (position["gflops"], "FLOP/s"), (position["gbs"], "B/s")
        rates = ", ".join(units.metric(giga * 1e9, unit) for giga, unit in speeds)
        lines.append(("Roofline", f"{rates}. {position['advice']} {position['note']}"))
    lines += [("Warning", text) for text in study.get("warnings", ())]
    return plain("\n".join(f"{title:<9} {text}".rstrip() for title, text in lines))


def _failures(trials: Sequence[Document]) -> Iterator[str]:
    """The first of each kind."""
    first = {each["outcome"]: each for each in reversed(trials) if each["outcome"] != "ok"}
    for outcome, trial in sorted(first.items()):
        config, reason = units.settings_text(trial["config"]), textwrap.shorten(trial["reason"], 300)
        yield f"{outcome}, such as trial {trial['number']} ({config}): {reason}"


def _metrics_text(metrics: dict[str, float] | None) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in (metrics or {}).items())


def counts_text(run: Document) -> str:
    flaky = f" ({run['flaky']} flaky)" if run["flaky"] else ""
    expected = f" ({run['expected_failures']} expected to fail)" if run["expected_failures"] else ""
    return f"{run['passed']} passed{flaky}, {run['failed']} failed, {run['skipped']} skipped{expected}"


def suite_text(run: Document) -> str:
    failed = [test for test in run["tests"] if test["outcome"] == "failed"]
    lines = []
    for test in failed[:_DETAILS_SHOWN]:
        if details := "\n".join(test["details"].strip().split("\n")[-_DETAIL_LINES:]):
            lines += [f"{test['file']}::{test['name']}", textwrap.indent(details, "    "), ""]
    for outcome in "failed", "flaky":
        tests = (test for test in run["tests"] if test["outcome"] == outcome)
        lines += _section(outcome, [f"{each['file']}::{each['name']}: {each['message']}" for each in tests])
    for kind, changes in run["changes"].items():
        title = f"{kind.replace('_', ' ')} since run {run['previous']}"
        lines += _section(title, [f"{each['part']}::{each['name']}" for each in changes])
    stale = [f"{rule['place']}: {rule['match'] or 'the whole file'}" for rule in run["stale_rules"]]
    lines += _section("skips and expected failures that match nothing", stale)
    return plain("\n".join([*lines, f"{run['name']}: {counts_text(run)}"]))


def _section(title: str, entries: list[str]) -> list[str]:
    more = [f"  and {len(entries) - _SHOWN} more"] if len(entries) > _SHOWN else []
    return [f"{title.capitalize()}:", *(f"  {each}" for each in entries[:_SHOWN]), *more] if entries else []
