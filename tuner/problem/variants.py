"""A problem with another source, another compiler or more options."""

import posixpath
import shlex
from collections.abc import Mapping

import tomlkit
from tomlkit.exceptions import TOMLKitError

from tuner.errors import InputError
from tuner.expressions.syntax import plain_spaces
from tuner.messages import quote
from tuner.problem.backends import BACKENDS
from tuner.problem.files import ProblemFiles, prepare_files
from tuner.problem.keys import open_problem
from tuner.problem.t1 import is_t1

UNTUNED = "RIDGETUNE_UNTUNED"


def with_source(
    files: ProblemFiles, source: str, content: bytes, beside: Mapping[str, bytes]
) -> ProblemFiles:
    """`content` replaces the file `source`. `beside` are headers that it may include, by name."""
    near = {posixpath.join(posixpath.dirname(source), name): each for name, each in beside.items()}
    return prepare_files(files.name, files.text.encode(), {**files.files, **near, source: content})


def with_a_parameter(files: ProblemFiles) -> ProblemFiles:
    """A kernel with nothing to tune can still be compared. Its space needs one idle parameter."""
    root, backend = open_problem(files.text, files.name)
    if root["parameters"].value or BACKENDS[backend].recorded or is_t1(files.text, files.name):
        return files
    document = _document(files)
    document["parameters"] = {UNTUNED: [0]}
    return ProblemFiles(files.name, document.as_string(), files.files)


def with_build(files: ProblemFiles, compiler: str = "", options: str = "") -> ProblemFiles:
    """The problem file is edited, so that a diff shows the change and a study of it needs nothing else."""
    if not (compiler or options):
        return files
    backend = open_problem(files.text, files.name)[1]
    if is_t1(files.text, files.name):
        raise InputError(f"{files.name}: a T1 file takes no other compiler or options; compare two files")
    if "compiler_options" not in BACKENDS[backend].keys:
        raise InputError(f"{files.name}: the {backend} back end has no compiler to change")
    document = _document(files)
    if compiler:
        document["compiler"] = compiler
    if options:
        try:
            words = shlex.split(options)
        except ValueError:
            raise InputError(f"the options {quote(options)} have a quote that is not closed") from None
        document["compiler_options"] = [*document.unwrap().get("compiler_options", []), *words]
    return ProblemFiles(files.name, document.as_string(), files.files)


def _document(files: ProblemFiles) -> tomlkit.TOMLDocument:
    try:
        return tomlkit.parse(plain_spaces(files.text))
    except TOMLKitError as error:
        raise InputError(f"{files.name}: {error}") from None
