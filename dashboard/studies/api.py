from dataclasses import fields, replace

from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from ninja import File, Form, Query, Router, UploadedFile
from ninja.errors import HttpError

from dashboard.accounts.access import user_of
from dashboard.accounts.models import User
from dashboard.common.web.uploads import by_path
from dashboard.fleet import access, transfers
from dashboard.fleet.models import Pool
from tuner.errors import InputError
from tuner.formats.candidates import read_candidates
from tuner.messages import quote, suggest
from tuner.problem import ProblemFiles, prepare_files

from . import lookup, schemas, serializers
from .core.provenance import read_revision
from .engine import control, hardware, submission, sweeps
from .explaining import inspections, pairs
from .kind import STUDIES, SWEEPS
from .models import Study, Sweep
from .options import Options, default_budget, parse_sizes
from .serializers import Document
from .shapes import answers
from .shapes import submission as shape_submission
from .shapes.stored import as_study

router = Router(tags=["studies"])


@router.get("/studies", response=list[schemas.Progress])
def list_studies(
    request: HttpRequest, offset: int = Query(0, ge=0, le=2**31), limit: int = Query(50, ge=1, le=200)
) -> list[Document]:
    """Newest first."""
    studies = Study.objects.visible_to(user_of(request)).order_by("-id")
    return [serializers.progress(study) for study in studies[offset : offset + limit]]


@router.post("/studies", response=schemas.StudyOut)
def submit_study(
    request: HttpRequest,
    form: Form[schemas.Submission],
    problem: File[UploadedFile],
    files: list[UploadedFile] = File([]),
) -> Document:
    """`problem` is the problem file, and `files` are those that it names."""
    user = user_of(request)
    study = submission.submit(user, *read_submission(user, form, problem, files), form.request_id)
    return _naming_ignored_fields(serializers.study_document(study), request, form)


@router.get("/studies/{study_id}", response=schemas.StudyOut)
def get_study(request: HttpRequest, study_id: int) -> Document:
    return serializers.study_document(access.visible(user := user_of(request), Study, study_id), user)


@router.get("/studies/{study_id}/progress", response=schemas.Progress)
def get_progress(request: HttpRequest, study_id: int) -> Document:
    return serializers.progress(access.visible(user_of(request), Study, study_id))


@router.get("/studies/{study_id}/trials", response=list[schemas.TrialOut])
def list_trials(
    request: HttpRequest,
    study_id: int,
    offset: int = Query(0, ge=0, le=2**31),
    limit: int = Query(1_000, ge=1, le=5_000),
) -> list[Document]:
    """Those that have an outcome, in the order proposed."""
    return serializers.trial_documents(access.visible(user_of(request), Study, study_id), offset, limit)


@router.get("/studies/{study_id}/trials/{number}", response=schemas.TrialDetails)
def get_trial(request: HttpRequest, study_id: int, number: int) -> Document:
    study = access.visible(user_of(request), Study, study_id)
    return serializers.trial_details(study, get_object_or_404(study.trials, number=number))


@router.get("/studies/{study_id}/explanation", response=schemas.Explanation)
def explain(
    request: HttpRequest,
    study_id: int,
    trial: int | None = Query(None, ge=1, le=2**31 - 1),
    against: int | None = Query(None, ge=1, le=2**31 - 1),
    listings: bool = False,
) -> Document:
    """Findings on a trial, or on the study and its winner. `listings` adds any assembly that was made."""
    study = access.visible(user_of(request), Study, study_id)
    subject, other = (inspections.trial_of(study, each) if each else None for each in (trial, against))
    return pairs.document(study, subject, other, listings=listings)


@router.post("/studies/{study_id}/inspections", response=schemas.Progress)
def inspect(request: HttpRequest, study_id: int, form: Form[schemas.Inspections]) -> Document:
    """Have an agent list or profile some trials. The explanation shows how that stands."""
    inspections.request(access.controlled(user_of(request), Study, study_id).id, form.trials, form.kind)
    return get_progress(request, study_id)


@router.post("/studies/{study_id}/trials/{number}/ncu", response=schemas.Progress)
def import_profile(
    request: HttpRequest, study_id: int, number: int, file: File[UploadedFile], kernel: Form[str] = ""
) -> Document:
    """`file` is the output of `ncu --csv`. If it has several kernels, `kernel` is part of one's name."""
    study = access.controlled(user_of(request), Study, study_id)
    inspections.import_ncu(study, number, file.read(), file.name or "profile", kernel)
    return get_progress(request, study_id)


@router.post("/studies/{study_id}/pause", response=schemas.Progress)
def pause_study(request: HttpRequest, study_id: int) -> Document:
    control.pause(access.controlled(user_of(request), Study, study_id).id)
    return get_progress(request, study_id)


@router.post("/studies/{study_id}/resume", response=schemas.Progress)
def resume_study(request: HttpRequest, study_id: int) -> Document:
    control.resume(access.controlled(user_of(request), Study, study_id).id)
    return get_progress(request, study_id)


@router.post("/studies/{study_id}/change-compiler", response=schemas.Progress)
def change_compiler(request: HttpRequest, study_id: int) -> Document:
    """If no host has the study's compiler, go on with the pool's other one. Trials are measured again."""
    control.change_compiler(access.controlled(user_of(request), Study, study_id).id)
    return get_progress(request, study_id)


@router.post("/studies/{study_id}/cancel", response=schemas.Progress)
def cancel_study(request: HttpRequest, study_id: int) -> Document:
    STUDIES.cancel_as(user_of(request), study_id)
    return get_progress(request, study_id)


