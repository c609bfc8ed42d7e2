"""Describes all that other programs can rely on: python -m tests.released.surface > surface-VERSION.json"""

import ast
import contextlib
import inspect
import io
import json
import os
import re
import sys
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PACKAGES = ("agents", "dashboard", "ridgetune", "tuner")
# Scripts that run on a host, and what Django alone loads.
NOT_IMPORTED = re.compile(r"/(examples|migrations|onhost)/|/(__main__|onhost|boot|aliases|_aliasing)\.py$")


def defined_names(path):
    """What a file defines itself, or offers through `__all__`."""
    names = []
    for node in ast.parse(path.read_text()).body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.append(node.name)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            stored = [each for target in targets for each in ast.walk(target) if isinstance(each, ast.Name)]
            names += [each.id for each in stored if isinstance(each.ctx, ast.Store)]
    return names


def arguments(function):
    """As in a `def`, with `=` after each one that may be left out."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    words = []
    for each in parameters:
        if each.kind is each.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        words.append(stars + each.name + ("" if each.default is each.empty else "="))
    return " ".join(words)


def public_names(module, path):
    """Each name with its arguments, or with None if it is not called. A member is `Class.member`."""
    found = {}
    for name in sorted({*defined_names(path), *getattr(module, "__all__", ())} - {"logger"}):
        if name.startswith("_"):
            continue
        value = getattr(module, name)
        ours = getattr(value, "__module__", "").startswith(PACKAGES)
        found[name] = (
            arguments(value) if ours and (inspect.isfunction(value) or inspect.isclass(value)) else None
        )
        if inspect.isclass(value) and ours and re.match(r"ridgetune|tuner|agents\.protocol", module.__name__):
            for member in vars(value):
                if not member.startswith("_"):
                    method = getattr(value, member)
                    found[f"{name}.{member}"] = arguments(method) if inspect.isroutine(method) else None
    return found


def modules():
    found = {}
    for path in sorted(path for package in PACKAGES for path in (ROOT / package).rglob("*.py")):
        if not NOT_IMPORTED.search(relative := path.relative_to(ROOT).as_posix()):
            name = relative.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
            found[name] = public_names(import_module(name), path)
    return found


def routes(patterns, prefix="", space=""):
    """Each address, with its name if it has one."""
    for each in patterns:
        if hasattr(each, "url_patterns"):
            inner = f"{space}{each.namespace}:" if each.namespace else space
            yield from routes(each.url_patterns, prefix + str(each.pattern), inner)
        else:
            yield prefix + str(each.pattern), each.name and space + each.name


def printed_help(main, *words):
    output, sys.argv = io.StringIO(), [*words, "--help"]
    with contextlib.redirect_stdout(output), contextlib.suppress(SystemExit):
        main()
    return output.getvalue().replace(str(Path.home()), "~")


def helps():
    found = {}
    for program, package in ("ridgetune", "dashboard"), ("ridgetune-agent", "agents"):
        main = import_module(f"{package}.cli").main
        found[program] = printed_help(main, program)
        for command in re.findall(r"^ {2,4}([a-z]+)\b", found[program], re.MULTILINE):
            found[f"{program} {command}"] = printed_help(main, program, command)
    return found


def interfaces():
    """Everything but the modules. Django has to be set up."""
    from django.urls import get_resolver

    from dashboard import sockets
    from dashboard.api import api
    from dashboard.celery import app

    app.loader.import_default_modules()
    return {
        "openapi": json.loads(json.dumps(api.get_openapi_schema())),
        "routes": sorted(routes(get_resolver().url_patterns), key=str),
        "sockets": sorted(sockets.PAGES),
        "tasks": sorted(name for name in app.tasks if not name.startswith("celery.")),
        "help": helps(),
    }


def set_up_django():
    """On a temporary data folder, and without the tests' own apps."""
    import django
    from django.conf import settings

    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    settings.INSTALLED_APPS = [app for app in settings.INSTALLED_APPS if not app.startswith("tests.")]
    django.setup()


def describe(with_modules=True):
    os.environ["COLUMNS"] = "110"
    set_up_django()
    return interfaces() | ({"modules": modules()} if with_modules else {})


if __name__ == "__main__":
    print(json.dumps(describe("--no-modules" not in sys.argv), indent=0, ensure_ascii=False))
