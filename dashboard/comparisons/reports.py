"""A comparison's document in words: for the terminal, a pull request, and a CI system's list of tests."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from dashboard.common import units
from tuner.suites.junit import write_junit
from tuner.suites.model import Case, Outcome

Document = dict[str, Any]

VERDICTS = ("faster", "tie", "slower", "wrong")
HEADER = ("Version", "Sizes", "Base", "New", "Speed-up", "Interval", "Verdict", "Configuration")
# GitHub refuses a comment of more than 65,536 characters.
_MOST_ROWS, _MOST_DIFFS, _MOST_DIFF_CHARACTERS, _MOST_NOTES = 60, 3, 6_000, 20


def headline(document: Document) -> str:
    if not document["verdict"]:
        return f"No verdict: it is {document['status']}. {document['message']}".strip()
    name, base, verdict = document["version"], document["base"]["label"], document["verdict"]
    if verdict == "wrong":
        return "Every version is wrong." if document["ranking"] else f"{name} is wrong."
    relation = "ties with" if verdict == "tie" else f"is {verdict} than"
    text = f"{name} {relation} {base}: {times(document['speedup'])} ({span(document['interval'])})."
    if document["ranking"]:
        text = f"The best of {len(document['versions'])}: {text}"
    if not document["passed"]:
        text += f" That is past the threshold of {document['threshold'] * 100:g}%."
    return " ".join([text, *_ranking_remarks(document)])


def _ranking_remarks(document: Document) -> Iterator[str]:
    """Whether the first place is clear, and how the rest did."""
    if not (document["ranking"] and document["versions"][1:]):
        return
    best, *others = document["versions"]
    retuned = bool(best["before_retuning"])
    peers = [each for each in others if each["interval"] and bool(each["before_retuning"]) == retuned]
    if close := [each["label"] for each in peers if each["interval"][1] >= best["speedup"]]:
        yield f"{close[0]}{f' and {len(close) - 1} more' if close[1:] else ''} may be as fast."
    counts = Counter(each["verdict"] for each in document["versions"])
    yield f"In all: {', '.join(f'{counts[each]} {each}' for each in VERDICTS if counts[each])}."


def times(speedup: float | None) -> str:
    return "–" if speedup is None else f"{_figure(speedup)}x"


def span(interval: list[float] | None) -> str:
    return " to ".join(map(_figure, interval)) if interval else "–"


def _figure(ratio: float) -> str:
    return f"{ratio:.3f}" if 0.01 <= ratio < 100 else f"{ratio:.3g}"


def rows(document: Document, version: Document) -> Iterator[tuple[str, ...]]:
    """Under `HEADER`."""
    if not version["cases"]:
        yield version["label"], "", "–", "–", "–", "–", version["verdict"], ""
    before = version["before_retuning"]
    passes = [(" (before retuning)", before), (" (retuned)", version)] if before else [("", version)]
    for suffix, figures in passes:
        for case in figures["cases"]:
            values = (each["value"] for each in (case["base"], case))
            yield (
                version["label"] + suffix,
                units.settings_text(case["sizes"]),
                *(units.measurement(value, document["unit"]) if value else "–" for value in values),
                times(case["speedup"]),
                span(case["interval"]),
                case["verdict"] or "–",
                _configuration(case),
            )


def _configuration(case: Document) -> str:
    own, base = (units.settings_text(each["config"] or {}) for each in (case, case["base"]))
    text = f"{own} ({case['config_origin']})" if own else ""
    return text if own == base or not base else f"{text or 'none'}; base: {base}"


def notes(document: Document) -> Iterator[str]:
    for version in document["versions"]:
        if version["reason"] and (version["outcome"] or version["interval"]):
            outcome = f" ({version['outcome']})" if version["outcome"] else ""
            yield f"{version['label']}{outcome}: {version['reason']}"
        yield from (f"{version['label']}: {change}" for change in version["changes"])
    if behind := sum(each["verdict"] == "slower" and not each["interval"] for each in document["versions"]):
        yield f"{behind} took far longer than the base, and were not timed for an interval."


def origin(provenance: Document) -> str:
    """The commit and the compiler, in a few words."""
    commit = provenance.get("commit", "")[:10] + " with changes" * provenance.get("dirty", False)
    driver = provenance.get("driver") and f"driver {provenance['driver']}"
    return ", ".join(filter(None, (commit, provenance.get("compiler"), driver)))


def markdown(document: Document) -> str:
    table = [row for version in document["versions"] for row in rows(document, version)]
    lines = [f"### {_text(document['name'])}: {document['verdict'] or 'no verdict'}", ""]
    lines += [_text(headline(document)), "", _row(HEADER), "|---|---|--:|--:|--:|--:|---|---|"]
    lines += [_row(tuple(_text(cell[:100]) for cell in row)) for row in table[:_MOST_ROWS]]
    if table[_MOST_ROWS:]:
        lines += ["", f"{len(table) - _MOST_ROWS:,} more rows are left out."]
    remarks = [*(f"Warning: {text}" for text in document["warnings"]), *notes(document)]
    lines += ["", *(f"- {_text(text[:400])}" for text in remarks[:_MOST_NOTES])]
    if remarks[_MOST_NOTES:]:
        lines.append(f"- {len(remarks) - _MOST_NOTES:,} more notes are left out.")
    shown = [document["base"], *document["versions"][:_MOST_DIFFS]]
    origins = [
        f"{each['label']}: {origin(each['provenance'])}." for each in shown if origin(each["provenance"])
    ]
    where = f"Measured on {document['device']}." if document["device"] else ""
    lines += ["", _text(" ".join([where, *origins]).strip())]
    for version in (each for each in shown[1:] if each["diff"]):
        diff = version["diff"][:_MOST_DIFF_CHARACTERS] + "\n..." * bool(
            version["diff"][_MOST_DIFF_CHARACTERS:]
        )
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", diff))])
        lines += ["", "<details><summary>What changed</summary>", "", _text(version["label"]), ""]
        lines += [f"{fence}diff", diff, fence, "", "</details>"]
    return re.sub(r"\n\n\n+(?=\S)", "\n\n", "\n".join(lines)) + "\n"


def without_a_comparison(message: str) -> tuple[str, bytes]:
    """The Markdown and the JUnit for one that never started. CI refuses an empty report, or hides it."""
    case = Case("comparison", Outcome.FAILED, 0, f"No verdict: {message}", "")
    return f"### No verdict\n\n{_text(message)}\n", write_junit("ridgetune compare", {"compare": [case]})


def _row(cells: tuple[str, ...]) -> str:
    return f"| {' | '.join(cells)} |"


def _text(text: str) -> str:
    """No markup, link, mention or quick action: a zero-width space breaks those that escaping does not."""
    line = re.sub(r"[\\`*_\[\]<>|~&#!$]|^[-+/]", r"\\\g<0>", " ".join(text.split()))
    line = re.sub(r"^(\d+)([.)]) ", r"\1\\\2 ", line)
    return re.sub(r"(@|#|:(?=//)|\bwww(?=\.))", "\\1\u200b", line)


def junit(document: Document) -> bytes:
    """A test for each version. It fails where the command would exit 1 for that version alone."""
    cases = []
    for version in document["versions"]:
        summary = f"{version['verdict']}: {times(version['speedup'])} ({span(version['interval'])})"
        if version["outcome"]:
            summary = f"wrong ({version['outcome']}): {version['reason']}"
        elif not document["verdict"]:
            summary = headline(document)
        passed = version["passed"] and document["verdict"]
        details = "\n".join([*("  ".join(row) for row in rows(document, version)), version["log"]])
        outcome = Outcome.PASSED if passed else Outcome.FAILED
        cases.append(Case(version["label"], outcome, version["device_seconds"], summary, details.strip()))
    return write_junit("ridgetune compare", {document["name"]: cases})
