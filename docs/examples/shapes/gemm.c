/* C (m x n) = A (m x k) * B (k x n), row-major float32, for any sizes. The best tile depends on the shape.
 *
 *   ROWS, VECTORS   a tile of C that is summed in registers: its height, and its width in vectors
 *   LANES           floats in a vector, if the CPU has vectors that wide
 *   DEPTH           rows of B that are used before moving on
 *   UNROLL          steps along k in one pass of the innermost loop
 *   PACK            1 copies each panel of B so that it is read in order
 */
#if defined(__AVX512F__)
#define WIDEST 16
#elif defined(__AVX__)
#define WIDEST 8
#else
#define WIDEST 4
#endif
#define WIDTH (LANES < WIDEST ? LANES : WIDEST)
#define COLUMNS (VECTORS * WIDTH)
#define PRAGMA(text) _Pragma(#text)
#define UNROLLED(count) PRAGMA(GCC unroll count)
#define EACH_VECTOR UNROLLED(ROWS) for (int i = 0; i < ROWS; i++) UNROLLED(VECTORS) for (int v = 0; v < VECTORS; v++)

typedef float vector __attribute__((vector_size(4 * WIDTH), aligned(4), may_alias));

static inline long least(long x, long y) { return x < y ? x : y; }

/* A tile that hangs over the edge of C is summed whole, and only its part inside C is kept. */
static void tile(float *c, const float *a, const float *b, long n, long k, long stride, long rows, long columns,
                 long depth, int add) {
    vector sums[ROWS][VECTORS];
    EACH_VECTOR sums[i][v] = (vector){0};
    UNROLLED(UNROLL)
    for (long p = 0; p < depth; p++)
        EACH_VECTOR sums[i][v] += a[least(i, rows - 1) * k + p] * ((const vector *)(b + p * stride))[v];
    vector done[ROWS][VECTORS];
    EACH_VECTOR done[i][v] = sums[i][v];
    for (long i = 0; i < rows; i++, c += n) {
        long j = 0;
        for (; j + WIDTH <= columns; j += WIDTH) {
            vector sum = done[i][j / WIDTH];
            if (add) sum += *(vector *)(c + j);
            *(vector *)(c + j) = sum;
        }
        for (; j < columns; j++) c[j] = ((float *)done[i])[j] + (add ? c[j] : 0);
    }
}

void gemm(float *c, const float *a, const float *b, int m, int n, int k) {
    _Alignas(64) float panel[DEPTH][COLUMNS];
    for (long p = 0; p < k; p += DEPTH) {
        long depth = least(DEPTH, k - p);
        for (long j = 0; j < n; j += COLUMNS) {
            long columns = least(COLUMNS, n - j);
            const float *from = b + p * n + j;
            int packed = PACK || columns < COLUMNS;
            for (long row = 0; packed && row < depth; row++) {
                if (columns == COLUMNS) {
                    __builtin_memcpy(panel[row], from + row * n, sizeof *panel);
                } else {
                    __builtin_memset(panel[row], 0, sizeof *panel);
                    __builtin_memcpy(panel[row], from + row * n, columns * sizeof(float));
                }
            }
            for (long i = 0; i < m; i += ROWS)
                tile(c + i * n + j, a + i * k + p, packed ? panel[0] : from, n, k, packed ? COLUMNS : n,
                     least(ROWS, m - i), columns, depth, p > 0);
        }
    }
}
