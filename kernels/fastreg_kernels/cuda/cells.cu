// Double-double sums by cell. Atomic adds would vary from run to run, so the rows come sorted by
// cell, with -1 for the unusable ones: `order` lists them and `cells` holds their cells.

// Give each cell that has no origin its first row. Launch a thread for each row.
extern "C" __global__ void set_origins(
    const Column* table, i64 width, i64 rows, const i64* order, const i64* cells, double* origins) {
    i64 at = thread_number();
    if (at >= rows || cells[at] < 0 || (at && cells[at - 1] == cells[at])) return;
    double* origin = origins + cells[at] * width;
    if (origin[0] != 0.0) return;
    origin[0] = 1.0;
    for (i64 j = 1; j < width; j++) origin[j] = read_shifted(table[j], order[at], 0.0);
}

// Launch a thread for each pair and each stretch of rows. It adds the runs that begin in its
// stretch to `sums`, and leaves one that began earlier in `carries`.
extern "C" __global__ void sum_runs(
    const Column* table, i64 width, i64 rows, i64 stretch, const i64* order, const i64* cells,
    const double* weights, const double* origins, const i64* pairs, i64 count, double* sums,
    double* carries) {
    i64 piece = thread_number() / count, pair = thread_number() % count;
    i64 first = piece * stretch, stop = least(first + stretch, rows);
    i64 a = pairs[2 * pair], b = pairs[2 * pair + 1];
    for (i64 at = first; at < stop;) {
        i64 cell = cells[at];
        if (cell < 0) {
            at++;
            continue;
        }
        bool is_continued = at && cells[at - 1] == cell;
        double shift_a = origins ? origins[cell * width + a] : 0.0;
        double shift_b = origins ? origins[cell * width + b] : 0.0;
        Pair sum = {0.0, 0.0};
        for (; at < stop && cells[at] == cell; at++) {
            Pair left = read_exactly(table, a, order[at], shift_a);
            if (weights) left = left * Pair{weights[order[at]], 0.0};
            sum = sum + left * read_exactly(table, b, order[at], shift_b);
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
    i64 rows, i64 stretch, const i64* cells, i64 count, const double* carries, double* sums) {
    i64 piece = thread_number() / count, pair = thread_number() % count, first = piece * stretch;
    if (piece == 0 || first >= rows) return;
    i64 cell = cells[first];
    if (cell < 0 || cells[first - 1] != cell) return;
    if (piece > 1 && cells[first - stretch - 1] == cell) return;
    Pair sum = {0.0, 0.0};
    for (; piece * stretch < rows && cells[piece * stretch] == cell; piece++) {
        sum = sum + get(carries + 2 * count * piece + pair, count);
    }
    add_to(sums + 2 * count * cell + pair, count, sum);
}
