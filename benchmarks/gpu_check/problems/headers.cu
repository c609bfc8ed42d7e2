// Needs the headers of three of NVIDIA's wheels: the runtime's, crt's and CCCL's.
#include <cstdint>
#include <cuda_fp16.h>
#include <mma.h>

using namespace nvcuda::wmma;

__global__ void product(float* c, const half* a, const half* b, std::uint32_t stride) {
    fragment<matrix_a, 16, 16, 16, half, row_major> left;
    fragment<matrix_b, 16, 16, 16, half, col_major> right;
    fragment<accumulator, 16, 16, 16, float> sums;
    fill_fragment(sums, 0);
    load_matrix_sync(left, a, stride);
    load_matrix_sync(right, b, stride);
    mma_sync(sums, left, right, sums);
    store_matrix_sync(c, sums, stride, mem_row_major);
}
