// Shared by every kernel. The layouts are those of layout.py. NVRTC has no standard headers.

typedef long long i64;
typedef unsigned long long u64;
typedef unsigned char u8;

enum { MISSING = 1, INFINITE = 4 };
enum { F8, F4, I8, I4, I2, I1, U8, U4, U2, U1, ANY_KIND };
enum : unsigned { ALL_LANES = 0xffffffffu };

struct Column { i64 address, stride, kind, ticks; };

__device__ inline i64 thread_number() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }
__device__ inline i64 thread_count() { return (i64)gridDim.x * blockDim.x; }
__device__ inline i64 least(i64 a, i64 b) { return a < b ? a : b; }

__device__ inline unsigned row_before(unsigned row, unsigned stop) {
    return row < stop ? row : stop - 1;
}

__device__ inline i64 row_start(i64 row, i64 terms) {
    i64 within = least(row, terms);
    return within * (within + 1) / 2 + (row - within) * (terms + 1);
}

// The row of a packed Gram in which an entry lies.
__device__ inline i64 row_holding(i64 entry, i64 terms) {
    i64 beyond = entry - row_start(terms, terms);
    return beyond < 0 ? (i64)(sqrt(8.0 * entry + 1.0) - 1.0) / 2 : terms + beyond / (terms + 1);
}

// Where a packed Gram holds the product of columns i and j, or -1 if it does not.
__device__ inline i64 place_of(i64 i, i64 j, i64 width, i64 terms) {
    bool is_held = i < width && (j == i || (j < i && j < terms));
    return is_held ? row_start(i, terms) + least(j, terms) : -1;
}

// Rows in order of their cells. A tag holds a row's cell above its number, and the rows of a cell
// are the run of tags between two `bounds`. With no tags there is one cell, in the rows' own order.
//
// A run shorter than `stretch` is summed whole. A longer one is cut evenly into a piece for each
// multiple of `stretch` in it, which numbers the pieces with no scan and no word from the host.
struct Runs { const i64 *tags, *bounds; i64 cells, rows, stretch; };
struct Span { i64 cell; unsigned first, stop; };

__device__ inline i64 cell_of(i64 tag) { return tag >> 32; }

__device__ inline unsigned row_at(const i64* tags, unsigned at) { return tags ? tags[at] : at; }

// The numbers of the pieces that share a cell with this one. There are none if it is no piece.
__device__ inline Span pieces_beside(Runs runs, i64 piece) {
    i64 cell = cell_of(runs.tags[piece * runs.stretch]);
    if (cell == runs.cells) return {};
    unsigned first = runs.bounds[cell], stop = runs.bounds[cell + 1], stretch = runs.stretch;
    if (stop - first < stretch) return {};
    return {cell, (first + stretch - 1) / stretch, (stop + stretch - 1) / stretch};
}

__device__ inline Span rows_of_piece(Runs runs, i64 piece) {
    i64 start = piece * runs.stretch;
    if (!runs.tags) return {0, (unsigned)start, (unsigned)least(start + runs.stretch, runs.rows)};
    Span all = pieces_beside(runs, piece);
    if (!all.stop) return all;
    u64 first = runs.bounds[all.cell], length = runs.bounds[all.cell + 1] - first;
    u64 count = all.stop - all.first, passed = (piece - all.first) * length;
    unsigned stop = first + (passed + length) / count;
    return {all.cell, unsigned(first + passed / count), stop};
}

// Double-double arithmetic.
struct Pair { double high, low; };

__device__ inline Pair two_sum(double a, double b) {
    double total = a + b, part = total - a;
    return {total, (a - (total - part)) + (b - part)};
}

__device__ inline Pair operator+(Pair a, Pair b) {
    Pair sum = two_sum(a.high, b.high);
    double error = sum.low + (a.low + b.low), high = sum.high + error;
    return {high, error - (high - sum.high)};
}

__device__ inline Pair operator*(Pair a, Pair b) {
    double product = a.high * b.high;
    return {product, fma(a.high, b.low, fma(a.low, b.high, fma(a.high, b.high, -product)))};
}

__device__ inline Pair operator-(Pair a) { return {0.0 - a.high, 0.0 - a.low}; }

