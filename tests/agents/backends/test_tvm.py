import hashlib
import json
import subprocess
import sys

import pytest
from msgspec.structs import replace

from agents.backends.base import Binary
from agents.backends.tvm import backend
from agents.backends.tvm.artifact import rewrites_in
from agents.protocol.jobs import Build, Candidate, Measure, Verify
from agents.selftest import run_selftest
from tests import tvm_databases as made
from tests.agents.lab import QUICK, assert_failed, assert_ok, shared_loop
from tests.optional import require_program

tvm = made.real_tvm()
require_program("cc")
[CPU] = [device for device in backend.discover().devices if device.kind == "cpu"]
TARGET = CPU.backends["tvm"]


@pytest.fixture
def records(lab, tmp_path):
    """Record 0 is the unscheduled workload, and the plans follow."""

    def make(*plans, module=None, target=made.LLVM, trace=None):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        made.commit(folder, module or made.matmul(), [made.unscheduled, *plans])
        lines = [
            json.loads(line)[1] for line in (folder / "database_tuning_record.json").read_text().splitlines()
        ]
        traces = [line[0] for line in lines] + [trace] * bool(trace)
        files = {
            "records.json": "\n".join(json.dumps([0, [each, None, target, None]]) for each in traces),
            "workloads.json": (folder / "database_workload.json").read_text(),
        }
        return lab.kernel("tvm", files)

    return make


async def build(subject, record, target=TARGET):
    return await subject.lab.child.build(
        Build(subject.kernel, {"record": record}, target, 120), subject.folder
    )


async def measure(subject, record):
    candidates, artifacts = [], {}
    for number in 0, record:
        binary = await build(subject, number)
        assert isinstance(binary, Binary), binary
        digest = hashlib.sha256(binary.content).hexdigest()
        artifacts[digest] = path = subject.lab.scratch / digest
        if not path.exists():
            path.write_bytes(binary.content)
        candidates.append(Candidate({"record": number}, digest))
    job = Measure(subject.kernel, candidates[1], Verify(1e-4, 1e-5, candidates[0]), QUICK, 120, 60)
    return await subject.lab.child.run(job, CPU, subject.folder, artifacts)


async def test_the_back_end_conforms():
    checks = [check async for check in run_selftest(["tvm"])]
    assert [check for check in checks if not check.passed] == []
    assert len(checks) >= 8


def test_discovery_does_not_import_tvm():
    code = "import sys, agents.backends as b; found = b.load('tvm').discover(); "
    code += "print(len(found.toolchains), 'tvm' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["1", "False"]


def test_a_host_with_no_compiler_only_runs(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    found = backend.discover()
    assert CPU in found.devices and not found.toolchains
    assert "C compiler" in found.missing["tvm"]


@shared_loop
async def test_a_rewritten_weight_is_made_ahead_and_its_result_is_checked(records):
    subject = records(made.rewritten, lambda schedule: (made.rewritten(schedule), made.imprecise(schedule)))
    binary = await build(subject, 1)
    assert any(b"libtvm" in path for path, _ in binary.stamps)
    [rewrite] = rewrites_in(binary.content)
    assert (rewrite.position, rewrite.shape) == (1, (2, 32, 4))
    assert_ok(await measure(subject, 1))
    assert_failed(await measure(subject, 2), "wrong_result", "C[")


@shared_loop
@pytest.mark.parametrize("dtype", ["int8", "bfloat16"])
async def test_other_types_run(records, dtype):
    def split(schedule):
        schedule.split(schedule.get_loops(schedule.get_sblock("P"))[0], [None, 2])

    assert_ok(await measure(records(split, module=made.matmul(dtype)), 1))


@shared_loop
async def test_failures_name_their_cause(records):
    assert_failed(await build(records(trace=made.NO_SUCH_BLOCK), 1), "build_failed", "missing")
    for target, device, cause in (
        ({"kind": "cuda"}, TARGET, "it is cuda, and the device is a CPU"),
        ({"kind": "llvm", "mtriple": "riscv64-linux-gnu"}, TARGET, "it is for riscv64-linux-gnu"),
        ({"kind": "llvm", "colour": "red"}, TARGET, "colour"),
        (
            {"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": "skylake-avx512"},
            replace(TARGET, family="linux-x86_64/tvm", name="x86-64-v3/any"),
            "uses avx512f, which the device lacks",
        ),
    ):
        assert_failed(await build(records(target=target), 0, device), "build_failed", cause)


@shared_loop
async def test_a_workload_that_is_no_ir_fails_its_build(lab):
    subject = lab.kernel(
        "tvm", {"records.json": made.opaque_record(), "workloads.json": made.opaque_workload()}
    )
    assert_failed(await build(subject, 0), "build_failed", "cannot load the workload")


@shared_loop
async def test_cuda_records_build_with_no_gpu(records):
    plans = made.threaded, lambda schedule: (made.rewritten(schedule), made.threaded(schedule))
    subject = records(*plans, target={"kind": "cuda", "arch": "sm_70", "max_threads_per_block": 1024})
    for record in 0, 1, 2:
        binary = await build(subject, record, replace(TARGET, name="sm_90"))
        assert isinstance(binary, Binary), binary
        assert b"threadIdx.x" in binary.content
    bare = await build(records(target={"kind": "cuda"}), 0, replace(TARGET, name="sm_90"))
    assert isinstance(bare, Binary), bare
