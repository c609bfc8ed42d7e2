"""From a problem file's text to a checked `Problem`."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath

from tuner.errors import InputError
from tuner.files.paths import present_path, read_path
from tuner.files.stores import read_file
from tuner.files.toml_document import Entry
from tuner.formats.recording import read_recording
from tuner.formats.t1 import read_t1_space
from tuner.messages import quote
from tuner.problem.backends import BACKENDS, KERNELS
from tuner.problem.command import read_command, read_environment, read_metric
from tuner.problem.datatypes import PRECISIONS, TYPES
from tuner.problem.files import ProblemFiles, is_recording, load_problem, problem_text
from tuner.problem.kernel.arguments import ArgumentReader
from tuner.problem.kernel.building import source_entries, with_build
from tuner.problem.kernel.checks import optional_count, with_checks
from tuner.problem.keys import MISPLACED, open_problem
from tuner.problem.model import Argument, LaunchExpressions, Problem
from tuner.problem.objectives import recorded_names, with_objectives
from tuner.problem.other_sizes import read_exact_sizes
from tuner.problem.parameters import Size, read_baseline, read_recorded_baseline, read_ruled_space, read_sizes
from tuner.problem.placeholders import read_word
from tuner.problem.t1 import is_t1
from tuner.space import Space

MAX_NAME_LENGTH = 200
MAX_SAMPLES = 1_000
MAX_SECONDS = 7 * 24 * 3600


def parse_problem(files: ProblemFiles, sizes: Mapping[str, Size] | None = None) -> Problem:
    """`sizes` replace values in `[sizes]`."""
    root, backend = open_problem(files.text, files.name)
    sizes = read_sizes(root["sizes"], sizes or {})
    traits = BACKENDS[backend]
    has_source = root["source"].present or traits.needs_source
    source = present_path(source_entries(root)[0], files.files) if has_source else ""
    if traits.recorded:
        recording = read_recording(files.files[source], source, recorded_names(root))
        space, baseline = recording.space, read_recorded_baseline(root["baseline"], recording)
        if both := sizes.keys() & space.names:
            raise root["sizes"][min(both)].error(f"{quote(min(both))} is both a size and a parameter")
    else:
        space = read_ruled_space(root, backend, sizes)
        baseline = read_baseline(root["baseline"], space)
    read_exact_sizes(root, sizes)
    known = [*space.names, *sizes]
    timing, limits = root["timing"], root["limits"]
    timing.allow(
        ("noise", "seconds", "cold", "samples", "warm_up", *["returned"] * traits.reports_time), MISPLACED
    )
    limits.allow(("build_seconds", "run_seconds"), MISPLACED)
    problem = Problem(
        name=_name(root["name"], files.name),
        backend=backend,
        space=space,
        baseline=baseline,
        sizes=sizes,
        files=tuple(sorted(files.files)),
        source=source,
        safe_to_repeat=root["safe_to_repeat"].flag(traits.safe_to_repeat),
        flops=root["flops"].expression(known) if root["flops"].present else None,
        bytes=root["bytes"].expression(known) if root["bytes"].present else None,
        noise=timing["noise"].number(Problem.noise, 0.0001, 1),
        sampling_seconds=timing["seconds"].number(Problem.sampling_seconds, 0.001, MAX_SECONDS),
        cold_caches=timing["cold"].flag(False),
        returns_time=timing["returned"].flag(False),
        samples=optional_count(timing["samples"], 1, MAX_SAMPLES),
        warm_up=optional_count(timing["warm_up"], 0, MAX_SAMPLES),
        build_seconds=limits["build_seconds"].number(Problem.build_seconds, 0.001, MAX_SECONDS),
        run_seconds=limits["run_seconds"].number(Problem.run_seconds, 0.001, MAX_SECONDS),
    )
    if backend in KERNELS:
        problem = _with_kernel(problem, root, files.files, known)
    elif "verify" in traits.keys:  # Its agent finds the arguments in the source.
        problem = with_checks(problem, root["verify"], files.files, None)
    elif "command" in traits.keys:
        problem = replace(
            problem,
            command=read_command(root["command"], known),
            environment=read_environment(root["environment"], known),
            metric=read_metric(root["metric"]),
        )
    precision = read_word(root["precision"], sizes, space.names).choice(
        PRECISIONS, _precision(problem.arguments)
    )
    problem = with_objectives(replace(problem, precision=precision), root)
    for resolve in (problem.call, problem.flops_of, problem.bytes_of):
        resolve(baseline)
    return problem


def read_space(path: str | os.PathLike[str]) -> Space:
    """The space of a problem file, a T1 file or a recording. A kernel's source need not exist."""
    file = Path(path)
    data = read_file(file)
    if is_recording(file.name, data):
        return read_recording(data, file.name).space
    if is_t1(text := problem_text(data, file.name), file.name):
        return read_t1_space(data, file.name)
    root, backend = open_problem(text, file.name)
    if BACKENDS[backend].recorded:
        return parse_problem(load_problem(file)).space
    space = read_ruled_space(root, backend, read_sizes(root["sizes"], {}))
    read_baseline(root["baseline"], space)
    return space