// Stored pairs have their low parts `apart` places after their high parts.
__device__ inline Pair get(const double* at, i64 apart) { return {at[0], at[apart]}; }

__device__ inline void put(double* at, i64 apart, Pair value) {
    at[0] = value.high;
    at[apart] = value.low;
}

__device__ inline void add_to(double* at, i64 apart, Pair value) {
    put(at, apart, get(at, apart) + value);
}

// Reading stored numbers. A load holds a thread up only when its value is used, so `fetch` starts
// several and `decode` comes later. Where KIND is not ANY_KIND, every column is known to be of it.
__device__ inline int kind_of(const Column& column) {
    return KIND == ANY_KIND ? column.kind : KIND;
}

__device__ inline bool is_long(const Column& column) {
    return kind_of(column) == I8 || kind_of(column) == U8;
}

__device__ double one_f8 = 1.0;
__device__ float one_f4 = 1.0f;

// The constant, and any column past the last, is read like the rest: as a 1 with no stride.
__device__ inline Column column_at(const Column* table, i64 width, i64 j) {
    i64 one = KIND == F4 ? (i64)&one_f4 : (i64)&one_f8;
    return j && j < width ? table[j] : Column{one, 0, F8, 1};
}

template <typename Stored, typename Row, int N>
__device__ inline void fetch_as(const Column& column, const Row (&rows)[N], i64 (&bits)[N]) {
#pragma unroll
    for (int i = 0; i < N; i++) {
        bits[i] = __ldg((const Stored*)(column.address + rows[i] * column.stride));
    }
}

// A block's rows can be numbered in 32 bits, which halves the work of finding an address.
template <typename Row, int N>
__device__ inline void fetch(const Column& column, const Row (&rows)[N], i64 (&bits)[N]) {
    int kind = kind_of(column);
    if (kind == F8 || is_long(column)) fetch_as<i64>(column, rows, bits);
    else if (kind == F4 || kind == I4 || kind == U4) fetch_as<unsigned>(column, rows, bits);
    else if (kind == I2 || kind == U2) fetch_as<unsigned short>(column, rows, bits);
    else fetch_as<u8>(column, rows, bits);
}

__device__ inline double long_less(const Column& column, u64 bits, double origin) {
    u64 top = bits & ~2047ULL;
    Pair value = two_sum(column.kind == I8 ? (double)(i64)top : (double)top, (double)(bits & 2047));
    if (column.ticks == 1) return (value.high - origin) + value.low;
    double scale = (double)column.ticks, start = origin * scale;
    return ((value.high - start) + (value.low - fma(origin, scale, -start))) / scale;
}

// values = what was fetched - origin, rounded only after the subtraction.
template <int N>
__device__ inline void decode(
    const Column& column, const i64 (&bits)[N], double origin, double (&values)[N]) {
    int kind = kind_of(column);
    if (kind == F8) {
#pragma unroll
        for (int i = 0; i < N; i++) values[i] = __longlong_as_double(bits[i]) - origin;
    } else if (kind == F4) {
#pragma unroll
        for (int i = 0; i < N; i++) values[i] = (double)__int_as_float((int)bits[i]) - origin;
    } else if (is_long(column)) {
#pragma unroll
        for (int i = 0; i < N; i++) values[i] = long_less(column, bits[i], origin);
    } else {
        i64 sign = kind == I4 ? 1LL << 31 : kind == I2 ? 1 << 15 : kind == I1 ? 1 << 7 : 0;
#pragma unroll
        for (int i = 0; i < N; i++) values[i] = (double)((bits[i] ^ sign) - sign) - origin;
    }
}

__device__ inline double decoded(const Column& column, i64 bits, double origin) {
    double value[1];
    decode(column, {bits}, origin, value);
    return value[0];
}

// With nothing rounded away.
__device__ inline Pair decoded_exactly(const Column& column, i64 bits, double origin) {
    double value = decoded(column, bits, 0.0);
    Pair shifted = two_sum(value, -origin);
    if (!is_long(column)) return shifted;
    return two_sum(shifted.high, shifted.low + long_less(column, bits, value));
}

__device__ inline i64 fetched(const Column& column, i64 row) {
    i64 bits[1];
    fetch(column, {row}, bits);
    return bits[0];
}

