"""A study or a sweep, as the text of a file."""

import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Generic, TypeVar

import msgspec
from django.utils.text import slugify

from dashboard.accounts.models import User
from dashboard.common import units
from dashboard.fleet.models import Submitted
from dashboard.studies import lookup, serializers
from dashboard.studies.analysis import front
from dashboard.studies.core import job_specs, warnings
from dashboard.studies.core.problems import files_of, problem_of, size_rules_of
from dashboard.studies.engine import sweeps
from dashboard.studies.models import Study, Sweep
from dashboard.studies.shapes import answers
from dashboard.work.kinds import kind_of
from tuner.errors import InputError
from tuner.formats import code, dispatch
from tuner.formats.results import Details, Header, Result, Workload
from tuner.formats.results.cache import write_cache
from tuner.formats.results.native import write_json
from tuner.formats.results.rows import write_csv
from tuner.formats.results.t4 import write_t4
from tuner.messages import quote, suggest
from tuner.problem import Call
from tuner.problem.kernel.references import mentions, only_unrolls
from tuner.shapes.export import lookups
from tuner.space import Config, Value
from tuner.space.values import value_key

from . import shape_exports
from .report import render_report
from .shape_exports import ZIP

Work = TypeVar("Work", bound=Submitted)

_PAGE = 2_000
_SPELLINGS = {"kernel-tuner": "cache", "kt": "cache", "header": "c", "h": "c", "report": "html"}


@dataclass(frozen=True)
class Export:
    file_name: str
    media_type: str
    pieces: Iterable[str | bytes]


@dataclass(frozen=True)
class Format(Generic[Work]):
    title: str
    suffix: str
    media_type: str
    write: Callable[[Work, User], Iterable[str | bytes] | Export]
    """Raises `InputError` before it gives any text. An `Export` is for a file that is found by its name."""


def export_study(user: User, study: Study, format_name: str, trial: int | None = None) -> Export:
    """`trial` takes the winner's place, as when it is picked from a Pareto front."""
    if trial is None:
        return _export(user, study, format_name, STUDY_FORMATS)
    formats = {
        name: replace(
            STUDY_FORMATS[name],
            suffix=f"-trial-{trial}{STUDY_FORMATS[name].suffix}",
            write=_winner(write, trial),
        )
        for name, write in _CONFIG_WRITERS.items()
    }
    return _export(user, study, format_name, formats)


def export_sweep(user: User, sweep: Sweep, format_name: str) -> Export:
    return _export(user, sweep, format_name, SHAPE_FORMATS)


def _export(user: User, work: Work, name: str, formats: Mapping[str, Format[Work]]) -> Export:
    folded = name.strip().casefold().replace("_", "-")
    if (chosen := formats.get(_SPELLINGS.get(folded, folded))) is None:
        raise InputError(f"unknown format {quote(name)}{suggest(name, formats)}")
    if isinstance(written := chosen.write(work, user), Export):
        return written
    stem = slugify(work.name)[:60] or work._meta.model_name
    partial = kind_of(type(work)).file_suffix(work)
    return Export(f"{stem}-{work.pk}{partial}{chosen.suffix}", chosen.media_type, written)


def _header(study: Study) -> Header:
    workload = msgspec.convert(study.workload, Workload | None)
    doubts = {name: value for name, value in warnings.fields(study).items() if value}
    objective = study.metric, study.unit, study.maximise
    return Header(study.name, study.device_model, study.sizes, *objective, workload, **doubts)


def _rows(study: Study, *names: str) -> Iterator[tuple[Any, ...]]:
    """A page at a time, and only what was known when `study` was read, since it may be running."""
    done = study.trials.done().filter(revision__lte=study.revision).order_by("number")
    for start in range(0, study.trial_count, _PAGE):
        yield from done.filter(number__gt=start, number__lte=start + _PAGE).values_list(*names)


def _results(study: Study) -> Iterator[Result]:
    rows = _rows(study, "config", "outcome", "value", *Details.__struct_fields__)
    return (Result(config, outcome, value, Details(*details)) for config, outcome, value, *details in rows)


def _parameters(study: Study) -> list[str]:
    if (first := next(_rows(study, "config"), None)) is None:
        raise InputError(f"study {study.id} has no results yet")
    return list(first[0])


def _values_tried(study: Study) -> dict[str, list[Value]]:
    seen: dict[str, dict[object, Value]] = {name: {} for name in _parameters(study)}
    for (config,) in _rows(study, "config"):
        for name, value in config.items():
            seen[name][value_key(value)] = value
    return {
        name: sorted(values.values(), key=lambda value: (isinstance(value, str), value))
        for name, values in seen.items()
    }


def _cache(study: Study, user: User) -> Iterator[str]:
    entry = "" if study.imported else job_specs.template(study).kernel.entry
    return write_cache(_header(study), _values_tried(study), _results(study), entry)


def _json(study: Study, user: User) -> Iterator[str]:
    return write_json(_header(study), serializers.study_document(study), _results(study))


def _build_of(study: Study, config: Config) -> Call:
    """What a configuration adds to the build. Options that hold no placeholder are the user's already."""
    if study.imported or not study.build_need:
        return Call()
    problem = problem_of(study)
    call = problem.call(config)
    if study.backend != "cuda" and (zeros := [name for name, value in config.items() if value == 0]):
        # Agents drop `#pragma unroll 0`, which Clang refuses. The nearest that a macro comes is no count.
        sources = [content for path, content in files_of(study).files.items() if not path.endswith(".npy")]
        call = replace(call, macros={each: "" for each in zeros if only_unrolls(each, sources)} | call.macros)
    return replace(call, compiler_options=()) if call.compiler_options == problem.compiler_options else call


