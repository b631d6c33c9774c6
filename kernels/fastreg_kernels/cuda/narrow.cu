// The float64 Gram of up to 8 * GROUPS columns in one read: convert, mask, shift, weight, add.
//
// A warp takes four rows at a step. Each lane reads its own share of both operands of
// `add_product`, so values go from memory to the tensor cores with no stop in shared memory.

constexpr int WARPS = 4, STEPS = GROUPS > 2 ? 4 : 8;

// A lane's share of some steps, as it is stored.
struct Share {
    i64 bits[GROUPS][STEPS];
    double weights[STEPS];
    unsigned flags[STEPS];
};

// Rows past the end repeat the last one.
__device__ inline void fetch_share(
    const Column (&columns)[GROUPS], unsigned first, unsigned stop, const u8* status,
    const double* weights, Share& share) {
    unsigned taken[STEPS];
#pragma unroll
    for (int s = 0; s < STEPS; s++) taken[s] = row_before(first + 4 * s, stop);
#pragma unroll
    for (int g = 0; g < GROUPS; g++) fetch(columns[g], taken, share.bits[g]);
#pragma unroll
    for (int s = 0; s < STEPS; s++) {
        share.flags[s] = first + 4 * s < stop ? status[first + 4 * s] : 1;
        share.weights[s] = weights ? weights[taken[s]] : 1.0;
    }
}

// Zero the row if any of the eight lanes that hold it has NaN or infinity. Returns the faults.
__device__ inline int screen(double (&values)[GROUPS]) {
    int mine = 0;
#pragma unroll
    for (int g = 0; g < GROUPS; g++) mine |= fault_in(values[g]);
    unsigned same_row = 0x11111111u << threadIdx.x % 4;
    int faults = __ballot_sync(ALL_LANES, mine & MISSING) & same_row ? MISSING : 0;
    faults |= __ballot_sync(ALL_LANES, mine & INFINITE) & same_row ? INFINITE : 0;
#pragma unroll
    for (int g = 0; g < GROUPS; g++) values[g] = faults ? 0.0 : values[g];
    return faults;
}

// A lane with no column reads a real one, so that no branch stands between the loads.
__device__ inline void find_columns(
    const Column* table, i64 width, const double* origin, Column (&columns)[GROUPS],
    double (&shifts)[GROUPS]) {
#pragma unroll
    for (int g = 0; g < GROUPS; g++) {
        int own = 8 * g + threadIdx.x % 32 / 4, j = own ? least(own, width - 1) : 1;
        columns[g] = table[j], shifts[g] = origin[j];
    }
}

// Rows that are not in use become zeros.
__device__ inline void decode_share(
    const Column (&columns)[GROUPS], const double (&shifts)[GROUPS], const Share& share,
    double (&values)[STEPS][GROUPS], double (&weights)[STEPS]) {
#pragma unroll
    for (int g = 0; g < GROUPS; g++) {
        double shifted[STEPS];
        decode(columns[g], share.bits[g], shifts[g], shifted);
#pragma unroll
        for (int s = 0; s < STEPS; s++) {
            values[s][g] = share.flags[s] ? 0.0 : g == 0 && threadIdx.x % 32 < 4 ? 1.0 : shifted[s];
        }
    }
#pragma unroll
    for (int s = 0; s < STEPS; s++) weights[s] = share.flags[s] ? 0.0 : share.weights[s];
}

// Writes a packed partial sum for each block. Launch with 32 * WARPS threads in a block.
// Promising only two blocks to a multiprocessor leaves every variant room not to spill.
extern "C" __global__ void __launch_bounds__(32 * WARPS, 2) narrow_gram(
    const Column* table, i64 width, i64 terms, i64 rows, u8* status, const double* weights,
    const double* origin, double* partials) {
    int c = threadIdx.x % 32 / 4, k = threadIdx.x % 4;
    Column columns[GROUPS];
    double shifts[GROUPS], sums[GROUPS][GROUPS][2] = {};
    find_columns(table, width, origin, columns, shifts);
    unsigned first = thread_number() / 32 * 4 * STEPS, leap = thread_count() / 32 * 4 * STEPS;
    Share next;
    fetch_share(columns, first + k, rows, status, weights, next);
    for (; first < (unsigned)rows; first += leap) {
        double values[STEPS][GROUPS], scales[STEPS], checksum = 0.0;
        decode_share(columns, shifts, next, values, scales);
#pragma unroll
        for (int at = 0; at < STEPS * GROUPS; at++) checksum += values[at % STEPS][at / STEPS];
        if (__ballot_sync(ALL_LANES, fault_in(checksum))) {
#pragma unroll
            for (int s = 0; s < STEPS; s++) {
                int faults = screen(values[s]);
                if (faults && c == 0) status[first + 4 * s + k] = status_for(faults);
                if (faults) scales[s] = 0.0;  // It may be NaN too.
            }
        }
        // These loads are under way during the products.
        fetch_share(columns, first + leap + k, rows, status, weights, next);
#pragma unroll
        for (int s = 0; s < STEPS; s++) add_step(sums, values[s], scales[s]);
    }
    add_warps(sums, width, terms, partials + blockIdx.x * row_start(width, terms));
}

// The same for each piece of the long runs, whose rows have been screened. Launch a block for each.
extern "C" __global__ void __launch_bounds__(32 * WARPS, 2) narrow_pieces(
    const Column* table, i64 width, i64 terms, const i64* tags, const i64* bounds, i64 cells,
    i64 rows, i64 stretch, const double* weights, const double* origins, double* partials) {
    Span span = rows_of_piece({tags, bounds, cells, rows, stretch}, blockIdx.x);
    if (!span.stop) return;
    Column columns[GROUPS];
    double shifts[GROUPS], sums[GROUPS][GROUPS][2] = {};
    find_columns(table, width, origins + span.cell * width, columns, shifts);
    unsigned first = span.first + threadIdx.x / 32 * 4 * STEPS, leap = WARPS * 4 * STEPS;
    unsigned k = threadIdx.x % 4, taken[STEPS];
#pragma unroll
    for (int s = 0; s < STEPS; s++) taken[s] = tags[row_before(first + 4 * s + k, span.stop)];
    for (; first < span.stop; first += leap) {
        Share share;
#pragma unroll
        for (int g = 0; g < GROUPS; g++) fetch(columns[g], taken, share.bits[g]);
#pragma unroll
        for (int s = 0; s < STEPS; s++) {
            share.flags[s] = first + 4 * s + k >= span.stop;
            share.weights[s] = weights ? weights[taken[s]] : 1.0;
            taken[s] = tags[row_before(first + leap + 4 * s + k, span.stop)];
        }
        double values[STEPS][GROUPS], scales[STEPS];
        decode_share(columns, shifts, share, values, scales);
#pragma unroll
        for (int s = 0; s < STEPS; s++) add_step(sums, values[s], scales[s]);
    }
    add_warps(sums, width, terms, partials + blockIdx.x * row_start(width, terms));
}
