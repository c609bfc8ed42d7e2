"""CPU time per candidate beyond building and the kernel itself, in Ridgetune and in TVM's RPC runner.

Ours is a real `ridgetune serve` on a C study of distinct, trivial candidates, from its submission until the
last one is recorded. It sums the server, the Celery worker, the agent and the agent's children. Left out are
start-up (a first study warms everything), the compilers' own processes, the launches that became samples,
and the closing verdict, which runs once per study.

The peer is a tracker, a server and an `RPCRunner` on loopback, which launch the same kernel twice, the
fewest that they can. It is handed linked libraries, since our linker is left out too. `peer_linking` is that
runner as TVM ships it: its builder makes archives, and its server links each one.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.e2e.processes import Site, free_port

TARGET = 4
LENGTH = 64
WARM_UP = 30
LOOPBACK = "127.0.0.1"

# The stored number makes each binary different, so that none is measured through a twin.
SOURCE = f"""
static volatile int number;
void scale(float *y, const float *x) {{
    number = NUMBER;
    for (int i = 0; i < {LENGTH}; i++) y[i] = 2 * x[i];
}}
"""
PROBLEM = """
name = "overhead"
backend = "c"
source = "scale.c"
entry = "scale"
compiler_options = ["-O1"]
parameters.NUMBER = {numbers}
arguments = [
    {{name = "y", type = "float32", shape = [{length}], role = "out"}},
    {{name = "x", type = "float32", shape = [{length}]}},
]
"""

Costs = dict[str, float]
"""Milliseconds of CPU per candidate, by process."""


def cpu_seconds(root: psutil.Process, *, reaped: bool) -> dict[psutil.Process, float]:
    """So far, for a process and each of its descendants. `reaped` adds their children that have ended."""
    used = {}
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            used[process] = sum(process.cpu_times()[: 4 if reaped else 2])
    return used


def per_candidate(
    before: dict[psutil.Process, float],
    after: dict[psutil.Process, float],
    role: Callable[[psutil.Process], str | None],
    count: int,
) -> Costs:
    costs: Counter[str] = Counter()
    for process, seconds in after.items():
        with suppress(psutil.NoSuchProcess):
            if name := role(process):
                costs[name] += 1e3 * (seconds - before.get(process, 0)) / count
    return dict(costs)


def our_role(process: psutil.Process) -> str | None:
    command = " ".join(process.cmdline())
    if "boot.py" in command:
        if process.parent().cmdline() != process.cmdline():
            return "guardians"
        measures = any("numpy" in each.path for each in process.memory_maps())
        return "measuring child" if measures else "building children"
    roles = {"manage.py serve": "server", "celery_worker": "Celery worker", "agents run": "agent"}
    return next((role for words, role in roles.items() if words in command), None)


def submit(site: Site, numbers: range, strategy: str) -> int:
    problem = PROBLEM.format(numbers=list(numbers), length=LENGTH)
    files = {"scale.c": SOURCE}
    return site.submit(problem, files, budget=len(numbers), strategy=strategy, warm_start="false")


def wait_while(site: Site, study: int, *states: str) -> None:
    """It reads the database, since asking the server would add to what is measured."""
    query = f"SELECT state, message FROM studies_study WHERE id = {study}"
    while (row := site.sql(query)[0])[0] in states:
        if site.server.poll() is not None:
            sys.exit("the server has stopped")
        time.sleep(0.02)
    if row[0] not in ("judging", "finished"):
        sys.exit(f"the study is {row[0]}: {row[1]}")


def measure_ours(folder: Path, count: int, strategy: str) -> Costs:
    with closing(Site(folder)) as site:
        server = psutil.Process(site.serve("--no-probes").pid)
        wait_while(site, submit(site, range(-WARM_UP, 0), strategy), "waiting", "running", "judging")
        before = cpu_seconds(server, reaped=False)
        study = submit(site, range(count), strategy)
        wait_while(site, study, "waiting", "running")
        after = cpu_seconds(server, reaped=False)
        if lost := set(before) - set(after):
            sys.exit(f"{len(lost)} processes ended during the study, and took their CPU time with them")
        costs = per_candidate(before, after, our_role, count)
        trials = site.sql(
            "SELECT samples, batch FROM studies_trial "
            f"WHERE study_id = {study} AND origin = 'measured' AND outcome = 'ok'"
        )
    if len(trials) != count:
        sys.exit(f"only {len(trials)} of {count} candidates were measured")
    costs["measuring child"] -= sum(sum(json.loads(samples)) * batch for samples, batch in trials) / count
    return costs


def measure_peer(folder: Path, count: int) -> tuple[Costs, Costs]:
    """With archives, and with linked libraries."""
    # TVM imports torch wherever that is installed, and each fork of its server would then cost more.
    (folder / "torch.py").write_text("raise ImportError")
    sys.path.insert(0, str(folder))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    import tvm
    from tvm import te
    from tvm.rpc.server import Server
    from tvm.rpc.tracker import Tracker
    from tvm.s_tir import meta_schedule as ms

    x = te.placeholder((LENGTH,), "float32")
    module = tvm.tirx.build(te.create_prim_func([x, te.compute((LENGTH,), lambda i: 2 * x[i])]), "llvm")
    arguments = [ms.arg_info.TensorInfo("float32", [LENGTH])] * 2
    client = psutil.Process()

    with ExitStack() as exits:
        tracker = Tracker(LOOPBACK, port := free_port(), port + 100, silent=True)
        exits.callback(tracker.terminate)
        address = LOOPBACK, tracker.port
        server = Server(
            LOOPBACK, port := free_port(), port + 100, tracker_addr=address, key="cpu", silent=True
        )
        exits.callback(server.terminate)
        runner = ms.runner.RPCRunner(
            ms.runner.RPCConfig(*address, "cpu", session_timeout_sec=120),
            ms.runner.EvaluatorConfig(number=1, repeat=1, min_repeat_ms=0),
        )
        exits.callback(runner.pool.shutdown)
        roles = {tracker.proc._proc.pid: "tracker", server.proc._proc.pid: "server"}

        def role(process: psutil.Process) -> str:
            return roles.get(process.pid) or roles.get(process.ppid(), "client")

        def run(path: Path, times: int) -> float:
            futures = runner.run([ms.runner.RunnerInput(str(path), "cpu", arguments)] * times)
            results = [future.result() for future in futures]
            if errors := [result.error_msg for result in results if result.error_msg]:
                sys.exit(f"TVM's runner failed: {errors[0]}")
            return sum(float(seconds) for result in results for seconds in result.run_secs)

        def measure(path: Path, times: int) -> Costs:
            module.export_library(str(path))
            run(path, 3)
            before = cpu_seconds(client, reaped=True)
            kernel_seconds = run(path, times)
            costs = per_candidate(before, cpu_seconds(client, reaped=True), role, times)
            costs["server"] -= 1e3 * kernel_seconds / times
            return costs

        return measure(folder / "scale.tar", count), measure(folder / "scale.so", count)


def table(title: str, costs: Costs) -> str:
    rows = [f"  {name:<20}{cost:7.2f}" for name, cost in sorted(costs.items(), key=lambda each: -each[1])]
    return "\n".join([f"{title}: {sum(costs.values()):.2f} ms of CPU per candidate", *rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--candidates", type=int, default=300)
    parser.add_argument("--peer-candidates", type=int, default=60)
    parser.add_argument(
        "--strategy", default="grid", help="the default does no search, as the peer does none"
    )
    parser.add_argument("--ours-only", action="store_true")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if min(options.candidates, options.peer_candidates) < 2:
        parser.error("each side needs at least 2 candidates")

    report = sys.stderr if options.json else sys.stdout
    peer = ratio = linking = None
    with tempfile.TemporaryDirectory() as folder:
        costs = measure_ours(Path(folder), options.candidates, options.strategy)
        ours = sum(costs.values())
        print(table("Ridgetune", costs), file=report, flush=True)
        if not options.ours_only:
            archived, linked = measure_peer(Path(folder), options.peer_candidates)
            peer, linking = sum(linked.values()), sum(archived.values())
            ratio = peer / ours
            print(table("TVM's RPC runner", linked), file=report)
            print(table("The same, linking each candidate", archived), file=report)
            print(f"The ratio is {ratio:.2f}; the target is {TARGET}.", file=report)
    if options.json:
        print(
            json.dumps(
                {"ours": ours, "peer": peer, "ratio": ratio, "peer_prelinked": peer, "peer_linking": linking}
            )
        )


if __name__ == "__main__":
    main()
