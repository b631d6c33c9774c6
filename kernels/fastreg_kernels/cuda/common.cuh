// Shared by every kernel. The layouts are those of layout.py. NVRTC has no standard headers.

typedef long long i64;
typedef unsigned long long u64;
typedef unsigned char u8;

enum { MISSING = 1, INFINITE = 4 };
enum { F8, F4, I8, I4, I2, I1, U8, U4, U2, U1 };

struct Column { i64 address, stride, kind, ticks; };

__device__ inline i64 thread_number() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }
__device__ inline i64 thread_count() { return (i64)gridDim.x * blockDim.x; }
__device__ inline i64 least(i64 a, i64 b) { return a < b ? a : b; }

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

// Reading stored numbers.
template <typename Stored>
__device__ inline Stored stored(const Column& column, i64 row) {
    return *(const Stored*)(column.address + row * column.stride);
}

template <typename Stored>
__device__ inline double read_as(const Column& column, i64 row, double origin) {
    return (double)stored<Stored>(column, row) - origin;
}

__device__ inline bool is_long(const Column& column) {
    return column.kind == I8 || column.kind == U8;
}

// value - origin, rounded only after the subtraction.
__device__ inline double read_shifted(const Column& column, i64 row, double origin) {
    switch (column.kind) {
        case F8: return read_as<double>(column, row, origin);
        case F4: return read_as<float>(column, row, origin);
        case I4: return read_as<int>(column, row, origin);
        case I2: return read_as<short>(column, row, origin);
        case I1: return read_as<signed char>(column, row, origin);
        case U4: return read_as<unsigned int>(column, row, origin);
        case U2: return read_as<unsigned short>(column, row, origin);
        case U1: return read_as<u8>(column, row, origin);
    }
    u64 bits = stored<u64>(column, row), top = bits & ~2047ULL;
    Pair value = two_sum(column.kind == I8 ? (double)(i64)top : (double)top, (double)(bits & 2047));
    if (column.ticks == 1) return (value.high - origin) + value.low;
    double scale = (double)column.ticks, start = origin * scale;
    return ((value.high - start) + (value.low - fma(origin, scale, -start))) / scale;
}

// Column j less its origin, with nothing rounded away. Column 0 is the constant.
__device__ inline Pair read_exactly(const Column* table, i64 j, i64 row, double origin) {
    if (j == 0) return {1.0, 0.0};
    Column column = table[j];
    double value = read_shifted(column, row, 0.0);
    Pair shifted = two_sum(value, -origin);
    if (!is_long(column)) return shifted;
    return two_sum(shifted.high, shifted.low + read_shifted(column, row, value));
}

__device__ inline int fault_in(double value) {
    return value != value ? MISSING : value - value != 0.0 ? INFINITE : 0;
}

// A gap drops a row, whatever else is in it.
__device__ inline u8 status_for(int faults) { return faults & MISSING ? MISSING : faults; }
