// Least squares in the window of each row, by the method of cpu/windows.py, in double-double.
// It is built for each count of columns, so that the Grams of a narrow model are in registers.

enum { WIDTH = GROUPS, LAST = WIDTH - 1, LENGTH = WIDTH * (WIDTH + 1) / 2 };
enum { GRAM_SIZE = 2 * LENGTH + 3, NODE_SIZE = GRAM_SIZE + WIDTH };
// Where `limits` holds the numbers of `Tolerances`.
enum { SPREAD_NOISE = 0, SUM_NOISE = 1, LEAST_SQUARE = 4, STORED_ERRORS = 6 };
constexpr double FRESH = 32.0, LEEWAY = 8.0;

#if GROUPS <= 6
#define EACH _Pragma("unroll") for
#else
#define EACH _Pragma("unroll 1") for
#endif

struct Rows {
    const Column* table;
    i64 count;
    const u8* status;
    const i64* usable;
    i64 listed;
    const double *weights, *counts, *clock;
    double rate;
    i64 intercept, leaf;
    const double* nodes;
};

struct Gram { Pair sums[LENGTH]; double discounted, count, used; };
struct Origin { double at[WIDTH]; i64 earliest, reach; };

__device__ inline int entry(int i, int j) { return i * (i + 1) / 2 + j; }
__device__ inline double unknown() { return __longlong_as_double(0x7ff8000000000000LL); }
__device__ inline Pair times(Pair a, double b) { return a * Pair{b, 0.0}; }

__device__ inline i64 count_below(const i64* ascending, i64 count, i64 bound) {
    i64 low = 0;
    while (low < count) {
        i64 middle = (low + count) >> 1;
        if (ascending[middle] < bound) low = middle + 1;
        else count = middle;
    }
    return low;
}

// In half-lives.
__device__ inline double age(const Rows& rows, i64 row, i64 now) {
    if (!rows.clock) return (double)(now - row) * rows.rate;
    const double *then = rows.clock + 2 * row, *present = rows.clock + 2 * now;
    return ((present[0] - then[0]) + (present[1] - then[1])) * rows.rate;
}

__device__ inline double discount(const Rows& rows, i64 row, i64 now) {
    return rows.rate != 0.0 ? exp2(-age(rows, row, now)) : 1.0;
}

__device__ inline void clear(Gram& gram) {
    EACH (int e = 0; e < LENGTH; e++) gram.sums[e] = {0.0, 0.0};
    gram.discounted = gram.count = gram.used = 0.0;
}

__device__ inline void keep(const Gram& gram, double* at, i64 apart) {
    EACH (int e = 0; e < LENGTH; e++) put(at + (3 + 2 * e) * apart, apart, gram.sums[e]);
    at[0] = gram.discounted, at[apart] = gram.count, at[2 * apart] = gram.used;
}

__device__ inline void keep_node(const Gram& gram, const Origin& origin, double* node) {
    keep(gram, node, 1);
    EACH (int j = 0; j < WIDTH; j++) node[GRAM_SIZE + j] = origin.at[j];
}

__device__ inline void adopt(Origin& origin, const double* node) {
    EACH (int j = 0; j < WIDTH; j++) origin.at[j] = node[GRAM_SIZE + j];
}

// The median of the last three usable rows, or else the last one's values, or else 0. It serves the
// windows that begin by `earliest` and end by `reach`.
__device__ inline void choose_origin(const Rows& rows, i64 first, i64 stop, Origin& origin) {
    i64 a = stop - 3, b = stop - 2, c = stop - 1;
    origin.reach = stop;
    if (rows.usable) {
        i64 k = count_below(rows.usable, rows.listed, stop);
        a = k > 2 ? rows.usable[k - 3] : -1;
        b = k > 1 ? rows.usable[k - 2] : -1;
        c = k ? rows.usable[k - 1] : -1;
        origin.reach = rows.usable[k];
    }
    if (a < first || age(rows, a, stop - 1) > FRESH) a = b = c;
    else origin.reach = rows.count;
    origin.earliest = c >= first ? a : stop;
    EACH (int j = 0; j < WIDTH; j++) {
        origin.at[j] = 0.0;
        if (j && rows.intercept && c >= first) {
            Column column = rows.table[j];
            double x = read_shifted(column, a, 0.0), y = read_shifted(column, b, 0.0);
            origin.at[j] = fmax(fmin(x, y), fmin(fmax(x, y), read_shifted(column, c, 0.0)));
        }
    }
}

