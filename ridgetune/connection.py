"""`connect` and `tune`."""

from __future__ import annotations

import atexit
import contextlib
import difflib
import functools
import inspect
import json
import math
import os
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from . import forms, git, versions
from .client import LAYOUT_STUDY, STUDY, SUITE_RUN, SWEEP, Client, Document, Work
from .comparisons import Comparison
from .errors import InputError, NotFoundError, RidgetuneError
from .forms import Config, File
from .handles import LayoutStudy, SuiteRun, Sweep, say
from .local import LocalStack, shared_stack
from .study import Study
from .submitting import Submitter

Rule = str | Callable[..., Any]

_DEFAULT_BUDGET = 100


class Connection:
    """A server, or the embedded stack on this host. Get one from `connect`."""

    def __init__(self, client: Client, pool: str = "", stack: LocalStack | None = None) -> None:
        self._client, self._pool, self._stack = client, pool, stack

    @property
    def url(self) -> str:
        """The dashboard's address."""
        return self._client.url

    @property
    def is_embedded(self) -> bool:
        """Whether it is the stack that this process started on this host."""
        return self._stack is not None

    def tune(
        self,
        target: Callable[..., Any] | File,
        args: Sequence[Any] = (),
        space: Mapping[str, Iterable[Any]] | None = None,
        *,
        constraints: Rule | Sequence[Rule] = (),
        baseline: Config | None = None,
        budget: int | None = None,
        candidates: Sequence[Config] = (),
        sizes: Config | None = None,
        device: str = "",
        tags: str | Sequence[str] = (),
        wait: bool = True,
        progress: bool = True,
        **options: Any,
    ) -> Study:
        """As `ridgetune.tune`, on this server."""
        fields = forms.study_fields(budget, tags, options) | {"devices": [device]}
        known = [*inspect.signature(self.tune).parameters, *forms.STUDY_OPTIONS, "kwargs"]
        for name in options:
            spelt = "time_limit" if name == "time" else name  # The command's flag is --time.
            if name not in known and (meant := difflib.get_close_matches(spelt, known, 1, 0.8)):
                raise InputError(f"there is no option {name}; did you mean {meant[0]}?")
        timed = bool(fields.get("time_limit"))
        if not callable(target) and not forms.is_source(target):
            if Path(target).suffix in (".c", ".cpp", ".cu", ".cl"):
                raise InputError(
                    f"{target}: for a kernel, pass its text, as in Path({str(target)!r}).read_text()"
                )
            given = {"args": len(args), "space": space, "constraints": constraints, "baseline": baseline}
            if stray := [name for name, value in given.items() if value] + list(options):
                raise InputError(
                    f"{target}: {stray[0]} cannot be given with a problem file, which says all that"
                )
            fields |= {"sizes": forms.sizes([sizes or {}]), **forms.candidates(candidates, budget, timed)}
            study = Study(self.submitter().submit_file(STUDY, Path(target), fields))
        else:
            from .problems import live  # Only this needs numpy.

            submitter = self.submitter()
            draft = live.describe(target, args, space, options, sizes, same_host=self.is_embedded)
            live.constrain(draft, target, constraints, baseline)
            dry_run = functools.partial(submitter.dry_run, draft, "roles", {"devices": [device]}, progress)
            live.declare_outputs(draft, dry_run, own_baseline=not baseline)
            # A function may read what we cannot see, such as a file, so earlier times are not reused.
            fields = {
                "remeasure": callable(target),
                **fields,
                "provenance": json.dumps(git.provenance(Path.cwd())),
            }
            if budget is None and not timed:
                # So that the progress bar of a small space ends where it should.
                fields["budget"] = min(math.prod(map(len, draft.space.values.values())), _DEFAULT_BUDGET)
            fields |= forms.candidates(list(map(draft.space.labelled, candidates)), budget, timed)
            work = submitter.submit_draft(STUDY, draft, fields)
            study = Study(work, draft.space.objects, [*draft.space.notes, *draft.notes])
        return self.follow(study, wait=wait, progress=progress)

    def study(self, number: int) -> Study:
        """An earlier study. Raises `NotFoundError` if there is none, or you may not see it."""
        return Study(self._existing(Work(self._client, STUDY, number)))

    def studies(self, limit: int = 50) -> list[Study]:
        """The studies that you may see, newest first."""
        found: list[Document] = []
        while len(found) < limit and (
            page := self._client.get("studies", offset=len(found), limit=min(limit - len(found), 200))
        ):
            found += page
        return [Study(Work(self._client, STUDY, each["study"])) for each in found]

    def sweep(
        self,
        problem: File | int,
        sizes: Sequence[Config] = (),
        devices: Sequence[str] = (),
        *,
        shapes: File | Iterable[Config] | None = None,
        variants: int | None = None,
        vllm: File | Sequence[File] = (),
        budget: int | None = None,
        tags: str | Sequence[str] = (),
        wait: bool = True,
        progress: bool = True,
        **options: Any,
    ) -> Sweep:
        """Tunes a problem file for each of `sizes` on each of `devices`. A number gives an earlier sweep.

        `budget` is for each study, and `options` are those of `tune` that concern the search.

        With `shapes`, which is a file, a data frame or a list of sizes with a `weight` each, one search
        chooses at most `variants` configurations for all of them. `vllm` names tables to start from.
        """
        if isinstance(problem, int):
            return Sweep(self._existing(Work(self._client, SWEEP, problem)))
        fields = forms.study_fields(budget, tags, options) | {
            "sizes": forms.sizes(sizes),
            "devices": forms.listed(devices),
            "variants": variants,
        }
        if options:
            raise InputError(f"a sweep has no option {next(iter(options))!r}")
        uploads = forms.shape_files(shapes, vllm)
        sweep = Sweep(self.submitter().submit_file(SWEEP, Path(problem), fields, uploads))
        if shapes is not None and not sweep.shapes:
            sweep.cancel()
            raise InputError("this server is too old for a sweep over shapes")
        return sweep.wait(progress=progress) if wait else sweep

    def compare(
        self,
        problem: File | int,
        *others: File,
        base: str = "",
        new: str | Sequence[str] = (),
        compilers: str | Sequence[str] = (),
        options: str | Sequence[str] = (),
        sizes: Sequence[Config] = (),
        device: str = "",
        fail_slower: float | str | None = None,
        retune: int = 0,
        config: str = "auto",
        rank: bool = False,
        priority: int = 0,
        wait: bool = True,
        progress: bool = True,
    ) -> Comparison:
        """As `ridgetune.compare`, on this server. A number gives an earlier comparison."""
        if isinstance(problem, int):
            return Comparison(self._existing(Work(self._client, versions.COMPARISON, problem)))
        builds = forms.listed(compilers), forms.listed(options)
        wanted = versions.Wanted(Path(problem), list(map(Path, others)), base, forms.listed(new), *builds)
        work = versions.submit(
            self._client,
            wanted,
            self._pool,
            sizes=forms.sizes([sizes] if isinstance(sizes, Mapping) else sizes),
            device=device,
            threshold=None if fail_slower is None else versions.slowdown(fail_slower),
            retune=retune,
            config=config,
            ranking=rank,
            priority=priority,
            wait_for_hosts=not self.is_embedded,
        )
        return Comparison(work).wait(progress=progress) if wait else Comparison(work)

    def history(self, kernel: str) -> list[Document]:
        """For each device model and size, the kernel's best results as `points`, and their `steps`."""
        return list(self._client.get("kernels/history", name=kernel))

    def watch(
        self, kernel: str, *, hours: float = 24, threshold: float | str = 0.05, retune: int = 0
    ) -> Document:
        """Has the server measure the kernel's winners again and again, and report a slowdown."""
        wanted = {
            "name": kernel,
            "every_hours": hours,
            "threshold": versions.slowdown(threshold),
            "retune": retune,
        }
        return dict(self._client.post_json("watches", {**wanted, "pool": self._pool}))

    def best(
        self, problem: str, device: str = "", sizes: Config | None = None, branch: str = ""
    ) -> Document | None:
        """The best known `config` for a problem's name, with its `time_ms` and `origin`, or None."""
        try:
            query = {"problem": problem, "device": device, "sizes": "".join(forms.sizes([sizes or {}]))}
            return dict(self._client.get("best", **query, branch=branch))
        except NotFoundError:
            return None

    def space(self, file: File) -> Document:
        """How many configurations a problem file, a T1 file or a recording has: `total` and `legal`."""
        with forms.opened(file) as content:
            return dict(self._client.post("spaces", uploads=[("file", Path(file).name, content)]))

    def import_results(
        self,
        file: File,
        *,
        name: str = "",
        device: str = "",
        flops: float | str = "",
        bytes: float | str = "",
    ) -> Study:
        """Stores a Kernel Tuner cache, a T4 file, KTT's output or a CSV table as a study."""
        labels = {"name": name, "device": device, "flops": str(flops), "bytes": str(bytes)}
        with forms.opened(file) as content:
            imported = self._client.import_results(content, Path(file).name, self._pool, labels)
        return Study(Work(self._client, STUDY, imported["study"]), notes=imported["notes"])

    def plan(self, model: File | Mapping[str, Any], gpu: str = "", **question: Any) -> Document:
        """Ranks the parallel layouts for training a model, as `ridgetune plan --json` does.

        `model` is a preset's name, a `config.json` or its content. The other options are those of
        `POST /api/plan`, such as `nodes=4`, `tp=[2, 4]` or `tokens="1.4T"`. `calibrate` names a CSV file of
        measured runs, and `nccl_tests` a file or a list of them.
        """
        if isinstance(model, Mapping):
            question["file"] = {"name": "config.json", "text": json.dumps(model)}
        elif (path := Path(model)).exists() or len(path.parts) > 1 or path.suffix.lower() == ".json":
            question["file"] = forms.text_file(path / "config.json" if path.is_dir() else path)
        else:
            question["preset"] = str(model)
        if runs := question.pop("calibrate", None):
            question["runs"] = forms.text_file(Path(runs))
        if logs := question.get("nccl_tests"):
            question["nccl_tests"] = [
                each if isinstance(each, Mapping) else forms.text_file(Path(each))
                for each in (logs if isinstance(logs, list | tuple) else [logs])
            ]
        route = "plan?dropped=true" if question.pop("dropped", False) else "plan"
        return dict(self._client.post_json(route, {**question, "gpu": gpu}))

    def suite(
        self, file: File | int, *, priority: int = 0, wait: bool = True, progress: bool = True
    ) -> SuiteRun:
        """Runs a distributed test suite. A number gives an earlier run."""
        if isinstance(file, int):
            return SuiteRun(self._existing(Work(self._client, SUITE_RUN, file)))
        fields = {"suite": Path(file).name, "priority": priority}
        run = SuiteRun(self.submitter().submit_folder(SUITE_RUN, Path(file), {}, fields))
        return run.wait(progress=progress) if wait else run

    def layouts(
        self,
        file: File | int,
        *,
        command: str | Sequence[str] = "",
        send: Sequence[str] = (),
        device: str = "",
        nodes: int | None = None,
        gpus_per_node: int | None = None,
        launches: int | None = None,
        priority: int = 0,
        wait: bool = True,
        progress: bool = True,
    ) -> LayoutStudy:
        """Searches for the fastest layout of a training command, as `ridgetune layouts` does.

        A number gives an earlier layout study.
        """
        if isinstance(file, int):
            return LayoutStudy(self._existing(Work(self._client, LAYOUT_STUDY, file)))
        line = command if isinstance(command, str) else shlex.join(command)
        shared = {"command": line, "nodes": nodes, "gpus_per_node": gpus_per_node}
        fields = {
            **shared,
            "file": Path(file).name,
            "device": device,
            "launches": launches,
            "priority": priority,
        }
        question = {**shared, "send": forms.listed(send)}
        study = LayoutStudy(self.submitter().submit_folder(LAYOUT_STUDY, Path(file), question, fields))
        return study.wait(progress=progress) if wait else study

    def pools(self) -> list[Document]:
        """The pools that you may see, each with its `name` and whether you `may_submit` to it."""
        return list(self._client.get("pools"))

    def agents(self) -> list[Document]:
        """The fleet: each agent's `id`, `name`, `status`, `devices` and what it is `missing`."""
        return list(self._client.get("agents"))

    def enrolment_token(self, hosts: int = 1) -> str:
        """A token with which this many hosts can join, within an hour. For admins."""
        return str(self._client.post_json("enrolment-tokens", {"pool": self._pool, "hosts": hosts})["token"])

    def drain(self, agent: int, draining: bool = True) -> Document:
        """The agent finishes what it holds and gets no more. `draining=False` undoes that."""
        return dict(self._client.post(f"agents/{agent:d}/drain?draining={draining:d}"))

    def revoke(self, agent: int) -> Document:
        """Shuts the agent out for good."""
        return dict(self._client.post(f"agents/{agent:d}/revoke"))

    def roofline(self, device: int, *, measure: bool = False) -> list[Document]:
        """A device's measured roofs, newest first. `measure=True` first asks for a new measurement."""
        if measure:
            self._client.post(f"devices/{device:d}/calibrations")
        return list(self._client.get(f"devices/{device:d}/calibrations"))

    def __repr__(self) -> str:
        return f"<Connection to {self.url}>"

    def submitter(self) -> Submitter:
        """For Ridgetune's own front ends. No host joins an embedded stack, so work does not wait for one."""
        return Submitter(self._client, self._pool, wait_for_hosts=not self._stack)

    def follow(self, study: Study, *, wait: bool, progress: bool) -> Study:
        """For Ridgetune's own front ends: says where a new study is, and waits for it."""
        if self._stack:
            atexit.register(_pause_quietly, self._stack, study)  # Or the next process would carry on with it.
            if progress and (link := self._stack.take_sign_in_url()):
                say(f"The dashboard, while this process runs: {link}")
        elif progress:
            say(f"Watch it at {study.url}")
        return study.wait(progress=progress) if wait else study

    def _existing(self, work: Work) -> Work:
        work.progress()
        return work


