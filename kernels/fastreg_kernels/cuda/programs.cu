// The kernels of row programs. With GROUPS above 0, there is a Gram of up to 8 * GROUPS columns.

constexpr int SLOTS = 16 + 8 * (GROUPS ? GROUPS : 2);
// As many as leave a thread registers enough.
constexpr int BLOCKS_AT_ONCE = GROUPS > 2 || !GROUPS ? 12 : IS_UNROLLED && !Z_GROUPS ? 24 : 16;

// The sums of a key, and the carry of a stretch, are numbered in this order: the totals, the packed
// Gram, and the float64 squares.
struct Sums {
    double *totals, *packed, *squares;
    int count, length, width;

    __device__ int size() const { return count + length + width; }

    // The lanes of a warp take no branch before their loads, and so wait for them only once.
    __device__ void add(i64 key, int entry, Pair value) const {
        int apart = entry < count ? count : entry < count + length ? length : 0;
        double* at = entry < count ? totals + 2 * key * count + entry
                     : apart       ? packed + 2 * key * length + (entry - count)
                                   : squares + key * width + (entry - count - length);
        Pair sum = Pair{at[0], apart ? at[apart] : 0.0} + value;
        at[apart] = sum.low;
        at[0] = sum.high;
    }
};

// Rows come in order of key, as the `tags` of sorting.cu. With none, there is one key.
__device__ inline int key_at(const i64* tags, i64 at) { return tags ? cell_of(tags[at]) : 0; }

// A row that is not in use has the key after the last.
__device__ inline bool is_active(int key, i64 keys, const u8* active) {
    return key < keys && (!active || active[key]);
}

#if GROUPS
constexpr int SIDE = 8 * GROUPS;

// The Gram of one run of rows. Its columns are z, and then the outputs after the weight.
struct Gram {
    double products[GROUPS][GROUPS][2] = {};
    int places[GROUPS], weights;

    __device__ Gram(const Code& code, const Sums& sums, int first_z, int first_output) {
#pragma unroll
        for (int g = 0; g < GROUPS; g++) {
            int j = 8 * g + threadIdx.x / 4, slot = j && j < first_output ? first_z + j - 1 : 0;
            if (j >= first_output && j < sums.width) {
                slot = code.output(sums.count + 1 + j - first_output);
            }
            places[g] = slot * PITCH + threadIdx.x % 4;
        }
        weights = code.output(sums.count) * PITCH + threadIdx.x % 4;
    }

    __device__ void add_tile(const double* tile, bool is_used) {
        unsigned used = __ballot_sync(ALL_LANES, is_used) >> threadIdx.x % 4;
#pragma unroll
        for (int s = 0; s < STEPS; s++) {
            bool is_kept = used >> 4 * s & 1;
            double values[GROUPS];
#pragma unroll
            for (int g = 0; g < GROUPS; g++) values[g] = is_kept ? tile[places[g] + 4 * s] : 0.0;
            add_step(products, values, is_kept ? tile[weights + 4 * s] : 0.0);
        }
        __syncthreads();
    }

    // To a square, SIDE by SIDE, where a short loop can index it.
    __device__ void move_to(double* square) {
        double* mine = square + threadIdx.x / 4 * SIDE + 2 * (threadIdx.x % 4);
#pragma unroll
        for (int at = 0; at < 2 * GROUPS * GROUPS; at++) {
            int g = at / 2 / GROUPS, h = at / 2 % GROUPS, v = at % 2;
            if (h <= g) mine[8 * (g * SIDE + h) + v] = products[g][h][v];
            products[g][h][v] = 0.0;
        }
        __syncthreads();
    }
};
#endif

// out[k, row] = output k. Launch any number of blocks of WARP threads. If there are more registers
// than SLOTS, `spare` holds each block's tile.
extern "C" __global__ void __launch_bounds__(WARP, 16) evaluate(
    const i64* words, i64 registers, const Column* table, i64 width, i64 rows, const u8* status,
    const i64* keys, const double* coef, i64 coef_pitch, const double* origin, i64 origin_pitch,
    double* spare, double* out) {
    if (GROUPS || IS_UNROLLED) return;  // One variant is enough.
    __shared__ double shared[SLOTS * PITCH];
    __shared__ i64 row_keys[WARP];
    Code code(words);
    Model model = {table, (int)width, (int)coef_pitch, (int)origin_pitch, coef, origin};
    double *tile = spare ? spare + blockIdx.x * registers * PITCH : shared;
    double* mine = tile + threadIdx.x;
    set_constants(code, mine);
    for (i64 first = (i64)blockIdx.x * WARP; first < rows; first += thread_count()) {
        unsigned row = row_before(first + threadIdx.x, rows), taken[STEPS];
#pragma unroll
        for (int s = 0; s < STEPS; s++) {
            taken[s] = row_before(first + 4 * s + threadIdx.x % 4, rows);
        }
        __syncthreads();
        row_keys[threadIdx.x] = keys && !status[row] ? keys[row] : 0;
        __syncthreads();
        run_tile(code, model, row, taken, keys ? row_keys : nullptr, 0, nullptr, tile);
        for (int k = 0; k < code.outputs && first + threadIdx.x < rows; k++) {
            out[k * rows + row] = mine[code.output(k) * PITCH];
        }
    }
}

