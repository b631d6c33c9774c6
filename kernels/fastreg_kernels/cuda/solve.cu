// Least squares from packed Grams, into the one buffer of `Solved`. cpu/algebra.py explains the
// elimination. A team of threads solves each system, and a block's teams keep in step.

constexpr double LEAST_NOISE = 1e-300;  // As in layout.py.
constexpr int MOST_THREADS = 512;
enum { IMPRECISE, DEFICIENT, OUT_OF_RANGE };

// As in `Tolerances`. The relative errors of the terms' stored values follow.
struct Limits {
    double spread, sums, most_inflation, most_cancellation, least_square, most_square;
};

// One key's equations, with its excluded terms as zeros and its ridge added.
struct System {
    const double *gram, *origin, *float64_squares, *ridge, *limits;
    const u8* excluded;
    int length, terms, width;
    bool has_intercept;

    __device__ System(
        const double* grams, const double* origins, const double* squares, const i64* keys,
        const double* ridges, const u8* exclusions, const double* limits, i64 length, i64 terms,
        i64 width, bool has_intercept, i64 number)
        : limits(limits), length(length), terms(terms), width(width), has_intercept(has_intercept) {
        i64 key = keys ? keys[number] : number;
        gram = grams + 2 * length * key, origin = origins + width * key;
        float64_squares = squares ? squares + width * key : nullptr;
        ridge = ridges ? ridges + terms * number : nullptr;
        excluded = exclusions ? exclusions + terms * number : nullptr;
    }

    __device__ const Limits& limit() const { return *(const Limits*)limits; }

    __device__ bool is_out(int j) const { return excluded && j && j < terms && excluded[j]; }

    __device__ double rounded(int j) const {
        return float64_squares && !is_out(j) ? float64_squares[j] : 0.0;
    }

    __device__ bool is_rounded() const {
        bool is_any = false;
        for (int j = 0; float64_squares && j < width && !is_any; j++) is_any = rounded(j) > 0.0;
        return is_any;
    }

    // With no intercept the constant has no length, and is dropped like any such term.
    __device__ Pair entry(int i, int slot) const {
        if (i == 0 && !has_intercept) return {0.0, 0.0};
        bool is_zero = is_out(i) || is_out(slot);
        Pair value = is_zero ? Pair{0.0, 0.0} : get(gram + row_start(i, terms) + slot, length);
        return ridge && i == slot && i < terms ? value + Pair{ridge[i], 0.0} : value;
    }

    __device__ double square(int j) const { return entry(j, least(j, terms)).high; }

    __device__ double norm(int j) const { return sqrt(fabs(square(j))); }

    // How long a residual the term's own imprecision could leave.
    __device__ double tolerance(int j) const {
        double own = norm(j), spread = own, full = own;
        if (has_intercept) {
            double constant = norm(0), offset = entry(j, 0).high / fmax(constant, 1e-300);
            spread = sqrt(fmax(own * own - offset * offset, 0.0));
            full = spread + fabs(offset + constant * origin[j]);
        }
        double stored = limits[sizeof(Limits) / sizeof(double) + j];
        return stored * full + limit().spread * spread + limit().sums * own;
    }
};

// One system's share of each field of `Solved`.
struct Solution {
    double *weight, *rss, *explained, *level, *coef, *lengths, *origin, *root;

    __device__ Solution(double* buffer, i64 count, i64 terms, i64 targets, i64 number) {
        buffer += 3;
        auto take = [&](i64 size) { return (buffer += count * size) - (count - number) * size; };
        weight = take(1), rss = take(targets), explained = take(targets), level = take(targets);
        coef = take(targets * terms), lengths = take(terms), origin = take(terms + targets);
        root = take(terms * terms);
    }
};

// A team with no system has members too high for any loop, and only meets the barriers.
// Neighbouring threads share a row. Eight suit the smallest matrices, and more suit wide ones.
struct Team {
    int member, size;

    __device__ int shift() const { return size == MOST_THREADS ? 4 : 3; }
    __device__ int lanes() const { return 1 << shift(); }
    __device__ int lane() const { return member & (lanes() - 1); }
    __device__ int rows() const { return size >> shift(); }
    __device__ int row() const { return member >> shift(); }
};

