from typing import Any

from django.http import HttpRequest, HttpResponse
from ninja import Field, File, Form, Query, Router, Schema, UploadedFile

from dashboard.accounts.access import user_of
from dashboard.common.web.uploads import by_path
from dashboard.fleet import access
from tuner.suites.reader import uploaded_suite

from . import serializers
from .engine import control
from .kind import SUITES
from .models import SuiteRun
from .serializers import Document
from .web import views

router = Router(tags=["suites"])


class SuiteSubmission(Schema):
    paths: list[str] = Field([], description="One for each of `files`, where they lie in folders.")
    suite: str = Field("", description="The suite file's name, if there are several.")
    pool: str = Field("", description="Default: the first that you may use.")
    priority: int = Field(0, ge=-100, le=100)
    request_id: str = Field("", pattern=r"^[ -~]{0,64}$", description="Makes a repeated request harmless.")


class Repeat(Schema):
    only_failed: bool = Field(False, description="Every other result is carried over.")
    request_id: str = Field("", pattern=r"^[ -~]{0,64}$", description="Makes a repeated request harmless.")


class SuiteProgress(Schema):
    run: int
    name: str
    status: str
    message: str
    passed: int = Field(description="Flaky tests included.")
    failed: int
    skipped: int = Field(description="Expected failures included.")
    flaky: int
    expected_failures: int
    parts: int = Field(description="Test files and commands.")
    parts_done: int
    seconds: float | None


class SuiteOut(SuiteProgress):
    previous: int | None
    changes: dict[str, list[dict[str, Any]]]
    stale_rules: list[dict[str, str]]


class TestOut(Schema):
    file: str
    name: str
    outcome: str
    seconds: float
    message: str
    details: str


@router.get("/suites", response=list[SuiteProgress])
def list_suites(
    request: HttpRequest, offset: int = Query(0, ge=0, le=2**31), limit: int = Query(50, ge=1, le=200)
) -> list[Document]:
    """Newest first."""
    return [serializers.progress(run) for run in SUITES.visible(user_of(request))[offset : offset + limit]]


@router.post("/suites", response=SuiteOut)
def submit_suite(
    request: HttpRequest, form: Form[SuiteSubmission], files: File[list[UploadedFile]]
) -> Document:
    """`files` are the suite file and those that it needs, or one zip archive of them."""
    user = user_of(request)
    pool = access.pool_for(user, form.pool)
    suite = uploaded_suite(by_path(files, form.paths), form.suite)
    return serializers.run_document(control.submit(user, pool, suite, form.priority, form.request_id))


@router.get("/suites/{run_id}", response=SuiteOut)
def get_suite(request: HttpRequest, run_id: int) -> Document:
    return serializers.run_document(access.visible(user_of(request), SuiteRun, run_id))


@router.get("/suites/{run_id}/tests", response=list[TestOut])
def list_tests(
    request: HttpRequest,
    run_id: int,
    offset: int = Query(0, ge=0, le=2**31),
    limit: int = Query(1_000, ge=1, le=5_000),
) -> list[Document]:
    return serializers.test_documents(access.visible(user_of(request), SuiteRun, run_id), offset, limit)


@router.get("/suites/{run_id}/junit.xml")
def export_junit(request: HttpRequest, run_id: int) -> HttpResponse:
    return views.junit_response(access.visible(user_of(request), SuiteRun, run_id))


@router.post("/suites/{run_id}/cancel", response=SuiteOut)
def cancel_suite(request: HttpRequest, run_id: int) -> Document:
    SUITES.cancel_as(user_of(request), run_id)
    return serializers.run_document(SuiteRun.objects.get(id=run_id))


@router.post("/suites/{run_id}/again", response=SuiteOut)
def run_suite_again(request: HttpRequest, run_id: int, form: Form[Repeat]) -> Document:
    user = user_of(request)
    earlier = access.visible(user, SuiteRun, run_id)
    access.pool_for(user, earlier.pool.name)
    return serializers.run_document(control.run_again(user, earlier, form.only_failed, form.request_id))