__device__ inline void add_row(
    const Rows& rows, i64 row, i64 now, const Origin& origin, Gram& gram) {
    if (rows.status[row]) return;
    double share = discount(rows, row, now), count = rows.counts ? rows.counts[row] : 1.0;
    double weight = rows.weights ? share * rows.weights[row] : share;
    gram.discounted += share * count, gram.count += count, gram.used += 1.0;
    gram.sums[0] = gram.sums[0] + Pair{weight, 0.0};
    Pair z[WIDTH];
    EACH (int i = 1; i < WIDTH; i++) {
        Column column = rows.table[i];
        z[i] = decoded_exactly(column, fetched(column, row), origin.at[i]);
        Pair left = times(z[i], weight);
        gram.sums[entry(i, 0)] = gram.sums[entry(i, 0)] + left;
        EACH (int j = 1; j <= i; j++) gram.sums[entry(i, j)] = gram.sums[entry(i, j)] + left * z[j];
    }
}

// With d the move and s the first column, G_ij gains s_i d_j + d_i (s_j + w d_j).
__device__ inline void join(const double* node, double share, const Origin& origin, Gram& gram) {
    if (node[2] == 0.0) return;
    gram.discounted += share * node[0], gram.count += node[1], gram.used += node[2];
    Pair weight = get(node + 3, 1), move[WIDTH], moved[WIDTH];
    EACH (int i = 0; i < WIDTH; i++) {
        Pair total = get(node + 3 + 2 * entry(i, 0), 1);
        move[i] = two_sum(node[GRAM_SIZE + i], -origin.at[i]);
        moved[i] = total + weight * move[i];
        EACH (int j = 0; j <= i; j++) {
            Pair sum = get(node + 3 + 2 * entry(i, j), 1) + total * move[j] + move[i] * moved[j];
            gram.sums[entry(i, j)] = gram.sums[entry(i, j)] + times(sum, share);
        }
    }
}

// The sums of any seed and of a run of rows, as of the last. A seed is as of the first.
__device__ inline void sum_run(
    const Rows& rows, const double* seed, i64 first, i64 stop, const Origin& origin, Gram& gram) {
    i64 leaf = rows.leaf, left = (first + leaf - 1) / leaf, right = stop / leaf;
    if (!rows.nodes || left >= right) left = right = 0;
    i64 before = left < right ? left * leaf : stop, skipped = (right - left) * leaf;
    i64 level = 0, count = rows.count / leaf;
    clear(gram);
    while (seed || left < right) {
        const double* node = seed;
        i64 time = first;
        if (seed) {
            seed = nullptr;
        } else if ((left | right) & 1) {
            i64 number = left & 1 ? left++ : --right;
            node = rows.nodes + (level + number) * NODE_SIZE, time = (number + 1) * leaf - 1;
        } else {
            left >>= 1, right >>= 1, leaf *= 2, level += count, count >>= 1;
            continue;
        }
        join(node, discount(rows, time, stop - 1), origin, gram);
    }
    for (i64 k = first; k < stop - skipped; k++) {
        add_row(rows, k < before ? k : k + skipped, stop - 1, origin, gram);
    }
}

