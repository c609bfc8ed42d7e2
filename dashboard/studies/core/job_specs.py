"""From a problem and its trials to the jobs that agents understand."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from agents.protocol import jobs as wire
from agents.protocol.devices import Target
from agents.protocol.features import UNLINKED
from dashboard.fleet.scheduling.offers import Offer
from tuner.problem import Problem
from tuner.space import Config

from ..models import Study, Trial
from . import goals

CHECKED_LAUNCHES = 2_000
CHECKED_LAUNCH_SECONDS = 0.3

SHORTEST_CUTOFF_SECONDS = 2
_CUTOFF_BASELINES = 3

_candidate_decoder = msgspec.json.Decoder(wire.Candidate)


def key_of(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:32]


def template_of(problem: Problem, files: Mapping[str, str], seed: int) -> str:
    """The baseline's measuring job. Other jobs are copies of it, so the problem is not parsed again."""
    call = problem.call(problem.baseline)
    generates = any(each.fill.function for each in problem.arguments)
    kernel = wire.Kernel(
        backend=problem.backend,
        files=dict(files),
        source=problem.source,
        entry=problem.entry,
        compiler_options=() if problem.tunes_options else call.compiler_options,
        arguments=msgspec.convert(
            [{**vars(each), "fill": asdict(each.fill)} for each in problem.arguments],
            tuple[wire.Argument, ...],
        ),
        seed=seed,
        arrays=problem.arrays,  # type: ignore[arg-type]
        metric=wire.Metric(problem.metric.pattern, problem.metric.maximise) if problem.metric else None,
        sources=problem.sources,
        compilers=problem.compilers,
        interpreter=problem.interpreter,
        environment=dict(problem.process_environment),
        sizes=dict(problem.sizes) if generates else {},
        returns_time=problem.returns_time,
        metrics=problem.scoring.observed if problem.scoring else (),
        patterns=dict(problem.patterns),
    )
    job = wire.Measure(
        kernel,
        candidate_of(problem, problem.baseline),
        verify_of(problem),
        wire.Timing(
            problem.noise,
            problem.sampling_seconds,
            problem.cold_caches,
            None,
            problem.samples,
            problem.warm_up,
        ),
        problem.build_seconds,
        problem.run_seconds,
    )
    return msgspec.json.encode(job).decode()


def verify_of(problem: Problem) -> wire.Verify:
    checks = problem.checks
    return wire.Verify(
        problem.rtol,
        problem.atol,
        reference=problem.reference,
        unstated=checks.unstated,  # type: ignore[arg-type]
        compare=checks.compare,
        enabled=checks.enabled,
        second_inputs=checks.second_inputs,
        launches=CHECKED_LAUNCHES if checks.launches is None else checks.launches,
        launch_seconds=CHECKED_LAUNCH_SECONDS if checks.launches is None else None,
    )


def candidate_of(problem: Problem, config: Config) -> wire.Candidate:
    """Raises `InputError` if an expression has no valid value for this configuration."""
    call = problem.call(config)
    launch = wire.Launch(call.grid, call.block, call.shared_bytes) if call.grid else None
    return wire.Candidate(
        config,
        None,
        call.scalars,
        launch,
        call.command,
        call.environment,
        shapes=call.shapes,
        macros=dict(call.macros),
        compiler=call.compiler,
        compiler_options=call.compiler_options if problem.tunes_options else None,
        gpu=call.gpu,  # type: ignore[arg-type]
    )


def template(study: Study) -> wire.Measure:
    return _decode_template(study.template)


def candidate(trial: Trial) -> wire.Candidate:
    return replace(_candidate_decoder.decode(trial.candidate), artifact=trial.artifact or None)


def launch_key(trial: Trial) -> str:
    built = candidate(trial)
    # NVIDIA's OpenCL binary is PTX, which these options turn into machine code only when it is loaded.
    late_options = [each for each in built.compiler_options or () if each.startswith("-cl-nv-")]
    return key_of(
        built.artifact, built.scalars, built.launch, *built.shapes.values(), *late_options, *built.gpu.items()
    )


def build_job(study: Study, trial: Trial) -> wire.Build:
    job, offer = template(study), Offer.from_need(study.run_need)
    kernel, macros = to_build(job.kernel, wanted := candidate(trial))
    call = replace(wanted, artifact=None) if study.traits.language == "python" else None
    target, unlinked = Target(offer.family, offer.target), UNLINKED in offer.features
    return wire.Build(kernel, macros, target, job.build_seconds, call=call, unlinked=unlinked)


def to_build(kernel: wire.Kernel, wanted: wire.Candidate) -> tuple[wire.Kernel, Config]:
    """The kernel with this candidate's compiler and options, and all of its macros."""
    # Input files do not affect the binary. Without them, builders download less and their caches hit more.
    inputs = {argument.fill.file for argument in kernel.arguments} - {kernel.source}
    kernel = replace(
        kernel,
        files={path: digest for path, digest in kernel.files.items() if path not in inputs},
        seed=0,
        sizes={},
        metrics=(),
        compilers=(wanted.compiler,) if wanted.compiler else (),
        compiler_options=wanted.compiler_options or kernel.compiler_options,
    )
    return kernel, wanted.config | wanted.macros


def measure_job(study: Study, trial: Trial) -> wire.Measure:
    job = template(study)
    timing = job.timing
    if goals.is_plain(study) and not trial.is_baseline:
        timing = replace(timing, best=study.leader_value, cutoff_seconds=_cutoff_seconds(study, job))
    return replace(job, candidate=candidate(trial), verify=_verify(study), timing=timing)


def compare_job(study: Study, trials: Sequence[Trial], rounds: range, seconds: float) -> wire.Compare:
    job = template(study)
    return wire.Compare(
        job.kernel,
        tuple(map(candidate, trials)),
        _verify(study),
        replace(job.timing, seconds=seconds),
        rounds.start,
        rounds.stop,
        job.build_seconds,
        job.run_seconds,
    )


def _cutoff_seconds(study: Study, job: wire.Measure) -> float | None:
    """The baseline's job holds its first launch, and so whatever every candidate sets up once.

    A Python function may compile at any launch, and a command may have work to save, so neither is cut off.
    """
    stated = job.timing.samples or job.timing.warm_up is not None or job.kernel.returns_time
    if stated or not (study.build_need and study.baseline_seconds):
        return None
    return max(SHORTEST_CUTOFF_SECONDS, math.ceil(_CUTOFF_BASELINES * study.baseline_seconds))


def _verify(study: Study) -> wire.Verify:
    job = template(study)
    if job.verify.reference or not job.verify.enabled:
        return job.verify
    return replace(job.verify, baseline=replace(job.candidate, artifact=study.baseline_artifact or None))


@lru_cache(maxsize=256)
def _decode_template(text: str) -> wire.Measure:
    return msgspec.json.decode(text, type=wire.Measure)
