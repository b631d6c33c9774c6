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

// Column j less its origin. Column 0 is the constant.
__device__ inline Pair read_exactly(const Column* table, i64 j, i64 row, double origin) {
    return j ? decoded_exactly(table[j], fetched(table[j], row), origin) : Pair{1.0, 0.0};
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
