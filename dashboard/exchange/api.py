from django.http import HttpRequest, HttpResponseBase
from ninja import Field, File, Form, Query, Router, Schema, UploadedFile

from dashboard.accounts.access import user_of
from dashboard.fleet import access
from dashboard.studies.models import Study, Sweep
from dashboard.studies.schemas import Config
from dashboard.studies.serializers import Document

from . import exporting, importing
from .downloads import download

router = Router(tags=["import and export"])


class ImportIn(Schema):
    pool: str = Field("", description="Default: the first that you may use.")
    name: str = Field("", description="Default: the file's. Studies of one name learn from each other.")
    device: str = ""
    flops: str = Field("", description="Of one launch, for the roofline; such as `2 * 4096**3`.")
    bytes: str = ""


class ImportedBest(Schema):
    config: Config
    time_ms: float | None
    value: float


class ImportOut(Schema):
    study: int
    name: str
    device: str
    origin: str
    unit: str
    trials: int
    failed: int
    best: ImportedBest | None
    already_imported: bool
    notes: list[str]


@router.post("/imports", response=ImportOut)
def import_results(request: HttpRequest, form: Form[ImportIn], file: File[UploadedFile]) -> Document:
    """A Kernel Tuner cache, T4, KTT output or CSV, gzipped or not. Sending it again gives the same study."""
    user = user_of(request)
    pool = access.pool_for(user, form.pool)
    labels = importing.Labels(**form.model_dump(exclude={"pool"}))
    return importing.import_results(user, pool, file, file.name or "results", labels)


@router.get("/studies/{study_id}/export")
def export_study(
    request: HttpRequest,
    study_id: int,
    format: str = Query("json", description=", ".join(exporting.STUDY_FORMATS)),
    trial: int | None = Query(
        None, ge=1, le=2**31 - 1, description="In place of the winner: c, flags or triton."
    ),
) -> HttpResponseBase:
    user = user_of(request)
    return download(exporting.export_study(user, access.visible(user, Study, study_id), format, trial))


@router.get("/sweeps/{sweep_id}/export")
def export_sweep(
    request: HttpRequest,
    sweep_id: int,
    format: str = Query("json", description=", ".join(exporting.SHAPE_FORMATS)),
) -> HttpResponseBase:
    """A dispatch table: the winner for each device model and size."""
    user = user_of(request)
    return download(exporting.export_sweep(user, access.visible(user, Sweep, sweep_id), format))
