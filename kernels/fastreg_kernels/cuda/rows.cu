// What comes before the sums: widening columns, screening rows and choosing origins.

constexpr int TILE = 32, WARPS = 8, THREADS = 32 * WARPS, MEDIAN_ROWS = 31;

// out[j, r] = value - origin. Launch a block of THREADS threads for every TILE rows.
extern "C" __global__ void widen(
    const Column* table, i64 width, i64 rows, i64 is_row_major, const double* origin, double* out) {
    __shared__ double tile[TILE][TILE + 1];
    int x = threadIdx.x % TILE, y = threadIdx.x / TILE;
    i64 first = (i64)blockIdx.x * TILE;
    for (i64 left = 0; left < width; left += TILE) {
        // Neighbouring threads read neighbouring addresses, in either layout.
        for (int i = y; i < TILE; i += WARPS) {
            int column = is_row_major ? x : i, row = is_row_major ? i : x;
            i64 j = left + column;
            if (j < width && first + row < rows) {
                tile[column][row] = j ? read_shifted(table[j], first + row, origin[j]) : 1.0;
            }
        }
        __syncthreads();
        for (int i = y; i < TILE && left + i < width && first + x < rows; i += WARPS) {
            out[(left + i) * rows + first + x] = tile[i][x];
        }
        __syncthreads();
    }
}

constexpr int TRANSPOSED_ROWS = 128, TRANSPOSED_COLUMNS = 24, AHEAD = 4;

// out[r, j - 1] = the stored bits of column j in row start + r. Launch a thread for each row, in
// blocks of TRANSPOSED_ROWS.
extern "C" __global__ void transpose(
    const Column* table, i64 width, i64 start, i64 rows, i64* out) {
    __shared__ i64 tile[TRANSPOSED_ROWS][TRANSPOSED_COLUMNS + 1];
    i64 first = (i64)blockIdx.x * TRANSPOSED_ROWS, row = start + least(thread_number(), rows - 1);
    for (i64 left = 1; left < width; left += TRANSPOSED_COLUMNS) {
        int count = least(TRANSPOSED_COLUMNS, width - left);
        for (int j = 0; j < count; j += AHEAD) {
            i64 bits[AHEAD];
#pragma unroll
            for (int a = 0; a < AHEAD; a++) {
                bits[a] = fetched(table[least(left + j + a, width - 1)], row);
            }
#pragma unroll
            for (int a = 0; a < AHEAD; a++) tile[threadIdx.x][j + a] = bits[a];
        }
        __syncthreads();
        int held = count * least(TRANSPOSED_ROWS, rows - first);
        for (int at = threadIdx.x; at < held; at += TRANSPOSED_ROWS) {
            int r = at / count, j = at % count;
            out[(first + r) * (width - 1) + left - 1 + j] = tile[r][j];
        }
        __syncthreads();
    }
}

// Flag those of a team's rows that hold NaN or infinity. Returns whether one is still in use.
__device__ inline bool screen_rows(
    const Column* table, i64 width, i64 rows, int team, i64 thread, u8* status) {
    unsigned taken[TEAM_ROWS];
    int faults[TEAM_ROWS] = {}, flags[TEAM_ROWS], member = threadIdx.x & (team - 1), any = 0;
#pragma unroll
    for (int r = 0; r < TEAM_ROWS; r++) {
        i64 row = team_row(thread, team, r);
        taken[r] = least(row, rows - 1);
        flags[r] = row < rows && !member ? status[row] : 1;
    }
#pragma unroll 4
    for (i64 j = 1 + member; j < width; j += team) {
        Column column = table[j];
        if (kind_of(column) > F4) continue;
        i64 bits[TEAM_ROWS];
        double values[TEAM_ROWS];
        fetch(column, taken, bits);
        decode(column, bits, 0.0, values);
#pragma unroll
        for (int r = 0; r < TEAM_ROWS; r++) any |= faults[r] |= fault_in(values[r]);
    }
    bool is_in_use = false, has_faults = __ballot_sync(ALL_LANES, any);
#pragma unroll
    for (int r = 0; r < TEAM_ROWS; r++) {
        for (int apart = has_faults ? team / 2 : 0; apart; apart /= 2) {
            faults[r] |= __shfl_sync(ALL_LANES, faults[r], threadIdx.x % 32 ^ apart);
        }
        if (faults[r] && !flags[r]) status[taken[r]] = status_for(faults[r]);
        is_in_use |= !faults[r] && !flags[r];
    }
    return is_in_use;
}