// Sums the first `count` outputs; and then sums the Gram, or else writes the last `kept` to `out`.
// A block of WARP threads takes a stretch of rows. It adds the runs of a key that begin there to
// the sums, and one that began earlier to its entry in `carries`. After the totals, `places` says
// where in the square of the Gram each sum is, or has -1.
extern "C" __global__ void __launch_bounds__(WARP, BLOCKS_AT_ONCE) sum_outputs(
    const i64* words, i64 registers, const Column* table, i64 width, i64 rows, const u8* status,
    const i64* tags, const double* coef, i64 coef_pitch, const double* origin, i64 origin_pitch,
    double* spare, double* out, i64 kept, i64 keys, const u8* active, i64 stretch, double* carries,
    double* totals, i64 count, double* packed, i64 length, double* squares, i64 columns,
    const i64* places) {
    __shared__ double shared[SLOTS * PITCH];
    Code code(words);
    Model model = {table, (int)width, (int)coef_pitch, (int)origin_pitch, coef, origin};
    Sums sums = {totals, packed, squares, (int)count, (int)length, (int)columns};
    double *tile = !GROUPS && spare ? spare + blockIdx.x * registers * PITCH : shared;
    double *mine = tile + threadIdx.x, *carry = carries + 2 * (i64)blockIdx.x * sums.size();
    int lane = threadIdx.x;
    for (int entry = lane; entry < 2 * sums.size(); entry += WARP) carry[entry] = 0.0;
    __syncthreads();
#if GROUPS
    Gram gram(code, sums, registers, width ? width : 1);
#endif
    unsigned first = blockIdx.x * stretch, stop = least(first + stretch, rows);
    while (first < stop) {
        int key = key_at(tags, first);
        bool is_wanted = is_active(key, keys, active);
        bool is_continued = first && key_at(tags, first - 1) == key;
        auto keep = [&](int entry, Pair value) {
            if (is_continued) add_to(carry + entry, sums.size(), value);
            else sums.add(key, entry, value);
        };
        Pair total = {0.0, 0.0};
        set_constants(code, mine);
        unsigned in_run = ALL_LANES;
        for (; in_run == ALL_LANES && first < stop; first += __popc(in_run)) {
            unsigned place = row_before(first + lane, stop), taken[STEPS];
            i64 tag = tags ? tags[place] : place;
            in_run = __ballot_sync(ALL_LANES, first + lane < stop && cell_of(tag) == key);
            if (!is_wanted || !in_run) continue;
            u8 flag = tags ? 0 : status[place];
#pragma unroll
            for (int s = 0; s < STEPS; s++) {
                taken[s] = row_before(first + 4 * s + lane % 4, stop);
                if (tags) taken[s] = tags[taken[s]];
            }
            double* z = GROUPS ? tile + registers * PITCH : nullptr;
            run_tile(code, model, tag, taken, nullptr, key, z, tile);
            bool is_used = in_run >> lane & 1 && !flag;
            for (int k = 0; k < sums.count; k++) {
                Pair sum = {team_sum(is_used ? mine[code.output(k) * PITCH] : 0.0, WARP), 0.0};
                if (k == lane) total = total + sum;
                else if (k % WARP == lane) keep(k, sum);
            }
            for (int k = 0; !GROUPS && is_used && k < kept; k++) {
                out[k * rows + (unsigned)tag] = mine[code.output(code.outputs - kept + k) * PITCH];
            }
#if GROUPS
            __syncthreads();
            gram.add_tile(tile, is_used);
#endif
        }
        if (!is_wanted) continue;
#if GROUPS
        gram.move_to(tile);
#endif
#pragma unroll 1
        for (int entry = lane; entry < sums.size(); entry += WARP) {
            int at = GROUPS && entry >= sums.count ? places[entry - sums.count] : -1;
            keep(entry, at >= 0 ? Pair{tile[at], 0.0} : entry == lane ? total : Pair{0.0, 0.0});
        }
        __syncthreads();
    }
}

constexpr int ADDERS = 32;

// The first stretch to continue a run adds up all of that run's carries. Launch a block of
// ADDERS * WARP threads for each such stretch and each WARP entries.
extern "C" __global__ void __launch_bounds__(ADDERS * WARP) add_continued(
    const i64* tags, i64 rows, i64 keys, const u8* active, i64 stretch, const double* carries,
    double* totals, i64 count, double* packed, i64 length, double* squares, i64 columns) {
    __shared__ Pair parts[ADDERS][WARP];
    Sums sums = {totals, packed, squares, (int)count, (int)length, (int)columns};
    int size = sums.size(), blocks_each = (size + WARP - 1) / WARP, lane = threadIdx.x % WARP;
    i64 piece = 1 + blockIdx.x / blocks_each, key = key_at(tags, piece * stretch);
    int entry = blockIdx.x % blocks_each * WARP + lane, adder = threadIdx.x / WARP;
    if (!is_active(key, keys, active) || key_at(tags, piece * stretch - 1) != key) return;
    if (piece > 1 && key_at(tags, (piece - 1) * stretch - 1) == key) return;
    Pair sum = {0.0, 0.0};
    for (piece += adder; piece * stretch < rows && entry < size; piece += ADDERS) {
        if (key_at(tags, piece * stretch) != key) break;
        sum = sum + get(carries + 2 * piece * size + entry, size);
    }
    parts[adder][lane] = sum;
    __syncthreads();
    if (adder || entry >= size) return;
    for (int other = 1; other < ADDERS; other++) sum = sum + parts[other][lane];
    sums.add(key, entry, sum);
}
