"""One zip file with the whole database and the submitted files. It restores into SQLite or PostgreSQL.

It names the migrations that shaped its tables, so a later release first builds those, and then migrates.
"""

import base64
import contextlib
import fcntl
import hashlib
import itertools
import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import msgspec
from django.apps import apps
from django.conf import settings
from django.core.management.color import no_style
from django.db import DatabaseError, connection, models, transaction
from django.db.migrations.executor import MigrationExecutor

from dashboard.common.db.database import migrate
from dashboard.fleet import blobs
from tuner.errors import InputError

FORMAT = 1
_MANIFEST = "manifest.json"
_FILE = re.compile(rf"{blobs.FILES}/(\d+)/([0-9a-f]{{64}})")
# Django fills these itself, even in a database that nobody has used.
_GENERATED = {"django_content_type", "auth_permission"}
_CHUNK = 2_000
_DRAFT = ".ridgetune-backup-"


class Table(msgspec.Struct):
    columns: list[str]
    rows: int


class Manifest(msgspec.Struct):
    format: int
    migrations: list[tuple[str, str]]
    tables: dict[str, Table]


def write(path: Path) -> Manifest:
    """Safe while the server runs. Built artifacts are left out: they can be built again."""
    with _draft_of(path) as draft:
        with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=3) as archive:
            with _snapshot():
                applied = list(MigrationExecutor(connection).loader.applied_migrations)
                tables = {model._meta.db_table: _write_table(archive, model) for model in _models(apps)}
            # After the rows, so that every file that they name is there.
            for file in sorted((settings.DATA_DIR / blobs.FILES).glob("*/*")):
                if _FILE.fullmatch(name := file.relative_to(settings.DATA_DIR).as_posix()):
                    archive.write(file, name)
            manifest = Manifest(FORMAT, sorted(applied), tables)
            archive.writestr(_MANIFEST, msgspec.json.encode(manifest))
        draft.flush()
        os.fsync(draft.fileno())
    return manifest


@contextlib.contextmanager
def _draft_of(path: Path) -> Iterator[IO[bytes]]:
    """A file that gets its name only once it is whole. Until then it has none, so a kill leaves nothing."""
    try:
        descriptor = os.open(path.parent, os.O_TMPFILE | os.O_RDWR, 0o600)
    except OSError:  # NFS has no nameless files. There, the next backup clears up.
        for stale in path.parent.glob(f"{_DRAFT}*"):
            with contextlib.suppress(OSError), open(stale, "r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                stale.unlink()
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=_DRAFT) as named:
            fcntl.flock(named, fcntl.LOCK_EX)
            yield named
            os.link(named.name, path)
        return
    with open(descriptor, "w+b") as nameless:
        yield nameless
        # Only with a `dir_fd` does Python call linkat, which follows the link in /proc.
        os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)


def restore(path: Path) -> Manifest:
    """Into a database that holds nothing. If it fails, that database still holds nothing."""
    try:
        with zipfile.ZipFile(path) as archive:
            manifest = msgspec.json.decode(archive.read(_MANIFEST), type=Manifest)
            tables = {model._meta.db_table: model for model in _models(_prepare(manifest))}
            for name in archive.namelist():
                if found := _FILE.fullmatch(name):
                    _restore_file(archive, name, int(found[1]), found[2])
            with transaction.atomic(), connection.cursor() as cursor:
                for name in sorted(_GENERATED & tables.keys()):
                    cursor.execute(f"DELETE FROM {name}")
                for name, table in manifest.tables.items():
                    _restore_table(archive, tables[name], table)
                for statement in connection.ops.sequence_reset_sql(no_style(), list(tables.values())):
                    cursor.execute(statement)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, msgspec.DecodeError) as error:
        raise InputError(f"{path} is damaged, or is not a Ridgetune backup: {error}") from None
    except DatabaseError as error:
        raise InputError(f"{path} could not be written to the database: {error}") from None
    migrate()
    return manifest


def _models(registry: Any) -> list[type[models.Model]]:
    return [model for model in registry.get_models(include_auto_created=True) if not model._meta.proxy]


