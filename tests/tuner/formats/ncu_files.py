"""Output of `ncu --csv`.

BLACKWELL is real: some rows of tests/data/cublaslt_ncu.log in microsoft/superbenchmark, with their figures
unchanged. Copyright (c) Microsoft Corporation, under the MIT licence in LICENSE.superbench beside this file.
A100 has ncu's layout and made-up figures.
"""

_HEADER = (
    '"ID","Process ID","Process Name","Host Name","Kernel Name","Context","Stream","Block Size","Grid Size",'
    '"Device","CC","Section Name","Metric Name","Metric Unit","Metric Value"'
)
_GEMM = (
    '"0","4242","bench","127.0.0.1","void gemm_v1<float>(float *, float *, float *, int)",'
    '"1","7","(16, 16, 1)","(256, 256, 1)","0","8.0","Command line profiler metrics",'
)
A100 = f"{_HEADER}\n" + "".join(
    f"{_GEMM}{row}\n"
    for row in """\
"dram__bytes.sum","byte","400,000,000.00"
"l1tex__t_bytes.sum","byte","30,000,000,000.00"
"lts__t_bytes.sum","byte","9,000,000,000.00"
"smsp__cycles_elapsed.avg","cycle","21,000,000.50"
"smsp__cycles_elapsed.avg.per_second","cycle/second","1,050,000,000.00"
"smsp__inst_executed_pipe_tensor.sum","inst","1,000,000.00"
"smsp__sass_thread_inst_executed_op_dfma_pred_on.sum","inst","0.00"
"smsp__sass_thread_inst_executed_op_fadd_pred_on.sum","inst","0.00"
"smsp__sass_thread_inst_executed_op_ffma_pred_on.sum","inst","68,719,476,736.00"
"smsp__sass_thread_inst_executed_op_hfma_pred_on.sum","inst","32,000,000.00"
""".splitlines()
)

_CUTLASS = (
    '"0","371693","cublaslt_gemm","127.0.0.1","cutlass3x_sm100_tensorop_s64x256x32gemm_f8_f8_f32_f16_f16_64x256x'
    '128_1x1x1_0_tnn_align4_1sm_bias_f16_relu_aux_scalemax","1","7","(384, 1, 1)","(9, 32, 1)","0","10.0",'
)
BLACKWELL = (
    "==PROF== Connected to process 371693 (/opt/superbench/bin/cublaslt_gemm)\n"
    "2208    2048    5608    0       358.154755      141.598150\n"
    "==PROF== Disconnected from process 371693\n"
    f'{_HEADER},"Rule Name","Rule Type","Rule Description","Estimated Speedup Type","Estimated Speedup"\n'
) + "".join(
    f"{_CUTLASS}{row}\n"
    for row in """\
"GPU Speed Of Light Throughput","SM Frequency","hz","1239496049.13",
"GPU Speed Of Light Throughput","Elapsed Cycles","cycle","508757",
"GPU Speed Of Light Throughput","Memory Throughput","%","21.68",
"GPU Speed Of Light Throughput","Duration","ns","406240",
"GPU Speed Of Light Throughput","Compute (SM) Throughput","%","23.59",
"Launch Statistics","Cluster Scheduling Policy","","PolicySpread",
"Launch Statistics","Registers Per Thread","register/thread","168",
"Launch Statistics","Dynamic Shared Memory Per Block","byte/block","205696",
"Launch Statistics","Waves Per SM","","1.89",
"Occupancy","Theoretical Occupancy","%","18.75",
"Occupancy","Achieved Occupancy","%","15.53",
"Occupancy","","","","TheoreticalOccupancy","OPT","The 3.00 theoretical warps [...]","local","81.25"
""".splitlines()
)
