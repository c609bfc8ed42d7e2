"""Turning a problem and a user's choices into a study."""

from agents.protocol.limits import MAX_FRAME_BYTES
from dashboard.accounts.models import User
from dashboard.fleet import blobs
from dashboard.fleet.models import Pool
from tuner.errors import InputError
from tuner.formats.candidates import complete_candidates
from tuner.formats.recording import read_recording
from tuner.objective import TIME
from tuner.problem import Problem, ProblemFiles, parse_problem
from tuner.problem.backends import RECORDED

from ..core import goals, job_specs, labels, provenance
from ..kind import STUDIES
from ..models import Study
from ..options import Options, require_line

# A comparison carries several candidates in one frame.
MAX_JOB_BYTES = MAX_FRAME_BYTES // 32


def submit(owner: User, pool: Pool, files: ProblemFiles, options: Options, request_id: str = "") -> Study:
    """The caller has checked that `owner` may use `pool`. A repeated `request_id` gives the first study."""
    study = draft(owner, pool, files, options)
    study.request_id = request_id
    return STUDIES.submit(study, priority=options.priority)


def draft(owner: User, pool: Pool, files: ProblemFiles, options: Options) -> Study:
    """Everything that is slow or can be refused, done before a transaction begins."""
    require_line("the problem file's name", files.name, 255)
    problem = parse_problem(files, options.sizes)
    if options.stop_at_roof and not _workload(problem):
        raise InputError(f"{files.name}: stopping at a share of the roof needs `flops`, and a time as result")
    digests = {path: blobs.store(blobs.FILES, pool.id, content) for path, content in files.files.items()}
    sent = digests
    if problem.backend in RECORDED:
        observed = problem.scoring.observed if problem.scoring else ()
        table = read_recording(files.files[problem.source], problem.source, observed).lookup_table()
        sent = {problem.source: blobs.store(blobs.FILES, pool.id, table)}
    template = job_specs.template_of(problem, sent, options.seed)
    if len(template) > MAX_JOB_BYTES:
        raise InputError(f"{files.name}: its options and arguments take more than {MAX_JOB_BYTES:,} bytes")
    study = Study(
        pool=pool,
        owner=owner,
        name=problem.name,
        file_name=files.name,
        text=files.text,
        files=digests,
        sizes=dict(problem.sizes),
        backend=problem.backend,
        repeatable=problem.safe_to_repeat,
        template=template,
        scoring=goals.encoded(problem.scoring),
        workload=_workload(problem),
        provenance=provenance.of_sources(options.revision, files.text, digests),
        tags=labels.clean_tags(options.tags),
        strategy=options.strategy,
        seed=options.seed,
        budget=options.budget,
        wanted_device=options.device.strip(),
        warm_start=options.warm_start,
        remeasure=options.remeasure,
        stop_at_roof=options.stop_at_roof,
        stop_below_gain=options.stop_below_gain,
        time_limit=options.time_limit,
        requested=complete_candidates(options.candidates, problem.space, problem.baseline),
    )
    study.objective = problem.objective
    if not problem.checks.enabled:
        study.warnings = {
            "unchecked": "Checking is turned off: no output was checked, so the winner may be wrong."
        }
    if doubts := problem.space.doubts():
        study.warnings["conditions"] = " ".join(doubts)
    return study


def _workload(problem: Problem) -> dict[str, object] | None:
    if problem.objective != TIME or not problem.flops or not (problem.bytes or problem.traffic_bytes):
        return None
    return {
        "working_set_bytes": problem.footprint_bytes or problem.bytes_of(problem.baseline),
        "precision": problem.precision,
        "cold": problem.cold_caches,
        "bytes_assumed": problem.bytes is None,
    }
