"""The steps, in their order. Each yields its checks."""

import shutil
import time
import tomllib
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from threading import Event

import numpy as np
import tomli_w

import ridgetune
from agents import backends
from agents.host.nvml import ask, handles
from agents.observers.energy import counter_of
from agents.protocol.devices import Target
from agents.protocol.jobs import Build, Kernel
from ridgetune.study import Study
from tuner.problem import load_problem, parse_problem

from .host import RIDGETUNE, ROOT, Check, Host, NotRun, check

EXAMPLES = ROOT / "tuner" / "examples"
PROBLEMS = Path(__file__).with_name("problems")
CUDA_EXAMPLES = ("matmul_cuda", "stencil_cuda", "reduction_cuda")

SHORT_MICROSECONDS = (2, 5, 50)
TIME_TOLERANCE = 0.10
LEAST_ROOF_SHARE = 0.95
WINNER_TOLERANCE = 0.05
COUNT_TOLERANCE = 0.05
POWER_TOLERANCE = 0.15
EXAMPLE_BUDGET = 8
AUTOTUNE_CONFIGS = 40
MATRIX_SIZE = 4096
INTERPRETED_SIZE = 64


def installation(host: Host) -> Iterator[Check]:
    advice = host.cuda.missing.get("cuda", "")
    if host.card or shutil.which("nvidia-smi"):
        yield check("the driver shows a card", host.card, advice)
        yield check("torch and Triton are installed", find_spec("torch") and find_spec("triton"))
    else:
        yield Check("the driver shows a card", "not run", "There is no nvidia-smi")
    if not (host.card or host.cuda.toolchains):
        raise NotRun("CUDA builds", advice)
    target = (host.card and host.card.backends["cuda"]) or Target("cuda", "sm_90")
    sources = {EXAMPLES / name: _problem(name) for name in CUDA_EXAMPLES}
    for folder, problem in sources.items():
        kernel = Kernel("cuda", {}, problem.source, problem.entry, problem.compiler_options)
        figures = backends.load("cuda").build(Build(kernel, problem.baseline, target, 60), folder).figures
        yield check(f"{folder.name} builds for {target.name}", figures.get("registers"), **figures)
    kernel = Kernel("cuda", {}, "headers.cu", "product")
    figures = backends.load("cuda").build(Build(kernel, {}, target, 60), PROBLEMS).figures
    yield check("NVIDIA's headers build", figures.get("tensor_precision") == "tensor_float16", **figures)


def selftest(host: Host) -> Iterator[Check]:
    for backend in "cuda", "python", "triton":
        if backend == "triton":
            host.require_triton(backend)
        if backend == "cuda" and not host.card:
            yield Check(backend, "not run", "There is no GPU")
            continue
        ran = host.python("-m", "agents", "selftest", "--backends", backend)
        lines = ran.stdout.splitlines()
        said = [line for line in lines if not line.startswith("ok")]
        on_card = not host.card or any(host.card.key in line for line in lines)
        name = backend if host.card else f"{backend}, on the CPU"
        detail = " ".join(said) or ran.stderr[-3000:]
        yield check(name, not ran.returncode and on_card, detail + " None ran on the card." * (not on_card))


def roofs(host: Host) -> Iterator[Check]:
    host.require_card("roofs against cuBLAS and a device copy")
    [device] = [
        each["id"] for agent in host.server.agents() for each in agent["devices"] if each["kind"] == "gpu"
    ]
    host.server.roofline(device, measure=True)
    while (calibration := host.server.roofline(device)[0])["state"] == "pending":
        time.sleep(0.2)
    if not calibration["roofs"]:
        raise RuntimeError(f"the probes gave no roof: {calibration['note']}")
    [roof] = calibration["roofs"]
    ours = roof["compute_gflops"] | roof["bandwidth_gbs"]
    for name, peer in host.peer("library_rates").items():
        share = ours.get(name, 0) / peer
        against = "a device copy" if name == "dram" else "cuBLAS"
        detail = f"{share:.0%} of {peer:,.0f} {'GB/s' if name == 'dram' else 'GFLOP/s'}"
        figures = {"ours": ours.get(name), "peer": peer, "disturbances": roof["disturbances"]}
        yield check(f"{name} against {against}", share >= LEAST_ROOF_SHARE, detail, **figures)


