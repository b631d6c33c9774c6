// Linear predictors, and the sums that judge predictions.

// By row, coef[0] + sum_j coef[j] (z_j - origin[j]), where each key's coefficients are `apart`.
__device__ inline void predict(
    const Column* table, i64 width, int team, const i64 (&rows)[TEAM_ROWS], const i64* keys,
    const double* origins, const double* coef, i64 apart, double (&totals)[TEAM_ROWS]) {
    i64 bits[TEAM_ROWS], key[TEAM_ROWS];
#pragma unroll
    for (int r = 0; r < TEAM_ROWS; r++) key[r] = keys ? keys[rows[r]] : 0, totals[r] = 0.0;
    for (i64 j = 1 + (threadIdx.x & (team - 1)); j < width; j += team) {
        Column column = table[j];
        fetch(column, rows, bits);
        if (keys) {
#pragma unroll
            for (int r = 0; r < TEAM_ROWS; r++) {
                double value = decoded(column, bits[r], origins[key[r] * width + j]);
                totals[r] += coef[key[r] * apart + j] * value;
            }
        } else {
            double values[TEAM_ROWS], slope = coef[j];
            decode(column, bits, origins[j], values);
#pragma unroll
            for (int r = 0; r < TEAM_ROWS; r++) totals[r] += slope * values[r];
        }
    }
#pragma unroll
    for (int r = 0; r < TEAM_ROWS; r++) {
        totals[r] = team_sum(totals[r], team) + coef[key[r] * apart];
    }
}

// out[q, r] = coef[key, q] . (z_r - origins[key]). For each target, launch whole blocks with a team
// for every TEAM_ROWS rows.
extern "C" __global__ void linear_predictor(
    const Column* table, i64 width, i64 rows, i64 team, i64 targets, const i64* keys,
    const double* origins, const double* coef, double* out) {
    // Neighbouring blocks take the same rows, and so find them in the cache.
    unsigned q = blockIdx.x % (unsigned)targets, member = threadIdx.x & (team - 1);
    i64 thread = (i64)(blockIdx.x / (unsigned)targets) * blockDim.x + threadIdx.x, taken[TEAM_ROWS];
    double totals[TEAM_ROWS];
#pragma unroll
    for (int r = 0; r < TEAM_ROWS; r++) taken[r] = least(team_row(thread, team, r), rows - 1);
    predict(table, width, team, taken, keys, origins, coef + q * width, targets * width, totals);
#pragma unroll
    for (int r = 0; r < TEAM_ROWS; r++) {
        if (!member && team_row(thread, team, r) < rows) out[q * rows + taken[r]] = totals[r];
    }
}

// out[r] = the sum over q of the squares of those. Launch a team for every TEAM_ROWS rows.
extern "C" __global__ void keyed_norms(
    const Column* table, i64 width, i64 rows, i64 team, i64 targets, const i64* keys,
    const double* origins, const double* coef, double* out) {
    i64 thread = thread_number(), taken[TEAM_ROWS], member = threadIdx.x & (team - 1);
    double sums[TEAM_ROWS], norms[TEAM_ROWS] = {};
#pragma unroll
    for (int r = 0; r < TEAM_ROWS; r++) taken[r] = least(team_row(thread, team, r), rows - 1);
    for (i64 q = 0; q < targets; q++) {
        predict(table, width, team, taken, keys, origins, coef + q * width, targets * width, sums);
#pragma unroll
        for (int r = 0; r < TEAM_ROWS; r++) norms[r] += sums[r] * sums[r];
    }
#pragma unroll
    for (int r = 0; r < TEAM_ROWS; r++) {
        if (!member && team_row(thread, team, r) < rows) out[taken[r]] = norms[r];
    }
}

// The same for one key, as matrix products: a warp takes 32 rows, and 32 targets at a time. Launch
// a thread for each row.
extern "C" __global__ void squared_norms(
    const Column* table, i64 width, i64 rows, i64 targets, const double* origin, const double* coef,
    double* out) {
    int c = threadIdx.x % 32 / 4, k = threadIdx.x % 4;
    unsigned first = thread_number() / 32 * 32, taken[4];
    if (first >= rows) return;
    double norms[4] = {};
#pragma unroll
    for (int g = 0; g < 4; g++) taken[g] = row_before(first + 8 * g + c, rows);
    for (int top = 0; top < targets; top += 32) {
        double sums[4][4][2] = {}, values[4];
        i64 bits[4];
        fetch(column_at(table, width, k), taken, bits);
        for (int j = k; j - k < width; j += 4) {
            decode(column_at(table, width, j), bits, j && j < width ? origin[j] : 0.0, values);
            fetch(column_at(table, width, j + 4), taken, bits);
#pragma unroll
            for (int h = 0; h < 4; h++) {
                int q = top + 8 * h + c;
                if (q - c >= targets) break;
                double slope = q < targets && j < width ? coef[q * width + j] : 0.0;
                add_products(sums[0][h], sums[1][h], values[0], values[1], slope);
                add_products(sums[2][h], sums[3][h], values[2], values[3], slope);
            }
        }
#pragma unroll
        for (int at = 0; at < 32; at++) {
            double sum = sums[at / 8][at / 2 % 4][at % 2];
            norms[at / 8] = fma(sum, sum, norms[at / 8]);
        }
    }
#pragma unroll
    for (int g = 0; g < 4; g++) {
        double norm = team_sum(norms[g], 4);
        if (k == 0 && first + 8 * g + c < rows) out[taken[g]] = norm;
    }
}

constexpr int THREADS = 256, SUMS = 5;

// partials[block] = the weighted sums of 1, |e|, e^2, d and d^2, where e is column 1 less column 2
// and d is column 1 less `centre`. Flags unusable rows. Launch with THREADS threads in a block.
extern "C" __global__ void error_sums(
    const Column* table, i64 rows, u8* status, const double* weights, double centre,
    double* partials) {
    __shared__ double sums[SUMS][THREADS];
    double mine[SUMS] = {};
    Column truths = table[1], predictions = table[2];
    for (i64 row = thread_number(); row < rows; row += thread_count()) {
        double truth = read_shifted(truths, row, 0.0), guess = read_shifted(predictions, row, 0.0);
        if (status[row]) continue;
        if (int faults = fault_in(truth) | fault_in(guess)) {
            status[row] = status_for(faults);
            continue;
        }
        double truth_low = is_long(truths) ? read_shifted(truths, row, truth) : 0.0;
        double guess_low = is_long(predictions) ? read_shifted(predictions, row, guess) : 0.0;
        double error = (truth - guess) + (truth_low - guess_low);
        double deviation = (truth - centre) + truth_low, weight = weights ? weights[row] : 1.0;
        mine[0] += weight;
        mine[1] += weight * fabs(error);
        mine[2] += weight * error * error;
        mine[3] += weight * deviation;
        mine[4] += weight * deviation * deviation;
    }
    for (int s = 0; s < SUMS; s++) sums[s][threadIdx.x] = mine[s];
    for (int half = THREADS / 2; half; half /= 2) {
        __syncthreads();
        if (threadIdx.x >= half) continue;
        for (int s = 0; s < SUMS; s++) sums[s][threadIdx.x] += sums[s][threadIdx.x + half];
    }
    for (int s = 0; threadIdx.x == 0 && s < SUMS; s++) partials[blockIdx.x * SUMS + s] = sums[s][0];
}
