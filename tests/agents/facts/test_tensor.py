import pytest

from agents.facts import tensor


@pytest.mark.parametrize(
    ("listing", "count", "precision"),
    [
        ("fma.rn.f16x2 %r1, %r2, %r3, %r4;", 0, None),
        ("wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {%f1}", 1, "float16"),
        ("wgmma.mma_async.sync.aligned.m64n64k32.f32.e4m3.e4m3 {%f1}", 1, "float8"),
        ("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%f1}", 1, "float32"),
        ("mma.sync.aligned.m16n8k32.row.col.satfinite.s32.s8.s8.s32 {%r1}", 1, "int8"),
        ("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%fd1}", 1, "float64"),
        ("wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32 {%f1}", 1, "float16"),
        ("@%p1 tcgen05.mma.cta_group::1.kind::f8f6f4 [%r1]", 1, "float8"),
        ("@%p1 tcgen05.mma.cta_group::1.kind::i8 [%r1]\n mma.sync.f32.tf32.tf32.f32 {%f1}", 2, "int8"),
        ("\tv_mfma_f32_32x32x8_f16 a[0:15], v[2:3]", 1, "float16"),
        ("\tv_mfma_f32_16x16x32_fp8_fp8 a[0:3], v[2:3]", 1, "float8"),
        ("\tv_mfma_f32_32x32x4_xf32 a[0:15], v[2:3]", 1, "float32"),
        ("\tv_mfma_f32_32x32x2_f32 a[0:15], v2", 1, None),
    ],
)
def test_the_fastest_matrix_instruction_gives_the_precision(listing, count, precision):
    found = tensor.facts(listing)
    assert found["tensor_instructions"] == count
    assert found.get("tensor_precision") == (precision and f"tensor_{precision}")