// Four vectors as long as the system is wide, two of them of pairs, and then its matrix.
struct Work {
    double *tolerances, *norms;
    Pair *multiples, *products, *matrix;
    int pitch;

    __device__ Work(Pair* room, int width, int terms)
        : tolerances((double*)room), norms(tolerances + width), multiples(room + width),
          products(multiples + width), matrix(products + width), pitch(terms + 1) {}

    __device__ Pair* row(int i) const { return matrix + (i64)i * pitch; }
};

// Write term k's row of the root, and take the term out of every later row.
__device__ inline void eliminate(int k, int terms, int width, Team team, Work work, Solution out) {
    const Pair* weights = work.row(k);
    if (team.member < width) {
        Pair pivot = two_sum(weights[k].high, weights[k].low);
        double bound = work.tolerances[k] * work.tolerances[k];
#pragma unroll 4
        for (int j = 0; j < k; j++) {
            double part = weights[j].high * work.tolerances[j];
            bound = fma(part, part, bound);
        }
        double guess = pivot.high > bound ? 1.0 / pivot.high : 0.0;
        for (int j = team.member; j < terms; j += team.size) {
            double scale = pivot.high > bound ? sqrt(guess) : -1.0 / sqrt(bound + LEAST_NOISE);
            out.root[(i64)k * terms + j] = (j < k ? weights[j].high : j == k ? 1.0 : 0.0) * scale;
        }
        Pair inverse = {guess, guess * (fma(-pivot.high, guess, 1.0) - pivot.low * guess)};
        if (team.member == 0) work.multiples[k] = inverse;
        for (int i = k + 1 + team.member; i < width; i += team.size) {
            Pair product = work.row(i)[k], multiple = -(product * inverse);
            work.products[i] = product, work.multiples[i] = multiple;
            // A target has no tolerance, so that place gathers what is explained of it.
            if (k && i >= terms) work.tolerances[i] -= multiple.high * product.high;
        }
    }
    __syncthreads();
    bool is_kept = work.multiples[k].high != 0.0;
    for (int i = k + 1 + team.row(); i < width; i += team.rows()) {
        Pair *mine = work.row(i), multiple = work.multiples[i];
        int last = least(i, terms);
        for (int j = team.lane(); j <= last; j += team.lanes()) {
            if (j == k) {
                mine[j] = multiple;
            } else if (is_kept) {
                Pair other = j < k ? weights[j] : work.products[j == last ? i : j];
                mine[j] = mine[j] + multiple * other;
            }
        }
    }
    __syncthreads();
}

// Of the root: a column's squared length without the dropped rows, and a row's product with zero.
struct Measures { double inverse, at_zero; };

__device__ inline Measures measure(const System& system, Solution out, i64 j, int lane, int lanes) {
    const double* row = out.root + j * system.terms;
    double inverse = 0.0, at_zero = lane ? 0.0 : row[0];
#pragma unroll 4
    for (i64 i = j + lane; i < system.terms; i += lanes) {
        double value = out.root[i * system.terms + j];
        if (!(out.root[i * system.terms + i] < 0.0)) inverse = fma(value, value, inverse);
    }
#pragma unroll 4
    for (int i = 1 + lane; i <= j; i += lanes) at_zero = fma(-row[i], system.origin[i], at_zero);
    return {inverse, at_zero};
}

// Write the origin and the lengths, and return the verdicts on the columns, as bits.
__device__ inline int finish_terms(
    const System& system, Team team, Work work, const Measures* measures, Solution out) {
    int terms = system.terms, verdicts = 0;
    const Limits& limit = system.limit();
    for (int j = team.member; j < system.width; j += team.size) {
        double given = system.gram[row_start(j, terms) + least(j, terms)];
        bool is_in_range = given > limit.least_square && given < limit.most_square;
        verdicts |= !is_in_range << OUT_OF_RANGE;
        out.origin[j] = system.origin[j];
        if (j >= terms) continue;
        bool is_dropped = out.root[(i64)j * terms + j] < 0.0;
        auto [inverse, at_zero] = measures ? measures[j] : measure(system, out, j, 0, 1);
        work.products[j].high = is_dropped ? 0.0 : at_zero;
        if (j) out.lengths[j] = sqrt(inverse);
        // A term dropped on the evidence of rounded sums may have been dropped wrongly.
        bool is_doubtful = inverse == 0.0 && work.norms[j] > 0.0 && system.is_rounded();
        bool is_inflated = system.rounded(j) * inverse > limit.most_inflation;
        verdicts |= (is_doubtful || is_inflated) << IMPRECISE | is_dropped << DEFICIENT;
    }
    __syncthreads();
    if (team.member == team.size - 1) {
        double sum = 0.0;
        for (int j = 0; j < terms; j++) sum += work.products[j].high * work.products[j].high;
        out.lengths[0] = sqrt(sum), *out.weight = system.gram[0];
    }
    return verdicts;
}

