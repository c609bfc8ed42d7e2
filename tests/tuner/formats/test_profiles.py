import gzip
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from pytest import approx

from tests.optional import require_module
from tuner.errors import InputError
from tuner.findings.occupancy import occupancy
from tuner.formats.profiles.ncu import read_ncu
from tuner.formats.profiles.program import read_program
from tuner.roofline import datasheet, rank_operators

from .ncu_files import A100, BLACKWELL

RAW = """\
"ID","Kernel Name","Grid Size","device__attribute_display_name",\
"gpu__time_duration.sum","smsp__cycles_elapsed.avg",\
"dram__bytes.sum.per_second","lts__t_sectors.sum",\
"smsp__sass_thread_inst_executed_op_dfma_pred_on.sum.per_cycle_elapsed"
"","","","","usecond","cycle","Gbyte/second","sector","inst/cycle"
"0","k","(8, 1, 1)","NVIDIA A100","10","1,000","100","1,000","4"
"1","k","(8, 1, 1)","NVIDIA A100","30","1,000","100","1,000","4"
"2","k","(16, 1, 1)","NVIDIA A100","n/a","","","",""
"""


def test_counted_flops_and_bytes_of_each_level():
    (gemm,) = read_ncu(A100.encode(), "p.csv")
    assert (gemm.calls, gemm.precision) == (1, "float32")
    assert gemm.counters["seconds"] == approx(0.02)
    assert gemm.counters["flops"] == 2 * 4096**3 + 4 * 32e6
    moved = [gemm.counters[f"{level}_bytes"] for level in ("l1", "l2", "dram")]
    assert moved == [30e9, 9e9, 4e8]


def test_the_details_page_with_its_rules():
    (gemm,) = read_ncu(BLACKWELL.encode(), "p.csv")
    wanted = {
        "seconds": 406.24e-6,
        "compute_share": 0.2359,
        "memory_share": 0.2168,
        "achieved_occupancy": 0.1553,
    }
    assert {name: gemm.counters[name] for name in wanted} == approx(wanted)
    assert "flops" not in gemm.counters and gemm.rules[0].startswith("The 3.00 theoretical warps")
    # Nsight Compute's own figure and limits for this launch.
    ours = occupancy("sm_100", 384, int(gemm.counters["registers"]), 205_696)
    assert (ours.share, ours.limits) == (0.1875, ("registers", "shared memory"))


def test_the_raw_page_has_units_and_rates_and_launches_are_averaged():
    (kernel,) = read_ncu(RAW.encode(), "p.csv")
    assert (kernel.calls, kernel.precision) == (2, "float64")
    assert kernel.counters == approx(
        {"seconds": 20e-6, "cycles": 1000, "dram_bytes": 2e6, "l2_bytes": 32_000, "flops": 8_000}
    )


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: gzip.compress(text.encode("utf-8-sig")),
        lambda text: re.sub(r'"[\d,]+\.\d\d"', lambda n: n[0].translate({44: 46, 46: 44}), text).encode(),
        lambda text: re.sub(r'"(\w+__[\w.]+)"', r'"Its Label (\1)"', text).encode(),
        lambda text: text.replace('\n"0"', '\n"GPU ID","GPU Name"\n"0","A100"\n"0"', 3).encode(),
        lambda text: text.replace("Kernel Name", " KERNEL NAME ").replace("Metric V", "metric v").encode(),
        lambda text: re.sub(r'^("[^"]*"),(.*)', r"\2,\1", text, flags=re.M).encode(),
        lambda text: f"Passed.\n{text}==PROF== Disconnected\n\n".encode(),
    ],
)
def test_however_it_was_saved(save):
    assert read_program(save(A100), "p.csv") == read_program(A100.encode(), "p.csv")


def test_tensor_flops_come_from_their_own_counter_or_not_at_all():
    busy = A100.replace('"1,000,000.00"', '"1,000,000,000.00"')
    assert "flops" not in read_ncu(busy.encode(), "p.csv")[0].counters
    row = A100.splitlines()[1].replace('"400,000,000.00"', '"1e17"')
    counted = busy + row.replace("dram__bytes", "sm__ops_path_tensor_src_bf16_dst_fp32")
    (gemm,) = read_ncu(counted.encode(), "p.csv")
    assert (gemm.precision, gemm.counters["flops"]) == ("tensor_float16", approx(1e17, rel=1e-3))


def raw_page(metrics):
    """Of one launch that takes 1 s and 1,000 cycles."""
    metrics = {"gpu__time_duration.sum": 1, "sm__cycles_elapsed.avg": 1000, "dram__bytes.sum": 8, **metrics}
    units = ["%" if ".pct" in name else "" for name in metrics]
    rows = ["ID", "Kernel Name", *metrics], ["", "", *units], [0, "k", *metrics.values()]
    return "\n".join(",".join(f'"{cell}"' for cell in row) for row in rows).encode()


