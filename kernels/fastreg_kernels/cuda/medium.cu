// The float64 Gram of more columns than a warp can hold, with no widened copy of them.
//
// The lower triangle is cut into patches of 32 x 32. A block's `plan` lists the bands of 32 columns
// that it reads, and then, for each of its patches, the places of two bands in that list; -1 pads
// both. Some warps convert, mask, shift and weight the next rows into shared memory, while the
// others multiply the last ones. Warps that did both would leave the tensor cores idle in step.

constexpr int BANDS = GROUPS / 4;
constexpr int READERS = 4, MULTIPLIERS = 8, PATCHES_EACH = 2, PATCHES = MULTIPLIERS * PATCHES_EACH;
// Only the cards that are built for float64 have the shared memory for long stages.
constexpr bool IS_ROOMY = __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000;
constexpr int STAGE_ROWS = IS_ROOMY ? 32 : 8;
// A reader has DEPTH batches of rows under way, each of STEPS steps of four rows.
constexpr int STEPS = IS_ROOMY ? 16 / BANDS : 2, BATCHES = STAGE_ROWS / 4 / STEPS;
constexpr int DEPTH = IS_ROOMY ? 2 : 1;
constexpr unsigned INFINITE_EXPONENT = 0x7ff00000;

// Of two columns that are eight apart, as `add_products` takes them.
struct alignas(16) Couple { double values[2]; };

// By step, band, half of the band, and `place`.
typedef Couple Stage[STAGE_ROWS / 4][BANDS][2][32];

// The lane of `add_products`, shuffled so that a row's columns are in different banks too.
__device__ inline int place(int lane) { return lane ^ lane / 8; }

struct alignas(8) Patch { int left, right; };

// The plan, with each band as its first column. In shared memory it takes up no registers.
struct Task {
    int bands[BANDS];
    Patch patches[PATCHES];
    double* out;
};

// One thread's part in reading: column c of each band, in row k of each step.
struct Reader {
    const Column* table;
    int c, k, numbers[BANDS];
    Column columns[BANDS];
    double shifts[BANDS];
    bool has_constant;

    __device__ Reader(
        const Column* table, i64 width, bool is_row_major, const i64* plan, const double* origin)
        : table(table) {
        // Neighbouring threads read neighbouring addresses, in either layout.
        c = is_row_major ? threadIdx.x % 32 : threadIdx.x / 4;
        k = is_row_major ? threadIdx.x / 32 : threadIdx.x % 4;
#pragma unroll
        for (int b = 0; b < BANDS; b++) {
            // A lane with no column reads a real one, so that no branch stands between the loads.
            i64 j = least(32 * plan[b] + c, width - 1);
            numbers[b] = j < 1 ? 1 : j;
            columns[b] = table[numbers[b]], shifts[b] = origin[numbers[b]];
        }
        has_constant = plan[0] == 0 && c == 0;
    }

    // Registers can hold the columns only where their kind is known.
    __device__ const Column& column(int b) const {
        return KIND == ANY_KIND ? table[numbers[b]] : columns[b];
    }

    __device__ double& slot(Stage& stage, int step, int b) const {
        return stage[step][b][c / 16][place(4 * (c % 8) + k)].values[c / 8 % 2];
    }

    // Lane r brings the `row` that is r-th in the stage.
    __device__ void fetch_batch(int batch, unsigned row, i64 (&bits)[BANDS][STEPS]) const {
        unsigned taken[STEPS];
#pragma unroll
        for (int s = 0; s < STEPS; s++) {
            taken[s] = __shfl_sync(ALL_LANES, row, 4 * (batch * STEPS + s) + k);
        }
#pragma unroll
        for (int b = 0; b < BANDS; b++) fetch(column(b), taken, bits[b]);
    }