extern "C" __global__ void __launch_bounds__(128) grow(
    const Column* table, i64 count, const u8* status, const i64* usable, i64 listed,
    const double* weights, const double* counts, const double* clock, double rate, i64 intercept,
    i64 leaf, double* nodes, i64 level) {
    Rows rows{table, count, status, usable, listed, weights, counts, clock, rate, intercept, leaf};
    i64 node = thread_number(), below = 0, own = 0;
    if (node >= count / leaf >> level) return;
    for (int k = 0; k < level; k++) below = own, own += count / leaf >> k;
    i64 start = node * leaf << level, end = (node + 1) * leaf << level;
    Origin origin;
    Gram gram;
    clear(gram);
    if (level) {
        const double *left = nodes + (below + 2 * node) * NODE_SIZE, *right = left + NODE_SIZE;
        double share = discount(rows, (start + end) / 2 - 1, end - 1);
        adopt(origin, share * left[3] > right[3] ? left : right);
        join(left, share, origin, gram);
        join(right, 1.0, origin, gram);
    } else {
        choose_origin(rows, start, end, origin);
        for (i64 row = start; row < end; row++) add_row(rows, row, end - 1, origin, gram);
    }
    keep_node(gram, origin, nodes + (own + node) * NODE_SIZE);
}

// Add to each series' seed all but the last of its rows, as of that one.
extern "C" __global__ void __launch_bounds__(128) advance(
    const Column* table, i64 count, const u8* status, const i64* usable, i64 listed,
    const double* weights, const double* counts, const double* clock, double rate, i64 intercept,
    i64 leaf, const double* nodes, const i64* starts, i64 series, double* seeds) {
    Rows rows{
        table, count, status, usable, listed, weights, counts, clock, rate, intercept, leaf, nodes};
    if (thread_number() >= series) return;
    i64 first = starts[thread_number()], last = starts[thread_number() + 1] - 1;
    if (first >= last) return;
    double* seed = seeds + thread_number() * NODE_SIZE;
    Origin origin;
    Gram gram;
    choose_origin(rows, first, last, origin);
    if (origin.earliest == last) adopt(origin, seed);
    sum_run(rows, seed, first, last, origin, gram);
    double share = discount(rows, last - 1, last);
    EACH (int e = 0; e < LENGTH; e++) gram.sums[e] = times(gram.sums[e], share);
    gram.discounted *= share;
    keep_node(gram, origin, seed);
}

// Row k of `gram` becomes the weights that combine the columns into the residual of column k.
struct Fit { Gram gram; double lengths[WIDTH], inverses[WIDTH], explained, overflow; };

__device__ inline void eliminate(
    const Origin& origin, bool intercept, const double* limits, Fit& fit) {
    Pair* sums = fit.gram.sums;
    double tolerances[WIDTH], unit = sqrt(sums[0].high);
    fit.explained = fit.overflow = 0.0;
    EACH (int j = 0; j < WIDTH; j++) {
        double length = fit.lengths[j] = sqrt(fabs(sums[entry(j, j)].high));
        double spread = length, full = length;
        fit.overflow += length * 0.0;
        if (intercept) {
            double offset = sums[entry(j, 0)].high / fmax(unit, 1e-300);
            spread = sqrt(fmax(length * length - offset * offset, 0.0));
            full = spread + fabs(offset + unit * origin.at[j]);
        }
        tolerances[j] = j == LAST ? 0.0 : limits[STORED_ERRORS + j] * full;
        tolerances[j] += limits[SPREAD_NOISE] * spread + limits[SUM_NOISE] * length;
    }
    EACH (int k = 0; k < LAST; k++) {
        double floor = limits[LEAST_SQUARE] + tolerances[k] * tolerances[k];
        EACH (int j = 0; j < k; j++) {
            double noise = sums[entry(k, j)].high * tolerances[j];
            floor = fma(noise, noise, floor);
        }
        Pair pivot = sums[entry(k, k)], inverse = {0.0, 0.0};
        if (pivot.high > floor && (k || intercept)) {
            double guess = 1.0 / pivot.high;
            inverse = {guess, guess * (fma(-pivot.high, guess, 1.0) - pivot.low * guess)};
        }
        fit.inverses[k] = inverse.high;
        double product = sums[entry(LAST, k)].high;
        if (k) fit.explained += product * inverse.high * product;
        // Upwards, since each row needs column k of those above it.
        EACH (int i = LAST; i > k; i--) {
            Pair factor = -(sums[entry(i, k)] * inverse);
            EACH (int j = 0; j <= i; j++) {
                Pair source = sums[j < k ? entry(k, j) : entry(j, k)];
                if (j != k) sums[entry(i, j)] = sums[entry(i, j)] + factor * source;
            }
            sums[entry(i, k)] = factor;
        }
    }
}