__device__ inline double read_shifted(const Column& column, i64 row, double origin) {
    return decoded(column, fetched(column, row), origin);
}

__device__ inline int fault_in(double value) {
    return value != value ? MISSING : value - value != 0.0 ? INFINITE : 0;
}

// A gap drops a row, whatever else is in it.
__device__ inline u8 status_for(int faults) { return faults & MISSING ? MISSING : faults; }

// For work along rows. A team of 1 or 8 neighbouring threads takes TEAM_ROWS rows and shares out
// their columns, so that a warp reads neighbouring addresses in either layout.
enum { TEAM_ROWS = 4 };

__device__ inline i64 team_row(i64 thread, int team, int r) {
    int shift = team == 8 ? 3 : 0;
    return ((thread >> 5) * TEAM_ROWS + r) * (32 >> shift) + ((thread & 31) >> shift);
}

__device__ inline double team_sum(double value, int team) {
    for (int apart = team / 2; apart; apart /= 2) {
        value += __shfl_sync(ALL_LANES, value, threadIdx.x % 32 ^ apart);
    }
    return value;
}

// Products of 8 x 4 matrices, held by a warp: lane 4c + k has column c of row k of each operand.
// sums[v] += the product's entry in row lane / 4 and column 2 * (lane % 4) + v.
__device__ inline void add_product(double (&sums)[2], double left, double right) {
#if __CUDA_ARCH__ >= 800
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
                 : "+d"(sums[0]), "+d"(sums[1])
                 : "d"(left), "d"(right));
#else
    int lane = threadIdx.x % 32;
#pragma unroll 1  // Unrolled, the widest kernels take half a minute to compile.
    for (int k = 0; k < 4; k++) {
        double a = __shfl_sync(ALL_LANES, left, (lane & ~3) + k);
        for (int v = 0; v < 2; v++) {
            sums[v] = fma(a, __shfl_sync(ALL_LANES, right, 4 * (2 * (lane % 4) + v) + k), sums[v]);
        }
    }
#endif
}

// Two that share their right operand. Hopper does both in the time of one.
__device__ inline void add_products(
    double (&upper)[2], double (&lower)[2], double first, double second, double right) {
#if __CUDA_ARCH__ >= 900
    asm volatile("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 "
                 "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                 : "+d"(upper[0]), "+d"(upper[1]), "+d"(lower[0]), "+d"(lower[1])
                 : "d"(first), "d"(second), "d"(right));
#else
    add_product(upper, first, right);
    add_product(lower, second, right);
#endif
}

// Add four weighted rows to the lower triangle of a Gram of N groups of eight columns.
template <int N>
__device__ inline void add_step(double (&sums)[N][N][2], const double (&values)[N], double weight) {
    double lefts[N];
#pragma unroll
    for (int g = 0; g < N; g++) lefts[g] = values[g] * weight;
#pragma unroll
    for (int h = 0; h < N; h++) {
#pragma unroll
        for (int g = h; g < N - 1; g += 2) {
            add_products(sums[g][h], sums[g + 1][h], lefts[g], lefts[g + 1], values[h]);
        }
        if ((N - h) % 2) add_product(sums[N - 1][h], lefts[N - 1], values[h]);
    }
}

// Add up those Grams of a block's warps, in order, and pack their total into `out`.
template <int N>
__device__ inline void add_warps(const double (&sums)[N][N][2], int width, int terms, double* out) {
    __shared__ double total[8 * N][8 * N];
    int lane = threadIdx.x % 32;
    for (int warp = 0; warp < blockDim.x / 32; warp++) {
        if (threadIdx.x / 32 == warp) {
#pragma unroll
            for (int at = 0; at < 2 * N * N; at++) {
                int g = at / (2 * N), h = at / 2 % N, v = at % 2;
                double& sum = total[8 * g + lane / 4][8 * h + 2 * (lane % 4) + v];
                if (h <= g) sum = sums[g][h][v] + (warp ? sum : 0.0);
            }
        }
        __syncthreads();
    }
    for (int at = threadIdx.x; at < 64 * N * N; at += blockDim.x) {
        int i = at / (8 * N), j = at % (8 * N), place = place_of(i, j, width, terms);
        if (place >= 0) out[place] = total[i][j];
    }
}