# The names are those that Nsight Compute 2026.1 collects with `--set roofline`, and with our own metrics.
@pytest.mark.parametrize(
    ("counts", "precision", "flops"),
    [
        ({"src_fp16_dst_fp32_sparsity_off": 5, "src_fp16_dst_fp32_sparsity_on": 2}, "float16", 7),
        ({"src_bf16_dst_fp32": 5, "src_bf16_dst_fp32_sparsity_off": 5, "src_fp64": 0}, "float16", 5),
        (
            {"op_hgmma_src_tf32_dst_fp32_sparsity_off": 5, "op_hmma_src_tf32_dst_fp32_sparsity_off": 1},
            "float32",
            6,
        ),
        ({"src_fp16": 6, "op_hgmma_src_fp16_sparsity_off": 5, "op_hmma_src_fp16_dst_fp32": 1}, "float16", 6),
        ({"src_fp16_bf16_tf32_dst_fp32": 5, "src_bf16_dst_fp32_sparsity_off": 5}, "float16", 5),
        ({"src_fp8_sparsity_off": 5}, "float8", 5),
        ({"op_utcqmma_src_fp4_fp6_fp8_dst_fp32_sparsity_off": 5}, "float8", 5),
        ({"src_fp4_fp6_fp8_dst_fp32": 0, "src_fp4_dst_fp32": 5}, "float4", 5),
        ({"op_igmma_src_int8_sparsity_off": 5, "op_bmma_src_int1": 0}, "int8", 5),
    ],
)
def test_tensor_flops_of_each_generation_are_counted_once_and_placed(counts, precision, flops):
    rates = {f"sm__ops_path_tensor_{name}.sum.per_cycle_elapsed": each for name, each in counts.items()}
    peaks = {name.replace("per_cycle_elapsed", "peak_sustained"): 4096 for name in rates}
    program = read_program(raw_page(rates | peaks), "p.csv").under(roof := datasheet("A100"))
    (ranked,) = rank_operators(program.operators, roof)
    assert (ranked.position.precision, ranked.position.flops) == (f"tensor_{precision}", flops * 1000)


def test_the_roofline_set_gives_every_level_and_blackwells_paired_instructions():
    metrics = {
        "l1tex__lsu_writeback_active_mem_lgds.sum.per_second": 3,
        "lts__lts2xbar_cycles_active.sum.per_second": 2,
        "smsp__sass_thread_inst_executed_op_ffma_pred_on.sum.per_cycle_elapsed": 1,
        "smsp__sass_thread_inst_executed_op_ffma2_pred_on.sum.per_cycle_elapsed": 10,
    }
    counters = read_ncu(raw_page(metrics), "p.csv")[0].counters
    assert [counters[name] for name in ("l1_bytes", "l2_bytes", "flops")] == [384, 64, 42_000]
    busy = metrics | {"sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_active": 60}
    assert "flops" not in read_ncu(raw_page(busy), "p.csv")[0].counters


def test_a_program_with_nothing_to_place_is_refused():
    program = read_program(raw_page({"sm__sass_thread_inst_executed_op_dadd_pred_on.sum": 1}), "p.csv")
    with pytest.raises(InputError, match="every operator computes in float64"):
        program.under(datasheet("A4000"))