def connect(url: str | None = None, token: str | None = None, *, pool: str = "") -> Connection:
    """A connection to a server. The defaults are RIDGETUNE_SERVER and RIDGETUNE_TOKEN.

    With no server, it starts the embedded stack on this host, once for the process. `pool` is where work
    goes; the default is the first that you may use.
    """
    if url := url or os.environ.get("RIDGETUNE_SERVER"):
        return Connection(Client(url, (token or os.environ.get("RIDGETUNE_TOKEN", "")).strip(), say), pool)
    stack = shared_stack()
    return Connection(stack.client, pool, stack)


def tune(
    target: Callable[..., Any] | File,
    args: Sequence[Any] = (),
    space: Mapping[str, Iterable[Any]] | None = None,
    *,
    pool: str = "",
    **options: Any,
) -> Study:
    """Finds the fastest configuration that gives the right result, and returns the `Study`.

    `target` is a function, kernel source as text, or the name of a problem file. A function is called as
    `target(*args, **kwargs, **config)`, in another process and on copies of the arguments. What it writes to
    them and what it returns has to match the baseline's.

    Options:
        space: each parameter's values, as in `{"tile": [8, 16, 32]}`.
        constraints: expressions such as `"tile <= 32"`, or callables that take parameters by name.
        baseline: the configuration to beat. Default: the function's own defaults, or the first values.
        budget: how many configurations to try, the baseline included. Default: 100.
        kwargs: more arguments for the function.
        reference: a function of the same arguments that gives the right result, in place of the baseline.
        rtol, atol, compare: how results are compared. `compare(expected, got)` takes outputs by name.
        entry, backend, grid, block, shared_bytes, compiler_options: for kernel source.
        candidates: configurations to try first. With no `budget` or `time_limit`, only these.
        device: part of a device model's name, or `cpu` or `gpu`.
        wait: False returns at once, with a study that is still running. Ctrl-C pauses a study and returns it.
        progress: False prints nothing.
        time_limit: seconds to search for. With no `budget`, for any number of configurations.

    `name`, `sizes`, `seed`, `strategy`, `priority`, `tags`, `warm_start`, `remeasure`, `stop_at_roof` and
    `stop_below_gain` are as for the command, with shares as numbers such as 0.05. Any other option is a key
    of a problem file, such as `flops=2e9` or `limits={"run_seconds": 60}`.

    Raises `InputError` for what cannot be tuned, and `TuningError` if the baseline fails.
    """
    return connect(pool=pool).tune(target, args, space, **options)


def compare(problem: File, *others: File, pool: str = "", **options: Any) -> Comparison:
    """Times versions of a kernel in turns with the base, checks their outputs, and returns the `Comparison`.

    `problem` is the base's problem file. `others` are problem files, sources that replace the base's, or a
    folder of either to rank.

    Options:
        base, new: git revisions. The default for `new` is the work tree.
        compilers, options: one is set against the problem's own. Of several, the first is the base's.
        sizes: the cases, as in `[{"n": 512}, {"n": 4096}]`.
        fail_slower: the slowdown that makes `passed` false, such as 0.05 or "5%".
        retune: a budget for tuning each version afresh, after which the winners are compared.
        config: `shipped`, `best` for the best known, or `auto` for the best known where that is fair.
        rank: look for the best version, as in a folder.

    `device`, `priority`, `wait` and `progress` are as for `tune`. Raises `TuningError` if the base fails.
    """
    return connect(pool=pool).compare(problem, *others, **options)


def _pause_quietly(stack: LocalStack, study: Study) -> None:
    with contextlib.suppress(RidgetuneError):
        if stack.running and not study.done:
            study.pause()