def short_kernels(host: Host) -> Iterator[Check]:
    host.require_triton("short kernels")
    if not host.card:
        study = _tune_over(host, "chain", turns=[1, 2, 3])
        yield check("Triton's interpreter runs them", _outcomes(study) == {"ok": 3}, **_outcomes(study))
    host.require_card("kernels of 2, 5 and 50 µs against do_bench_cudagraph")
    peers = host.peer("short_kernels", SHORT_MICROSECONDS)
    study = _tune_over(host, "chain", turns=[turns for turns, _ in peers["triton"]])
    for wanted, (turns, peer) in zip(SHORT_MICROSECONDS, peers["triton"], strict=True):
        yield _agreement(f"Triton, {wanted} µs", study, {"turns": turns}, peer)
    for library in "torch", "cupy":
        if library not in peers:
            yield Check(library, "not run", "It is not installed")
            continue
        study = _tune_over(host, "doubling", arrays=library, way=["plain", "side stream", "waiting"])
        yield _agreement(library, study, {"way": "plain"}, peers[library])
        side, waiting = (_timing(study, {"way": way}) for way in ("side stream", "waiting"))
        counted = side["microseconds"] >= (1 - TIME_TOLERANCE) * peers[library]
        yield check(f"{library}: work on another stream counts", counted, **side, peer=peers[library])
        flagged = waiting.get("host_bound") and any("waited for Python" in text for text in study.warnings)
        yield check(f"{library}: a function that waits for the GPU is flagged", flagged, **waiting)


def examples(host: Host) -> Iterator[Check]:
    for name in CUDA_EXAMPLES:
        yield _example(host, name, EXAMPLE_BUDGET) if host.card else Check(name, "not run", "There is no GPU")
    host.require_triton("matmul_triton")
    if not host.card:
        yield _example(host, "matmul_triton", 2, n=INTERPRETED_SIZE)
    host.require_card("matmul_triton under the tensor cores' roof")
    yield _example(host, "matmul_triton", EXAMPLE_BUDGET, n=MATRIX_SIZE)
    place = host.studies["matmul_triton"].document["best"]["roofline"] or {}
    holds = place.get("precision") == "tensor_float16" and not place["above_roof"]
    yield check("matmul_triton under the tensor cores' roof", holds, place.get("advice", ""), **place)


def profile(host: Host) -> Iterator[Check]:
    host.require_card("counted FLOPs against 2 n³")
    for name in "matmul_cuda", "matmul_triton":
        study = host.studies.get(name) or host.tune(name, _file(name), budget=1, sizes={"n": MATRIX_SIZE})
        explained = host.document(*RIDGETUNE, "explain", study.id, "--profile", "--json")
        found = explained["trial"]["profile"]
        if any(lack in found["message"] for lack in ("has no Nsight Compute", "ERR_NVGPUCTRPERM")):
            raise NotRun("counted FLOPs against 2 n³", found["message"])
        counters = found["content"].get("counters", {})
        ratio = counters.get("flops", 0) / (2 * study.document["sizes"]["n"] ** 3)
        holds = abs(ratio - 1) <= COUNT_TOLERANCE and explained["trial"]["roofline"]
        detail = found["message"] or f"They are {ratio:.3f} times that"
        yield check(f"{name}: counted FLOPs against 2 n³", holds, detail, **counters)


def energy(host: Host) -> Iterator[Check]:
    """It only reads the card: no clock or power limit is set."""
    name = "joules against the card's power readings"
    host.require_card(name)
    assert host.card
    if not counter_of(host.card):
        raise NotRun(name, "The card has no energy counter")
    board, ended = handles(host.card.key)[1], Event()

    def highest_watts() -> float:
        milliwatts = [0]
        while not ended.wait(0.05):
            milliwatts.append(ask("nvmlDeviceGetPowerUsage", board) or 0)
        return max(milliwatts) / 1e3

    problem = _variant(host, _file("matmul_cuda"), objectives=["time_ms", "energy_j"])
    with ThreadPoolExecutor() as pool:
        polled = pool.submit(highest_watts)
        try:
            study = host.tune("energy", problem, budget=1, sizes={"n": MATRIX_SIZE})
        finally:
            ended.set()
    [trial] = study.trials
    assert trial.time_ms
    joules, peer = trial.figures["energy_j"], polled.result()
    watts = joules / trial.time_ms * 1e3
    holds = abs(watts - peer) <= POWER_TOLERANCE * peer
    yield check(name, holds, f"{watts:.0f} W against {peer:.0f} W", joules=joules, ours=watts, peer=peer)


