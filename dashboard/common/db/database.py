"""Migrating at start-up, and querying from async code."""

import fcntl
import pkgutil
from collections.abc import Callable
from typing import TypeVar

from channels.db import database_sync_to_async
from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.core.management.sql import emit_post_migrate_signal
from django.db import connection
from django.db.migrations.recorder import MigrationRecorder

from tuner.errors import InputError

T = TypeVar("T")


def migrate() -> None:
    with open(settings.DATA_DIR / "migrate.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not connection.introspection.table_names():
            _create()
        elif needs_migrating():
            call_command("migrate", verbosity=0, interactive=False, skip_checks=True)


def needs_migrating() -> bool:
    applied, known = set(MigrationRecorder(connection).applied_migrations()), _migrations()
    if applied - known:
        raise InputError(f"{settings.DATA_DIR} was written by a newer Ridgetune; upgrade this one")
    return applied != known


def _migrations() -> set[tuple[str, str]]:
    """By their files' names, because importing them all would delay every command."""
    return {
        (app.label, module.name)
        for app in apps.get_app_configs()
        for module in pkgutil.iter_modules([f"{app.path}/migrations"])
    }


def _create() -> None:
    """Today's tables, in a tenth of the time that it takes to get there through every migration."""
    row = MigrationRecorder.Migration
    with connection.schema_editor() as editor:
        editor.create_model(row)
        for model in apps.get_models():
            if model._meta.can_migrate(connection):
                editor.create_model(model)
        row.objects.bulk_create(row(app=app, name=name) for app, name in sorted(_migrations()))
    emit_post_migrate_signal(0, False, connection.alias)


async def query(function: Callable[..., T], *arguments: object) -> T:
    """Run in a thread of its own. On Channels' shared thread, one slow query stalls every consumer."""
    return await database_sync_to_async(function, thread_sensitive=False)(*arguments)