@router.post("/studies/{study_id}/extend", response=schemas.Progress)
def extend_study(request: HttpRequest, study_id: int, body: schemas.Extension) -> Document:
    control.extend(access.controlled(user_of(request), Study, study_id).id, body.trials)
    return get_progress(request, study_id)


@router.post("/sweeps", response=schemas.SweepOut)
def submit_sweep(
    request: HttpRequest,
    form: Form[schemas.SweepSubmission],
    problem: File[UploadedFile],
    files: list[UploadedFile] = File([]),
    shapes: UploadedFile | None = File(None),
    vllm: list[UploadedFile] = File([]),
) -> Document:
    """One study for each of `sizes` on each of `devices`. The budget is per study.

    With a file of `shapes`, one search for all of them. `vllm` are tables of vLLM's to start from.
    """
    user = user_of(request)
    pool = access.pool_for(user, form.pool)
    sizes = [parse_sizes([text]) for text in form.sizes]
    sent, options = _files(pool, problem, files, form), _options(form)
    if shapes is not None:
        tables = {each.name or "vllm.json": each.read() for each in vllm}
        choices = shape_submission.ShapeChoices(shapes.name or "shapes", shapes.read(), form.variants, tables)
        search = shape_submission.draft(user, pool, sent, options, choices, sizes, form.devices)
        if not form.wait_for_hosts:
            _require_host_for(as_study(search))
        sweep = shape_submission.submit(search, options.priority, form.request_id)
        return _naming_ignored_fields(serializers.sweep_document(sweep), request, form)
    if vllm or form.variants is not None:
        raise InputError("variants and vLLM's tables are for a sweep over a file of shapes")
    for device in () if form.wait_for_hosts else form.devices or [""]:
        _require_host(user, pool, sent, replace(options, device=device, sizes=sizes[0] if sizes else {}))
    sweep = sweeps.submit(user, pool, sent, options, sizes, form.devices, form.request_id)
    return _naming_ignored_fields(serializers.sweep_document(sweep), request, form)


@router.get("/sweeps/{sweep_id}", response=schemas.SweepOut)
def get_sweep(request: HttpRequest, sweep_id: int) -> Document:
    return serializers.sweep_document(access.visible(user_of(request), Sweep, sweep_id))


@router.get("/sweeps/{sweep_id}/shapes", response=list[schemas.ShapeRow])
def list_shapes(
    request: HttpRequest,
    sweep_id: int,
    offset: int = Query(0, ge=0, le=2**31),
    limit: int = Query(1_000, ge=1, le=5_000),
) -> list[Document]:
    """Of a sweep over shapes, in the file's order."""
    return answers.row_documents(access.visible(user_of(request), Sweep, sweep_id), offset, limit)


@router.post("/sweeps/{sweep_id}/cancel", response=schemas.SweepOut)
def cancel_sweep(request: HttpRequest, sweep_id: int) -> Document:
    SWEEPS.cancel_as(user_of(request), sweep_id)
    return get_sweep(request, sweep_id)


@router.get("/best", response=schemas.Best)
def get_best(
    request: HttpRequest, problem: str, device: str = "", sizes: str = "", branch: str = ""
) -> Document:
    """The best known configuration for a problem's name, a device model and sizes such as `n=512`.

    It is the main line's, unless `branch` has studies of its own.
    """
    answer = lookup.answer(user_of(request), problem, device, parse_sizes([sizes]), branch)
    if answer is None:
        raise HttpError(
            404, "no finished study of this problem on such a device has a configuration for these sizes"
        )
    return answer


def read_submission(
    user: User, form: schemas.Submission, problem: UploadedFile, files: list[UploadedFile]
) -> tuple[Pool, ProblemFiles, Options]:
    pool = access.pool_for(user, form.pool)
    if len(form.devices) > 1:
        raise InputError("a study runs on one device model; submit a sweep for several")
    options = _options(form, device="".join(form.devices), sizes=parse_sizes(form.sizes))
    sent = _files(pool, problem, files, form)
    if not form.wait_for_hosts:
        _require_host(user, pool, sent, options)
    return pool, sent, options


def _require_host(user: User, pool: Pool, files: ProblemFiles, options: Options) -> None:
    _require_host_for(submission.draft(user, pool, files, options))


def _require_host_for(study: Study) -> None:
    try:
        hardware.choose(study)
    except hardware.Unavailable as lack:
        raise InputError(str(lack)) from None


def _files(
    pool: Pool, problem: UploadedFile, files: list[UploadedFile], form: schemas.Submission
) -> ProblemFiles:
    sent = transfers.named(pool.id, form.stored) | by_path(files, form.paths)
    return prepare_files(problem.name or "problem.toml", problem.read(), sent)


def _naming_ignored_fields(document: Document, request: HttpRequest, form: schemas.Submission) -> Document:
    """They cannot be refused, since a released server took them."""
    known = list(type(form).model_fields)
    ignored = [
        f"The field {quote(name)} was ignored{suggest('time_limit' if name == 'time' else name, known)}"
        for name in request.POST
        if name not in (*known, "csrfmiddlewaretoken")
    ]
    return document | {"warnings": [*document.get("warnings", ()), *ignored[:20]]}


def _options(form: schemas.Submission, **rest: object) -> Options:
    shared = {each.name for each in fields(Options)} - {"device", "sizes", "candidates"}
    rest["revision"] = read_revision(form.provenance)
    if form.candidates:
        rest["candidates"] = read_candidates(form.candidates.encode(), "candidates")
    if "budget" not in form.model_fields_set:
        form.budget = default_budget(form.time_limit)
    return Options(**form.model_dump(include=shared), **rest)  # type: ignore[arg-type]
