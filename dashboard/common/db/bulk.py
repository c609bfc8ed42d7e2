"""Writing many rows with plain statements.

Django's `bulk_create` and `bulk_update` build an expression for every value, which takes several times as
long as the rest of a group commit. SQLite gets one statement per row: with `OR FAIL`, which changes nothing
for a single row, it keeps no journal to undo each. PostgreSQL gets all the rows as one JSON value, because
its driver is slow to send values one by one.
"""

import functools
import math
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import msgspec
from django.db import DEFAULT_DB_ALIAS, connection, connections, models

from ..fields import OrderedJSONField

# Drivers take these as they are.
_PLAIN = (models.BooleanField, models.CharField, models.FloatField, models.IntegerField, models.TextField)


def save_all(rows: Sequence[models.Model], names: Sequence[str]) -> None:
    if not rows:
        return
    statement, fields = _update(type(rows[0]), tuple(names))
    with connection.cursor() as cursor:
        if connection.vendor == "sqlite":
            cursor.executemany(statement, _values(rows, fields))
        else:
            cursor.execute(statement, [_as_json(rows, fields)])


def insert_all(rows: Sequence[models.Model]) -> None:
    """Inside a transaction. The rows get their ids. No field may set its own value, as `auto_now` does."""
    if not rows:
        return
    statement, fields = _insert(type(rows[0]))
    with connection.cursor() as cursor:
        if connection.vendor == "sqlite":
            cursor.executemany(statement, _values(rows, fields))
            # There is one writer at a time, so the ids are consecutive.
            last = cursor.execute("SELECT last_insert_rowid()").fetchone()[0]
            ids: Sequence[int] = range(last - len(rows) + 1, last + 1)
        else:
            cursor.execute(statement, [_as_json(rows, fields)])
            ids = [row[0] for row in cursor.fetchall()]
    for row, row_id in zip(rows, ids, strict=True):
        row.id, row._state.adding, row._state.db = row_id, False, DEFAULT_DB_ALIAS  # type: ignore[attr-defined]


@functools.cache
def _update(model: type[models.Model], names: tuple[str, ...]) -> tuple[str, list[Any]]:
    meta, quote = model._meta, connection.ops.quote_name
    by_name = {name: field for field in meta.concrete_fields for name in (field.name, field.attname)}
    fields: list[Any] = [*(by_name[name] for name in dict.fromkeys(names)), meta.pk]
    table, (*columns, key) = quote(meta.db_table), (quote(field.column) for field in fields)
    if connection.vendor == "sqlite":
        changes = ", ".join(f"{column} = %s" for column in columns)
        return f"UPDATE OR FAIL {table} SET {changes} WHERE {key} = %s", fields
    changes = ", ".join(f"{column} = given.{column}" for column in columns)
    return f"UPDATE {table} SET {changes} FROM {_given(table)} WHERE {table}.{key} = given.{key}", fields


@functools.cache
def _insert(model: type[models.Model]) -> tuple[str, list[Any]]:
    meta, quote = model._meta, connection.ops.quote_name
    fields: list[Any] = [field for field in meta.concrete_fields if not field.primary_key]
    table, columns = quote(meta.db_table), ", ".join(quote(field.column) for field in fields)
    if connection.vendor == "sqlite":
        return f"INSERT OR FAIL INTO {table} ({columns}) VALUES ({', '.join(['%s'] * len(fields))})", fields
    return f"INSERT INTO {table} ({columns}) SELECT {columns} FROM {_given(table)} RETURNING id", fields


def _given(table: str) -> str:
    return f"json_populate_recordset(NULL::{table}, %s::json) AS given"


def _as_json(rows: Sequence[models.Model], fields: list[Any]) -> str:
    columns = [field.column for field in fields]
    return msgspec.json.encode(
        [dict(zip(columns, row, strict=True)) for row in _values(rows, fields)]
    ).decode()


def _values(rows: Sequence[models.Model], fields: list[Any]) -> list[tuple[Any, ...]]:
    columns, database = [], connections[DEFAULT_DB_ALIAS]
    for field in fields:
        column, convert = map(attrgetter(field.attname), rows), _converter(field, database)
        columns.append(map(convert, column) if convert else column)
    return list(zip(*columns, strict=True))


def _converter(field: Any, database: Any) -> Callable[[Any], Any] | None:
    if isinstance(field, OrderedJSONField):
        return field.get_prep_value
    if database.vendor != "sqlite":
        return _spell_float if isinstance(field, models.FloatField) else None
    if isinstance(field.target_field if field.is_relation else field, _PLAIN):
        return None
    convert = functools.partial(field.get_db_prep_save, connection=database)
    # The rows of one commit mostly share their times.
    return functools.cache(convert) if isinstance(field, models.DateTimeField) else convert


def _spell_float(value: float | None) -> float | str | None:
    """JSON has no infinity."""
    if value is None:
        return None
    return float(value) if math.isfinite(value) else str(value)