def autotune(host: Host) -> Iterator[Check]:
    host.require_triton("time to a tuned matmul")
    problem = _problem("matmul_triton")
    points = problem.space.sample(np.random.default_rng(0), AUTOTUNE_CONFIGS - 1 if host.card else 1)
    configs = [problem.baseline, *(problem.space.config(tuple(point)) for point in points)]
    size = MATRIX_SIZE if host.card else INTERPRETED_SIZE
    assert host.server  # The decorator finds it through the environment.
    ours = host.peer("tuned_matmul", "ridgetune", configs, size)
    yield check("ridgetune.autotune gives the right product", ours["is_right"], **ours)
    host.require_card("time to a tuned matmul against triton.autotune")
    peer = host.peer("tuned_matmul", "triton", configs, size)
    detail = f"{ours['seconds']:.1f} s against {peer['seconds']:.1f} s, for {len(configs)} configurations"
    ratio = peer["seconds"] / ours["seconds"]
    name = "time to a tuned matmul against triton.autotune"
    yield check(name, ratio >= 1, detail, ours=ours["seconds"], peer=peer["seconds"], ratio=ratio)
    own, other = host.peer("matmul_microseconds", [ours["config"], peer["config"]], size)
    holds, detail = own <= (1 + WINNER_TOLERANCE) * other, f"{own:.1f} µs against {other:.1f} µs"
    yield check(
        "its winner against Triton's", holds, detail, ours=own, peer=other, peer_config=peer["config"]
    )


# The roofs come before the examples, which are placed under them.
STEPS = {
    step.__name__: step
    for step in (installation, short_kernels, roofs, examples, selftest, energy, profile, autotune)
}


def _file(example: str) -> Path:
    return EXAMPLES / example / "problem.toml"


def _problem(example: str):
    return parse_problem(load_problem(_file(example)), {})


def _variant(host: Host, problem: Path, **keys: object) -> Path:
    """A copy of the problem with these keys replaced."""
    copy = host.folder / f"problem-{len(host.studies)}" / problem.name
    shutil.copytree(problem.parent, copy.parent, dirs_exist_ok=True)
    copy.write_text(tomli_w.dumps(tomllib.loads(problem.read_text()) | keys))
    return copy


def _tune_over(host: Host, name: str, arrays: str = "", **parameters: list) -> Study:
    keys = {"parameters": parameters} | ({"arrays": arrays} if arrays else {})
    return host.tune(f"{name} {arrays}", _variant(host, PROBLEMS / f"{name}.toml", **keys), strategy="grid")


def _outcomes(study: Study) -> dict[str, int]:
    return dict(Counter(trial.outcome for trial in study.trials))


def _timing(study: Study, config: dict) -> dict:
    [trial] = [each for each in study.trials if each.config == config]
    details = study.details(trial)
    said = {name: details[name] for name in ("outcome", "reason", "batch", "disturbances")}
    return {"microseconds": (trial.time_ms or 0) * 1e3, **said, **trial.figures}


def _agreement(name: str, study: Study, config: dict, peer: float) -> Check:
    ours = _timing(study, config)
    holds = abs(ours["microseconds"] - peer) <= TIME_TOLERANCE * peer and not ours.get("host_bound")
    detail = ours["reason"] or f"{ours['microseconds']:.2f} µs against {peer:.2f} µs"
    return check(f"{name} against do_bench_cudagraph", holds, detail, **ours, peer=peer)


def _example(host: Host, name: str, budget: int, **sizes: int) -> Check:
    """A configuration may be too large for the card. None may be wrong, crash or go unmeasured."""
    title = name if host.card else f"{name}, in Triton's interpreter"
    try:
        study = host.tune(name, _file(name), budget=budget, sizes=sizes)
    except ridgetune.TuningError as error:
        return check(title, False, str(error))
    faults = [each for each in study.trials if each.outcome not in ("ok", "build_failed", "launch_failed")]
    holds = study.verdict and not (faults or study.unmeasured) and _outcomes(study)["ok"] > 1
    detail = f"{faults[0].config}: {faults[0].reason}" if faults else f"The verdict is {study.verdict}"
    figures = {key: study.document[key] for key in ("outcomes", "speedup", "best", "warnings")}
    return check(title, holds, detail, **figures)
