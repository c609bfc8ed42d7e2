"""`@ridgetune.autotune` and `ridgetune capture`, in Triton's interpreter. Each script is a process."""

import json
import subprocess
import sys

import pytest

from ridgetune import InputError
from ridgetune.triton.tables import INTERPRETER, Identity, Table
from tests.e2e.processes import ROOT, Site
from tests.optional import require_module

pytestmark = pytest.mark.filterwarnings("error")
NO_SERVER = {"RIDGETUNE_SERVER": "not a server"}
START = """
import json, sys, warnings, pytest, torch, triton, ridgetune
from tests.ridgetune.triton.kernels import *
"""


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """Its agent really compiles for an H100, and then runs each kernel in the interpreter."""
    require_module("triton")
    site = Site(tmp_path_factory.mktemp("triton"), {"TRITON_INTERPRET": "1", "PYTHONPATH": str(ROOT)})
    site.serve("--no-probes", "--no-local-agent")
    site.agent("host", "--backends", "triton", environment={"TRITON_BUILD_FOR": "sm_90"})
    site.wait_for_agents(1)
    site.environment |= {"RIDGETUNE_SERVER": site.url, "RIDGETUNE_TOKEN": site.token}
    yield site
    site.close()


def run(site, folder, source, environment=None):
    (folder / "script.py").write_text(source)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return site.finish(site.start([sys.executable, "script.py"], environment, cwd=folder, **pipes))


@pytest.mark.slow
def test_a_miss_is_tuned_and_checked_and_then_the_table_serves_with_no_server(fleet, tmp_path):
    tuning = """
kernel = tuned_step(table="tuned/step.json")
assert launch(kernel, 1000) == 128
outcomes = {trial.config["BLOCK"]: trial.outcome for trial in kernel.study.trials}
assert outcomes == {16: "ok", 128: "ok", 256: "wrong_result"}, kernel.study.trials
assert "shared_bytes" in kernel.study.trials[0].figures
"""
    warned = run(fleet, tmp_path, START + tuning).stderr
    assert "Wrong results came from 1 of 3" in warned and "say nothing about a GPU" in warned
    [entry] = Table(tmp_path / "tuned" / "step.json").entries()
    assert (entry["device"], entry["origin"], entry["key"]) == (INTERPRETER, "interpreted", {"N": 1000})

    serving = """
assert launch(tuned_step(table="tuned/step.json", on_miss="raise"), 1000) == 128
with pytest.raises(ridgetune.TableMissError, match="N=999"):
    launch(tuned_step(table="tuned/step.json", on_miss="raise"), 999)
nearest = tuned_step(table="tuned/step.json", on_miss="nearest")
with pytest.warns(UserWarning, match="the nearest entry"):
    assert launch(nearest, 2048) == 128
with pytest.warns(UserWarning, match="the first configuration"):  # 128 is not legal here.
    configs = [CONFIGS[0], *CONFIGS]
    assert launch(tuned_step(table="tuned/step.json", on_miss="nearest", configs=configs), 100) == 16
assert "httpx" not in sys.modules

text = open("tuned/step.json").read()
for field, reason in ('"source": "', "has changed"), ('"triton": "', "with Triton 1"):
    open("tuned/other.json", "w").write(text.replace(field, field + "1"))
    with pytest.raises(ridgetune.TableMissError, match=reason):
        launch(tuned_step(table="tuned/other.json", on_miss="raise"), 1000)
"""
    run(fleet, tmp_path, START + serving, NO_SERVER)
    missed = (tmp_path / "tuned" / "step.missed.jsonl").read_text().splitlines()
    assert [json.loads(line)["key"] for line in missed] == [{"N": 2048}, {"N": 100}]


@pytest.mark.slow
def test_a_whole_space_is_narrowed_by_the_kernels_arguments(fleet, tmp_path):
    script = """
space = {"BLOCK": [16, 32, 64, 512], "FLAW": [0], "num_warps": [1, 2]}
rules = ["BLOCK <= N", lambda BLOCK, num_warps: BLOCK >= 32 * num_warps]
kernel = tuned_step(configs=None, prune_configs_by=None, space=space, constraints=rules, budget=2)
assert launch(kernel, 64) in (32, 64)
assert kernel.study.trials[0].config == {"BLOCK": 32, "FLAW": 0, "num_warps": 1}
"""
    run(fleet, tmp_path, START + script)