// The same for the targets.
__device__ inline int finish_targets(
    const System& system, Team team, Work work, const double* coef_low, Solution out) {
    int terms = system.terms, targets = system.width - terms, verdicts = 0;
    for (int q = team.member; q < targets; q += team.size) {
        int i = terms + q;
        // level + origin_y - slopes . origin_x cancels too much to be done in float64.
        Pair intercept = {system.origin[i], 0.0};
        double reach = work.norms[i], *own = out.coef + (i64)q * terms;
#pragma unroll 4
        for (int j = 0; j < terms; j++) {
            Pair slope = coef_low ? Pair{own[j], coef_low[q * terms + j]} : -work.row(i)[j];
            intercept = intercept + slope * Pair{j ? -system.origin[j] : 1.0, 0.0};
            reach += fabs(slope.high) * work.norms[j];
            own[j] = slope.high + slope.low;
        }
        out.level[q] = own[0];
        if (system.has_intercept) own[0] = intercept.high;
        double rss = coef_low ? out.rss[q] : work.row(i)[terms].high + work.row(i)[terms].low;
        double noise = system.limit().sums * reach;
        out.rss[q] = rss = rss > noise * noise ? rss : 0.0;
        if (!coef_low) out.explained[q] = work.tolerances[i];
        verdicts |= (system.rounded(i) > system.limit().most_cancellation * rss) << IMPRECISE;
    }
    return verdicts;
}

// The verdicts must start at zero. Each team of `size` has `room` pairs of `scratch`, or of shared
// memory if that is null. With `coef_low` and `measures`, the one system's root, rss, explained and
// coefficients about the origin are already in the buffer, and only the rest is done.
extern "C" __global__ void __launch_bounds__(MOST_THREADS, 1) solve(
    const double* grams, const double* origins, const double* squares, const i64* keys,
    const double* ridges, const u8* exclusions, const double* limits, i64 length, i64 terms,
    i64 width, i64 has_intercept, i64 count, i64 size, i64 room, double* scratch,
    const double* coef_low, const double* measures, double* buffer) {
    extern __shared__ Pair shared[];
    int teams = blockDim.x / (int)size, own = threadIdx.x / (int)size, verdicts = 0;
    Pair* rooms = scratch ? (Pair*)scratch + blockIdx.x * teams * room : shared;
    Work work(rooms + own * room, width, terms);
    for (i64 first = blockIdx.x * teams; first < count; first += gridDim.x * teams) {
        i64 number = least(first + own, count - 1);
        Team team = {first + own < count ? int(threadIdx.x - own * size) : 1 << 30, (int)size};
        System system(
            grams, origins, squares, keys, ridges, exclusions, limits, length, terms, width,
            has_intercept, number);
        Solution out(buffer, count, terms, width - terms, number);
        for (int j = team.member; j < width; j += team.size) {
            work.tolerances[j] = j < terms ? system.tolerance(j) : 0.0;
            work.norms[j] = system.norm(j);
        }
        for (int i = team.row(); !coef_low && i < width; i += team.rows()) {
            for (int j = team.lane(); j <= least(i, terms); j += team.lanes()) {
                work.row(i)[j] = system.entry(i, j);
            }
        }
        __syncthreads();
        for (int k = 0; !coef_low && k < terms; k++) eliminate(k, terms, width, team, work, out);
        if (!has_intercept && team.member == 0) out.root[0] = 0.0;
        __syncthreads();
        verdicts |= finish_terms(system, team, work, (const Measures*)measures, out);
        verdicts |= finish_targets(system, team, work, coef_low, out);
        __syncthreads();
    }
    for (int verdict = 0; verdict < 3; verdict++) {
        if (__syncthreads_or(verdicts >> verdict & 1) && threadIdx.x == 0) buffer[verdict] = 1.0;
    }
}

