"""What a cancelled run keeps."""

from tuner.suites.settling import record_logged, settle

from ..models import Launch, SuiteRun
from . import launching, records


def keep_ended_tests(run: SuiteRun) -> None:
    """Of a locked run that is being cancelled. Stopped ranks send no journal, so their logs are read."""
    unsettled = Launch.objects.filter(part__run=run).exclude(state=Launch.State.SETTLED)
    for launch in unsettled.select_related("part"):
        part, progress = launch.part, records.load_progress(launch.part)
        known = dict(progress.cases)
        if launch.state == Launch.State.REPORTED:
            settle(
                part.definition, progress, launching.read_result(run.pool_id, part.definition, launch.result)
            )
        elif part.definition.file:
            record_logged(part.definition, progress, launching.logs(part.definition, launch.job_id))
        records.save_progress(part, progress, known)
    SuiteRun.objects.filter(id=run.id).update(counts=records.count_outcomes(run))
