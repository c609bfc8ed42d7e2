from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.views.decorators.http import require_POST

from dashboard.accounts.access import user_of
from dashboard.common.web.actions import action, whole_number
from dashboard.common.web.edits import merged
from dashboard.common.web.forms import form_page
from dashboard.fleet import access
from tuner.errors import InputError

from ..analysis import charts, reproduce
from ..analysis.roofline import Placer
from ..core import job_specs, labels
from ..core.problems import files_of
from ..engine import control, corrections, examples
from ..models import Study
from . import side_by_side
from .editors import Editors
from .forms import StudyForm, cloned_fields, example_fields
from .labels import correct
from .programs import ProgramForm


@login_required
def new_study(request: HttpRequest) -> HttpResponse:
    user = user_of(request)
    access.pool_for(user)
    clone, example = request.GET.get("clone", ""), request.GET.get("example", "")
    initial, editors = {}, Editors()
    if clone.isdecimal():
        study = _with_problem(request, int(clone[:18]))
        initial, editors = cloned_fields(study), Editors.of(files_of(study))
    elif initial := example_fields(example):
        editors = Editors.of(examples.load(example))
    form, uploads = StudyForm(user, request.POST or None, initial=initial), request.FILES.getlist("files")
    if form.is_bound:
        editors = Editors.sent(request.POST, None)
    return form_page(
        request,
        "studies/new.html",
        form,
        lambda form: form.submit(uploads),
        editors=editors,
        examples=examples.names(),
    )


@login_required
@require_POST
def open_files(request: HttpRequest) -> HttpResponse:
    """The form's editors, with the files that were dropped on it. Nothing is stored."""
    user = user_of(request)
    access.pool_for(user)
    try:
        editors = StudyForm(user, request.POST).editors(request.FILES.getlist("files"))
    except InputError as refusal:
        return render(request, "studies/_check.html", {"error": str(refusal)}, status=400)
    return render(request, "studies/_editors.html", {"editors": editors})


@login_required
@require_POST
def check_study(request: HttpRequest) -> HttpResponse:
    """What the form would start, as it stands. Nothing is stored."""
    user = user_of(request)
    access.pool_for(user)
    form = StudyForm(user, request.POST)
    try:
        context = form.preview(request.FILES.getlist("files")) if form.is_valid() else {}
    except InputError as refusal:
        context = {"error": str(refusal)}
    return render(request, "studies/_check.html", {"form": form, **context})


@login_required
def trial(request: HttpRequest, study_id: int, number: int) -> HttpResponse:
    study = access.visible(user_of(request), Study, study_id)
    trial = get_object_or_404(study.trials, number=number)
    placer = Placer(study)
    context = {
        "study": study,
        "trial": trial,
        "candidate": job_specs.candidate(trial) if trial.candidate else None,
        "position": placer.place(trial),
        "no_position": placer.lack,
        "figure": charts.samples(study, trial),
        "behind": trial.value
        and study.leader_value
        and study.objective.cost_ratio(trial.value, study.leader_value) - 1,
        "command": "" if study.imported else reproduce.command(study, trial),
    }
    return render(request, "studies/trial.html", context)


@login_required
def problem_files(request: HttpRequest, study_id: int) -> HttpResponse:
    headers = {"Content-Disposition": f'attachment; filename="study-{study_id}.zip"'}
    return HttpResponse(
        reproduce.archive(_with_problem(request, study_id)), "application/zip", headers=headers
    )


def _with_problem(request: HttpRequest, study_id: int) -> Study:
    study = access.visible(user_of(request), Study, study_id)
    if study.imported:
        raise Http404("An imported study has no problem file.")
    return study


@login_required
def compare(request: HttpRequest) -> HttpResponse:
    try:
        context = side_by_side.compare(user_of(request), request.GET.getlist("study"))
    except InputError as refusal:
        context = {"error": str(refusal)}
    return render(request, "studies/compare.html", context)


@login_required
def program(request: HttpRequest) -> HttpResponse:
    form = ProgramForm(user_of(request), request.POST or None, request.FILES or None)
    try:
        context = form.analyse() if form.is_valid() else {}
    except InputError as refusal:
        context = {"error": str(refusal)}
    return render(request, "studies/program.html", {"form": form, **context})


@action
def change_study(request: HttpRequest, study_id: int, verb: str) -> None:
    access.controlled(user_of(request), Study, study_id)
    verbs = {"pause": control.pause, "resume": control.resume, "change-compiler": control.change_compiler}
    verbs[verb](study_id)


@action
def extend_study(request: HttpRequest, study_id: int) -> None:
    access.controlled(user_of(request), Study, study_id)
    control.extend(study_id, whole_number(request.POST.get("trials"), "the number of trials to add"))


@action
def annotate_study(request: HttpRequest, study_id: int) -> None:
    access.controlled(user_of(request), Study, study_id)
    with transaction.atomic():
        labels.annotate(study_id, **merged(request.POST, Study.objects.locked(study_id), "notes", "tags"))
    messages.success(request, "The notes and tags are saved.")


@action
def archive_study(request: HttpRequest, study_id: int, archived: bool) -> None:
    access.controlled(user_of(request), Study, study_id)
    labels.set_archived(study_id, archived)


@action
def exclude_study(request: HttpRequest, study_id: int, excluded: bool) -> None:
    access.controlled(user_of(request), Study, study_id)
    corrections.set_excluded(study_id, excluded)


@action
def correct_study(request: HttpRequest, study_id: int) -> None:
    access.controlled(user_of(request), Study, study_id)
    correct(study_id, request.POST)
    messages.success(request, "The study is corrected.")