@contextlib.contextmanager
def _snapshot() -> Iterator[None]:
    """One moment's view of all tables. Django's own transaction would lock SQLite's writers out."""
    with connection.cursor() as cursor:
        sqlite = connection.vendor == "sqlite"
        cursor.execute("BEGIN DEFERRED" if sqlite else "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        try:
            yield
        finally:
            cursor.execute("ROLLBACK")


def _write_table(archive: zipfile.ZipFile, model: type[models.Model]) -> Table:
    table = Table([field.attname for field in model._meta.concrete_fields], 0)
    rows = model._base_manager.order_by("pk").values_list(*table.columns)
    with archive.open(f"tables/{model._meta.db_table}.jsonl", "w", force_zip64=True) as entry:
        for row in rows.iterator(_CHUNK):
            entry.write(msgspec.json.encode(row) + b"\n")
            table.rows += 1
    return table


def _prepare(manifest: Manifest) -> Any:
    """Build the tables as the backup knew them, and return their models."""
    executor = MigrationExecutor(connection)
    if manifest.format > FORMAT or set(manifest.migrations) - set(executor.loader.graph.nodes):
        raise InputError("the backup was made by a newer Ridgetune; upgrade this one")
    with connection.cursor() as cursor:
        for name in set(connection.introspection.table_names()) - _GENERATED - {"django_migrations"}:
            cursor.execute(f"SELECT 1 FROM {connection.ops.quote_name(name)} LIMIT 1")
            if cursor.fetchone():
                raise InputError(
                    "the database already holds data; restore into a new data folder or an empty database"
                )
    if set(executor.loader.applied_migrations) - set(manifest.migrations):
        raise InputError(
            "the database is newer than the backup; restore into a new folder or an empty database"
        )
    # Only the last of each app: naming an earlier one that is applied would undo those after it.
    graph, wanted = executor.loader.graph, set(manifest.migrations)
    last = [key for key in wanted if not any(each.key in wanted for each in graph.node_map[key].children)]
    return executor.migrate(sorted(last)).apps


def _restore_file(archive: zipfile.ZipFile, name: str, pool_id: int, digest: str) -> None:
    """In pieces, because an array may be larger than the memory."""
    (path := blobs.path_of(blobs.FILES, pool_id, digest)).parent.mkdir(parents=True, exist_ok=True)
    with archive.open(name) as entry, tempfile.NamedTemporaryFile(dir=path.parent) as draft:
        shutil.copyfileobj(entry, draft)
        draft.seek(0)
        if hashlib.file_digest(draft, "sha256").hexdigest() != digest:
            raise zipfile.BadZipFile(f"the file {digest[:12]} does not match its digest")
        os.fsync(draft.fileno())
        path.unlink(missing_ok=True)
        os.link(draft.name, path)


def _restore_table(archive: zipfile.ZipFile, model: type[models.Model], table: Table) -> None:
    by_name = {field.attname: field for field in model._meta.concrete_fields}
    fields, quote = [by_name[column] for column in table.columns], connection.ops.quote_name
    columns = ", ".join(quote(field.column or "") for field in fields)
    insert = (
        f"INSERT INTO {quote(model._meta.db_table)} ({columns}) VALUES ({', '.join(['%s'] * len(fields))})"
    )
    count = 0
    with archive.open(f"tables/{model._meta.db_table}.jsonl") as entry, connection.cursor() as cursor:
        while lines := list(itertools.islice(entry, _CHUNK)):
            rows = [zip(fields, msgspec.json.decode(line), strict=True) for line in lines]
            cursor.executemany(insert, [[_stored(field, value) for field, value in row] for row in rows])
            count += len(lines)
    if count != table.rows:
        raise zipfile.BadZipFile(f"{model._meta.db_table} has {count} of its {table.rows} rows")


def _stored(field: Any, value: Any) -> Any:
    if isinstance(field, models.BinaryField) and value is not None:
        value = base64.b64decode(value)
    return field.get_db_prep_save(field.to_python(value), connection)