// Launch a team for every TEAM_ROWS rows.
extern "C" __global__ void screen(
    const Column* table, i64 width, i64 rows, i64 team, u8* status, const u64* only_if) {
    if (!only_if || *only_if) screen_rows(table, width, rows, team, thread_number(), status);
}

// Each column's median over the first rows in use of a span that has some.
__device__ inline void take_medians(
    const Column* table, i64 width, i64 first, i64 stop, const volatile u8* status, bool is_exact,
    double* origin) {
    __shared__ unsigned chosen[WARPS][32];
    __shared__ double values[WARPS][32];
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32, count = 0;
    if (1 + warp >= width) return;
    for (; first < stop && count < MEDIAN_ROWS; first += 32) {
        unsigned used = __ballot_sync(ALL_LANES, first + lane < stop && !status[first + lane]);
        int place = count + __popc(used & ((1u << lane) - 1));
        if (used >> lane & 1 && place < MEDIAN_ROWS) chosen[warp][place] = first + lane;
        count = least(count + __popc(used), MEDIAN_ROWS);
    }
    __syncwarp();
    i64 row = chosen[warp][least(lane, count - 1)], bits = fetched(table[1 + warp], row);
    for (i64 j = 1 + warp; j < width; j += WARPS) {
        double own = values[warp][lane] = decoded(table[j], bits, 0.0), low = own, high = own;
        bits = fetched(table[least(j + WARPS, width - 1)], row);
        __syncwarp();
        int rank = 0;
        for (int i = 0; i < count; i++) {
            double other = values[warp][i];
            rank += i < lane ? other <= own : other < own;
        }
        for (int i = 0; is_exact && i < count; i++) {
            low = fmin(low, values[warp][i]), high = fmax(high, values[warp][i]);
        }
        __syncwarp();
        // Double-double has digits to spare, and needs a shift only for a column far from zero.
        bool needs_shift = high - low <= fabs(own) / 4;
        if (lane < count && rank == count / 2) origin[j] = needs_shift ? own : 0.0;
    }
}

// If there is no origin, take one from the first tile of rows that has some in use. For exact sums
// it screens every row too. The first two of `tallies` must be zero. Launch any count of blocks.
extern "C" __global__ void __launch_bounds__(THREADS) choose_origin(
    const Column* table, i64 width, i64 rows, i64 team, u8* status, i64 is_exact, double* origin,
    u64* tallies) {
    __shared__ u64 earliest;
    i64 span = THREADS * TEAM_ROWS / team, tiles = (rows + span - 1) / span;
    bool is_seeking = origin[0] == 0.0;
    for (i64 tile = blockIdx.x; tile < tiles && (is_seeking || is_exact); tile += gridDim.x) {
        i64 thread = tile * THREADS + threadIdx.x;
        bool is_in_use = screen_rows(table, width, rows, team, thread, status);
        if (is_seeking && __syncthreads_or(is_in_use)) {
            is_seeking = false;
            if (threadIdx.x == 0) atomicMax(tallies, (u64)(tiles - tile));
        }
    }
    // The last block to finish knows which tile that is, and sees the others' flags.
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) {
        __threadfence();
        bool is_last = atomicAdd(tallies + 1, 1ULL) + 1 == gridDim.x;
        __threadfence();
        earliest = is_last ? atomicMax(tallies, 0ULL) : 0;
    }
    __syncthreads();
    if (!earliest) return;
    i64 first = (tiles - earliest) * span;
    take_medians(table, width, first, least(first + span, rows), status, is_exact, origin);
    if (threadIdx.x == 0) origin[0] = 1.0;
}

// Give each cell that has rows but no origin its first row, or for a long run the median of its
// first three. Launch a thread for each cell.
extern "C" __global__ void choose_origins(
    const Column* table, i64 width, const i64* tags, const i64* bounds, i64 cells, i64 rows,
    i64 stretch, double* origins) {
    i64 cell = thread_number();
    if (cell >= cells) return;
    double* origin = origins + cell * width;
    i64 first = bounds[cell], length = bounds[cell + 1] - first, bits[3];
    if (!length || origin[0] != 0.0) return;
    unsigned taken[3];
#pragma unroll
    for (int r = 0; r < 3; r++) taken[r] = tags[first + (length < stretch ? 0 : r)];
    origin[0] = 1.0;
    for (i64 j = 1; j < width; j++) {
        double values[3];
        fetch(table[j], taken, bits);
        decode(table[j], bits, 0.0, values);
        origin[j] = fmax(fmin(values[0], values[1]), fmin(fmax(values[0], values[1]), values[2]));
    }
}