    // `used` has a bit for each row, and lane r brings the r-th `scale`.
    __device__ void store_batch(
        int batch, const i64 (&bits)[BANDS][STEPS], unsigned used, bool is_scaled, double scale,
        Stage& stage, unsigned* faults) const {
        double values[BANDS][STEPS];
#pragma unroll
        for (int b = 0; b < BANDS; b++) decode(column(b), bits[b], shifts[b], values[b]);
#pragma unroll
        for (int s = 0; s < STEPS; s++) {
            int step = batch * STEPS + s, r = 4 * step + k;
            unsigned largest = 0;  // Of the exponents. Integers do not queue behind the products.
#pragma unroll
            for (int b = 0; b < BANDS; b++) {
                double& value = values[b][s];
                value = !(used >> r & 1) ? 0.0 : b == 0 && has_constant ? 1.0 : value;
                unsigned exponent = __double_as_longlong(value) >> 32 & INFINITE_EXPONENT;
                largest = exponent > largest ? exponent : largest;
            }
            if (largest == INFINITE_EXPONENT) {
#pragma unroll
                for (int b = 0; b < BANDS; b++) atomicOr(faults + r, fault_in(values[b][s]));
            }
            if (is_scaled) {
                double own = __shfl_sync(ALL_LANES, scale, r);
#pragma unroll
                for (int b = 0; b < BANDS; b++) values[b][s] *= own;
            }
#pragma unroll
            for (int b = 0; b < BANDS; b++) slot(stage, step, b) = values[b][s];
        }
    }

    __device__ void zero_rows(unsigned chosen, Stage& stage) const {
        for (int at = 0; at < STAGE_ROWS / 4 * BANDS; at++) {
            if (chosen >> (at / BANDS * 4 + k) & 1) slot(stage, at / BANDS, at % BANDS) = 0.0;
        }
    }
};

// Wait for a stage. Returns a bit for each of its rows in which NaN or infinity was met.
__device__ inline unsigned await_stage(const unsigned* faults) {
    __barrier_sync(0);
    return __ballot_sync(ALL_LANES, faults[threadIdx.x % 32]);
}

__device__ inline void read_stages(
    const Reader& reader, const i64* tags, Span span, u8* status, const double* weights,
    u64* is_spoiled, Stage* stages, unsigned (*faults)[32]) {
    unsigned lane = threadIdx.x % 32, at = span.first + lane % STAGE_ROWS;
    unsigned row = row_at(tags, row_before(at, span.stop));
    unsigned next = row_at(tags, row_before(at + STAGE_ROWS, span.stop));
    unsigned flag = tags || at >= span.stop ? 0 : status[row];
    double weight = weights ? weights[row] : 1.0;
    i64 bits[DEPTH][BANDS][STEPS];
#pragma unroll
    for (int batch = 0; batch < DEPTH; batch++) reader.fetch_batch(batch, row, bits[batch]);
    for (int turn = 0; span.first < span.stop; span.first += STAGE_ROWS, turn ^= 1) {
        bool is_used = !flag && at < span.stop;
        unsigned used = __ballot_sync(ALL_LANES, is_used);
        double scale = weights && is_used ? sqrt(weight) : 0.0;
        at += STAGE_ROWS;
        unsigned later = row_at(tags, row_before(at + STAGE_ROWS, span.stop));
        flag = tags || at >= span.stop ? 0 : status[next], weight = weights ? weights[next] : 1.0;
#pragma unroll
        for (int batch = 0; batch < BATCHES; batch++) {
            auto& held = bits[batch % DEPTH];
            reader.store_batch(batch, held, used, weights, scale, stages[turn], faults[turn]);
            int ahead = batch + DEPTH;
            reader.fetch_batch(ahead % BATCHES, ahead < BATCHES ? row : next, held);
        }
        if (unsigned faulty = await_stage(faults[turn])) {
            reader.zero_rows(faulty, stages[turn]);
            __barrier_sync(0);
            if (threadIdx.x < 32 && faulty >> lane & 1) {
                if (is_spoiled) atomicMax(is_spoiled, 1ULL);
                else status[row] = status_for(faults[turn][lane]);
                faults[turn][lane] = 0;
            }
        }
        row = next, next = later;
    }
}

// A patch on the diagonal has no use for its upper corner, nor a short one for its lower half.
enum Shape { WHOLE, DIAGONAL, SHORT };

