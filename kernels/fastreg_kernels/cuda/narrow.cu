// The float64 Gram of up to 8 * GROUPS columns in one read: convert, mask, shift, weight, add.
//
// A warp takes four rows at a time. Each lane reads its own share of both operands of
// `add_product`, so values go from memory to the tensor cores with no stop in shared memory.

constexpr int WARPS = 4, SIDE = 8 * GROUPS, LAST = GROUPS - 1, STEPS = GROUPS > 2 ? 4 : 8;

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
    for (i64 first = thread_number() / 32 * 4 * STEPS; first < rows;
         first += thread_count() / 32 * 4 * STEPS) {
        i64 taken[STEPS], bits[GROUPS][STEPS];
        double values[STEPS][GROUPS], scales[STEPS], checksum = 0.0;
        bool used[STEPS];
#pragma unroll
        for (int s = 0; s < STEPS; s++) {
            taken[s] = least(first + 4 * s + k, rows - 1);
            used[s] = (status[taken[s]] == 0) & (first + 4 * s + k < rows);
            scales[s] = weights ? weights[taken[s]] : 1.0;
        }
#pragma unroll
        for (int g = 0; g < GROUPS; g++) fetch(columns[g], taken, bits[g]);
#pragma unroll
        for (int g = 0; g < GROUPS; g++) {
            double shifted[STEPS];
            decode(columns[g], bits[g], shifts[g], shifted);
#pragma unroll
            for (int s = 0; s < STEPS; s++) {
                values[s][g] = !used[s] ? 0.0 : g == 0 && c == 0 ? 1.0 : shifted[s];
                checksum += values[s][g];
            }
        }
        bool is_clean = !__ballot_sync(ALL_LANES, fault_in(checksum));
#pragma unroll
        for (int s = 0; s < STEPS; s++) {
            if (!is_clean) {
                int faults = screen(values[s]);
                if (faults && c == 0) status[first + 4 * s + k] = status_for(faults);
                if (faults) used[s] = false;  // Its weight may be NaN too.
            }
            double lefts[GROUPS];
#pragma unroll
            for (int g = 0; g < GROUPS; g++) {
                lefts[g] = weights && used[s] ? values[s][g] * scales[s] : values[s][g];
            }
#pragma unroll
            for (int h = 0; h < GROUPS; h++) {
#pragma unroll
                for (int g = h; g + 1 < GROUPS; g += 2) {
                    add_products(sums[g][h], sums[g + 1][h], lefts[g], lefts[g + 1], values[s][h]);
                }
                if ((GROUPS - h) % 2) add_product(sums[LAST][h], lefts[LAST], values[s][h]);
            }
        }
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
