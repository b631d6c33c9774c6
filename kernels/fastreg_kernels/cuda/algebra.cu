// Double-double algebra on partial sums and on batches of small matrices.

// total[index[k]] += part[k]. Launch a thread for each k and entry.
extern "C" __global__ void add_cells(
    const double* part, const i64* index, i64 count, i64 length, double* total) {
    i64 k = thread_number() / length, entry = thread_number() % length;
    if (k >= count) return;
    Pair value = get(part + 2 * length * k + entry, length);
    add_to(total + 2 * length * index[k] + entry, length, value);
}

// Add what moving part[k] to the total's origin adds. Launch a thread for each k, i and j <= terms.
extern "C" __global__ void add_shifts(
    const double* part, const double* part_origin, const i64* index, i64 count, i64 length,
    i64 width, i64 terms, const double* total_origin, double* total) {
    i64 slot = thread_number() % (terms + 1), i = thread_number() / (terms + 1) % width;
    i64 k = thread_number() / (terms + 1) / width;
    if (k >= count || slot > i) return;
    const double* gram = part + 2 * length * k;
    i64 columns[2] = {i, slot == terms ? i : slot};
    Pair d[2], h[2], half_weight = get(gram, length) * Pair{0.5, 0.0};
    for (int side = 0; side < 2; side++) {
        i64 j = columns[side];
        d[side] = two_sum(part_origin[k * width + j], -total_origin[index[k] * width + j]);
        if (j == 0) d[side] = {0.0, 0.0};
        h[side] = get(gram + row_start(j, terms), length) + d[side] * half_weight;
    }
    double* entry = total + 2 * length * index[k] + row_start(i, terms) + slot;
    add_to(entry, length, d[0] * h[1] + h[0] * d[1]);
}

// Add a sum to a key's `total`. A square also goes to its `float64_squares`, if those are given.
__device__ inline void deposit(
    Pair sum, i64 entry, i64 terms, i64 length, double* total, double* float64_squares) {
    add_to(total + entry, length, sum);
    if (!float64_squares) return;
    i64 i = row_holding(entry, terms);
    if (entry == row_start(i, terms) + least(i, terms)) float64_squares[i] += sum.high;
}

// The sum of an entry over every step-th of partials[slice, part, entry].
__device__ inline Pair sum_slices(
    const double* entry, i64 parts, i64 count, i64 first, i64 stop, i64 step) {
    Pair sum = {0.0, 0.0};
#pragma unroll 8  // So that the loads need not wait for each other.
    for (i64 slice = first; slice < stop; slice += step) {
        const double* at = entry + slice * parts * count;
        sum = sum + Pair{at[0], parts == 2 ? at[count] : 0.0};
    }
    return sum;
}

// Add every slice to one total. Launch `lanes` threads (1 or 32) for each entry.
extern "C" __global__ void add_partials(
    const double* partials, i64 slices, i64 parts, i64 count, i64 lanes, i64 terms, i64 length,
    double* total, double* float64_squares) {
    i64 entry = thread_number() / lanes;
    int lane = threadIdx.x % lanes;
    if (entry >= count) return;
    Pair sum = sum_slices(partials + entry, parts, count, lane, slices, lanes);
    for (int apart = lanes / 2; apart; apart /= 2) {
        double high = __shfl_sync(ALL_LANES, sum.high, lane ^ apart);
        sum = sum + Pair{high, __shfl_sync(ALL_LANES, sum.low, lane ^ apart)};
    }
    if (lane == 0) deposit(sum, entry, terms, length, total, float64_squares);
}

// One level of a tree that adds each long run's pieces to its cell. A run's sum lies in its first
// piece and in every `step`-th, and this leaves it in the first and every `leap`-th. Launch a
// thread for each piece and entry.
extern "C" __global__ void add_pieces(
    double* partials, i64 pieces, i64 parts, i64 count, const i64* tags, const i64* bounds,
    i64 cells, i64 rows, i64 stretch, i64 step, i64 leap, i64 width, i64 terms, i64 length,
    double* totals, double* float64_squares) {
    i64 piece = thread_number() / count, entry = thread_number() % count;
    if (piece >= pieces) return;
    Span all = pieces_beside({tags, bounds, cells, rows, stretch}, piece);
    if (!all.stop || (piece != all.first && piece % leap)) return;
    i64 next = piece - piece % step + step, stop = least(piece - piece % leap + leap, all.stop);
    double* own = partials + piece * parts * count + entry;
    Pair sum = sum_slices(own, parts, count, 0, 1, 1);
    sum = sum + sum_slices(partials + entry, parts, count, next, stop, step);
    if (leap >= pieces) {
        double* squares = float64_squares ? float64_squares + all.cell * width : nullptr;
        deposit(sum, entry, terms, length, totals + 2 * length * all.cell, squares);
    } else {
        own[0] = sum.high;
        if (parts == 2) own[count] = sum.low;
    }
}

// total[b] += left[b] @ right[b]. Launch a thread for each entry of the total.
extern "C" __global__ void multiply_add(
    const double* left, const double* right, i64 batch, i64 rows, i64 inner, i64 columns,
    double* total) {
    i64 j = thread_number() % columns, i = thread_number() / columns % rows;
    i64 b = thread_number() / columns / rows;
    if (b >= batch) return;
    Pair sum = {0.0, 0.0};
    for (i64 k = 0; k < inner; k++) {
        sum = sum + get(left + (2 * b * rows + i) * inner + k, rows * inner) *
                        get(right + (2 * b * inner + k) * columns + j, inner * columns);
    }
    add_to(total + (2 * b * rows + i) * columns + j, rows * columns, sum);
}
