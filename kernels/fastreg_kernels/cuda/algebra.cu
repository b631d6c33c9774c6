// Double-double algebra on batches of small matrices. cpu/algebra.py explains the methods.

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

// Take the earlier terms out of `row`. Every thread returns the squared length that they explain.
__device__ inline double eliminate(i64 row, i64 pitch, Pair* matrix, const Pair* inverse) {
    double explained = 0.0;
    Pair* mine = matrix + row * pitch;
    for (i64 k = 0; k < row; k++) {
        __syncthreads();
        Pair product = mine[k], multiple = product * inverse[k];
        __syncthreads();
        if (k) explained += multiple.high * product.high;
        if (threadIdx.x == 0) matrix[k * pitch + row] = product;
        for (i64 j = threadIdx.x; j <= row; j += blockDim.x) {
            if (j == k) {
                mine[j] = -multiple;
            } else if (inverse[k].high != 0.0) {
                mine[j] = mine[j] + -multiple * (j == row ? product : matrix[k * pitch + j]);
            }
        }
    }
    __syncthreads();
    return explained;
}

// A block solves one key at a time, in its own (terms + 2) x (terms + 1) pairs of `scratch`.
extern "C" __global__ void solve(
    const double* grams, const double* noise, i64 keys, i64 length, i64 terms, i64 targets,
    double* scratch, double* coef, double* root, double* squares) {
    i64 pitch = terms + 1;
    Pair* matrix = (Pair*)scratch + (i64)blockIdx.x * (pitch + 1) * pitch;
    Pair* inverse = matrix + pitch * pitch;
    for (i64 key = blockIdx.x; key < keys; key += gridDim.x) {
        for (i64 i = 0; i < terms + targets; i++) {
            i64 row = least(i, terms);
            Pair* mine = matrix + row * pitch;
            for (i64 j = threadIdx.x; j <= row; j += blockDim.x) {
                mine[j] = get(grams + 2 * length * key + row_start(i, terms) + j, length);
            }
            double explained = eliminate(row, pitch, matrix, inverse);
            Pair pivot = two_sum(mine[row].high, mine[row].low);
            if (i >= terms) {
                i64 at = 2 * key * targets + i - terms;
                for (i64 j = threadIdx.x; j < terms; j += blockDim.x) {
                    put(coef + at * terms + j, targets * terms, -mine[j]);
                }
                if (threadIdx.x == 0) put(squares + at, targets, {pivot.high, explained});
            } else {
                double bound = 0.0;
                for (i64 j = 0; j <= row; j++) {
                    double part = (j < row ? mine[j].high : 1.0) * noise[key * terms + j];
                    bound += part * part;
                }
                double guess = pivot.high > bound ? 1.0 / pivot.high : 0.0;
                for (i64 j = threadIdx.x; j < terms; j += blockDim.x) {
                    double weight = j < row ? mine[j].high : j == row ? 1.0 : 0.0;
                    root[(key * terms + row) * terms + j] = weight * sqrt(guess);
                }
                if (threadIdx.x == 0) {
                    double shortfall = fma(-pivot.high, guess, 1.0) - pivot.low * guess;
                    inverse[row] = {guess, guess * shortfall};
                }
            }
            __syncthreads();
        }
    }
}
