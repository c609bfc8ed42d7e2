"""A new database is made from the models, and not by the migrations."""

import sqlite3
from contextlib import closing

import pytest
from django.db import connection

from tests.e2e.processes import Site

_COLUMNS = (
    'select m.name, c.name, c.type, c."notnull", c.pk from sqlite_master m, pragma_table_info(m.name) c'
)
_INDEXES = """select m.name, i."unique", i.partial, (select group_concat(name) from pragma_index_info(i.name))
    from sqlite_master m, pragma_index_list(m.name) i"""
_ROWS = "select app, name from django_migrations", "select codename, name from auth_permission"


@pytest.mark.skipif(connection.vendor != "sqlite", reason="it compares two SQLite databases")
def test_it_is_what_the_migrations_would_have_made(db, tmp_path):
    with closing(Site(tmp_path)) as site, closing(sqlite3.connect(site.data / "ridgetune.sqlite3")) as new:
        for query in _COLUMNS, _INDEXES, *_ROWS:
            migrated = connection.cursor().execute(query).fetchall()
            # The tests have an app of their own.
            assert set(new.execute(query)) == {row for row in migrated if "countdown" not in repr(row)}