@pytest.mark.skipif(not shutil.which("ncu"), reason="needs Nsight Compute, but no GPU")
@pytest.mark.parametrize(
    "options",
    [
        "--page raw",
        "--page raw --print-units base",
        "--page raw --print-summary per-kernel",
        "--print-details all --print-metric-name name",
        "--print-details all --print-metric-name label-name",
    ],
)
def test_nsight_computes_own_sample_in_each_layout(options):
    ncu = Path(shutil.which("ncu")).resolve()
    if not (sample := next(ncu.parent.glob("extras/samples/*/sobelDouble.ncu-rep"), None)):
        pytest.skip("this ncu is not beside its samples")
    printed = subprocess.run(
        [ncu, "--import", sample, "--csv", *options.split()], capture_output=True, check=True
    )
    (kernel,) = read_ncu(printed.stdout, "p.csv")
    # ncu's own advice gives 884,736 fused and 655,360 other FP64 instructions, of up to 32 threads each.
    assert (kernel.precision, kernel.counters["flops"]) == ("float64", approx(32 * 2_424_832, rel=0.06))
    wanted = {"seconds": 628e-6, "dram_bytes": 628e-6 * 6.74e9, "compute_share": 0.8525}
    assert {name: kernel.counters[name] for name in wanted} == approx(wanted, rel=0.01)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("==PROF== Connected\n==ERROR== ERR_NVGPUCTRPERM - no permission\n", "ncu said: ERR_NVGPUCTRPERM"),
        (A100[:-120], "p, line 11: the row is cut short"),
        ("NVR\0\2\0\0\0", "binary report; convert it with ncu --import"),
        (
            "[7] app@host\n  k() (1, 1, 1)x(8, 1, 1), Context 1, Stream 7, Device 0\n",
            "run ncu with --page raw --csv",
        ),
        (BLACKWELL, "record them with ncu --set roofline"),
        ('{"traceEvents": [{"cat": "cpu_op"}', "not a whole trace"),
        ('{"traceEvents": [{"cat": "cpu_op", "name": "aten::mm"}]}', "record_shapes=True"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(InputError, match=message):
        read_program(text.encode(), "p")


def test_a_real_trace_has_the_flops_that_pytorch_counts(tmp_path):
    require_module("torch")
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    nn = torch.nn
    model = nn.Sequential(
        nn.Conv2d(4, 8, 3, stride=2, groups=2),
        nn.ReLU(),
        nn.ConvTranspose2d(8, 2, 2),
        nn.Linear(8, 16),
        nn.GELU(),
    )

    def step():
        hidden = model(torch.ones(2, 4, 16, 16))
        (hidden @ hidden.mT).cumsum(0).sum().backward()

    with FlopCounterMode(display=False) as counter:
        step()
    with torch.profiler.profile(record_shapes=True) as profile:
        step()
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    program = read_program((tmp_path / "trace.json").read_bytes(), "trace.json")
    for name, flops in counter.get_flop_counts()["Global"].items():
        ours = [each for each in program.operators if each.name.startswith(f"{name} ".replace(".", "::"))]
        # PyTorch's counter ignores groups in a weight's gradient.
        excess = 2 * 2 * 49 * 8 * 2 * 9 if "convolution_backward" in str(name) else 0
        assert sum(each.flops * each.calls for each in ours) in (flops, flops - excess), name
    assert "of the time is left out" in program.notes[1] and "no GPU kernels" in program.notes[2]


def test_a_gpus_kernels_go_to_their_operators_and_are_ranked_by_the_time_to_be_won():
    def call(name, number, start, length, shapes=(), values=()):
        types = ["c10::BFloat16" if shape else "Scalar" for shape in shapes]
        args = {"External id": number, "Input Dims": shapes, "Input type": types, "Concrete Inputs": values}
        return {"cat": "cpu_op", "name": name, "ts": start, "dur": length, "args": args}

    def kernel(name, number, length):
        return {"cat": "kernel", "name": name, "dur": length, "args": {"External id": number}}

    heads = [[1, 8, 1024, 64]] * 3
    events = [
        call("aten::linear", 1, 0, 50),
        call("aten::mm", 2, 10, 30, [[4096, 4096], [4096, 4096]]),
        call(
            "aten::_scaled_dot_product_flash_attention",
            3,
            60,
            30,
            [*heads, [], []],
            [""] * 3 + ["0.", "True"],
        ),
        call("aten::_flash_attention_forward", 4, 70, 10),
        kernel("sgemm", 2, 500),
        kernel("flash_fwd", 4, 400),
        kernel("ncclAllReduce", 9, 100),
    ]
    program = read_program(json.dumps({"traceEvents": events}).encode(), "trace.json")
    first, second = (each.operator for each in rank_operators(program.operators, datasheet("A100")))
    assert (first.name.rpartition(": ")[2], first.flops) == ("flash_fwd", 2 * 8 * 1024**2 * 64)
    assert (second.flops, second.bytes, second.precision) == (2 * 4096**3, 6 * 4096**2, "tensor_float16")
    assert (
        program.notes[1].startswith("10.0% of the time is left out") and "ncclAllReduce" in program.notes[1]
    )


@pytest.mark.parametrize(
    ("kernel", "precision"),
    [("ampere_sgemm_128x64_nn", "float32"), ("sm80_xmma_gemm_f32f32_tf32f32_f32_nn_n", "tensor_float32")],
)
def test_a_float32_product_on_tensor_cores_is_known_by_its_kernel(kernel, precision):
    args = {"External id": 1, "Input Dims": [[64, 64]] * 2, "Input type": ["float"] * 2}
    rows = {"External id": 2, "Input Dims": [[50_000, 64], [10]], "Input type": ["float", "long int"]}
    events = [
        {"cat": "cpu_op", "name": "aten::mm", "dur": 1, "args": args},
        {"cat": "cpu_op", "name": "aten::embedding", "ts": 2, "dur": 1, "args": rows},
        {"cat": "kernel", "name": kernel, "dur": 5, "args": {"External id": 1}},
        {"cat": "kernel", "name": "gather", "dur": 5, "args": {"External id": 2}},
    ]
    product, look_up = read_program(json.dumps({"traceEvents": events}).encode(), "t.json").operators
    assert (product.precision, look_up.bytes) == (precision, 10 * (8 + 2 * 64 * 4))
