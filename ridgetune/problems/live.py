"""From the arguments of `tune` to a problem, for a function or for kernel source."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..errors import InputError
from .arrays import library_of
from .calls import send_checks
from .draft import Draft
from .function import FunctionDraft, defaults_of
from .source import draft_of
from .space import Space


def describe(
    target: Any,
    args: Sequence[Any],
    parameters: Any,
    options: dict[str, Any],
    sizes: Mapping[str, Any] | None,
    *,
    same_host: bool,
) -> Draft:
    if library_of(args) or not isinstance(args, list | tuple):
        raise InputError(f"args: expected a tuple of arguments, as in (x,), not a {type(args).__name__}")
    space, options = Space(parameters), dict(options)
    checks = {role: options.pop(role) for role in ("reference", "compare") if options.get(role) is not None}
    if stray := next((role for role, each in checks.items() if not callable(each)), None):
        raise InputError(f"{stray}: expected a function")
    draft: Draft
    if callable(target):
        kwargs, files = options.pop("kwargs", None) or {}, options.pop("files", ())
        draft = FunctionDraft(
            {"function": target, **checks}, args, kwargs, space, files=files, same_host=same_host
        )
    else:
        draft = draft_of(target, args, space, options.pop("backend", ""), options.pop("entry", ""))
        draft.update({"launch": _launch(options, space)})
        if checks:
            send_checks(draft, checks, same_host=same_host)
    for count in "flops", "bytes":
        if callable(options.get(count)):
            options[count] = space.expression(options[count], count)
    draft.update({"verify": {name: options.pop(name, None) for name in ("rtol", "atol")}})
    draft.update({"parameters": space.table, "sizes": sizes or draft.sizes(), **options})
    return draft


def constrain(draft: Draft, target: Any, constraints: Any, baseline: Mapping[str, Any] | None) -> None:
    space = draft.space
    defaults = {}
    for name, value in defaults_of(target, space.values).items() if callable(target) else ():
        if (label := space.label(name, value)) is not None:
            defaults[name] = label
        elif name not in (baseline or {}):
            draft.notes.append(
                f"The function's default, {name}={value!r}, is not in the space, so it was not measured."
            )
    draft.update(
        {"constraints": space.constraints(constraints), "baseline": defaults | space.labelled(baseline or {})}
    )


def declare_outputs(draft: Draft, dry_run: Callable[[], Mapping[str, Any]], *, own_baseline: bool) -> None:
    """`own_baseline` says that the caller gave none, so that another may be taken if ours is not legal."""
    verify = draft.keys.get("verify", {})
    draft.keys["verify"] = {"enabled": False}
    try:
        report = dry_run()
    except InputError as error:
        if not (own_baseline and "the baseline breaks" in str(error) and draft.keys.pop("baseline", None)):
            raise
        draft.notes.append(
            "The function's defaults break a constraint, so another configuration is the baseline."
        )
        report = dry_run()
    draft.keys["verify"] = verify
    draft.learn(report)
    if all(each.get("role", "in") == "in" for each in draft.keys["arguments"]):
        draft.keys["verify"] = {"enabled": False}
        draft.notes.append(
            "The baseline returns nothing and writes to no argument, so there is nothing to check."
        )


def _launch(options: dict[str, Any], space: Space) -> dict[str, Any]:
    """Each extent is a number, an expression or a callable."""

    def extent(value: Any, what: str) -> Any:
        if isinstance(value, list | tuple):
            return [extent(each, f"{what}[{axis}]") for axis, each in enumerate(value)]
        return space.expression(value, what) if callable(value) else value

    return {name: extent(options.pop(name, None), name) for name in ("grid", "block", "shared_bytes")}
