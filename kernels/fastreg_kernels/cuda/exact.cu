// Double-double sums of products over runs of screened rows. A thread keeps a square patch of sums
// for one short run, which it adds to the cell's total, or for one piece of a long run.

// The low part is left to grow, so `settle` must follow before long.
__device__ inline void add_loosely(Pair& sum, Pair value) {
    Pair high = two_sum(sum.high, value.high);
    sum = {high.high, sum.low + (high.low + value.low)};
}

template <int SIDE>
__device__ inline void settle(Pair (&sums)[SIDE][SIDE]) {
#pragma unroll
    for (int at = 0; at < SIDE * SIDE; at++) {
        Pair& sum = sums[at / SIDE][at % SIDE];
        sum = two_sum(sum.high, sum.low);
    }
}

constexpr int ROWS_TO_SETTLE = 16;

// sums[a][b] = sum_r w_r z_r,top+a z_r,left+b. AHEAD rows are fetched at once.
template <int AHEAD, int SIDE>
__device__ inline void sum_patch(
    const Column* table, i64 width, int top, int left, const i64* tags, Span span, const u8* status,
    const double* weights, const double* origin, Pair (&sums)[SIDE][SIDE]) {
    Column columns[2 * SIDE];
    double shifts[2 * SIDE];
#pragma unroll
    for (int c = 0; c < 2 * SIDE; c++) {
        int j = c < SIDE ? top + c : left + c - SIDE;
        columns[c] = column_at(table, width, j);
        shifts[c] = origin && j && j < width ? origin[j] : 0.0;
    }
    unsigned taken[AHEAD];
#pragma unroll
    for (int r = 0; r < AHEAD; r++) taken[r] = row_at(tags, row_before(span.first + r, span.stop));
    for (unsigned at = span.first; at < span.stop; at += AHEAD) {
        i64 bits[2 * SIDE][AHEAD];
        double scales[AHEAD];
        unsigned flags[AHEAD];
#pragma unroll
        for (int c = 0; c < 2 * SIDE; c++) fetch(columns[c], taken, bits[c]);
#pragma unroll
        for (int r = 0; r < AHEAD; r++) {
            scales[r] = weights ? weights[taken[r]] : 1.0;
            flags[r] = at + r >= span.stop ? 1 : tags ? 0 : status[taken[r]];
            taken[r] = row_at(tags, row_before(at + AHEAD + r, span.stop));
        }
#pragma unroll
        for (int r = 0; r < AHEAD; r++) {
            if (flags[r]) continue;
            Pair values[2 * SIDE];
#pragma unroll
            for (int c = 0; c < 2 * SIDE; c++) {
                values[c] = decoded_exactly(columns[c], bits[c][r], shifts[c]);
                if (c < SIDE && weights) values[c] = values[c] * Pair{scales[r], 0.0};
            }
#pragma unroll
            for (int a = 0; a < SIDE * SIDE; a++) {
                add_loosely(sums[a / SIDE][a % SIDE], values[a / SIDE] * values[SIDE + a % SIDE]);
            }
        }
        if (at % ROWS_TO_SETTLE < AHEAD) settle(sums);
    }
    settle(sums);
}

// Items are numbered through the pieces, and then through the cells.
__device__ inline Span rows_of_item(Runs runs, i64 pieces, i64 item) {
    if (item < pieces) return rows_of_piece(runs, item);
    i64 cell = item - pieces;
    if (cell >= runs.cells) return {};
    unsigned first = runs.bounds[cell], stop = runs.bounds[cell + 1];
    return first < stop && stop - first < runs.stretch ? Span{cell, first, stop} : Span{};
}

// The sums of the listed pairs of columns, about zero. Launch a thread for each item and pair.
extern "C" __global__ void exact_pairs(
    const Column* table, i64 width, const i64* pairs, i64 count, const i64* tags, const i64* bounds,
    i64 cells, i64 rows, i64 stretch, i64 pieces, const double* weights, double* partials,
    double* totals) {
    i64 item = thread_number() / count, pair = thread_number() % count;
    Span span = rows_of_item({tags, bounds, cells, rows, stretch}, pieces, item);
    if (!span.stop || !tags) return;
    Pair sums[1][1] = {};
    int a = pairs[2 * pair], b = pairs[2 * pair + 1];
    sum_patch<4>(table, width, a, b, tags, span, nullptr, weights, nullptr, sums);
    if (item < pieces) put(partials + 2 * count * item + pair, count, sums[0][0]);
    else add_to(totals + 2 * count * span.cell + pair, count, sums[0][0]);
}

constexpr int PATCH = 4, THREADS = 128;

// Packed Grams. Their patches are packed as their entries are. Launch THREADS threads in a block,
// and a thread for each item and patch.
extern "C" __global__ void __launch_bounds__(THREADS, 2) exact_grams(
    const Column* table, i64 width, i64 terms, const i64* tags, const i64* bounds, i64 cells,
    i64 rows, i64 stretch, i64 pieces, const u8* status, const double* weights,
    const double* origins, double* partials, i64 length, double* totals) {
    i64 bands = (terms + PATCH - 1) / PATCH;
    i64 patches = row_start((width + PATCH - 1) / PATCH, bands);
    i64 item = thread_number() / patches, patch = thread_number() % patches;
    Span span = rows_of_item({tags, bounds, cells, rows, stretch}, pieces, item);
    if (!span.stop) return;
    int band = row_holding(patch, bands), slot = patch - row_start(band, bands);
    int top = PATCH * band, left = slot == bands ? top : PATCH * slot;
    Pair sums[PATCH][PATCH] = {};
    const double* origin = origins + span.cell * width;
    sum_patch<KIND == ANY_KIND ? 1 : 2>(
        table, width, top, left, tags, span, status, weights, origin, sums);
    i64 count = row_start(width, terms);
#pragma unroll
    for (int at = 0; at < PATCH * PATCH; at++) {
        i64 place = place_of(top + at / PATCH, left + at % PATCH, width, terms);
        Pair sum = sums[at / PATCH][at % PATCH];
        if (place < 0) continue;
        if (item < pieces) put(partials + 2 * count * item + place, count, sum);
        else add_to(totals + 2 * length * span.cell + place, length, sum);
    }
}
