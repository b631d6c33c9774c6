// Linear predictors, and the sums that judge predictions.

// out[q, r] = coef[key, q, 0] + sum_j coef[key, q, j] (z_rj - origins[key, j]). A thread for each.
extern "C" __global__ void linear_predictor(
    const Column* table, i64 width, i64 rows, i64 targets, const i64* keys, const double* origins,
    const double* coef, double* out) {
    i64 row = thread_number() % rows, q = thread_number() / rows;
    if (q >= targets) return;
    i64 key = keys ? keys[row] : 0;
    const double* slopes = coef + (key * targets + q) * width;
    double total = 0.0;
#pragma unroll 8
    for (i64 j = 1; j < width; j++) {
        total += slopes[j] * read_shifted(table[j], row, origins[key * width + j]);
    }
    out[q * rows + row] = total + slopes[0];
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
