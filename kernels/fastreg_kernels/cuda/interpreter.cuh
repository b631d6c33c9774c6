// Running a program's code with a lane for each row. operations.py describes the code.
//
// A block is one warp. Its tile has a slot for each register, and then for each column of z but the
// constant, which is register 0.
//
// Interpreting takes several times as long as reading the rows. So for much data the same
// instructions are given as constants, which the compiler folds into plain arithmetic. It gets the
// lists INSTRUCTIONS, CONSTANTS, OUTPUTS and INPUT_KINDS, the count of REGISTERS, and z's Z_KIND
// and its Z_GROUPS of eight columns.

enum {
    PARAMETER, ADD, SUBTRACT, MULTIPLY, DIVIDE, NEGATIVE, ABS, COPYSIGN, LESS, LESS_EQUAL, EQUAL,
    WHERE, MAXIMUM, MINIMUM, SQRT, EXP, LOG, LOG1P, POWER, MOD, SIGN, FLOOR, CEIL, EXPM1, LOG2,
    LOG10, CBRT, ERFCX, GAMMALN, SIN, COS, TAN, SINH, COSH, TANH, ARCSIN, ARCCOS, ARCTAN, ARCSINH,
};

// This pitch keeps the lanes of `add_product` out of each other's banks.
constexpr int WARP = 32, PITCH = 36, STEPS = WARP / 4, FIELD_BITS = 14, HEADER = 4;

#ifdef INSTRUCTIONS
constexpr bool IS_UNROLLED = true;
#else
constexpr bool IS_UNROLLED = false;
constexpr int Z_KIND = ANY_KIND, Z_GROUPS = GROUPS ? 1 : 2;
#endif

struct Code {
    int inputs, constants, outputs, instructions;
    const i64* words;

    __device__ Code(const i64* code)
        : inputs(code[0]), constants(code[1]), outputs(code[2]), instructions(code[3]),
          words(code + HEADER) {}

    __device__ int eta() const { return 1 + inputs; }
    __device__ int output(int k) const { return words[constants + k]; }
};

// The table holds the constant, the rest of z, and then the inputs. A `width` of 0 means no ETA.
struct Model {
    const Column* table;
    int width, coef_pitch, origin_pitch;
    const double *coef, *origin;
};

// The library's logarithms take the least negative numbers for zero.
__device__ inline double in_domain(double x) { return x < 0.0 ? -1.0 : x; }

// Kept out of line, so that these take no registers from the loop.
__device__ __noinline__ double rare_operation(int operation, double x, double y) {
    switch (operation) {
        case POWER: return pow(x, y);
        case MOD: {
            double rest = fmod(x, y);
            return copysign(rest != 0.0 && (rest < 0.0) != (y < 0.0) ? rest + y : rest, y);
        }
        case SIGN: return x > 0.0 ? 1.0 : x < 0.0 ? -1.0 : fabs(x);
        case FLOOR: return floor(x);
        case CEIL: return ceil(x);
        case EXPM1: return expm1(x);
        case LOG2: return log2(in_domain(x));
        case LOG10: return log10(in_domain(x));
        case CBRT: return cbrt(x);
        case ERFCX: return erfcx(x);
        case GAMMALN: return lgamma(x);
        case SIN: return sin(x);
        case COS: return cos(x);
        case TAN: return tan(x);
        case SINH: return sinh(x);
        case COSH: return cosh(x);
        case TANH: return tanh(x);
        case ARCSIN: return asin(x);
        case ARCCOS: return acos(x);
        case ARCTAN: return atan(x);
        default: return asinh(x);
    }
}

__device__ inline int field(i64 word, int place) {
    return word >> place * FIELD_BITS & (1 << FIELD_BITS) - 1;
}

__device__ __forceinline__ double operate(int operation, double x, double y, const double* third) {
    switch (operation) {
        case ADD: return x + y;
        case SUBTRACT: return x - y;
        case MULTIPLY: return x * y;
        case DIVIDE: return x / y;
        case NEGATIVE: return -x;
        case ABS: return fabs(x);
        case COPYSIGN: return copysign(x, y);
        case LESS: return x < y;
        case LESS_EQUAL: return x <= y;
        case EQUAL: return x == y;
        case WHERE: return x != 0.0 ? y : *third;
        case MAXIMUM: return x > y || x != x ? x : y;
        case MINIMUM: return x < y || x != x ? x : y;
        case SQRT: return sqrt(x);
        case EXP: return exp(x);
        case LOG: return log(in_domain(x));
        case LOG1P: return log1p(x);
        default: return rare_operation(operation, x, y);
    }
}

// Register i of this lane is at[i * APART]. `coef` is its key's.
template <int APART>
__device__ __forceinline__ void carry_out(i64 word, const double* coef, double* at) {
    double* target = at + field(word, 0) * APART;
    if (field(word, 4) == PARAMETER) {
        *target = __ldg(coef + field(word, 1));
    } else {
        double x = at[field(word, 1) * APART], y = at[field(word, 2) * APART];
        *target = operate(field(word, 4), x, y, at + field(word, 3) * APART);
    }
}

__device__ inline void set_constants(const Code& code, double* mine) {
    mine[0] = 1.0;
    for (int i = 0; !IS_UNROLLED && i < code.constants; i++) {
        mine[(code.eta() + 1 + i) * PITCH] = __longlong_as_double(code.words[i]);
    }
}

