"""A part's launch as a job of the fleet, and that job's result as the ranks' journals."""

from dataclasses import replace

import msgspec

from agents.protocol.results import Failed, Fault
from agents.protocol.runs import Exit, Ran, Run
from dashboard.fleet import blobs
from dashboard.fleet.models import Job
from dashboard.fleet.scheduling import marked_logs, multi_device
from dashboard.fleet.web import rank_logs
from tuner.suites import launches
from tuner.suites import model as suites
from tuner.suites.journal import Journal, read_journal
from tuner.suites.progress import Progress
from tuner.suites.settling import Launched

from ..models import Launch, Part, SuiteRun

KIND = "suite.part"
GRACE_SECONDS = 1.0


def demand_of(part: suites.Part) -> multi_device.Demand:
    demand = multi_device.Demand(part.devices, one_host=part.launch != suites.Launch.PER_DEVICE)
    match part.device.lower():
        case "cpu":
            return replace(demand, kind="cpu")
        case "gpu":
            return replace(demand, kind="gpu")
    return replace(demand, model=part.device)


def launch(run: SuiteRun, part: Part, progress: Progress, *, urgent: bool = False) -> None:
    """The caller wakes the dispatcher."""
    definition = part.definition
    starts_its_ranks = definition.command and definition.launch == suites.Launch.PER_HOST
    marks = marked_logs.TORCHRUN_MARKS if starts_its_ranks else {}
    work = Run(
        launches.command(definition),
        seconds=definition.file_seconds,
        files=run.files | multi_device.store_bundle(run.pool_id, launches.plan_file(definition, progress)),
        environment={**marks, **definition.environment},
        processes="per_device" if definition.launch == suites.Launch.PER_DEVICE else "per_host",
        outputs=(launches.JOURNALS,),
        grace_seconds=GRACE_SECONDS,
    )
    row = Launch.objects.create(part=part)
    # A file is started again after every crash, so it has to be safe to repeat. A command may not be.
    repeatable = bool(definition.file or definition.retries)
    demand = demand_of(definition)
    row.job = multi_device.new_job(
        run.queue_id, KIND, row.id, work, demand, repeatable=repeatable, urgent=urgent
    )
    row.job.save()
    row.save(update_fields=["job"])


def read_result(pool_id: int, part: suites.Part, encoded: str) -> Launched:
    result = msgspec.json.decode(encoded, type=Ran | Failed | Fault)
    if not isinstance(result, Ran):
        return Launched([], f"the fleet failed: {result.reason}", lost=True)
    outputs = {path: digest for process in result.ranks for path, digest in process.outputs.items()}
    journals = [_journal(pool_id, outputs.get(launches.journal_path(rank))) for rank in range(part.processes)]
    if not (culprit := result.culprit):
        return Launched(journals, log=result.ranks[0].log if result.ranks else "")
    return Launched(journals, _trouble(part, culprit), culprit.log)


def logs(part: suites.Part, job_id: int | None) -> list[str]:
    """What each of a launch's pytest processes has printed so far."""
    if part.launch == suites.Launch.MPIEXEC:
        return [rank.log for rank in rank_logs.ranks(job_id) if not rank.launcher]
    return [process.log for process in rank_logs.processes(job_id)]


def _journal(pool_id: int, digest: str | None) -> Journal:
    path = blobs.find(pool_id, digest) if digest else None
    return read_journal(path.read_bytes()) if path else Journal()


def _trouble(part: suites.Part, culprit: Exit) -> str:
    if culprit.timed_out:
        return f"timed out: the launch reached its limit of {part.file_seconds:g} s"
    who = "mpiexec" if part.launch == suites.Launch.MPIEXEC else f"rank {culprit.rank}"
    return f"{who} on {culprit.host} {culprit.summary}"


def obstacle(run: SuiteRun) -> str:
    """Why a part that waits could not start even on an idle pool, if there is such a part."""
    waiting = run.parts.filter(launches__job__state=Job.State.QUEUED).defer("progress")
    for demand in dict.fromkeys(demand_of(part.definition) for part in waiting):
        if reason := multi_device.why_never(run.pool_id, demand):
            return reason
    return ""