template <Shape SHAPE>
__device__ inline void multiply_patch(
    const Stage& stage, int left, int right, double (&sums)[4][4][2]) {
    int at = place(threadIdx.x % 32);
#pragma unroll 1  // More would spill, and the other warp on this tensor core hides the wait.
    for (int s = 0; s < STAGE_ROWS / 4; s++) {
        Couple others[2] = {stage[s][right][0][at], stage[s][right][1][at]};
#pragma unroll
        for (int g = 0; g < (SHAPE == SHORT ? 2 : 4); g += 2) {
            Couple own = stage[s][left][g / 2][at];
#pragma unroll
            for (int h = 0; h < (SHAPE == DIAGONAL ? g + 2 : 4); h++) {
                double other = others[h / 2].values[h % 2];
                add_products(sums[g][h], sums[g + 1][h], own.values[0], own.values[1], other);
            }
        }
    }
}

__device__ inline void multiply_stages(
    int warp, int width, int terms, Span span, const Task& task, const Stage* stages,
    const unsigned (*faults)[32]) {
    double sums[PATCHES_EACH][4][4][2] = {};
    int count = (span.stop - span.first + STAGE_ROWS - 1) / STAGE_ROWS;
    for (int turn = 0; turn < count; turn++) {
        if (await_stage(faults[turn & 1])) __barrier_sync(0);
#pragma unroll
        for (int p = 0; p < PATCHES_EACH; p++) {
            auto [left, right] = task.patches[p * MULTIPLIERS + warp];
            if (left < 0) continue;
            const Stage& stage = stages[turn & 1];
            if (task.bands[left] + 16 >= width) multiply_patch<SHORT>(stage, left, right, sums[p]);
            else if (left == right) multiply_patch<DIAGONAL>(stage, left, right, sums[p]);
            else multiply_patch<WHOLE>(stage, left, right, sums[p]);
        }
    }
#pragma unroll
    for (int p = 0; p < PATCHES_EACH; p++) {
        Patch patch = task.patches[p * MULTIPLIERS + warp];
        if (patch.left < 0) continue;
        int top = task.bands[patch.left] + threadIdx.x % 32 / 4;
        int left = task.bands[patch.right] + 2 * (threadIdx.x % 4);
#pragma unroll
        for (int at = 0; at < 32; at++) {
            int g = at / 8, h = at / 2 % 4, v = at % 2;
            i64 entry = place_of(top + 8 * g, left + 8 * h + v, width, terms);
            if (entry >= 0) task.out[entry] = sums[p][g][h][v];
        }
    }
}

// partials[piece] = that piece's packed sums. A block that reads whole rows flags those with NaN or
// infinity, and any other sets `is_spoiled`. Launch a block of 32 * (READERS + MULTIPLIERS)
// threads, with shared memory for two stages, for each piece and plan.
extern "C" __global__ void __launch_bounds__(32 * (READERS + MULTIPLIERS), 1) medium_gram(
    const Column* table, i64 width, i64 terms, i64 is_row_major, const i64* plans, i64 count,
    const i64* tags, const i64* bounds, i64 cells, i64 rows, i64 stretch, u8* status,
    const double* weights, const double* origins, u64* is_spoiled, double* partials) {
    extern __shared__ Stage stages[];
    __shared__ unsigned faults[2][32];
    __shared__ Task task;
    const i64* plan = plans + blockIdx.x % count * (BANDS + 2 * PATCHES);
    i64 piece = blockIdx.x / count;
    Span span = rows_of_piece({tags, bounds, cells, rows, stretch}, piece);
    if (!span.stop) return;
    if (threadIdx.x < 64) faults[threadIdx.x / 32][threadIdx.x % 32] = 0;
    if (threadIdx.x < BANDS) task.bands[threadIdx.x] = 32 * plan[threadIdx.x];
    if (threadIdx.x < PATCHES) {
        const i64* patch = plan + BANDS + 2 * threadIdx.x;
        task.patches[threadIdx.x] = {(int)patch[0], (int)patch[1]};
    }
    if (threadIdx.x == 0) task.out = partials + piece * row_start(width, terms);
    __syncthreads();
    // The shuffle tells the compiler that a warp's lanes agree, which saves them registers.
    int warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0);
    if (warp < READERS) {
        Reader reader(table, width, is_row_major, plan, origins + span.cell * width);
        read_stages(reader, tags, span, status, weights, is_spoiled, stages, faults);
    } else {
        multiply_stages(warp - READERS, width, terms, span, task, stages, faults);
    }
}
