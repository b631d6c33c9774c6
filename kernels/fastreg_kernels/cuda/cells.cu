// Double-double sums by cell. Atomic adds would vary from run to run, so the rows come as sorted
// `tags`, which hold a row's cell (-1 if it is unusable) above its number.

constexpr int ROW_BITS = 32, AHEAD = 4;

__device__ inline i64 cell_of(i64 tag) { return tag >> ROW_BITS; }
__device__ inline i64 row_of(i64 tag) { return tag & ((1LL << ROW_BITS) - 1); }

// Launch a thread for each row.
extern "C" __global__ void tag_rows(i64 rows, const u8* status, const i64* cells, i64* tags) {
    i64 row = thread_number();
    if (row < rows) tags[row] = (status[row] ? -1 : cells[row]) * (1LL << ROW_BITS) + row;
}

// Give each cell that has no origin its first row. Launch a thread for each row.
extern "C" __global__ void set_origins(
    const Column* table, i64 width, i64 rows, const i64* tags, double* origins) {
    i64 at = thread_number(), cell = at < rows ? cell_of(tags[at]) : -1;
    if (cell < 0 || (at && cell_of(tags[at - 1]) == cell)) return;
    double* origin = origins + cell * width;
    if (origin[0] != 0.0) return;
    origin[0] = 1.0;
    for (i64 j = 1; j < width; j++) origin[j] = read_shifted(table[j], row_of(tags[at]), 0.0);
}

// The constant has no address, so it gets the bits of 1.0.
__device__ inline void fetch_or_one(
    const Column& column, const i64 (&rows)[AHEAD], i64 (&bits)[AHEAD]) {
#pragma unroll
    for (int r = 0; r < AHEAD; r++) bits[r] = KIND == F4 ? 0x7f << 23 : 0x3ffLL << 52;
    if (column.address) fetch(column, rows, bits);
}

// Launch a thread for each pair and each stretch of rows. It adds the runs that begin in its
// stretch to `sums`, and leaves one that began earlier in `carries`.
extern "C" __global__ void sum_runs(
    const Column* table, i64 width, i64 rows, i64 stretch, const i64* tags, const double* weights,
    const double* origins, const i64* pairs, i64 count, double* sums, double* carries) {
    i64 piece = thread_number() / count, pair = thread_number() % count;
    i64 at = piece * stretch, stop = least(at + stretch, rows);
    i64 a = pairs[2 * pair], b = pairs[2 * pair + 1];
    Column left = table[a], right = table[b];
    while (at < stop) {
        i64 cell = cell_of(tags[at]);
        if (cell < 0) {
            at = cell_of(tags[stop - 1]) < 0 ? stop : at + 1;
            continue;
        }
        bool is_continued = at && cell_of(tags[at - 1]) == cell;
        double shift_a = origins && a ? origins[cell * width + a] : 0.0;
        double shift_b = origins && b ? origins[cell * width + b] : 0.0;
        Pair sum = {0.0, 0.0};
        for (int found = AHEAD; found == AHEAD && at < stop; at += found) {
            i64 taken[AHEAD], lefts[AHEAD], rights[AHEAD];
            double scales[AHEAD];
            found = 0;
#pragma unroll
            for (int r = 0; r < AHEAD; r++) {
                i64 tag = tags[least(at + r, stop - 1)];
                found += at + r < stop && cell_of(tag) == cell;
                taken[r] = row_of(tag);
                scales[r] = weights ? weights[taken[r]] : 1.0;
            }
            fetch_or_one(left, taken, lefts);
            fetch_or_one(right, taken, rights);
#pragma unroll
            for (int r = 0; r < AHEAD; r++) {
                Pair value = decoded_exactly(left, lefts[r], shift_a);
                if (weights) value = value * Pair{scales[r], 0.0};
                value = value * decoded_exactly(right, rights[r], shift_b);
                if (r < found) sum = sum + value;
            }
        }
        if (is_continued) {
            put(carries + 2 * count * piece + pair, count, sum);
        } else {
            add_to(sums + 2 * count * cell + pair, count, sum);
        }
    }
}

// The first stretch to continue a run adds up all of that run's carries. Launch as for sum_runs.
extern "C" __global__ void add_carries(
    i64 rows, i64 stretch, const i64* tags, i64 count, const double* carries, double* sums) {
    i64 piece = thread_number() / count, pair = thread_number() % count, first = piece * stretch;
    if (piece == 0 || first >= rows) return;
    i64 cell = cell_of(tags[first]);
    if (cell < 0 || cell_of(tags[first - 1]) != cell) return;
    if (piece > 1 && cell_of(tags[first - stretch - 1]) == cell) return;
    Pair sum = {0.0, 0.0};
    for (; piece * stretch < rows && cell_of(tags[piece * stretch]) == cell; piece++) {
        sum = sum + get(carries + 2 * count * piece + pair, count);
    }
    add_to(sums + 2 * count * cell + pair, count, sum);
}
