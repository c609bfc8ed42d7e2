"""The builds and the comparison that each run needs. Shapes share binaries where they can."""

from dataclasses import dataclass

import msgspec
from django.db import transaction
from msgspec.structs import replace

from agents.protocol import jobs as wire
from agents.protocol.results import Outcome
from dashboard.fleet.scheduling import jobs
from tuner.errors import InputError
from tuner.shapes.runs import CHECK
from tuner.space import Config

from ..core import job_specs
from ..kind import SWEEPS
from ..models import Study, Sweep, Trial
from ..shape_models import ShapeBuild, ShapeRun, ShapeSearch
from .stored import Setup, as_study

BUILD, COMPARE = "shapes.build", "shapes.compare"
RUNS_AHEAD = 12
"""With two more for each device, this many runs are built or queued at a time."""
SEARCH_ROUNDS, CHECK_ROUNDS = range(3, 8), range(5, 15)


@dataclass(frozen=True)
class _Entrant:
    candidate: wire.Candidate
    key: str = ""
    build: wire.Build | None = None


@dataclass(frozen=True)
class _Prepared:
    job: wire.Measure
    baseline: _Entrant
    entrants: list[_Entrant | str]
    """For each of the run's configurations. A text says why it cannot be launched."""


def launch(row: ShapeSearch, setup: Setup, devices: int) -> None:
    ahead = row.runs.filter(state__in=ShapeRun.OPEN).order_by("id")[: RUNS_AHEAD + 2 * devices]
    prepared = {run.id: _prepare(row, setup, run) for run in ahead if run.state == ShapeRun.State.WAITING}
    if not prepared:
        return
    with transaction.atomic():
        if Sweep.objects.select_for_update().get(id=row.pk).active:
            for run in row.runs.filter(id__in=prepared, state=ShapeRun.State.WAITING).order_by("id"):
                _launch(row, run, prepared[run.id])


def _prepare(row: ShapeSearch, setup: Setup, run: ShapeRun) -> _Prepared | str:
    try:
        problem, template = setup.problem(run.shape)
    except InputError as error:
        return str(error)
    study = as_study(row, template)

    def entrant(config: Config) -> _Entrant | str:
        try:
            return _with_build(study, job_specs.candidate_of(problem, config))
        except InputError as error:
            return str(error)

    job = job_specs.template(study)
    return _Prepared(job, _with_build(study, job.candidate), list(map(entrant, run.configs)))


def _with_build(study: Study, candidate: wire.Candidate) -> _Entrant:
    if not study.build_need:
        return _Entrant(candidate)
    build = shared = job_specs.build_job(study, Trial(candidate=msgspec.json.encode(candidate).decode()))
    if study.traits.language == "c":  # Its compiler sees the arguments' types, but not their extents.
        arguments = tuple(
            wire.Argument(each.name, each.type, each.shape and (), memory=each.memory, c_type=each.c_type)
            for each in build.kernel.arguments
        )
        shared = replace(build, kernel=replace(build.kernel, arguments=arguments))
    return _Entrant(candidate, job_specs.key_of(shared), build)


def _launch(row: ShapeSearch, run: ShapeRun, prepared: _Prepared | str) -> None:
    if isinstance(prepared, str):
        _give_up(row, run, prepared, broken=True)
        return
    left = {at: each for at, each in enumerate(prepared.entrants) if not run.results[at]}
    builds = _builds(row, [prepared.baseline, *(each for each in left.values() if not isinstance(each, str))])
    if any(not (each.artifact or each.reason) for each in builds.values()):
        return
    if (own := builds.get(prepared.baseline.key)) and own.reason:
        _give_up(row, run, f"its baseline was not built: {own.reason}", broken=bool(own.outcome))
        return

    def built(entrant: _Entrant) -> wire.Candidate:
        return replace(entrant.candidate, artifact=builds[entrant.key].artifact if entrant.build else None)

    candidates = {}
    for at, each in left.items():
        if isinstance(each, str):
            run.results[at] = {"outcome": Outcome.LAUNCH_FAILED.value, "reason": each}
        elif each.build and (build := builds[each.key]).reason:
            # With no outcome it was the fleet's fault, which teaches nothing.
            run.results[at] = {"reason": build.reason} | ({"outcome": build.outcome} if build.outcome else {})
        else:
            candidates[at] = built(each)
    if not candidates:
        _give_up(row, run, "")
        return
    baseline = built(prepared.baseline)
    run.baseline = next((at for at, each in candidates.items() if each == baseline), None)
    run.state, run.artifacts = ShapeRun.State.RUNNING, [each.artifact for each in builds.values()]
    run.save()
    work = _comparison(row, run, prepared.job, baseline, tuple(candidates.values()))
    queue_id, must_pass = row.sweep.queue_id or 0, run.baseline == min(candidates)
    jobs.enqueue(
        [
            jobs.new_job(
                queue_id,
                COMPARE,
                run.id,
                work,
                need=row.run_need,
                repeatable=row.repeatable,
                must_pass=must_pass,
            )
        ]
    )


def _builds(row: ShapeSearch, entrants: list[_Entrant]) -> dict[str, ShapeBuild]:
    """By key. Those that are new are queued."""
    wanted = {each.key: each.build for each in entrants if each.build}
    builds = {each.key: each for each in row.builds.filter(key__in=wanted)} if wanted else {}
    for key in [key for key in wanted if key not in builds]:
        builds[key] = row.builds.create(key=key)
        jobs.enqueue(
            [jobs.new_job(row.sweep.queue_id or 0, BUILD, builds[key].id, wanted[key], need=row.build_need)]
        )
    return builds


def _comparison(
    row: ShapeSearch,
    run: ShapeRun,
    job: wire.Measure,
    baseline: wire.Candidate,
    candidates: tuple[wire.Candidate, ...],
) -> wire.Compare:
    verify, checking = job.verify, run.stage == CHECK
    if verify.enabled and not verify.reference:
        verify = replace(verify, baseline=baseline)
    if not checking:
        verify = replace(verify, second_inputs=False, launches=0)
    elif verify.launch_seconds:  # A variant's repeated launches are spread over the shapes that it serves.
        verify = replace(
            verify, launch_seconds=verify.launch_seconds * min(1, row.most_variants / row.shape_count)
        )
    rounds = CHECK_ROUNDS if checking else SEARCH_ROUNDS
    return wire.Compare(
        job.kernel,
        candidates,
        verify,
        job.timing,
        rounds.start,
        rounds.stop,
        job.build_seconds,
        job.run_seconds,
    )


def _give_up(row: ShapeSearch, run: ShapeRun, reason: str, *, broken: bool = False) -> None:
    run.state, run.reason, run.broken = ShapeRun.State.DONE, reason, broken
    run.measurements = sum("outcome" in each for each in run.results)
    run.save()
    SWEEPS.wake(row.pk)
