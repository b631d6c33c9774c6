// The float64 Gram of more columns than a warp can hold, with no widened copy of them.
//
// The lower triangle is cut into patches of 32 x 32. A block's plan lists the bands of 32 columns
// that it reads, and then for each of its patches the places of two bands in that list, and a
// shape; -1 pads both. Rows go by stages. While one is multiplied from shared memory, the next is
// converted, masked, shifted and weighted into it, and the one after is on its way to registers.

// WARPS warps multiply. With few bands the time goes to reading, so that has warps of its own.
constexpr int BANDS = GROUPS / 4, WARPS = 8;
constexpr bool HAS_FEW = BANDS <= 3;
constexpr int READERS = HAS_FEW ? 4 : WARPS, PATCHES_EACH = HAS_FEW ? 1 : 2;
// Only the cards that are built for float64 have the shared memory for long stages.
constexpr bool IS_ROOMY = __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000;
// Decoding columns of any kind takes the registers of some rows.
constexpr int STAGE_ROWS = !IS_ROOMY ? 8 : KIND == ANY_KIND && !HAS_FEW ? 24 : 32;
constexpr int ROWS_EACH = STAGE_ROWS / READERS;
constexpr unsigned INFINITE_EXPONENT = 0x7ff00000;

// Of two columns that are eight apart, as `add_products` takes them.
struct alignas(16) Couple { double values[2]; };

// By step of four rows, band, half of the band, and `place`.
typedef Couple Stage[STAGE_ROWS / 4][BANDS][2][32];

// The lane of `add_products`, shuffled so that a row's columns are in different banks too.
__device__ inline int place(int lane) { return lane ^ lane / 8; }

// A patch on the diagonal has no use for its upper corner, nor a short one for its lower half.
// The numbers are their products in a step.
enum Shape { NONE = -1, SHORT = 4, DIAGONAL = 6, WHOLE = 8 };

struct alignas(16) Patch { int left, right; Shape shape; };

// The plan, with each band as its first column. In shared memory it takes up no registers.
struct Task {
    alignas(16) Column columns[BANDS][32];
    double shifts[BANDS][32], *out;
    int bands[BANDS];
    Patch patches[WARPS * PATCHES_EACH];
    unsigned faults[32], has_faults[2], has_whole_rows;
    u64* is_spoiled;
};

__device__ inline void set_up(
    Task& task, const Column* table, i64 width, const i64* plan, const double* origin) {
    int band = threadIdx.x / 32, c = threadIdx.x % 32;
    if (band < BANDS) {
        i64 j = 32 * plan[band] + c;
        task.columns[band][c] = column_at(table, width, j < 0 ? 0 : j);
        task.shifts[band][c] = j > 0 && j < width ? origin[j] : 0.0;
        if (c == 0) task.bands[band] = j;
    }
    if (threadIdx.x < WARPS * PATCHES_EACH) {
        const i64* patch = plan + BANDS + 3 * threadIdx.x;
        task.patches[threadIdx.x] = {(int)patch[0], (int)patch[1], Shape(patch[2])};
    }
    if (threadIdx.x < 32) task.faults[threadIdx.x] = 0;
    if (threadIdx.x < 2) task.has_faults[threadIdx.x] = 0;
    __syncthreads();
}

// The rows that a block sums. Tagged ones have been screened.
struct Rows {
    const i64* tags;
    unsigned first, stop;
    u8* status;
    const double* weights;
};

// A thread reads column c of each band, in every READERS-th row from row r of a stage. Each lane
// also holds, for its warp, the flag and weight of a row of the stage, and a row of the next.
struct Reader {
    int c, r;
    i64 bits[BANDS][ROWS_EACH];
    unsigned flag, next;
    double weight;

    __device__ int row(int i) const { return r + READERS * i; }

    __device__ double& slot(Stage& stage, int band, int i) const {
        int step = r / 4 + READERS / 4 * i;
        return stage[step][band][c / 16][place(4 * (c % 8) + r % 4)].values[c / 8 % 2];
    }
};

__device__ inline unsigned row_of_lane() { return threadIdx.x % 32 % STAGE_ROWS; }

// Start to read the stage from `first`. Rows past the end repeat the last one.
__device__ inline void fetch_stage(Reader& reader, const Task& task, Rows rows, unsigned first) {
    unsigned at = first + row_of_lane(), own = reader.next, taken[ROWS_EACH];
#pragma unroll
    for (int i = 0; i < ROWS_EACH; i++) taken[i] = __shfl_sync(ALL_LANES, own, reader.row(i));
#pragma unroll
    for (int band = 0; band < BANDS; band++) {
        if (task.bands[band] >= 0) fetch(task.columns[band][reader.c], taken, reader.bits[band]);
    }
    reader.flag = at >= rows.stop ? 1 : rows.tags ? 0 : rows.status[own];
    if (rows.weights) reader.weight = rows.weights[own];
    reader.next = row_at(rows.tags, row_before(at + STAGE_ROWS, rows.stop));
}

