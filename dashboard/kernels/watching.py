"""Starting a watch, and what people can do about what it finds."""

from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from dashboard.accounts.models import User
from dashboard.common import audit_events
from dashboard.fleet.models import Pool
from dashboard.studies.options import MAX_BUDGET, require_between, require_line
from dashboard.work.kinds import State
from tuner.errors import InputError
from tuner.messages import quote, suggest

from . import checks, history
from .kind import WATCHES
from .models import Slowdown, Watch

DEFAULT_HOURS, DEFAULT_THRESHOLD = 24.0, 0.05


@transaction.atomic
def watch(
    user: User,
    pool: Pool,
    name: str,
    every_hours: float = DEFAULT_HOURS,
    threshold: float = DEFAULT_THRESHOLD,
    retune: int = 0,
) -> Watch:
    """The caller has checked that `user` may use `pool`. Watching a kernel again changes its settings."""
    require_line("the kernel's name", name, 200)
    require_between("the budget for retuning", retune, 0, MAX_BUDGET)
    if not 0.01 <= every_hours <= 24 * 366:
        raise InputError(
            f"the hours between checks are {every_hours:g}; they must be from 0.01 to {24 * 366:,}"
        )
    if not 0.01 <= threshold <= 100:
        raise InputError(f"the threshold is {threshold * 100:g}%; it must be from 1% to 10,000%")
    if not checks.answers(pool.id, name):
        names = history.measured_studies().filter(pool=pool).values_list("name", flat=True).distinct()
        raise InputError(
            f"the pool {pool} has no finished main-line study of {quote(name)} whose winner can be run again"
            + (suggest(name, names[:1_000]) if name not in names else "")
        )
    Pool.objects.select_for_update(no_key=True).get(id=pool.id)  # Two requests at once make one watch.
    settings = {"every_hours": every_hours, "threshold": threshold, "retune": retune}
    if (running := Watch.objects.filter(pool=pool, name=name, state=State.RUNNING).first()) is None:
        return WATCHES.submit(Watch(pool=pool, owner=user, name=name, **settings))
    _require_control(user, running)
    Watch.objects.filter(id=running.id).update(**settings)
    running.refresh_from_db()
    audit_events.note("changed the settings of", running)
    check_now(user, running)
    return running


def check_now(user: User, watch: Watch) -> None:
    _require_control(user, watch)
    watch.targets.update(next_check_at=timezone.now())
    WATCHES.wake(watch.id)


@transaction.atomic
def accept(user: User, slowdown: Slowdown) -> None:
    """What the kernel does now becomes the reference."""
    watch = Watch.objects.select_for_update().get(id=slowdown.target.watch_id)
    _require_control(user, watch)
    if Slowdown.objects.filter(id=slowdown.id, end="").update(end=Slowdown.End.ACCEPTED):
        checks.start_afresh(slowdown.target_id)
        audit_events.note("accepted a slowdown of", watch)
        WATCHES.wake(watch.id)


def slowdowns(user: User) -> QuerySet[Slowdown]:
    """Newest first."""
    found = Slowdown.objects.filter(target__watch__pool__in=Pool.objects.visible_to(user))
    return found.select_related("target__watch").order_by("-id")


def open_slowdowns(user: User) -> QuerySet[Slowdown]:
    return slowdowns(user).filter(end="", target__watch__state=State.RUNNING)


def _require_control(user: User, watch: Watch) -> None:
    if not watch.controlled_by(user):
        raise PermissionDenied("Only whoever started the watch, or an admin, can change it.")
