// Row programs, interpreted with a lane for each row. operations.py describes their code.
//
// A block is one warp. Its tile has a slot for each register, and then for each column of z but the
// constant, which is register 0. With GROUPS above 0, the Gram has up to 8 * GROUPS columns.

enum {
    PARAMETER, ADD, SUBTRACT, MULTIPLY, DIVIDE, NEGATIVE, ABS, COPYSIGN, LESS, LESS_EQUAL, EQUAL,
    WHERE, MAXIMUM, MINIMUM, SQRT, EXP, LOG, LOG1P, POWER, MOD, SIGN, FLOOR, CEIL, EXPM1, LOG2,
    LOG10, CBRT, ERFCX, GAMMALN, SIN, COS, TAN, SINH, COSH, TANH, ARCSIN, ARCCOS, ARCTAN, ARCSINH,
};

// This pitch keeps the lanes of `add_product` out of each other's banks.
constexpr int WARP = 32, PITCH = 36, STEPS = WARP / 4, SLOTS = 16 + 8 * (GROUPS ? GROUPS : 2);
constexpr int AT_ONCE = GROUPS ? GROUPS : 2, BLOCKS_AT_ONCE = GROUPS > 3 ? 8 : 12;
constexpr int FIELD_BITS = 14, HEADER = 4;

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
        case LOG2: return log2(x);
        case LOG10: return log10(x);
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

// `mine` is this lane's place in register 0, and `coef` is its key's.
__device__ inline void interpret(const Code& code, const double* coef, double* mine) {
    const i64* instructions = code.words + code.constants + code.outputs;
    i64 next = instructions[code.instructions ? 0 : -1];
    for (int i = 0; i < code.instructions; i++) {
        i64 word = next;
        next = instructions[i + 1 < code.instructions ? i + 1 : i];
        int operation = field(word, 4);
        double* target = mine + field(word, 0) * PITCH;
        if (operation == PARAMETER) {
            *target = coef[field(word, 1)];
            continue;
        }
        double x = mine[field(word, 1) * PITCH], y = mine[field(word, 2) * PITCH];
        switch (operation) {
            case ADD: x += y; break;
            case SUBTRACT: x -= y; break;
            case MULTIPLY: x *= y; break;
            case DIVIDE: x /= y; break;
            case NEGATIVE: x = -x; break;
            case ABS: x = fabs(x); break;
            case COPYSIGN: x = copysign(x, y); break;
            case LESS: x = x < y; break;
            case LESS_EQUAL: x = x <= y; break;
            case EQUAL: x = x == y; break;
            case WHERE: x = x != 0.0 ? y : mine[field(word, 3) * PITCH]; break;
            case MAXIMUM: x = x > y || x != x ? x : y; break;
            case MINIMUM: x = x < y || x != x ? x : y; break;
            case SQRT: x = sqrt(x); break;
            case EXP: x = exp(x); break;
            case LOG: x = log(x); break;
            case LOG1P: x = log1p(x); break;
            default: x = rare_operation(operation, x, y);
        }
        *target = x;
    }
}