__device__ inline void start(Reader& reader, const Task& task, Rows rows, bool is_row_major) {
    // Neighbouring threads read neighbouring addresses, in either layout.
    reader.c = is_row_major ? threadIdx.x % 32 : threadIdx.x / READERS;
    reader.r = is_row_major ? threadIdx.x / 32 : threadIdx.x % READERS;
    reader.next = row_at(rows.tags, row_before(rows.first + row_of_lane(), rows.stop));
    fetch_stage(reader, task, rows, rows.first);
}

// Returns whether it stored NaN or infinity.
__device__ inline bool store_stage(
    const Reader& reader, const Task& task, bool is_weighted, Stage& stage) {
    unsigned unused = __ballot_sync(ALL_LANES, reader.flag) >> reader.r, largest = 0;
    double scales[ROWS_EACH];
    if (is_weighted) {
        double own = sqrt(reader.flag ? 1.0 : reader.weight);
#pragma unroll
        for (int i = 0; i < ROWS_EACH; i++) scales[i] = __shfl_sync(ALL_LANES, own, reader.row(i));
    }
#pragma unroll
    for (int band = 0; band < BANDS; band++) {
        if (task.bands[band] < 0) break;
        double values[ROWS_EACH], shift = task.shifts[band][reader.c];
        decode(task.columns[band][reader.c], reader.bits[band], shift, values);
        if (is_weighted) {
#pragma unroll
            for (int i = 0; i < ROWS_EACH; i++) values[i] *= scales[i];
        }
#pragma unroll
        for (int i = 0; i < ROWS_EACH; i++) {
            double value = unused >> READERS * i & 1 ? 0.0 : values[i];
            reader.slot(stage, band, i) = value;
            // Integers do not queue behind the products.
            unsigned exponent = __double_as_longlong(value) >> 32 & INFINITE_EXPONENT;
            largest = exponent > largest ? exponent : largest;
        }
    }
    return largest == INFINITE_EXPONENT;
}

// Flag and zero the rows with NaN or infinity in the stage from `first`. It has two barriers.
__device__ inline void screen_stage(
    const Reader& reader, Task& task, unsigned first, u8* status, int turn, Stage& stage) {
#pragma unroll 1
    for (int at = 0; at < BANDS * ROWS_EACH && task.bands[at / ROWS_EACH] >= 0; at++) {
        int band = at / ROWS_EACH, i = at % ROWS_EACH, row = reader.row(i);
        if (!fault_in(reader.slot(stage, band, i))) continue;
        double value = read_shifted(task.columns[band][reader.c], first + row, 0.0);
        atomicOr(task.faults + row, fault_in(value));
    }
    __barrier_sync(0);
    if (threadIdx.x == 0) task.has_faults[turn] = 0;
#pragma unroll 1
    for (int at = 0; at < BANDS * ROWS_EACH; at++) {
        int band = at / ROWS_EACH, i = at % ROWS_EACH;
        if (task.faults[reader.row(i)]) reader.slot(stage, band, i) = 0.0;
    }
    __barrier_sync(0);
    if (threadIdx.x < STAGE_ROWS && task.faults[threadIdx.x]) {
        status[first + threadIdx.x] = status_for(task.faults[threadIdx.x]);
        task.faults[threadIdx.x] = 0;
    }
}

// The quarter of a patch where these two halves of bands meet.
template <int G, int H>
__device__ inline void add_quarter(double (&sums)[4][4][2], Couple left, Couple right) {
#pragma unroll
    for (int v = 0; v < 2; v++) {
        int g = 2 * G, h = 2 * H + v;
        add_products(sums[g][h], sums[g + 1][h], left.values[0], left.values[1], right.values[v]);
    }
}

// There are no registers for two steps' operands, so each is read again just after its last use.
template <Shape SHAPE>
__device__ inline void multiply_patch(const Stage& stage, Patch patch, double (&sums)[4][4][2]) {
    int at = place(threadIdx.x % 32);
    Couple upper = stage[0][patch.left][0][at];
    Couple first = stage[0][patch.right][0][at], second = stage[0][patch.right][1][at];
#pragma unroll 1
    for (int s = 0; s < STAGE_ROWS / 4; s++) {
        int next = s + 1 < STAGE_ROWS / 4 ? s + 1 : s;
        Couple lower = stage[s][patch.left][1][at];
        add_quarter<0, 0>(sums, upper, first);
        if (SHAPE != DIAGONAL) add_quarter<0, 1>(sums, upper, second);
        upper = stage[next][patch.left][0][at];
        if (SHAPE != SHORT) add_quarter<1, 0>(sums, lower, first);
        first = stage[next][patch.right][0][at];
        if (SHAPE != SHORT) add_quarter<1, 1>(sums, lower, second);
        second = stage[next][patch.right][1][at];
        asm volatile("" ::: "memory");  // Or the compiler puts those reads off to the next step.
    }
}

typedef double Sums[PATCHES_EACH][4][4][2];

