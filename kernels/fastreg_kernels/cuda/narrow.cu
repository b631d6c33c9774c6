// The float64 Gram of up to 8 * GROUPS columns in one read: convert, mask, shift, weight, add.
//
// A warp takes four rows at a step. Each lane reads its own share of both operands of
// `add_product`, so values go from memory to the tensor cores with no stop in shared memory.

constexpr int WARPS = 4, SIDE = 8 * GROUPS, LAST = GROUPS - 1, STEPS = GROUPS > 2 ? 4 : 8;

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

__device__ inline void add_step(
    double (&sums)[GROUPS][GROUPS][2], const double (&values)[GROUPS], double weight) {
    double lefts[GROUPS];
#pragma unroll
    for (int g = 0; g < GROUPS; g++) lefts[g] = values[g] * weight;
#pragma unroll
    for (int h = 0; h < GROUPS; h++) {
#pragma unroll
        for (int g = h; g < LAST; g += 2) {
            add_products(sums[g][h], sums[g + 1][h], lefts[g], lefts[g + 1], values[h]);
        }
        if ((GROUPS - h) % 2) add_product(sums[LAST][h], lefts[LAST], values[h]);
    }
}

// Writes a SIDE x SIDE partial sum for each block. Launch with 32 * WARPS threads in a block.
// Promising only two blocks to a multiprocessor leaves every variant room not to spill.
extern "C" __global__ void __launch_bounds__(32 * WARPS, 2) narrow_gram(
    const Column* table, i64 width, i64 rows, u8* status, const double* weights,
    const double* origin, double* partials) {
    __shared__ double total[SIDE * SIDE];
    int lane = threadIdx.x % 32, c = lane / 4, k = lane % 4;
    Column columns[GROUPS];
    double shifts[GROUPS], sums[GROUPS][GROUPS][2] = {};
#pragma unroll
    for (int g = 0; g < GROUPS; g++) {
        // A lane with no column reads the last one, so that no branch stands between the loads.
        i64 j = 8 * g + c == 0 ? 1 : least(8 * g + c, width - 1);
        columns[g] = table[j];
        shifts[g] = origin[j];
    }
    unsigned first = thread_number() / 32 * 4 * STEPS, leap = thread_count() / 32 * 4 * STEPS;
    Share next;
    fetch_share(columns, first + k, rows, status, weights, next);
    for (; first < (unsigned)rows; first += leap) {
        double values[STEPS][GROUPS], scales[STEPS], checksum = 0.0;
#pragma unroll
        for (int g = 0; g < GROUPS; g++) {
            double shifted[STEPS];
            decode(columns[g], next.bits[g], shifts[g], shifted);
#pragma unroll
            for (int s = 0; s < STEPS; s++) {
                values[s][g] = next.flags[s] ? 0.0 : g == 0 && c == 0 ? 1.0 : shifted[s];
                checksum += values[s][g];
            }
        }
#pragma unroll
        for (int s = 0; s < STEPS; s++) scales[s] = next.flags[s] ? 0.0 : next.weights[s];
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
    for (int warp = 0; warp < WARPS; warp++) {
        if (threadIdx.x / 32 == warp) {
#pragma unroll
            for (int g = 0; g < GROUPS; g++) {
#pragma unroll
                for (int h = 0; h <= g; h++) {
                    for (int v = 0; v < 2; v++) {
                        int at = (8 * g + c) * SIDE + 8 * h + 2 * k + v;
                        double sum = sums[g][h][v] + (warp ? total[at] : 0.0);
                        total[at] = sum;
                        if (warp == WARPS - 1) partials[(i64)blockIdx.x * SIDE * SIDE + at] = sum;
                    }
                }
            }
        }
        __syncthreads();
    }
}
