"""Builds a shared library with the host's C compiler."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property
from pathlib import Path

from ...host.output import HeadAndTail
from ...host.processes import OUTSIDE_SIGNALS, describe_exit
from ...host.stamps import SEARCH_VARIABLES
from ...protocol.jobs import Build, Kernel
from ...protocol.limits import clip
from ...protocol.results import Outcome
from ..base import Binary, KernelFailure
from ..support import includes
from ..support.macro_scope import build_with_scoped_macros
from .headers import Preludes
from .source import language_of, other_unit, translation_unit
from .target import options_for

# Hidden symbols cannot be confused with the process's own. Without symbol tables and a build id, equal code
# gives equal bytes.
_COMPILE = ["-pipe", "-fPIC", "-fvisibility=hidden", "-idirafter", "."]
# A short loop that crosses a cache line can take twice as long. Other functions must not decide that.
_COMPILE += ["-falign-functions=64"]
# The options may include the linker's, of which Clang would warn.
_ONLY_COMPILE = ["-c", "-Wno-unused-command-line-argument"]
_LINK = ["-shared", "-Wl,-z,defs,--build-id=none"] if sys.platform == "linux" else ["-shared"]
_STRIP = ["-s"] if sys.platform == "linux" else []

_COMPILER_NAME = re.compile(
    r"(cc|c\+\+|gcc|g\+\+|(arm|amd)?clang(\+\+)?|icx|icpx)(-\d[\w.]{0,20})?", re.ASCII
)
_MOST_NAMED = 64

_PRECOMPILE_SECONDS = 30
"""Under a tighter limit, precompiling headers could make a build time out."""

_ERROR = re.compile(
    r"^.*(?:\berror\b:|undefined reference|undefined symbol|multiple definition|cannot find ).*$",
    re.MULTILINE,
)
_HOST_TROUBLE = re.compile(
    r"^\S+: (?:fatal )?error: (?:cannot execute|(?:Terminated|Killed) signal).*|No space left on device",
    re.MULTILINE,
)


class Compiler:
    def __init__(self, name: str = "") -> None:
        """With no name, the host's default."""
        self._name = name

    def build(self, job: Build, folder: Path) -> Binary:
        if self._name and not self.version:
            raise RuntimeError(f"this host has no working compiler named {self._name}")
        return build_with_scoped_macros(job, folder, self._build_in_scratch)

    def _build_in_scratch(self, job: Build, folder: Path) -> Binary:
        # New files are quicker than old ones: some file systems flush a file that is overwritten.
        with tempfile.TemporaryDirectory(dir=self._scratch) as scratch:
            return self._build(job, folder, Path(scratch))

    def _build(self, job: Build, folder: Path, scratch: Path) -> Binary:
        kernel = job.kernel
        languages = {source: language_of(source) for source in kernel.all_sources}
        language = languages[kernel.source]
        options = options_for(job.target, kernel.compiler_options)
        if len(set(languages.values())) > 1:
            by_language = {each: _for_language(options, each) for each in languages.values()}
        else:
            by_language = {language: options}

        def run(text: str, output: Path, language: str, before: list[str], after: list[str]) -> str:
            (unit := output.with_suffix(".unit")).write_text(text, encoding="utf-8")
            command = [*self._command, *_COMPILE, "-x", language, "-", "-x", "none", *before]
            command += [*by_language[language], *_listing(output), "-o", str(output), *after]
            status, log = _compile(command, unit, folder)
            if status != 0 or not output.is_file():
                raise _failure(kernel, status, log)
            return log

        objects = {each: scratch / f"{n}.o" for n, each in enumerate(languages) if each != kernel.source}
        log = "".join(
            run(other_unit(source, job.config), output, languages[source], _ONLY_COMPILE, [])
            for source, output in objects.items()
        )
        prelude = self._prelude(job, folder, language, by_language[language])
        unit = translation_unit(kernel, job.config, prelude)
        library, libraries = scratch / "kernel.so", ["-lm", *["-lstdc++"] * ("c++" in languages.values())]
        link = _LINK if job.listings else [*_LINK, *_STRIP]
        log += run(unit, library, language, [*link, *map(str, objects.values())], libraries)
        lists = [*scratch.glob("*.d"), *([prelude.with_suffix(".d")] if prelude else [])]
        read = [path for each in lists for path in includes.from_makefile(each)]
        return Binary(library.read_bytes(), log, host_files=(*read, *self._other_inputs(options)))

    def _other_inputs(self, options: list[str]) -> list[str]:
        """Besides headers: the compiler, the folders that it searches, and the libraries in those."""
        folders = [each for name in SEARCH_VARIABLES for each in os.environ.get(name, "").split(os.pathsep)]
        folders += ["/usr/local/include", *includes.folders_in(options)]
        names = [f"lib{each[2:]}.a" for each in options if each.startswith("-l")]
        return [
            shutil.which(self._command[0]) or "",
            *folders,
            *(os.path.join(folder, name) for folder in folders for name in names),
            *(each for each in options if each.startswith("/")),
        ]

    def _prelude(self, job: Build, folder: Path, language: str, options: list[str]) -> Path | None:
        def precompile(prelude: Path) -> bool:
            # Only GCC is sure to fall back on the text when a parameter's name occurs in a header.
            if "Free Software Foundation" not in (self.version or ""):
                return False
            command = [*self._command, *_COMPILE, *options, "-c", "-x", f"{language}-header"]
            command += [str(prelude), *_listing(prelude), "-o", f"{prelude}.gch"]
            return _compile(command, Path(os.devnull), folder)[0] == 0

        # A forced include would come before ours.
        if job.build_seconds < _PRECOMPILE_SECONDS or any(each.startswith("-include") for each in options):
            return None
        return self._preludes.get(folder, job.kernel.source, options, precompile)

    @property
    def _command(self) -> list[str]:
        return [self._name] if self._name else compiler_command()

    @cached_property
    def version(self) -> str | None:
        try:
            printed = subprocess.run(
                [*self._command, "--version"], capture_output=True, check=True, text=True, errors="replace"
            )
        except (OSError, ValueError, subprocess.CalledProcessError):
            return None
        return (printed.stdout or printed.stderr).strip()

    @cached_property
    def _scratch(self) -> Path:
        # Under the child's own temporary folder, which its guardian removes.
        return Path(tempfile.mkdtemp())

    @cached_property
    def _preludes(self) -> Preludes:
        return Preludes(self._scratch)