// NaN for a term that was dropped, and otherwise 0.
__device__ inline double mask(const Fit& fit, int j) {
    return fit.inverses[j] > 0.0 ? fit.overflow : unknown();
}

__device__ inline void write_coef(
    const Fit& fit, const Origin& origin, bool intercept, double* coef) {
    Pair total = Pair{origin.at[LAST], 0.0} + -fit.gram.sums[entry(LAST, 0)];
    EACH (int j = 1; j < LAST; j++) {
        total = total + times(fit.gram.sums[entry(LAST, j)], origin.at[j]);
        coef[j - !intercept] = mask(fit, j) - fit.gram.sums[entry(LAST, j)].high;
    }
    if (intercept) coef[0] = mask(fit, 0) + total.high;
}

// Returns R^2.
__device__ inline double describe(
    const Fit& fit, const Origin& origin, bool intercept, const double* limits, double df,
    double* se) {
    const Pair* sums = fit.gram.sums;
    double reach = fit.lengths[LAST], at_zero = 0.0;
    EACH (int i = 0; i < LAST; i++) {
        double along = i ? sums[entry(i, 0)].high - origin.at[i] : 1.0;
        EACH (int j = 1; j < i; j++) along -= sums[entry(i, j)].high * origin.at[j];
        at_zero += along * fit.inverses[i] * along;
        reach += fabs(sums[entry(LAST, i)].high) * fit.lengths[i];
        df -= fit.inverses[i] > 0.0;
    }
    double noise = limits[SUM_NOISE] * reach, rss = sums[entry(LAST, LAST)].high;
    double explained = fit.explained > noise * noise ? fit.explained : 0.0;
    rss = rss > noise * noise ? rss : 0.0;
    double sigma = df > 0.0 ? sqrt(rss / df) : unknown();
    EACH (int j = 0; j < LAST; j++) {
        double variance = fit.inverses[j];
        EACH (int i = j + 1; i < LAST; i++) {
            variance += sums[entry(i, j)].high * fit.inverses[i] * sums[entry(i, j)].high;
        }
        double error = sigma * sqrt(j ? variance : at_zero) + mask(fit, j);
        if (se && (j || intercept)) se[j - !intercept] = error;
    }
    return explained / (explained + rss) + fit.overflow;
}

// NaN if the row breaks a relation that held among the window's terms.
__device__ inline double predict(
    const Rows& rows, i64 row, const Fit& fit, const Origin& origin, const double* limits) {
    const Pair* sums = fit.gram.sums;
    double z[WIDTH] = {1.0}, total = -sums[entry(LAST, 0)].high;
    EACH (int k = 1; k < LAST; k++) {
        z[k] = read_shifted(rows.table[k], row, origin.at[k]);
        total -= sums[entry(LAST, k)].high * z[k];
        if (fit.inverses[k] == 0.0) {
            double residual = 0.0, allowed = 0.0;
            EACH (int j = 0; j <= k; j++) {
                double weight = j < k ? sums[entry(k, j)].high : 1.0;
                double size = fabs(z[j]) + fit.lengths[j] / fit.lengths[0];
                double stored = limits[STORED_ERRORS + j] * (size + fabs(origin.at[j]));
                allowed += fabs(weight) * (stored + limits[SPREAD_NOISE] * size);
                residual += weight * z[j];
            }
            if (!(fabs(residual) <= LEEWAY * allowed)) total = unknown();
        }
    }
    total += origin.at[LAST] + fit.overflow;
    return sums[0].high > limits[LEAST_SQUARE] && !fault_in(total) ? total : unknown();
}

struct Edges { i64 length; const i64 *firsts, *stops; i64 start; };