def checked_space(path: str | os.PathLike[str], sizes: Mapping[str, Size]) -> tuple[Space, str]:
    """The space of a file that can be tuned. A T1 file that cannot gives its space and the reason.

    So does a problem file that lies apart from its sources.
    """
    try:
        return parse_problem(load_problem(path), sizes).space, ""
    except InputError as error:
        file = Path(path)
        if sizes or is_recording(file.name, data := read_file(file)):
            raise
        text = problem_text(data, file.name)
        if not (is_t1(text, file.name) or _has_no_sources(file, text)):
            raise
        return read_space(file), str(error)


def _has_no_sources(file: Path, text: str) -> bool:
    """Beside a file of the same kind, a source that is missing has rather been misspelt."""
    root = open_problem(text, file.name)[0]
    if root["root"].present or not root["source"].present:
        return False
    suffix = PurePosixPath(read_path(root["source"])).suffix.lower()
    source = file.parent / read_path(root["source"])
    near = [*file.parent.glob("*"), *file.parent.glob("*/*"), *source.parent.glob("*")]
    return not any(each.suffix.lower() == suffix or each.stem == source.stem != file.stem for each in near)


def _name(entry: Entry, file_name: str) -> str:
    stem = PurePosixPath(file_name).stem[:MAX_NAME_LENGTH]
    name = entry.text(stem, MAX_NAME_LENGTH).strip()
    if not name or re.search("[\0-\x1f\x7f\ud800-\udfff]", name):
        raise entry.expected("a name of one line")
    return name


def _with_kernel(problem: Problem, root: Entry, files: Mapping[str, bytes], known: list[str]) -> Problem:
    traits = BACKENDS[problem.backend]
    reader = ArgumentReader(problem.backend, problem.sizes, problem.space.names, files)
    arguments = reader.read(root["arguments"])
    if root["arrays"].value in ("torch", "cupy") and any(each.struct and each.shape for each in arguments):
        raise root["arrays"].error("only numpy has arrays of structs")
    outputs = [TYPES[name] for argument in arguments if argument.is_output for name in argument.element_types]
    problem = with_checks(problem, root["verify"], files, outputs)
    if problem.checks.enabled and not outputs:
        raise root["arguments"].error(
            'no array has role = "out" or "inout", so no result could be checked; '
            "to time the kernel unchecked, set enabled = false under [verify]"
        )
    return replace(
        with_build(problem, root, files),
        arguments=arguments,
        launch=_launch(root["launch"], known) if "launch" in traits.keys else None,
        arrays=root["arrays"].choice(("numpy", "torch", "cupy"), "numpy"),
    )


def _launch(entry: Entry, known: Collection[str]) -> LaunchExpressions:
    if not entry.present:
        raise entry.expected("a [launch] table with grid and block")
    entry.allow(("grid", "block", "shared_bytes"), MISPLACED)
    dimensions = []
    for part in entry["grid"], entry["block"]:
        if not part.present or part.value == []:
            raise part.expected("a list of one to three dimensions")
        extents = part.items(3) if isinstance(part.value, list) else [part]
        dimensions.append(tuple(extent.expression(known) for extent in extents))
    shared = entry["shared_bytes"]
    return LaunchExpressions(
        dimensions[0], dimensions[1], shared.expression(known) if shared.present else None
    )


def _precision(arguments: tuple[Argument, ...]) -> str:
    real = {"complex64": "float32", "complex128": "float64"}
    types = [(each, real.get(name, name)) for each in arguments if each.shape for name in each.element_types]
    floating = [(each, name) for each, name in types if name in PRECISIONS]
    deciding = [name for each, name in floating if each.is_output] or [name for _, name in floating]
    return max(deciding, key=lambda name: TYPES[name].size, default="float32")
