from django import forms
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse

from dashboard.accounts.access import user_of
from dashboard.common.web.actions import action
from dashboard.common.web.forms import form_page
from dashboard.common.web.uploads import by_path
from dashboard.fleet import access
from dashboard.fleet.models import Pool
from tuner.suites.reader import uploaded_suite

from .. import serializers
from ..engine import control
from ..models import SuiteRun


class RunForm(forms.Form):
    """The files themselves are no field of it, as Django's takes only one."""

    suite = forms.CharField(required=False)
    pool = forms.CharField(required=False)


@login_required
def new_run(request: HttpRequest) -> HttpResponse:
    user = user_of(request)
    access.pool_for(user)

    def submit(form: RunForm) -> SuiteRun:
        pool = access.pool_for(user, form.cleaned_data["pool"])
        suite = uploaded_suite(by_path(request.FILES.getlist("files")), form.cleaned_data["suite"])
        return control.submit(user, pool, suite)

    form = RunForm(request.POST if request.method == "POST" else None)
    return form_page(request, "suites/new.html", form, submit, pools=Pool.objects.open_to(user))


@action
def repeat_failed(request: HttpRequest, run_id: int) -> str:
    user = user_of(request)
    earlier = access.visible(user, SuiteRun, run_id)
    access.pool_for(user, earlier.pool.name)
    return control.run_again(user, earlier, only_failed=True).get_absolute_url()


@login_required
def junit(request: HttpRequest, run_id: int) -> HttpResponse:
    return junit_response(access.visible(user_of(request), SuiteRun, run_id))


def junit_response(run: SuiteRun) -> HttpResponse:
    disposition = f'attachment; filename="suite-{run.id}.xml"'
    return HttpResponse(
        serializers.junit(run), "application/xml", headers={"Content-Disposition": disposition}
    )
