"""What a check has found: a slowdown, a recovery, or a better reference."""

from datetime import timedelta

from django.utils import timezone

from dashboard.common import units
from dashboard.comparisons import verdicts
from dashboard.comparisons.models import Case, Comparison
from dashboard.fleet import blobs
from dashboard.notifications import events
from dashboard.notifications.models import Event
from dashboard.studies.core import provenance
from dashboard.studies.core.problems import files_of
from dashboard.studies.engine import submission
from dashboard.studies.models import Study
from dashboard.studies.options import MAX_PRIORITY, Options
from dashboard.work.kinds import State
from tuner.statistics.comparison import may_hide_slowdown

from .models import Slowdown, Target, Watch, page_of

PRIORITY = -MAX_PRIORITY
# An old driver cannot take turns with the new one. Times from different days need more evidence.
LEAST_DRIFT = 0.1
LEAST_UNEXPLAINED_DRIFT = 0.5
"""On a shared machine, one binary's time varies by a third with nothing to show for it."""
CONFIRMATIONS = 3
CONFIRMATION_PAUSE = timedelta(minutes=10)
"""Between those checks, unless a new driver or library explains them."""


def conclude(watch: Watch, target: Target, check: Comparison) -> None:
    """The caller saves `target`."""
    base, case = check.cases
    if base.outcome:
        if target.artifact or base.study_id != case.study_id:  # Only the old build or the old code failed.
            forget_reference(target, keep_value=True)
        else:
            _report(watch, target, case, None, f"no longer works ({base.outcome}): {base.reason}")
    elif check.state == State.FINISHED:
        _judge(watch, target, check, base, case)
    target.latest = check


def forget_reference(target: Target, *, keep_value: bool = False) -> None:
    target.study, target.artifact, target.doubts, target.next_check_at = None, "", 0, timezone.now()
    if not keep_value:
        target.value, target.slowest, target.provenance = None, None, {}


def retune(watch: Watch, study: Study) -> None:
    """Its winner becomes the kernel's answer, and is then checked like any other."""
    same = Study.objects.active().filter(pool=watch.pool, name=watch.name, wanted_device=study.device_model)
    if any(each.sizes == study.sizes for each in same):
        return
    options = Options(
        budget=watch.retune,
        device=study.device_model,
        sizes=study.sizes,
        priority=PRIORITY,
        remeasure=True,
        candidates=[study.winner.config] if study.winner else [],
        tags="watch",
        revision=provenance.revision_of(study.provenance),
    )
    submission.submit(watch.owner, watch.pool, files_of(study), options)


def _judge(watch: Watch, target: Target, check: Comparison, base: Case, case: Case) -> None:
    (standing,) = verdicts.standings(check)
    if case.outcome:
        _report(watch, target, case, None, f"no longer works ({case.outcome}): {case.reason}")
        return
    assert case.value and case.base_value and case.interval
    if standing.fails:
        text = _longer(check, case.base_value, case.value, case.interval.estimate)
        bounds = f"{1 / case.interval.high:.2f} to {1 / case.interval.low:.2f}"
        _report(watch, target, case, case.interval.estimate, f"{text} The ratio lies within {bounds}.")
        return
    if _drifted(watch, target, check, case):
        return
    target.doubts = 0
    if not may_hide_slowdown(case.interval, watch.threshold):
        target.slowdowns.filter(end="").update(end=Slowdown.End.RECOVERED)
    # The reference moves only to something faster, so that many small slowdowns add up to one report.
    if target.study is None or standing.verdict == verdicts.FASTER:
        _adopt(check, target, case)
    elif target.value is None:
        _adopt(check, target, base)


def _adopt(check: Comparison, target: Target, case: Case) -> None:
    target.study_id, target.provenance = case.study_id, case.version.provenance
    target.artifact = case.artifact if case.artifact and blobs.keep(check.pool_id, case.artifact) else ""
    target.value = target.slowest = None if case.disturbances else case.value


def _drifted(watch: Watch, target: Target, check: Comparison, case: Case) -> bool:
    """Whether the reference has slowed down too, so that a driver, a library or the device is at fault."""
    if not (target.value and case.value and case.base_value):
        return False
    now, objective = case.version.provenance, check.objective
    explained = provenance.software_changes({**target.provenance, "compiler": ""}, now)
    usual = (target.slowest or target.value) if explained else target.value
    limit = max(watch.threshold, LEAST_DRIFT if explained else LEAST_UNEXPLAINED_DRIFT)
    if objective.cost_ratio(case.value, usual) <= 1 + limit:
        if not (explained or case.disturbances):
            target.slowest = max(target.slowest or target.value, case.base_value, key=objective.cost)
        return False
    if not case.disturbances:
        target.doubts += 1
        if target.doubts >= CONFIRMATIONS:
            speedup = objective.cost_ratio(target.value, case.value)
            text = (
                f"{_longer(check, target.value, case.value, speedup)} {CONFIRMATIONS} checks in a row agree."
            )
            _report(watch, target, case, speedup, text)
        else:
            pause = timedelta() if explained else CONFIRMATION_PAUSE
            target.next_check_at = min(target.next_check_at, timezone.now() + pause)
    return True


def _longer(check: Comparison, before: float, after: float, speedup: float) -> str:
    values = (units.measurement(each, check.unit) for each in (before, after))
    if speedup > 0.5:
        how = ("takes {:.0%} longer" if check.objective.is_time else "is {:.0%} worse").format(
            1 / speedup - 1
        )
    else:
        how = ("takes {:.1f} times as long" if check.objective.is_time else "is {:.1f} times worse").format(
            1 / speedup
        )
    return f"{how}: {' → '.join(values)}."


def _report(watch: Watch, target: Target, case: Case, speedup: float | None, finding: str) -> None:
    """An open slowdown is reported again only if it has become worse by the threshold once more."""
    if earlier := target.slowdowns.filter(end="").first():
        if not earlier.speedup or (
            speedup and earlier.speedup / speedup < 1 + max(watch.threshold, LEAST_DRIFT)
        ):
            return
        target.slowdowns.filter(id=earlier.id).update(end=Slowdown.End.WORSENED)
    changes = provenance.changes(target.provenance, case.version.provenance) if target.provenance else []
    place = f"On {target.device}" + (f" at {units.settings_text(target.sizes)}" if target.sizes else "")
    cause = f"What changed: {'; '.join(changes)}." if changes else "Nothing that is recorded has changed."
    text = f"{place}, it {finding.removesuffix('.')}. {cause}"
    slowdown = target.slowdowns.create(comparison=case.version.comparison, speedup=speedup, text=text)
    details = {
        "kernel": watch.name,
        "device": target.device.model,
        "host": target.device.agent.name,
        "sizes": target.sizes,
        "speedup": speedup,
        "changes": changes,
        "comparison": slowdown.comparison_id,
    }
    title, key = f"{watch.name} is {slowdown.word}", f"slowdown {slowdown.id}"
    events.post(watch.pool_id, events.News(Event.SLOWDOWN, key, title, text, page_of(watch.name), details))
    if watch.retune and case.study and "watch" not in case.study.tags.split():
        retune(watch, case.study)