// The first system's `Measures`, from the root in the buffer. Launch a warp for each term.
extern "C" __global__ void measure_root(
    const double* grams, const double* origins, const double* squares, const i64* keys,
    const double* ridges, const u8* exclusions, const double* limits, i64 length, i64 terms,
    i64 width, i64 has_intercept, double* buffer, double* measures) {
    System system(
        grams, origins, squares, keys, ridges, exclusions, limits, length, terms, width,
        has_intercept, 0);
    Solution out(buffer, 1, terms, width - terms, 0);
    i64 j = thread_number() / 32;
    if (j >= terms) return;
    Measures own = measure(system, out, j, threadIdx.x % 32, 32);
    own = {team_sum(own.inverse, 32), team_sum(own.at_zero, 32)};
    if (threadIdx.x % 32 == 0) ((Measures*)measures)[j] = own;
}

// Write out the first system's packed Gram and tolerances. Launch a thread for each entry.
extern "C" __global__ void prepare(
    const double* grams, const double* origins, const double* squares, const i64* keys,
    const double* ridges, const u8* exclusions, const double* limits, i64 length, i64 terms,
    i64 width, i64 has_intercept, double* gram, double* tolerances) {
    System system(
        grams, origins, squares, keys, ridges, exclusions, limits, length, terms, width,
        has_intercept, 0);
    i64 at = thread_number(), i = row_holding(at, terms);
    if (at < terms) tolerances[at] = system.tolerance(at);
    if (at >= length) return;
    put(gram + at, length, i < width ? system.entry(i, at - row_start(i, terms)) : Pair{0.0, 0.0});
}

// The first system in float64: the lower triangle of its terms' products, and then each target's
// row. A term with no length is set aside, as in the identity. Launch a thread for each entry.
extern "C" __global__ void unpack(
    const double* grams, const double* origins, const double* squares, const i64* keys,
    const double* ridges, const u8* exclusions, const double* limits, i64 length, i64 terms,
    i64 width, i64 has_intercept, double* matrix) {
    System system(
        grams, origins, squares, keys, ridges, exclusions, limits, length, terms, width,
        has_intercept, 0);
    i64 i = thread_number() / terms, j = thread_number() % terms;
    if (i >= width) return;
    bool is_held = j <= i && system.square(j) > 0.0 && (i >= terms || system.square(i) > 0.0);
    matrix[thread_number()] = is_held ? system.entry(i, j).high : i == j;
}

// Given that system's root and its targets' projections, write its rss and explained, and mark the
// terms set aside as dropped. `is_doubtful` is set if an inflation or a cancellation is above
// `most`. Launch a warp for each column.
extern "C" __global__ void judge(
    const double* grams, const double* origins, const double* squares, const i64* keys,
    const double* ridges, const u8* exclusions, const double* limits, i64 length, i64 terms,
    i64 width, i64 has_intercept, const double* projections, double most, u64* is_doubtful,
    double* buffer) {
    System system(
        grams, origins, squares, keys, ridges, exclusions, limits, length, terms, width,
        has_intercept, 0);
    Solution out(buffer, 1, terms, width - terms, 0);
    i64 j = thread_number() / 32, q = j - terms;
    if (j >= width) return;
    double sum = 0.0, square = system.square(j);
    for (i64 i = (q < 0 ? j : 1) + threadIdx.x % 32; i < terms; i += 32) {
        double value = q < 0 ? out.root[i * terms + j] : projections[q * terms + i];
        sum = fma(value, value, sum);
    }
    sum = team_sum(sum, 32);
    if (threadIdx.x % 32) return;
    bool is_fine = square * sum <= most;
    if (q >= 0) {
        out.explained[q] = sum;
        out.rss[q] = square - fma(projections[q * terms], projections[q * terms], sum);
        is_fine = square <= most * out.rss[q];
    } else if (!(square > 0.0)) {
        out.root[j * terms + j] = -1.0 / sqrt(LEAST_NOISE);
    }
    if (!is_fine) atomicMax(is_doubtful, 1ULL);
}