__device__ inline void multiply_stage(
    int warp, const Stage& stage, const Task& task, Sums& sums) {
#pragma unroll
    for (int p = 0; p < PATCHES_EACH; p++) {
        Patch patch = task.patches[p * WARPS + warp];
        if (patch.shape == WHOLE) multiply_patch<WHOLE>(stage, patch, sums[p]);
        else if (patch.shape == DIAGONAL) multiply_patch<DIAGONAL>(stage, patch, sums[p]);
        else if (patch.shape == SHORT) multiply_patch<SHORT>(stage, patch, sums[p]);
    }
}

__device__ inline void pack(
    int warp, const Sums& sums, const Task& task, int width, int terms) {
#pragma unroll
    for (int p = 0; p < PATCHES_EACH; p++) {
        Patch patch = task.patches[p * WARPS + warp];
        if (patch.shape == NONE) continue;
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

// Store the stage from `first`, and start to read the next. Only a block that reads whole rows can
// flag one, and any other sets `is_spoiled`, if it is given.
__device__ inline void read_stage(
    Reader& reader, Task& task, Rows rows, unsigned first, int turn, Stage* stages) {
    if (store_stage(reader, task, rows.weights, stages[turn])) {
        if (task.has_whole_rows) atomicOr(task.has_faults + turn, 1);
        else if (task.is_spoiled) atomicMax(task.is_spoiled, 1ULL);
    }
    fetch_stage(reader, task, rows, first + STAGE_ROWS);
}

__device__ inline void only_read(Task& task, Rows rows, bool is_row_major, Stage* stages) {
    Reader reader;
    start(reader, task, rows, is_row_major);
    for (unsigned first = rows.first, turn = 0; first < rows.stop; first += STAGE_ROWS, turn ^= 1) {
        read_stage(reader, task, rows, first, turn, stages);
        __barrier_sync(0);
        if (!task.has_faults[turn]) continue;
        screen_stage(reader, task, first, rows.status, turn, stages[turn]);
    }
}

__device__ inline void only_multiply(
    int warp, const Task& task, Rows rows, const Stage* stages, Sums& sums) {
    for (unsigned first = rows.first, turn = 0; first < rows.stop; first += STAGE_ROWS, turn ^= 1) {
        __barrier_sync(0);
        if (task.has_faults[turn]) __barrier_sync(0), __barrier_sync(0);
        multiply_stage(warp, stages[turn], task, sums);
    }
}

// The two warps that share a tensor core go in opposite orders, so that it is not left idle.
__device__ inline void read_and_multiply(
    int warp, Task& task, Rows rows, bool is_row_major, Stage* stages, Sums& sums) {
    Reader reader;
    start(reader, task, rows, is_row_major);
    for (unsigned first = rows.first, turn = 0; first < rows.stop + STAGE_ROWS; turn++) {
#pragma unroll 1
        for (int half = 0; half < 2; half++) {
            if (half != warp / 4) {
                if (turn) multiply_stage(warp, stages[~turn & 1], task, sums);
            } else if (first < rows.stop) {
                read_stage(reader, task, rows, first, turn & 1, stages);
            }
        }
        __barrier_sync(0);
        if (task.has_faults[turn & 1]) {
            screen_stage(reader, task, first, rows.status, turn & 1, stages[turn & 1]);
        }
        first += STAGE_ROWS;
    }
}

// partials[piece] = that piece's packed sums. A launch that `is_repeat` does nothing unless an
// earlier one set `is_spoiled`. Launch a block, with shared memory for two stages, for each piece
// and each of `count` plans.
extern "C" __global__ void __launch_bounds__(32 * (WARPS + HAS_FEW * READERS), 1) medium_gram(
    const Column* table, i64 width, i64 terms, i64 is_row_major, const i64* plans, i64 count,
    const i64* tags, const i64* bounds, i64 cells, i64 length, i64 stretch, u8* status,
    const double* weights, const double* origins, u64* is_spoiled, i64 is_repeat,
    double* partials) {
    extern __shared__ Stage stages[];
    __shared__ Task task;
    unsigned plan = blockIdx.x % (unsigned)count, piece = blockIdx.x / (unsigned)count;
    Span span = rows_of_piece({tags, bounds, cells, length, stretch}, piece);
    if (!span.stop || (is_repeat && !*is_spoiled)) return;
    if (threadIdx.x == 0) {
        task.out = partials + piece * row_start(width, terms);
        task.has_whole_rows = count == 1 && !tags;
        task.is_spoiled = is_repeat ? nullptr : is_spoiled;
    }
    plans += plan * (BANDS + 3 * WARPS * PATCHES_EACH);
    set_up(task, table, width, plans, origins + span.cell * width);
    // The shuffle tells the compiler that a warp's lanes agree, which saves them registers.
    int warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0) - HAS_FEW * READERS;
    Rows rows = {tags, span.first, span.stop, status, weights};
    if (HAS_FEW && warp < 0) return only_read(task, rows, is_row_major, stages);
    Sums sums = {};
    if (HAS_FEW) only_multiply(warp, task, rows, stages, sums);
    else read_and_multiply(warp, task, rows, is_row_major, stages, sums);
    pack(warp, sums, task, width, terms);
}