def _defined(study: Study, config: Config) -> Config:
    """Without the parameters that only name a compiler or whole options: those are no use as macros."""
    if study.imported or not study.build_need:
        return config
    problem = problem_of(study)
    words = {name for name in config if f"{{{name}}}" in (problem.compiler, *problem.compiler_options)}
    if words:
        texts = [content for path, content in files_of(study).files.items() if not path.endswith(".npy")]
        texts.append(" ".join(map(str, problem.call(config).macros.values())).encode())
        words = {name for name in words if not mentions(name, texts)}
    return {name: value for name, value in config.items() if name not in words}


def _header_file(study: Study, config: Config, title: str) -> str:
    build = _build_of(study, config)
    command = shlex.join(filter(None, [build.compiler, *build.compiler_options]))
    notes = [f"Build it with: {command}"] if command else []
    unrolls = [name for name, text in build.macros.items() if not text and config.get(name) == 0]
    notes += [f"It was measured without the line #pragma unroll {name}." for name in unrolls]
    return code.c_header(_defined(study, config) | build.macros, " ".join([title, *notes]))


def _flags(study: Study, config: Config, title: str) -> str:
    build = _build_of(study, config)
    return code.compiler_flags(_defined(study, config) | build.macros, build.compiler_options)


def _winner(
    write: Callable[[Study, Config, str], str], picked: int | None = None
) -> Callable[[Study, User], list[str]]:
    def write_winner(study: Study, user: User) -> list[str]:
        best = study.trials.filter(number=picked).first() if picked else study.winner or study.leader
        if best is None or best.value is None:
            what = f"trial {picked}" if picked else "configuration"
            raise InputError(f"study {study.id} has no {what} that ran correctly")
        standing = "winner" if study.verdict else "best" if study.imported else "unconfirmed best"
        standing = f"picked trial {picked}" if picked else standing
        where = "".join(
            f", {each}" for each in (study.device_model, units.settings_text(study.sizes)) if each
        )
        value = f"{(not picked and study.winner_value) or best.value:.4g} {study.unit}".rstrip()
        value = (
            ", ".join(f"{name} {each:.4g}" for name, each in front.metrics_of(study, best).items()) or value
        )
        title = (
            f"{study.name}{where}: the {standing} of Ridgetune study {study.id}, {value} ({study.origin})."
        )
        return [write(study, best.config, " Warning: ".join([title, *warnings.texts(study)]))]

    return write_winner


def _table(write: Callable[..., str], over_shapes: Callable[..., str]) -> Callable[[Sweep, User], list[str]]:
    def write_table(sweep: Sweep, user: User) -> list[str]:
        if sweep.over_shapes:
            return [over_shapes(answers.dispatch_of(sweep))]
        if sweep.active:
            raise InputError(f"sweep {sweep.id} has not finished")
        studies = list(sweep.studies.select_related("winner").order_by("id"))
        cases = [
            dispatch.Case(
                study.device_model,
                study.sizes,
                study.winner.config,
                study.winner_value,
                **warnings.fields(study),
                rules=size_rules_of(study),
                runners_up=(trial.config for trial in islice(lookup.ranked_trials(study), 1, None)),
            )
            for study in studies
            if study.winner and sweeps.answered(study)
        ]
        if not cases:
            raise InputError(f"no study of sweep {sweep.id} has a winner")
        return [write(sweep.name, cases, sweeps.missing(studies))]

    return write_table


def _vllm_table(sweep: Sweep, user: User) -> Export:
    name, text = shape_exports.vllm_table(sweep)
    return Export(name, _JSON, [text])


_JSON, _CSV, _TEXT = "application/json", "text/csv", "text/plain"
_CONFIG_WRITERS: dict[str, Callable[[Study, Config, str], str]] = {
    "c": _header_file,
    "flags": _flags,
    "triton": lambda _, config, title: code.triton_config(config, title),
}
STUDY_FORMATS: dict[str, Format[Study]] = {
    "html": Format("Report", ".html", "text/html", lambda study, user: [render_report(user, study)]),
    "c": Format("C header", ".h", _TEXT, _winner(_header_file)),
    "flags": Format("Compiler flags", ".txt", _TEXT, _winner(_flags)),
    "triton": Format("triton.Config", ".py", _TEXT, _winner(_CONFIG_WRITERS["triton"])),
    "csv": Format(
        "CSV", ".csv", _CSV, lambda study, _: write_csv(_header(study), _parameters(study), _results(study))
    ),
    "json": Format("JSON", ".json", _JSON, _json),
    "t4": Format("T4", ".t4.json", _JSON, lambda study, _: write_t4(_header(study), _results(study))),
    "cache": Format(
        "Kernel Tuner cache",
        ".cache.json",
        _JSON,
        _cache,
    ),
}
SWEEP_FORMATS: dict[str, Format[Sweep]] = {
    "c": Format("C header", ".h", _TEXT, _table(dispatch.as_c, lookups.as_c)),
    "python": Format("Python", ".py", _TEXT, _table(dispatch.as_python, lookups.as_python)),
    "json": Format("JSON", ".json", _JSON, _table(dispatch.as_json, lookups.as_json)),
    "csv": Format("CSV", ".csv", _CSV, _table(dispatch.as_csv, lookups.as_csv)),
}
SHAPE_FORMATS: dict[str, Format[Sweep]] = {
    **SWEEP_FORMATS,
    "cmake": Format("Library", ".zip", ZIP, lambda sweep, _: [shape_exports.cmake_project(sweep)]),
    "vllm": Format("vLLM's table", ".json", _JSON, _vllm_table),
    "vllm-zip": Format(
        "vLLM's tables", "-vllm.zip", ZIP, lambda sweep, _: [shape_exports.vllm_tables(sweep)]
    ),
}
"""A sweep over a file of shapes has more."""
