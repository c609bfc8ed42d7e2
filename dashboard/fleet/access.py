"""What a user may see and do in the fleet. What they may not see does not exist for them."""

from typing import TypeVar

from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.shortcuts import get_object_or_404

from dashboard.accounts.models import User
from tuner.errors import InputError
from tuner.messages import quote, suggest

from .hosts.agents import default_pool
from .models import Agent, Device, EnrolmentToken, Pool, Submitted

Work = TypeVar("Work", bound=Submitted)


def pool_for(user: User, name: str = "") -> Pool:
    """The pool of this name, or the user's first, if they may run code on it."""
    if user.is_admin:
        default_pool()
    pools = {pool.name: pool for pool in Pool.objects.open_to(user)}
    if not pools:
        raise PermissionDenied("Running code takes the submitter role and membership of a pool.")
    if name and name not in pools:
        raise InputError(f"you cannot use a pool named {quote(name)}{suggest(name, pools)}")
    return pools[name] if name else next(iter(pools.values()))


def lost_right(owner: User, pool: Pool) -> str:
    """Why their code may not run on the pool, to follow their name. Empty if it may."""
    if not owner.is_active:
        return "was deactivated"
    allowed = Pool.objects.open_to(owner).filter(id=pool.id).exists()
    return "" if allowed else f"may no longer run code on pool {pool}"


def require_admin(user: User) -> None:
    if not user.is_admin:
        raise PermissionDenied("This takes the admin role.")


def visible_device(user: User, device_id: int) -> Device:
    return get_object_or_404(Device.objects.visible_to(user).select_related("agent"), id=device_id)


def managed_agent(user: User, agent_id: int) -> Agent:
    agent = get_object_or_404(Agent, id=agent_id, pool__in=Pool.objects.visible_to(user))
    require_admin(user)
    return agent


def managed_tokens(user: User) -> QuerySet[EnrolmentToken]:
    require_admin(user)
    return EnrolmentToken.objects.open().select_related("pool", "created_by").order_by("id")


def managed_device(user: User, device_id: int) -> Device:
    device = visible_device(user, device_id)
    require_admin(user)
    return device


def visible(user: User, model: type[Work], work_id: int) -> Work:
    return get_object_or_404(model, id=work_id, pool__in=Pool.objects.visible_to(user))


def controlled(user: User, model: type[Work], work_id: int) -> Work:
    work = visible(user, model, work_id)
    if not work.controlled_by(user):
        raise PermissionDenied("Only its owner or an admin can change it.")
    return work
