// The float64 Gram of up to some thousands of columns, with no widened copy of them.
//
// The lower triangle is cut into patches of 32 x 32. A block's `plan` lists the bands of 32 columns
// that it reads, and then, for each of its patches, the places of two bands in that list; -1 pads
// both. Some warps convert, mask, shift and weight the next rows into shared memory, while the
// others multiply the last ones. Warps that did both would leave the tensor cores idle in step.

constexpr int BANDS = GROUPS / 4, STEPS = 24 / BANDS, STAGE_ROWS = 4 * STEPS;
constexpr int READERS = 4, MULTIPLIERS = 8, PATCHES_EACH = 2, PATCHES = MULTIPLIERS * PATCHES_EACH;

// By step of four rows, band, group of eight columns, and `place`.
typedef double Stage[STEPS][BANDS][4][32];

// The lane of `add_product`, shuffled so that a row's columns are in different banks too.
__device__ inline int place(int group, int lane) { return lane ^ (group % 2 * 2 + lane / 16); }

struct Span { unsigned first, stop, leap; };

__device__ inline void read_stages(
    const Column* table, i64 width, bool is_row_major, Span span, const i64* plan,
    const u8* status, const double* scales, const double* origin, Stage* stages) {
    // Neighbouring threads read neighbouring addresses, in either layout.
    int c = is_row_major ? threadIdx.x % 32 : threadIdx.x / 4;
    int k = is_row_major ? threadIdx.x / 32 : threadIdx.x % 4;
    int group = c / 8, at = place(group, 4 * (c % 8) + k), numbers[BANDS];
    Column columns[BANDS];
    double shifts[BANDS];
#pragma unroll
    for (int b = 0; b < BANDS; b++) {
        // A lane with no column reads a real one, so that no branch stands between the loads.
        i64 j = least(32 * plan[b] + c, width - 1);
        numbers[b] = j < 1 ? 1 : j;
        columns[b] = table[numbers[b]], shifts[b] = origin[numbers[b]];
    }
    bool has_constant = plan[0] == 0 && c == 0;
    for (int turn = 0; span.first < span.stop; span.first += span.leap, turn ^= 1) {
        unsigned first = span.first + k, taken[STEPS], flags[STEPS];
        i64 bits[BANDS][STEPS];
        double scale[STEPS];
#pragma unroll
        for (int s = 0; s < STEPS; s++) taken[s] = row_before(first + 4 * s, span.stop);
#pragma unroll
        for (int b = 0; b < BANDS; b++) {
            // Registers can hold the columns only where their kind is known.
            fetch(KIND == ANY_KIND ? table[numbers[b]] : columns[b], taken, bits[b]);
        }
#pragma unroll
        for (int s = 0; s < STEPS; s++) {
            flags[s] = status[taken[s]];
            scale[s] = scales ? scales[taken[s]] : 1.0;
        }
        __barrier_sync(0);
#pragma unroll
        for (int b = 0; b < BANDS; b++) {
            double values[STEPS];
            decode(table[numbers[b]], bits[b], shifts[b], values);
#pragma unroll
            for (int s = 0; s < STEPS; s++) {
                double value = b == 0 && has_constant ? 1.0 : values[s];
                if (scales) value *= scale[s];
                bool is_used = !flags[s] && first + 4 * s < span.stop;
                stages[turn][s][b][group][at] = is_used ? value : 0.0;
            }
        }
    }
    __barrier_sync(0);
}

__device__ inline void multiply_stages(
    i64 side, Span span, const i64* plan, const Stage* stages, double* out) {
    int lane = threadIdx.x % 32, lefts[PATCHES_EACH], rights[PATCHES_EACH];
    double sums[PATCHES_EACH][4][4][2] = {};
#pragma unroll
    for (int p = 0; p < PATCHES_EACH; p++) {
        const i64* patch = plan + BANDS + 2 * (p * MULTIPLIERS + threadIdx.x / 32 - READERS);
        lefts[p] = patch[0], rights[p] = patch[1];
    }
    __barrier_sync(0);
    int count = (span.stop + span.leap - 1 - span.first) / span.leap;
    for (int turn = 0; turn < count; turn++) {
        __barrier_sync(0);
#pragma unroll
        for (int p = 0; p < PATCHES_EACH; p++) {
            if (lefts[p] < 0) break;
#pragma unroll
            for (int s = 0; s < STEPS; s++) {
                auto left = stages[turn & 1][s][lefts[p]], right = stages[turn & 1][s][rights[p]];
#pragma unroll
                for (int g = 0; g < 4; g += 2) {
                    double first = left[g][place(g, lane)];
                    double second = left[g + 1][place(g + 1, lane)];
#pragma unroll
                    for (int h = 0; h < 4; h++) {
                        double other = right[h][place(h, lane)];
                        add_products(sums[p][g][h], sums[p][g + 1][h], first, second, other);
                    }
                }
            }
        }
    }
#pragma unroll
    for (int p = 0; p < PATCHES_EACH; p++) {
        if (lefts[p] < 0) break;
        i64 top = 32 * plan[lefts[p]] + lane / 4, left = 32 * plan[rights[p]] + 2 * (lane % 4);
#pragma unroll
        for (int at = 0; at < 32; at++) {
            int g = at / 8, h = at / 2 % 4, v = at % 2;
            out[(top + 8 * g) * side + left + 8 * h + v] = sums[p][g][h][v];
        }
    }
}

// partials[slice] = that slice's sums, in the patches planned, with each row times its entry in
// `scales`. NaN and infinity are not flagged, but show in the sums. Launch a block of
// 32 * (READERS + MULTIPLIERS) threads for each slice and plan.
extern "C" __global__ void __launch_bounds__(32 * (READERS + MULTIPLIERS), 1) medium_gram(
    const Column* table, i64 width, i64 rows, i64 is_row_major, const i64* plans, i64 count,
    const u8* status, const double* scales, const double* origin, double* partials) {
    __shared__ Stage stages[2];
    const i64* plan = plans + blockIdx.x % count * (BANDS + 2 * PATCHES);
    unsigned slice = blockIdx.x / count, slices = gridDim.x / count;
    i64 side = (width + 31) / 32 * 32;
    Span span = {slice * STAGE_ROWS, (unsigned)rows, slices * STAGE_ROWS};
    if (threadIdx.x < 32 * READERS) {
        read_stages(table, width, is_row_major, span, plan, status, scales, origin, stages);
    } else {
        multiply_stages(side, span, plan, stages, partials + slice * side * side);
    }
}