__device__ inline void set_constants(const Code& code, double* mine) {
    mine[0] = 1.0;
    for (int i = 0; i < code.constants; i++) {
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

// Write the inputs and ETA to their registers, and z - origin from slot `first_z` unless that is 0.
// Lane 4c + k reads `rows` 4s + k of every eighth column, which suits either layout. All the loads
// of AT_ONCE such columns are under way together. With no `row_keys`, the rows share `key`.
__device__ inline void read_tile(
    const Code& code, const Model& model, const unsigned (&rows)[STEPS], const i64* row_keys,
    i64 key, int first_z, double* tile) {
    int c = threadIdx.x / 4, k = threadIdx.x % 4, first_input = model.width ? model.width : 1;
    int stop = first_input + code.inputs;
    double parts[STEPS] = {};
    for (int first = 1; first < stop; first += 8 * AT_ONCE) {
        i64 bits[AT_ONCE][STEPS];
#pragma unroll
        for (int g = 0; g < AT_ONCE; g++) {
            if (first + 8 * g + c < stop) fetch(model.table[first + 8 * g + c], rows, bits[g]);
        }
#pragma unroll
        for (int g = 0; g < AT_ONCE; g++) {
            int j = first + 8 * g + c;
            if (j >= stop) continue;
            double values[STEPS];
            if (j >= first_input) {
                decode(model.table[j], bits[g], 0.0, values);
            } else if (!row_keys) {
                double slope = model.coef[key * model.coef_pitch + j];
                decode(model.table[j], bits[g], model.origin[key * model.origin_pitch + j], values);
#pragma unroll
                for (int s = 0; s < STEPS; s++) parts[s] = fma(values[s], slope, parts[s]);
            } else {
#pragma unroll
                for (int s = 0; s < STEPS; s++) {
                    double shift = model.origin[row_keys[4 * s + k] * model.origin_pitch + j];
                    double slope = model.coef[row_keys[4 * s + k] * model.coef_pitch + j];
                    parts[s] = fma(decoded(model.table[j], bits[g][s], shift), slope, parts[s]);
                }
            }
            if (j < first_input && !first_z) continue;
            int slot = j < first_input ? first_z + j - 1 : j - first_input + 1;
#pragma unroll
            for (int s = 0; s < STEPS; s++) tile[slot * PITCH + 4 * s + k] = values[s];
        }
    }
    if (model.width) {
        double level = model.coef[(row_keys ? row_keys[threadIdx.x] : key) * model.coef_pitch];
        tile[code.eta() * PITCH + threadIdx.x] = sum_by_row(parts) + level;
    }
    __syncthreads();
}

// The sums of a key, and the carry of a stretch, are numbered in this order: the totals, the packed
// Gram, and the float64 squares.
struct Sums {
    double *totals, *packed, *squares;
    int count, length, width;

    __device__ int size() const { return count + length + width; }

    __device__ void add(i64 key, int entry, Pair value) const {
        int at = entry - count;
        if (at < 0) add_to(totals + 2 * key * count + entry, count, value);
        else if (at < length) add_to(packed + 2 * key * length + at, length, value);
        else squares[key * width + at - length] += value.high;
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

    // It goes by way of the tile, where a short loop can index it.
    template <typename Keep>
    __device__ void empty(const Sums& sums, int terms, double* tile, Keep keep) {
        double* mine = tile + threadIdx.x / 4 * SIDE + 2 * (threadIdx.x % 4);
#pragma unroll
        for (int at = 0; at < 2 * GROUPS * GROUPS; at++) {
            int g = at / 2 / GROUPS, h = at / 2 % GROUPS, v = at % 2;
            if (h <= g) mine[8 * (g * SIDE + h) + v] = products[g][h][v];
            products[g][h][v] = 0.0;
        }
        __syncthreads();
#pragma unroll 1
        for (int at = threadIdx.x; at < sums.width * SIDE; at += WARP) {
            int i = at / SIDE, j = at % SIDE, place = place_of(i, j, sums.width, terms);
            if (place >= 0) keep(sums.count + place, {tile[at], 0.0});
            if (i == j) keep(sums.count + sums.length + i, {tile[at], 0.0});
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
    if (GROUPS) return;  // One variant is enough.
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
        i64 key = row_keys[threadIdx.x] = keys && !status[row] ? keys[row] : 0;
        __syncthreads();
        read_tile(code, model, taken, keys ? row_keys : nullptr, 0, 0, tile);
        interpret(code, coef + key * coef_pitch, mine);
        for (int k = 0; k < code.outputs && first + threadIdx.x < rows; k++) {
            out[k * rows + row] = mine[code.output(k) * PITCH];
        }
    }
}

// Sums the first `count` outputs; and then sums the Gram, or else writes the last `kept` to `out`.
// A block of WARP threads takes a stretch of rows. It adds the runs of a key that begin there to
// the sums, and one that began earlier to its entry in `carries`.
extern "C" __global__ void __launch_bounds__(WARP, BLOCKS_AT_ONCE) sum_outputs(
    const i64* words, i64 registers, const Column* table, i64 width, i64 rows, const u8* status,
    const i64* tags, const double* coef, i64 coef_pitch, const double* origin, i64 origin_pitch,
    double* spare, double* out, i64 kept, i64 keys, const u8* active, i64 stretch, double* carries,
    double* totals, i64 count, double* packed, i64 length, double* squares, i64 columns,
    i64 terms) {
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
            read_tile(code, model, taken, nullptr, key, GROUPS ? registers : 0, tile);
            interpret(code, coef + key * coef_pitch, mine);
            bool is_used = in_run >> lane & 1 && !flag;
            for (int k = 0; k < sums.count; k++) {
                Pair sum = {team_sum(is_used ? mine[code.output(k) * PITCH] : 0.0, WARP), 0.0};
                if (k == lane) total = total + sum;
                else if (k % WARP == lane) keep(k, sum);
            }
            for (int k = 0; !GROUPS && is_used && k < kept; k++) {
                out[k * rows + (unsigned)tag] = mine[code.output(code.outputs - kept + k) * PITCH];
            }
            __syncthreads();
#if GROUPS
            gram.add_tile(tile, is_used);
#endif
        }
        if (is_wanted && lane < sums.count) keep(lane, total);
#if GROUPS
        if (is_wanted) gram.empty(sums, terms, tile, keep);
#endif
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
