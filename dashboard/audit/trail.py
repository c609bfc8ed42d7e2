"""Writes the trail. An entry commits or rolls back with the change that it tells of."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from django.apps import apps
from django.db import models
from django.db.models.signals import m2m_changed, post_delete, post_save, pre_save
from django.http import HttpRequest, HttpResponse

from dashboard.accounts.models import ApiToken, User
from dashboard.common import audit_events
from dashboard.fleet.models import Agent, EnrolmentToken, Pool, Submitted
from dashboard.notifications.models import Destination

from .models import Entry

SERVER = "(server)"

_request: ContextVar[HttpRequest | None] = ContextVar("request", default=None)


def middleware(get_response: Callable[[HttpRequest], HttpResponse]) -> Callable[[HttpRequest], HttpResponse]:
    """Keeps the request and not its user, whom the API learns only later, from the token."""

    def respond(request: HttpRequest) -> HttpResponse:
        token = _request.set(request)
        try:
            return get_response(request)
        finally:
            _request.reset(token)

    return respond


def listen() -> None:
    audit_events.done.connect(_record)
    for model in apps.get_models():
        if issubclass(model, Submitted):
            post_save.connect(_submitted, model)
    for model in ApiToken, EnrolmentToken, Pool, User, Agent, Destination:
        post_save.connect(_created, model)
        post_delete.connect(_deleted, model)
    for model in Pool, User, Agent:
        pre_save.connect(_renamed, model)
    pre_save.connect(_rights_changed, User)
    m2m_changed.connect(_members_changed, Pool.members.through)


def _record(verb: str, subject: models.Model, detail: str = "", who: str = "", **_: Any) -> None:
    request = _request.get()
    Entry.objects.create(
        who=who or (request and request.user.get_username()) or SERVER,
        verb=verb,
        kind=str(subject._meta.verbose_name),
        subject=str(subject),
        subject_id=subject.pk,
        detail=detail,
    )


def _submitted(instance: Submitted, created: bool, **_: Any) -> None:
    if created:
        _record("submitted", instance, _about(instance), instance.owner.username)


def _created(instance: models.Model, created: bool, **_: Any) -> None:
    if created:
        _record("enrolled" if isinstance(instance, Agent) else "created", instance, _about(instance))


def _deleted(instance: models.Model, **_: Any) -> None:
    _record(
        "revoked" if isinstance(instance, ApiToken | EnrolmentToken) else "deleted",
        instance,
        _about(instance),
    )


def _about(row: models.Model) -> str:
    if isinstance(row, User):
        return row.role
    if isinstance(row, ApiToken):
        return f"of {row.user}"
    return f"pool {row.pool}" if isinstance(row, Submitted | EnrolmentToken | Agent) else ""


def _renamed(instance: models.Model, update_fields: frozenset[str] | None, **_: Any) -> None:
    field = "username" if isinstance(instance, User) else "name"
    if instance.pk and (update_fields is None or field in update_fields):
        before = type(instance)._default_manager.filter(pk=instance.pk).values_list(field, flat=True).first()
        if before not in (None, getattr(instance, field)):
            _record("renamed", instance, f"from {before}")


def _rights_changed(instance: User, update_fields: object, **_: Any) -> None:
    if update_fields == {"last_login"} or not (before := User.objects.filter(id=instance.pk).first()):
        return
    if before.role != instance.role:
        _record("changed the role of", instance, f"from {before.role} to {instance.role}")
    if before.is_active != instance.is_active:
        _record("activated" if instance.is_active else "deactivated", instance)
    if before.password != instance.password:
        _record("set the password of", instance)


def _members_changed(
    instance: models.Model, action: str, model: type[models.Model], pk_set: set[int] | None, **_: Any
) -> None:
    if verb := {"post_add": "added", "post_remove": "removed"}.get(action):
        for other in model._default_manager.filter(pk__in=pk_set or ()):
            user, pool = (instance, other) if isinstance(instance, User) else (other, instance)
            _record(verb, user, f"{'to' if verb == 'added' else 'from'} pool {pool}")