@cache
def compiler_named(name: str) -> Compiler:
    return Compiler(name)


def named_compilers() -> tuple[tuple[str, str], ...]:
    """The name and version of each compiler on the PATH."""
    programs = (each.name for folder in os.get_exec_path() for each in Path(folder).glob("*"))
    names = sorted(set(filter(_COMPILER_NAME.fullmatch, programs)))[:_MOST_NAMED]
    with ThreadPoolExecutor() as pool:
        versions = pool.map(lambda name: compiler_named(name).version, names)
    return tuple((name, first_line(text)) for name, text in zip(names, versions, strict=True) if text)


def first_line(version: str) -> str:
    return clip(version.partition("\n")[0], 200)


def _listing(output: Path) -> list[str]:
    """The options that list every header that is read, in a `.d` file beside the output."""
    return ["-MD", "-MF", str(output.with_suffix(".d"))]


def _for_language(options: list[str], language: str) -> list[str]:
    """Where C and C++ are built together, each gets only its own -std."""
    return [each for each in options if not each.startswith("-std=") or ("++" in each) == (language == "c++")]


def _failure(kernel: Kernel, status: int, log: str) -> Exception:
    if -status in OUTSIDE_SIGNALS:
        return RuntimeError(f"the compiler {describe_exit(status)}")
    if trouble := _HOST_TROUBLE.search(log):
        return RuntimeError(f"the compiler cannot work on this host: {trouble[0]}")
    error = _ERROR.search(log)
    reason = error[0] if error else f"the compiler {describe_exit(status)} and made no library"
    if reason.startswith("<call of"):
        names = ", ".join(each.name for each in kernel.arguments)
        reason = f"cannot call {kernel.entry}({names}): {reason.partition('error: ')[2]}"
    return KernelFailure(Outcome.BUILD_FAILED, reason, log)


def compiler_command() -> list[str]:
    return shlex.split(os.environ.get("CC", "")) or ["cc"]


@cache
def _environment() -> dict[bytes, bytes]:
    # Messages are read for their first error, so they must not be translated. The epoch fixes __DATE__.
    return os.environb | {b"LC_ALL": b"C", b"SOURCE_DATE_EPOCH": b"0"}


def _compile(command: list[str], unit: Path, folder: Path) -> tuple[int, str]:
    output = HeadAndTail()
    with unit.open("rb", buffering=0) as source:
        try:
            compiler = subprocess.Popen(
                command,
                bufsize=0,
                stdin=source,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                cwd=folder,
                env=_environment(),
            )
        except (FileNotFoundError, PermissionError) as error:
            if error.filename != command[0]:
                raise
            raise RuntimeError(f"the compiler cannot be started: {command[0]}: {error.strerror}") from None
    with compiler:
        assert compiler.stdout
        while data := compiler.stdout.read(65_536):
            output.add(data)
    return compiler.returncode, output.take()
