// The graph of absorbed levels. A matrix is its rows' starts, their columns and their weights.

// out[r] += row r @ values, for r from `first` to `stop`. With no weights, each is 1. Launch a
// thread for each of those rows and each of the `width` columns of the values.
extern "C" __global__ void add_row_products(
    const i64* starts, const int* columns, const double* weights, i64 first, i64 stop, i64 width,
    const double* values, double* out) {
    i64 row = first + thread_number() / width, k = thread_number() % width;
    if (row >= stop) return;
    double total = 0.0;
#pragma unroll 4
    for (i64 at = starts[row], end = starts[row + 1]; at < end; at++) {
        total = fma(weights ? weights[at] : 1.0, values[columns[at] * width + k], total);
    }
    out[row * width + k] += total;
}

// A parent is only ever replaced by an ancestor, which has a lower number. So whatever the threads'
// order, each component's root ends as its first column (Jaiganesh and Burtscher, 2018).
// A stale read gives an ancestor still, and only the compare-and-swap decides what is a root.
__device__ inline int root_of(int* parents, int column) {
    for (int parent = __ldcg(parents + column); parent != column;) {
        int next = __ldcg(parents + parent);
        if (next != parent) atomicMin(parents + column, next);
        column = parent, parent = next;
    }
    return column;
}

// Connect the columns of each row's positive entries. `parents` starts as 0, 1, 2 and so on. Launch
// a thread for each row.
extern "C" __global__ void join_columns(
    const i64* starts, const int* columns, const double* weights, i64 rows, int* parents) {
    i64 row = thread_number();
    if (row >= rows) return;
    int own = -1;
    for (i64 at = starts[row]; at < starts[row + 1]; at++) {
        if (!(weights[at] > 0.0)) continue;
        int other = root_of(parents, columns[at]);
        while (own >= 0 && own != other) {
            int low = own < other ? own : other, high = own + (other - low);
            int parent = atomicCAS(parents + high, high, low);
            own = low, other = parent == high ? low : root_of(parents, parent);
        }
        own = other;
    }
}

// The root of each row, or -1, and then of each column. Launch a thread for each.
extern "C" __global__ void find_roots(
    const i64* starts, const int* columns, const double* weights, i64 rows, int* parents,
    i64 count, int* roots) {
    i64 place = thread_number();
    if (place >= rows + count) return;
    int column = place < rows ? -1 : place - rows;
    for (i64 at = starts[least(place, rows)]; column < 0 && at < starts[place + 1]; at++) {
        if (weights[at] > 0.0) column = columns[at];
    }
    roots[place] = column < 0 ? -1 : root_of(parents, column);
}
