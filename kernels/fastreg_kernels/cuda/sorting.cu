// A stable radix sort of rows by cell. Atomic adds to the cells would vary from run to run.
//
// A pass takes one digit of the cell, of `bits` bits from bit `shift`. The first pass has no tags
// to read, and makes them. A row that is not in use gets the cell after the last.

constexpr int WARPS = 8, THREADS = 32 * WARPS, EACH = 16, TILE = THREADS * EACH, DIGITS = THREADS;

// A warp takes rows that are next to each other, so that their order is easily kept.
__device__ inline unsigned place_in_pass(int i) {
    return blockIdx.x * TILE + (threadIdx.x / 32 * EACH + i) * 32 + threadIdx.x % 32;
}

__device__ inline void read_tags(
    const i64* tags, const i64* codes, const u8* status, i64 cells, unsigned rows,
    i64 (&mine)[EACH]) {
    const i64* from = tags ? tags : codes;
#pragma unroll
    for (int i = 0; i < EACH; i++) mine[i] = from[row_before(place_in_pass(i), rows)];
    if (tags) return;
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        unsigned row = row_before(place_in_pass(i), rows);
        unsigned cell = status[row] || (u64)mine[i] > (u64)cells ? cells : mine[i];
        mine[i] = (i64)cell << 32 | row;
    }
}

__device__ inline int digit_of(i64 tag, int shift, int bits) {
    return (unsigned)cell_of(tag) >> shift & ((1 << bits) - 1);
}

// counts[digit, tile]. Launch a block of THREADS threads for each tile.
extern "C" __global__ void __launch_bounds__(THREADS, 3) count_digits(
    const i64* tags, const i64* codes, const u8* status, i64 cells, i64 rows, i64 shift, i64 bits,
    i64* counts) {
    __shared__ unsigned found[DIGITS];
    i64 mine[EACH];
    found[threadIdx.x] = 0;
    read_tags(tags, codes, status, cells, rows, mine);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        if (place_in_pass(i) < rows) atomicAdd(found + digit_of(mine[i], shift, bits), 1u);
    }
    __syncthreads();
    if (threadIdx.x < 1 << bits) counts[threadIdx.x * gridDim.x + blockIdx.x] = found[threadIdx.x];
}

// How many of the warp's rows so far have had this digit. `counts` then takes in this step's.
__device__ inline int rank_in_warp(int digit, int bits, bool is_row, int* counts) {
    unsigned peers = __ballot_sync(ALL_LANES, is_row);
    for (int bit = 0; bit < bits; bit++) {
        bool is_set = digit >> bit & 1;
        peers &= __ballot_sync(ALL_LANES, is_set) ^ (is_set ? 0 : ALL_LANES);
    }
    int before = counts[digit], ahead = __popc(peers & ((1u << threadIdx.x % 32) - 1));
    __syncwarp();
    if (is_row && !ahead) counts[digit] = before + __popc(peers);
    return before + ahead;
}

// The sum of the values of the block's earlier threads.
__device__ inline int sum_before(int value) {
    __shared__ int totals[WARPS];
    int lane = threadIdx.x % 32, sum = value;
    for (int apart = 1; apart < 32; apart *= 2) {
        int earlier = __shfl_sync(ALL_LANES, sum, (lane - apart) & 31);
        if (lane >= apart) sum += earlier;
    }
    if (lane == 31) totals[threadIdx.x / 32] = sum;
    __syncthreads();
    for (int warp = 0; warp < threadIdx.x / 32; warp++) sum += totals[warp];
    return sum - value;
}

// `ends` is the running sum of the counts. A tile is sorted in shared memory first, so that
// neighbouring threads write to neighbouring addresses. Launch as for count_digits.
extern "C" __global__ void __launch_bounds__(THREADS, 2) move_tags(
    const i64* tags, const i64* codes, const u8* status, i64 cells, i64 rows, i64 shift, i64 bits,
    const i64* ends, i64* out) {
    __shared__ i64 sorted[TILE];
    __shared__ int counts[WARPS][DIGITS], moves[DIGITS];
    int *own = counts[threadIdx.x / 32], digit = threadIdx.x, ranks[EACH], total = 0;
    i64 mine[EACH], slot = (i64)digit * gridDim.x + blockIdx.x;
    int destination = slot && digit < 1 << bits ? ends[slot - 1] : 0;
    read_tags(tags, codes, status, cells, rows, mine);
    for (int warp = 0; warp < WARPS; warp++) counts[warp][digit] = 0;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        if (place_in_pass(i) - threadIdx.x % 32 >= rows) break;
        __syncwarp();
        ranks[i] = rank_in_warp(digit_of(mine[i], shift, bits), bits, place_in_pass(i) < rows, own);
    }
    __syncthreads();
    for (int warp = 0; warp < WARPS; warp++) total += counts[warp][digit];
    int start = sum_before(total);
    moves[digit] = destination - start;
    for (int warp = 0; warp < WARPS; warp++) {
        int count = counts[warp][digit];
        counts[warp][digit] = start, start += count;
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        if (place_in_pass(i) >= rows) break;
        sorted[own[digit_of(mine[i], shift, bits)] + ranks[i]] = mine[i];
    }
    __syncthreads();
    int held = least(TILE, rows - (i64)blockIdx.x * TILE);
#pragma unroll 4
    for (int at = threadIdx.x; at < held; at += THREADS) {
        out[at + moves[digit_of(sorted[at], shift, bits)]] = sorted[at];
    }
}

// bounds[cell] = how many tags have a lower cell. Launch a thread for each cell, and one more.
extern "C" __global__ void find_bounds(const i64* tags, i64 cells, i64 rows, i64* bounds) {
    i64 cell = thread_number(), low = 0, high = rows;
    if (cell > cells) return;
    while (low < high) {
        i64 middle = (low + high) / 2;
        if (cell_of(tags[middle]) < cell) low = middle + 1;
        else high = middle;
    }
    bounds[cell] = low;
}
