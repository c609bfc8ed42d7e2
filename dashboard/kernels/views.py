from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, QueryDict
from django.shortcuts import get_object_or_404

from dashboard.accounts.access import user_of
from dashboard.accounts.models import User
from dashboard.common.web.actions import action, whole_number
from dashboard.common.web.edits import merged
from dashboard.fleet import access
from dashboard.fleet.models import Pool
from tuner.errors import InputError

from . import watching
from .kind import WATCHES
from .models import Watch
from .pages import Settings


@action
@transaction.atomic
def watch(request: HttpRequest) -> str:
    user, name = user_of(request), request.POST.get("name", "")
    pool = access.pool_for(user, request.POST.get("pool", ""))
    # The form that starts a watch shows none, so one that was started meanwhile is a newer edit.
    running = WATCHES.running(user).filter(pool=pool, name=name.replace("\0", "")).first()
    return _save(user, pool, name, request.POST, running).get_absolute_url()


@action
@transaction.atomic
def change(request: HttpRequest, watch_id: int) -> None:
    user = user_of(request)
    watch = WATCHES.find(user, watch_id)
    _save(user, access.pool_for(user, watch.pool.name), watch.name, request.POST, watch)
    messages.success(request, "The settings are saved.")


@action
def check_now(request: HttpRequest, watch_id: int) -> None:
    watching.check_now(user_of(request), WATCHES.find(user_of(request), watch_id))


@action
def accept(request: HttpRequest, slowdown_id: int) -> None:
    user = user_of(request)
    watching.accept(user, get_object_or_404(watching.slowdowns(user), id=slowdown_id))


def _save(user: User, pool: Pool, name: str, sent: QueryDict, existing: Watch | None) -> Watch:
    if existing:
        existing = Watch.objects.select_for_update().get(id=existing.id)
        if not existing.active:
            raise InputError("this watch has ended; start a new one from the kernel's page")
        texts = merged(sent, Settings.of(existing), *Settings._fields)
    else:
        texts = {each: sent.get(each, "") for each in Settings._fields}
    try:
        hours, percent = float(texts["every_hours"]), float(texts["threshold"])
    except ValueError:
        raise InputError("the hours and the threshold must be numbers") from None
    retune = whole_number(texts["retune"] or "0", "the budget for retuning")
    return watching.watch(user, pool, name, hours, percent / 100, retune)
