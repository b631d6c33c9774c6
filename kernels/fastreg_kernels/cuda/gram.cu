// Widening columns for cuBLAS, screening rows, and the double-double Gram.

constexpr int TILE = 32, BAND = 8;

// out[j, r] = sqrt(weight) (value - origin) for `count` rows from `start`. If there is a `status`,
// unusable rows are flagged and zeroed. Launch a block of TILE * BAND threads for every TILE rows.
extern "C" __global__ void widen(
    const Column* table, i64 width, i64 start, i64 count, i64 is_row_major, u8* status,
    const double* weights, const double* origin, double* out) {
    __shared__ double tile[TILE][TILE + 1];
    __shared__ int faults[BAND][TILE];
    int x = threadIdx.x % TILE, y = threadIdx.x / TILE, mine = 0;
    i64 first = (i64)blockIdx.x * TILE, r = first + x;
    bool used = r < count && !(status && status[start + r]);
    double scale = used && weights ? sqrt(weights[start + r]) : 1.0;
    for (i64 left = 0; left < width; left += TILE) {
        // Neighbouring threads read neighbouring addresses, in either layout.
        for (int i = y; i < TILE; i += BAND) {
            int column = is_row_major ? x : i, row = is_row_major ? i : x;
            i64 j = left + column;
            if (j < width && first + row < count) {
                i64 at = start + first + row;
                tile[column][row] = j ? read_shifted(table[j], at, origin[j]) : 1.0;
            }
        }
        __syncthreads();
        for (int i = y; i < TILE && left + i < width && r < count; i += BAND) {
            double value = used ? tile[i][x] : 0.0;
            mine |= fault_in(value);
            out[(left + i) * count + r] = value * scale;
        }
        __syncthreads();
    }
    faults[y][x] = mine;
    __syncthreads();
    for (int i = 0; i < BAND; i++) mine |= faults[i][x];
    if (status && mine) {
        if (y == 0) status[start + r] = status_for(mine);
        for (i64 j = y; j < width; j += BAND) out[j * count + r] = 0.0;
    }
}

// Flag the rows that hold NaN or infinity. Launch a team for every TEAM_ROWS rows.
extern "C" __global__ void screen(const Column* table, i64 width, i64 rows, i64 team, u8* status) {
    i64 taken[TEAM_ROWS], bits[TEAM_ROWS];
    int faults[TEAM_ROWS] = {}, member = threadIdx.x & (team - 1);
#pragma unroll
    for (int r = 0; r < TEAM_ROWS; r++) {
        taken[r] = least(team_row(thread_number(), team, r), rows - 1);
    }
    for (i64 j = 1 + member; j < width; j += team) {
        Column column = table[j];
        if (kind_of(column) > F4) continue;
        double values[TEAM_ROWS];
        fetch(column, taken, bits);
        decode(column, bits, 0.0, values);
#pragma unroll
        for (int r = 0; r < TEAM_ROWS; r++) faults[r] |= fault_in(values[r]);
    }
#pragma unroll
    for (int r = 0; r < TEAM_ROWS; r++) {
        // One gap outweighs all the team's infinities.
        double worst = team_sum(faults[r] & MISSING ? 2 * team : faults[r] != 0, team);
        i64 row = team_row(thread_number(), team, r);
        if (worst && !member && row < rows && !status[row]) {
            status[row] = worst > team ? MISSING : INFINITE;
        }
    }
}

constexpr int PATCH = 16;

// partials[slice, part, i, j] = the slice's sum of w z_i z_j, for the entries of a packed Gram.
// The rows must have been screened. Launch PATCH^2 threads for each slice and pair of patches.
extern "C" __global__ void exact_gram(
    const Column* table, i64 width, i64 terms, i64 rows, i64 slices, const u8* status,
    const double* weights, const double* origin, double* partials) {
    __shared__ Pair lefts[PATCH][PATCH + 1], rights[PATCH][PATCH + 1];
    i64 patches = (width + PATCH - 1) / PATCH, slice = blockIdx.x / (patches * patches);
    i64 top = blockIdx.x / patches % patches * PATCH, left = blockIdx.x % patches * PATCH;
    if (left > top || (left >= terms && left != top)) return;
    int x = threadIdx.x % PATCH, y = threadIdx.x / PATCH;
    Pair sum = {0.0, 0.0}, zero = sum;
    for (i64 first = slice * PATCH; first < rows; first += slices * PATCH) {
        i64 row = first + x, i = top + y, j = left + y;
        bool used = row < rows && status[row] == 0;
        Pair value = used && i < width ? read_exactly(table, i, row, origin[i]) : zero;
        lefts[y][x] = used && weights ? value * Pair{weights[row], 0.0} : value;
        rights[y][x] = used && j < width ? read_exactly(table, j, row, origin[j]) : zero;
        __syncthreads();
        if (top + y < width) {
            for (int r = 0; r < PATCH; r++) sum = sum + lefts[y][r] * rights[x][r];
        }
        __syncthreads();
    }
    if (top + y < width && left + x < width) {
        put(partials + (2 * slice * width + top + y) * width + left + x, width * width, sum);
    }
}
