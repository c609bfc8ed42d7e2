"""A layout's launch files, as a page shows them and as a download."""

from typing import Any

from django.http import HttpResponse, HttpResponseBadRequest
from django.utils.http import content_disposition_header

from tuner.errors import InputError
from tuner.files.bundles import pack
from tuner.layouts import Job, Layout, launch_settings
from tuner.layouts.frameworks.flags import FRAMEWORKS, launch_files, usual_framework
from tuner.layouts.frameworks.launch.settings import plain_name

TITLES = {name: framework.title for name, framework in FRAMEWORKS.items()}


def settings_of(job: Job, layout: Layout, first: str = "") -> list[dict[str, Any]]:
    """For `_settings.html`. After `first` come the frameworks that can run the layout."""
    first = usual_framework(first, job) if job.lora_rank else first
    written = sorted(
        launch_settings(job, layout).items(), key=lambda each: (each[0] != first, bool(each[1].refusal))
    )
    return [
        {
            "name": name,
            "title": TITLES[name],
            "version": FRAMEWORKS[name].version,
            "files": [] if each.refusal else list(launch_files(name, job, layout).items()),
            **vars(each),
        }
        for name, each in written
    ]


def download(launcher: str, job: Job, layout: Layout) -> HttpResponse:
    try:
        files = {path: text.encode() for path, text in launch_files(launcher, job, layout).items()}
    except InputError as error:
        return refused(str(error))
    disposition = content_disposition_header(True, f"{plain_name(job)}-{launcher}.zip")
    return HttpResponse(pack(files), "application/zip", headers={"Content-Disposition": disposition})


def refused(reason: str) -> HttpResponse:
    return HttpResponseBadRequest(reason, "text/plain; charset=utf-8")
