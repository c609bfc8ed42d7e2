"""Libraries whose undocumented names we use. Raise an upper bound only once the suite passes with it."""

import ctypes
import tomllib
from pathlib import Path

import pytest
from asgiref.sync import async_to_sync
from channels.consumer import get_handler_name
from channels.layers import InMemoryChannelLayer
from django.db import connection, transaction
from django.db.backends.sqlite3.base import DatabaseWrapper
from django.db.models.base import ModelState
from django.db.models.query import ModelIterable
from packaging.requirements import Requirement

from dashboard.accounts.models import User

from .optional import require_module

ROOT = Path(__file__).parents[1]


def requirements(path):
    project = tomllib.loads((ROOT / path).read_text())["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    return {each.name: each.specifier for group in groups for each in map(Requirement, group)}


@pytest.mark.parametrize("name", ["channels", "django", "pyopencl"])
def test_it_has_the_same_upper_bound_in_both_packages(name):
    bounds = requirements("pyproject.toml")[name]
    assert "<" in {bound.operator for bound in bounds}
    assert requirements("agents/pyproject.toml").get(name, bounds) == bounds


def test_the_server_installs_all_that_its_local_agent_needs():
    assert requirements("agents/pyproject.toml").keys() <= requirements("pyproject.toml").keys()


def test_django_keeps_a_rows_state_and_a_querys_row_type_where_we_look(db):
    row = User.objects.create_user("someone")
    assert type(row._state) is ModelState and (row._state.adding, row._state.db) == (False, "default")
    assert User.objects.all()._iterable_class is ModelIterable
    assert User.objects.values_list("id")._iterable_class is not ModelIterable


def test_django_begins_a_sqlite_transaction_in_the_method_that_we_override(transactional_db, monkeypatch):
    begin, began = DatabaseWrapper._start_transaction_under_autocommit, []
    monkeypatch.setattr(
        DatabaseWrapper, "_start_transaction_under_autocommit", lambda self: began.append(begin(self))
    )
    with transaction.atomic():
        assert began and connection.connection.in_transaction


def test_channels_names_handlers_and_lists_groups_as_we_expect():
    assert get_handler_name({"type": "websocket.connect"}) == "websocket_connect"
    layer = InMemoryChannelLayer()
    async_to_sync(layer.group_add)("group", "channel")
    assert "group" in layer.groups
    async_to_sync(layer.group_discard)("group", "channel")
    assert "group" not in layer.groups


def test_pyopencl_has_its_thin_program_class_and_links_to_the_loader():
    require_module("pyopencl")
    from pyopencl import _cl

    assert "options" in _cl._Program._build.__doc__ and "devices" in _cl._Program._build.__doc__
    assert "headers" in _cl._Program.compile.__doc__ and "programs" in _cl._Program.link.__doc__
    assert ctypes.CDLL(_cl.__file__).clGetDeviceInfo