__device__ inline i64 first_of(const Edges& edges, i64 row) {
    return edges.firsts ? edges.firsts[row] : row + 1 - least(edges.length, row + 1 - edges.start);
}

__device__ inline i64 stop_of(const Edges& edges, i64 row) {
    return edges.stops ? edges.stops[row] : row + 1;
}

// The end of the rows whose windows can share this one's origin.
__device__ inline i64 stretch_end(
    const Rows& rows, const Edges& edges, const Origin& origin, i64 row, i64 end) {
    i64 now = stop_of(edges, row) - 1;
    while (++row < end) {
        i64 first = first_of(edges, row), stop = stop_of(edges, row);
        bool is_near = stop <= origin.reach && !(age(rows, now, stop - 1) > FRESH);
        if (first < first_of(edges, row - 1) || first > origin.earliest || !is_near) break;
    }
    return row;
}

// A thread takes `share` rows at a time, and has room in `heads` for a Gram for each of them.
extern "C" __global__ void __launch_bounds__(128) fit(
    const Column* table, i64 count, const u8* status, const i64* usable, i64 listed,
    const double* weights, const double* counts, const double* clock, double rate, i64 intercept,
    i64 leaf, const double* nodes, const i64* starts, i64 series, const double* seeds,
    i64 length, const i64* firsts, const i64* stops, i64 min_rows, const double* limits, i64 share,
    double* heads, const i64* places, double* coef, double* n, double* se, double* r2,
    double* forecast) {
    Rows rows{
        table, count, status, usable, listed, weights, counts, clock, rate, intercept, leaf, nodes};
    i64 apart = thread_count(), terms = LAST - !intercept;
    for (i64 task = thread_number() * share; task < count; task += apart * share) {
        i64 number = count_below(starts, series, task + 1) - 1, last = least(task + share, count);
        for (i64 row = task; row < last;) {
            while (starts[number + 1] <= row) number++;
            Edges edges{length, firsts, stops, starts[number]};
            const double* seed = seeds ? seeds + number * NODE_SIZE : nullptr;
            i64 now = stop_of(edges, row) - 1, series_end = starts[number + 1];
            Origin origin;
            choose_origin(rows, first_of(edges, row), now + 1, origin);
            if (origin.earliest > now && seed) adopt(origin, seed);
            i64 end = stretch_end(rows, edges, origin, row, least(series_end, last));
            i64 core = first_of(edges, end - 1), next = core;
            Gram gram;
            clear(gram);
            for (i64 member = end - 1; member >= row; member--) {
                while (next > first_of(edges, member)) add_row(rows, --next, now, origin, gram);
                keep(gram, heads + (member - task) * GRAM_SIZE * apart + thread_number(), apart);
            }
            sum_run(rows, seed, core, now + 1, origin, gram);
            for (next = now + 1; row < end; row++) {
                while (next < stop_of(edges, row)) add_row(rows, next++, now, origin, gram);
                const double* head = heads + (row - task) * GRAM_SIZE * apart + thread_number();
                i64 place = places ? places[row] : row;
                if (place >= 0) n[place] = gram.count + head[apart];
                Fit fit;
                EACH (int e = 0; e < LENGTH; e++) {
                    fit.gram.sums[e] = gram.sums[e] + get(head + (3 + 2 * e) * apart, apart);
                }
                eliminate(origin, intercept, limits, fit);
                if (gram.used + head[2 * apart] < (double)min_rows) fit.overflow = unknown();
                if (place >= 0) write_coef(fit, origin, intercept, coef + place * terms);
                if (place >= 0 && (se || r2)) {
                    double df = (gram.discounted + head[0]) * discount(rows, now, next - 1);
                    double* errors = se ? se + place * terms : nullptr;
                    double found = describe(fit, origin, intercept, limits, df, errors);
                    if (r2) r2[place] = found;
                }
                if (!forecast || next != row + 1 || next == series_end) continue;
                for (i64 later = next; later < stop_of(edges, next); later++) {
                    place = places ? places[later] : later;
                    if (place >= 0) forecast[place] = predict(rows, later, fit, origin, limits);
                }
            }
        }
    }
}
