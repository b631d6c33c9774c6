// Double-double algebra on partial sums and on batches of small matrices. cpu/algebra.py explains
// the methods.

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

// Add partials[slice, part, i - top, j] to rows top..bottom of the packed `total`. A target's own
// square comes from `squares`, if given. Launch `lanes` threads (1 or 32) for each i, j <= terms.
extern "C" __global__ void add_partials(
    const double* partials, i64 slices, i64 parts, i64 height, i64 pitch, i64 lanes, i64 top,
    i64 bottom, const double* squares, i64 terms, i64 length, double* total) {
    i64 entry = thread_number() / lanes, i = top + entry / (terms + 1), slot = entry % (terms + 1);
    int lane = threadIdx.x % lanes;
    if (i >= bottom || slot > i) return;
    Pair sum = {0.0, 0.0};
    if (slot == terms && squares) {
        sum.high = squares[i - terms];
    } else {
        const double* first = partials + (i - top) * pitch + (slot == terms ? i : slot);
#pragma unroll 8  // So that the loads need not wait for each other.
        for (i64 slice = lane; slice < slices; slice += lanes) {
            const double* at = first + slice * parts * height * pitch;
            sum = sum + Pair{at[0], parts == 2 ? at[height * pitch] : 0.0};
        }
        for (int apart = lanes / 2; apart; apart /= 2) {
            double high = __shfl_sync(ALL_LANES, sum.high, lane ^ apart);
            sum = sum + Pair{high, __shfl_sync(ALL_LANES, sum.low, lane ^ apart)};
        }
    }
    if (lane == 0) add_to(total + row_start(i, terms) + slot, length, sum);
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

constexpr double LEAST_NOISE = 1e-300;  // As in layout.py.

// Take term k out of every later row of a matrix with `height` rows, in the CPU's arrangement.
__device__ inline void eliminate(
    int k, int terms, int height, Pair* matrix, Pair inverse, double* explained) {
    int pitch = terms + 1;
    Pair *pivots = matrix + (i64)k * pitch, *multiples = matrix + (i64)height * pitch;
    Pair* products = multiples + height;
    for (int i = k + 1 + threadIdx.x; i < height; i += blockDim.x) {
        products[i] = matrix[(i64)i * pitch + k];
        multiples[i] = -(products[i] * inverse);
        if (k && i >= terms) explained[i - terms] -= multiples[i].high * products[i].high;
    }
    __syncthreads();
    // Eight neighbouring threads share a row, which suits the smallest matrices too.
    for (int i = k + 1 + threadIdx.x / 8; i < height; i += blockDim.x / 8) {
        Pair *mine = matrix + (i64)i * pitch, multiple = multiples[i];
        int last = least(i, terms);
        for (int j = threadIdx.x % 8; j <= last; j += 8) {
            if (j == k) {
                mine[j] = multiple;
            } else if (inverse.high != 0.0) {
                mine[j] = mine[j] + multiple * (j < k ? pivots[j] : products[j == last ? i : j]);
            }
        }
    }
    __syncthreads();
}

// A block solves one key at a time, in its own (terms + targets) x (terms + 3) pairs of `scratch`.
extern "C" __global__ void __launch_bounds__(1024, 1) solve(
    const double* grams, const double* noise, i64 keys, i64 length, i64 terms, i64 targets,
    double* scratch, double* coef, double* root, double* squares) {
    int pitch = terms + 1, height = terms + targets;
    Pair* matrix = (Pair*)scratch + (i64)blockIdx.x * height * (pitch + 2);
    for (i64 key = blockIdx.x; key < keys; key += gridDim.x) {
        double *residual = squares + 2 * key * targets, *explained = residual + targets;
        for (int i = threadIdx.x / 8; i < height; i += blockDim.x / 8) {
            const double* row = grams + 2 * length * key + row_start(i, terms);
            for (int j = threadIdx.x % 8; j <= least(i, terms); j += 8) {
                matrix[(i64)i * pitch + j] = get(row + j, length);
                if (j == terms) explained[i - terms] = 0.0;
            }
        }
        __syncthreads();
        for (int k = 0; k < terms; k++) {
            const Pair* weights = matrix + (i64)k * pitch;
            Pair pivot = two_sum(weights[k].high, weights[k].low);
            double bound = 0.0;
            for (int j = threadIdx.x % 8; j <= k; j += 8) {
                double part = (j < k ? weights[j].high : 1.0) * noise[key * terms + j];
                bound += part * part;
            }
            bound = team_sum(bound, 8);
            double guess = pivot.high > bound ? 1.0 / pivot.high : 0.0;
            double scale = pivot.high > bound ? sqrt(guess) : -1.0 / sqrt(bound + LEAST_NOISE);
            for (int j = threadIdx.x; j < terms; j += blockDim.x) {
                double weight = j < k ? weights[j].high : j == k ? 1.0 : 0.0;
                root[(key * terms + k) * terms + j] = weight * scale;
            }
            double shortfall = fma(-pivot.high, guess, 1.0) - pivot.low * guess;
            eliminate(k, terms, height, matrix, {guess, guess * shortfall}, explained);
        }
        for (int q = threadIdx.x / 8; q < targets; q += blockDim.x / 8) {
            const Pair* mine = matrix + (terms + q) * (i64)pitch;
            for (int j = threadIdx.x % 8; j < terms; j += 8) {
                put(coef + (2 * key * targets + q) * terms + j, targets * terms, -mine[j]);
            }
            if (threadIdx.x % 8 == 0) residual[q] = mine[terms].high + mine[terms].low;
        }
        __syncthreads();
    }
}