// Lane 4c + k holds parts of the sums for rows 4s + k. It returns the whole sum for row 4c + k.
__device__ inline double sum_by_row(double (&parts)[STEPS]) {
#pragma unroll
    for (int half = STEPS / 2; half; half /= 2) {
        bool is_upper = threadIdx.x & 4 * half;
#pragma unroll
        for (int s = 0; s < half; s++) {
            double kept = is_upper ? parts[s + half] : parts[s];
            double given = is_upper ? parts[s] : parts[s + half];
            parts[s] = kept + __shfl_sync(ALL_LANES, given, threadIdx.x ^ 4 * half);
        }
    }
    return parts[0];
}

__device__ inline Column of_kind(Column column, int kind) {
    if (kind != ANY_KIND) column.kind = kind;
    return column;
}

// The ETA of this lane's row, less its constant. z - origin goes to the slots from `z`, unless that
// is null. With no `row_keys`, the rows share `key`. Lane 4c + k reads `rows` 4s + k of every
// eighth column, which suits either layout.
__device__ inline double read_z(
    const Model& model, const unsigned (&rows)[STEPS], const i64* row_keys, i64 key, double* z) {
    constexpr int AT_ONCE = Z_GROUPS ? Z_GROUPS : 1;
    int k = threadIdx.x % 4, first = 1 + threadIdx.x / 4, last = model.width - 1;
    double parts[STEPS] = {};
    for (bool goes_on = IS_UNROLLED ? Z_GROUPS : last > 0; goes_on; first += 8 * AT_ONCE) {
        // A lane with no column reads the last one, so that no branch stands between the loads.
        i64 bits[AT_ONCE][STEPS];
#pragma unroll
        for (int g = 0; g < AT_ONCE; g++) {
            fetch(of_kind(model.table[least(first + 8 * g, last)], Z_KIND), rows, bits[g]);
        }
#pragma unroll
        for (int g = 0; g < AT_ONCE; g++) {
            int j = least(first + 8 * g, last);
            bool is_mine = first + 8 * g <= last;
            Column column = of_kind(model.table[j], Z_KIND);
            double values[STEPS], slope = __ldg(model.coef + key * model.coef_pitch + j);
            decode(column, bits[g], __ldg(model.origin + key * model.origin_pitch + j), values);
#pragma unroll
            for (int s = 0; s < STEPS; s++) {
                if (row_keys) {
                    i64 own = row_keys[4 * s + k];
                    slope = model.coef[own * model.coef_pitch + j];
                    double shift = model.origin[own * model.origin_pitch + j];
                    values[s] = decoded(column, bits[g][s], shift);
                }
                if (is_mine) parts[s] = fma(values[s], slope, parts[s]);
                if (is_mine && z) z[(j - 1) * PITCH + 4 * s + k] = values[s];
            }
        }
        goes_on = !(IS_UNROLLED && GROUPS) && first - threadIdx.x / 4 + 8 * AT_ONCE <= last;
    }
    return Z_GROUPS ? sum_by_row(parts) : 0.0;
}

template <i64... WORDS>
__device__ __forceinline__ void unroll(
    [[maybe_unused]] const double* coef, [[maybe_unused]] double* at) {
    (carry_out<1>(WORDS, coef, at), ...);
}

template <i64... VALUES, typename Use>
__device__ __forceinline__ void for_each(Use use) {
    [[maybe_unused]] int i = 0;
    (use(i++, VALUES), ...);
}

// Leaves the outputs for this lane's `row` in their registers' slots. Otherwise as `read_z`.
__device__ inline void run_tile(
    const Code& code, const Model& model, unsigned row, const unsigned (&rows)[STEPS],
    const i64* row_keys, i64 key, double* z, double* tile) {
    const Column* inputs = model.table + (model.width ? model.width : 1);
    const double* coef = model.coef + (row_keys ? row_keys[threadIdx.x] : key) * model.coef_pitch;
    double* mine = tile + threadIdx.x;
#ifdef INSTRUCTIONS
    double own[REGISTERS] = {1.0};
    int eta = 1;
    for_each<INPUT_KINDS>([&](int, i64 kind) {
        own[eta] = read_shifted(of_kind(inputs[eta - 1], kind), row, 0.0);
        eta++;
    });
    if (Z_GROUPS || model.width) own[eta] = read_z(model, rows, row_keys, key, z) + __ldg(coef);
    for_each<CONSTANTS>([&](int i, i64 bits) { own[eta + 1 + i] = __longlong_as_double(bits); });
    unroll<INSTRUCTIONS>(coef, own);
    for_each<OUTPUTS>([&](int, i64 output) { mine[output * PITCH] = own[output]; });
#else
    for (int i = 0; i < code.inputs; i++) mine[(1 + i) * PITCH] = read_shifted(inputs[i], row, 0.0);
    if (model.width) mine[code.eta() * PITCH] = read_z(model, rows, row_keys, key, z) + *coef;
    const i64* instructions = code.words + code.constants + code.outputs;
    i64 next = instructions[code.instructions ? 0 : -1];
    for (int i = 0; i < code.instructions; i++) {
        i64 word = next;
        next = instructions[i + 1 < code.instructions ? i + 1 : i];
        carry_out<PITCH>(word, coef, mine);
    }
#endif
}
