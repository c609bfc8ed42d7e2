"""What happens when a build or a run of a sweep over shapes ends. It runs in the recording transaction."""

from collections.abc import Iterable, Sequence

from agents.protocol.messages import NO_SUCH_BLOB
from agents.protocol.results import Built, Compared, Failed, Fault
from dashboard.common.live import wakeups
from dashboard.fleet import blobs
from dashboard.fleet.scheduling.handlers import ARTIFACTS_IN_USE, Completion, handles
from tuner.statistics.noise import is_whole, levelled

from ..kind import SWEEPS
from ..models import Sweep
from ..shape_models import ShapeBuild, ShapeRun
from .launching import BUILD, COMPARE


@handles(BUILD, Built)
def builds_ended(completions: Sequence[Completion]) -> None:
    for completion in completions:
        if build := ShapeBuild.objects.filter(id=completion.subject).first():
            if isinstance(result := completion.result, Built):
                build.artifact, build.outcome, build.reason = result.artifact, "", ""
            else:
                assert isinstance(result, Failed | Fault)
                build.reason = result.reason or "no reason was given"
                build.outcome = result.outcome.value if isinstance(result, Failed) else ""
            build.save()
            SWEEPS.wake(build.search_id)


@handles(COMPARE, Compared)
def runs_ended(completions: Sequence[Completion]) -> None:
    for completion in completions:
        running = ShapeRun.objects.filter(id=completion.subject, state=ShapeRun.State.RUNNING)
        if not (run := running.first()):
            continue
        sweep, result = Sweep.objects.select_for_update().get(id=run.search_id), completion.result
        entered = [at for at, each in enumerate(run.results) if not each]
        run.state = ShapeRun.State.DONE
        if isinstance(result, Compared):
            _record(run, entered, result)
        elif isinstance(result, Failed):
            _fail(run, entered, result)
        elif isinstance(result, Fault) and NO_SUCH_BLOB in result.reason and _forget_lost(run, sweep):
            run.state = ShapeRun.State.WAITING
        else:
            run.reason = f"the fleet could not measure it: {getattr(result, 'reason', '')}"
        run.measurements = sum("value" in each or "outcome" in each for each in run.results)
        run.save()
        SWEEPS.wake(sweep.id)
        wakeups.watchers(sweep.group)


def _record(run: ShapeRun, entered: list[int], result: Compared) -> None:
    if not is_whole(result.samples, len(entered)):
        run.reason = "its host sent incomplete samples"
        return
    for at, value in zip(entered, levelled(result.samples), strict=True):
        run.results[at] = {"value": value}
    run.warnings = [*result.warnings.values()]
    run.disturbed = bool(result.disturbances)


def _fail(run: ShapeRun, entered: list[int], result: Failed) -> None:
    """One candidate's failure ends a comparison, so the run waits to go on with the others."""
    known = result.candidate is not None and result.candidate < len(entered)
    at = entered[result.candidate or 0] if known else None
    if at is None or at == run.baseline:
        run.broken, run.reason = True, f"its baseline failed ({result.outcome.value}): {result.reason}"
    else:
        run.results[at] = {"outcome": result.outcome.value, "reason": result.reason}
        run.state = ShapeRun.State.WAITING


def _forget_lost(run: ShapeRun, sweep: Sweep) -> bool:
    """Binaries that have left the cache are built again."""
    lost = [each for each in run.artifacts if each and not blobs.find(sweep.pool_id, each)]
    ShapeBuild.objects.filter(search_id=sweep.id, artifact__in=lost).delete()
    return bool(lost)


def _artifacts_in_use() -> Iterable[str]:
    builds = ShapeBuild.objects.filter(search__sweep__state__in=Sweep.ACTIVE)
    return builds.values_list("artifact", flat=True).iterator()


ARTIFACTS_IN_USE.append(_artifacts_in_use)