PROGRAM = """
import sys, torch
if sys.argv[1:]:
    import ridgetune
    ridgetune.use_tables(sys.argv[1], on_miss="raise")
from fla.ops.utils.cumsum import chunk_local_cumsum
from fla.ops.utils.softmax import softmax_fwd

for x in map(torch.randn, [(3, 64), (3, 64)]):
    assert torch.allclose(softmax_fwd(x), x.softmax(-1), atol=1e-5)
for g in torch.randn(1, 32, 2), torch.randn(1, 32, 1, 32):
    expected = g.view(2, 16, -1).cumsum(1).view(g.shape)
    assert torch.allclose(chunk_local_cumsum(g, 16), expected, atol=1e-5)
print("the program's own output")
"""
BUILD = """
import pathlib, sys, msgspec
from agents.backends.triton import backend
from agents.protocol.devices import Target
from agents.protocol.jobs import Build, Measure
for folder, template in zip(sys.argv[1::2], sys.argv[2::2]):
    job = msgspec.json.decode(template, type=Measure)
    build = Build(job.kernel, job.candidate.config, Target("", "gfx942 65536"), 60, call=job.candidate)
    content = backend.build(build, pathlib.Path(folder)).content
    assert b".hsaco" in content and b"gfx942" in content
"""


@pytest.mark.slow
def test_three_unedited_kernels_are_captured_tuned_and_run_from_their_tables(fleet, tmp_path):
    require_module("fla")
    (tmp_path / "train.py").write_text(PROGRAM)
    captured = tmp_path / "captured"
    command = "capture", "--json", "--into", captured, "--", sys.executable, tmp_path / "train.py"
    kernels = json.loads(fleet.run(*command).stdout)["kernels"]
    assert [[shape["count"] for shape in kernel["shapes"]] for kernel in kernels] == [[2], [1], [1]]

    entries = fleet.json("tables", captured, "--budget", 1)["entries"]
    assert len(entries) == 3 and all(entry["config"] for entry in entries)
    assert len(fleet.sql("select 1 from studies_study where run_need like '%sm_90%'")) >= 3
    assert [entry["study"] for entry in fleet.json("tables", captured)["entries"]] == [None] * 3
    program = [sys.executable, tmp_path / "train.py", captured / "tables"]
    assert fleet.start(program, NO_SERVER).wait(200) == 0

    studies = fleet.sql(f"select name, template from studies_study where id >= {entries[0]['study']}")
    jobs = [word for name, template in studies for word in (captured / name, template)]
    assert (
        len(studies) == 3 and fleet.start([sys.executable, "-c", BUILD, *jobs], cwd=tmp_path).wait(200) == 0
    )


MANY = """
if sys.argv[1:]:
    ridgetune.use_tables(sys.argv[1], on_miss="raise")
kernel = triton.autotune(CONFIGS[:2], ["N"], reset_to_zero=["total"], restore_value=["state"])(plain_step)
for n in 16, 16, 24, 32, 40, 48:
    assert launch(kernel, n) == 16
"""


@pytest.mark.slow
def test_many_launches_of_a_kernel_are_tuned_in_one_sweep(fleet, tmp_path):
    (program := tmp_path / "train.py").write_text(START + MANY)
    fleet.run("capture", "--into", captured := tmp_path / "captured", "--", sys.executable, program)
    entries = fleet.json("tables", captured, "--budget", 2)["entries"]
    [sweep] = {entry["sweep"] for entry in entries}
    assert sweep and len(entries) == 5 and "wrong result" in " ".join(entries[0]["warnings"])

    (table := captured / "tables" / "plain_step.json").unlink()
    fleet.json("tables", captured, "--sweep", sweep)
    assert {(each["device"], each["origin"]) for each in Table(table).entries()} == {
        (INTERPRETER, "interpreted")
    }
    assert fleet.start([sys.executable, program, table.parent], NO_SERVER).wait(200) == 0


def identity(n, **changes):
    return Identity(
        **{
            "kernel": "k",
            "source": "s",
            "device": "H100",
            "triton": "3",
            "key": {"N": n},
            "dtypes": {},
            **changes,
        }
    )


def test_ranks_that_share_a_table_lose_no_entry(tmp_path):
    add = """
import sys
from ridgetune.triton.tables import Identity, Table
for n in range(25):
    Table(sys.argv[1]).add(Identity("k", "s", "H100", "3", {"N": n, "rank": sys.argv[2]}, {}), {}, {})
"""
    ranks = [
        subprocess.Popen([sys.executable, "-c", add, tmp_path / "t.json", str(rank)], cwd=ROOT)
        for rank in range(4)
    ]
    while any(rank.poll() is None for rank in ranks):
        Table(tmp_path / "t.json").entries()
    assert len(Table(tmp_path / "t.json").entries()) == 100 and len(list(tmp_path.iterdir())) == 1


def test_an_entry_serves_only_its_own_device_and_a_broken_table_is_named(tmp_path):
    table = Table(tmp_path / "t.json")
    for each in identity(8, device=INTERPRETER), identity(1000), identity(10), identity(10, source="new"):
        table.add(each, {"BLOCK": 1}, {})
    assert not any(map(identity(8).matches, table.entries())) and len(table.entries()) == 3
    assert min(table.entries(), key=identity(8).distance)["key"] == {"N": 10}
    table.path.write_text(table.path.read_text(), "utf-16")
    assert len(table.entries()) == 3
    table.path.write_text('{"format": 1, "entries": [{"kernel": "k"}]}')
    with pytest.raises(InputError, match=r"t\.json.*entries\[0\]\.config"):
        table.entries()
