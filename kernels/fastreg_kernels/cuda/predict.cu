// Linear predictors, and the sums that judge predictions.

// out[q, r] = coef[key, q, 0] + sum_j coef[key, q, j] (z_rj - origins[key, j]). For each target,
// launch whole blocks with a team for every TEAM_ROWS rows.
extern "C" __global__ void linear_predictor(
    const Column* table, i64 width, i64 rows, i64 team, i64 targets, const i64* keys,
    const double* origins, const double* coef, double* out) {
    // Neighbouring blocks take the same rows, and so find them in the cache.
    unsigned q = blockIdx.x % (unsigned)targets, member = threadIdx.x & (team - 1);
    i64 thread = (i64)(blockIdx.x / (unsigned)targets) * blockDim.x + threadIdx.x;
    i64 taken[TEAM_ROWS], bits[TEAM_ROWS], key[TEAM_ROWS];
    double totals[TEAM_ROWS] = {};
#pragma unroll
    for (int r = 0; r < TEAM_ROWS; r++) {
        taken[r] = least(team_row(thread, team, r), rows - 1);
        key[r] = keys ? keys[taken[r]] : 0;
    }
    for (i64 j = 1 + member; j < width; j += team) {
        Column column = table[j];
        fetch(column, taken, bits);
        if (keys) {
#pragma unroll
            for (int r = 0; r < TEAM_ROWS; r++) {
                double value = decoded(column, bits[r], origins[key[r] * width + j]);
                totals[r] += coef[(key[r] * targets + q) * width + j] * value;
            }
        } else {
            double values[TEAM_ROWS], slope = coef[q * width + j];
            decode(column, bits, origins[j], values);
#pragma unroll
            for (int r = 0; r < TEAM_ROWS; r++) totals[r] += slope * values[r];
        }
    }
#pragma unroll
    for (int r = 0; r < TEAM_ROWS; r++) {
        double total = team_sum(totals[r], team) + coef[(key[r] * targets + q) * width];
        if (!member && team_row(thread, team, r) < rows) out[q * rows + taken[r]] = total;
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
