"""Keeps released import paths working after their code has moved.

`tuner/_aliasing.py` is a link to this file, because neither package may import the other.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any


def install(package: str, modules: Mapping[str, str], names: Mapping[str, str]) -> None:
    """Each table maps a released path to the present one, in the package unless it starts with `/`."""
    sys.meta_path.insert(0, _Aliases(package, modules, names))


class _Aliases:
    """A finder and a loader. Their abstract classes would add 14 ms to the start of every child."""

    def __init__(self, package: str, modules: Mapping[str, str], names: Mapping[str, str]) -> None:
        def full(path: str) -> str:
            return path[1:] if path.startswith("/") else f"{package}.{path}"

        self._modules = {full(old): full(new) for old, new in modules.items()}
        # For each module, the attributes that it has lost: where each is now, and under which name.
        self._lost: dict[str, dict[str, tuple[str, str | None]]] = {}
        for old, new in self._modules.items():
            parent, _, name = old.rpartition(".")
            self._lost.setdefault(parent, {})[name] = new, None
        for old, new in names.items():
            module, _, name = full(old).rpartition(".")
            home, _, new_name = full(new).rpartition(".")
            self._lost.setdefault(self._modules.get(module, module), {})[name] = home, new_name

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        loader: Any = self
        if fullname in self._modules:
            return ModuleSpec(fullname, loader)
        if fullname not in self._lost:
            return None
        spec = PathFinder.find_spec(fullname, path)
        if spec is None or spec.origin is None:  # All that it held has moved.
            return ModuleSpec(fullname, loader, is_package=True)
        spec.loader = _Source(fullname, spec.origin, self._lost[fullname])
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        """Leaves it to Python."""

    def exec_module(self, module: ModuleType) -> None:
        if present := self._modules.get(module.__name__):
            sys.modules[module.__name__] = import_module(present)
        else:
            _forward(module, self._lost[module.__name__])


class _Source(SourceFileLoader):
    def __init__(self, fullname: str, path: str, lost: Mapping[str, tuple[str, str | None]]) -> None:
        super().__init__(fullname, path)
        self._lost = lost

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _forward(module, self._lost)


def _forward(module: ModuleType, lost: Mapping[str, tuple[str, str | None]]) -> None:
    def find(name: str) -> Any:
        if name not in lost:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        home, new_name = lost[name]
        return getattr(import_module(home), new_name) if new_name else import_module(home)

    vars(module)["__getattr__"] = find
