"""A sweep over shapes, as files."""

import io
import zipfile
from collections.abc import Mapping

from dashboard.fleet.scheduling.offers import Offer
from dashboard.studies.core.problems import files_of
from dashboard.studies.models import Sweep
from dashboard.studies.shapes import answers
from dashboard.studies.shapes.stored import as_study
from tuner.errors import InputError
from tuner.shapes import vllm
from tuner.shapes.dispatch import Dispatch
from tuner.shapes.export import library

ZIP = "application/zip"


def cmake_project(sweep: Sweep) -> bytes:
    dispatch, study = _dispatch(sweep), as_study(answers.search_of(sweep))
    return _zipped(library.as_library(dispatch, files_of(study), Offer.from_need(study.run_need).target))


def vllm_tables(sweep: Sweep) -> bytes:
    return _zipped(vllm.write_tables(_dispatch(sweep)))


def vllm_table(sweep: Sweep) -> tuple[str, str]:
    """Its name and its text."""
    tables = vllm.write_tables(_dispatch(sweep))
    if len(tables) > 1:
        raise InputError(
            f"sweep {sweep.id} makes {len(tables)} files for vLLM; use --into, or the format vllm-zip"
        )
    return tables.popitem()


def _dispatch(sweep: Sweep) -> Dispatch:
    if not sweep.over_shapes:
        raise InputError(f"this format is for a sweep over a file of shapes, which sweep {sweep.id} is not")
    return answers.dispatch_of(sweep)


def _zipped(files: Mapping[str, str | bytes]) -> bytes:
    with zipfile.ZipFile(archive := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as packed:
        for path, content in files.items():
            packed.writestr(path, content)
    return archive.getvalue()
