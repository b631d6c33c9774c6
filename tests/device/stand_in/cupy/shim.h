// Runs CUDA text on the host, one block at a time. A CUDA thread is a fiber, or with REAL_THREADS
// (to find races) a thread. With fibers, a launch returns 1 if it is stuck at a barrier.
#include <math.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <utility>

#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __shared__ static
#define __launch_bounds__(...)

namespace shim {
constexpr unsigned MOST_THREADS = 1024, WARP = 32;
struct Index { unsigned x; };
static void (*body)();
static bool is_stuck;
static char* dynamic_shared;
}  // namespace shim

static shim::Index blockDim, gridDim;

#ifdef REAL_THREADS
static thread_local shim::Index threadIdx, blockIdx;

namespace shim {
static pthread_barrier_t barriers[1 + MOST_THREADS / WARP];

inline void wait(unsigned barrier, unsigned) { pthread_barrier_wait(barriers + barrier); }

static void run_together(unsigned number) {
    threadIdx.x = number;
    for (blockIdx.x = gridDim.x; blockIdx.x--; wait(0, 0)) body();
}

// With no barrier between them, races between the threads of different blocks show too.
constexpr unsigned LOOSE_THREADS = 7;

static void run_loosely(unsigned number) {
    for (size_t i = number; i < (size_t)gridDim.x * blockDim.x; i += LOOSE_THREADS) {
        blockIdx.x = i / blockDim.x, threadIdx.x = i % blockDim.x;
        body();
    }
}

// Threads are kept, because a sanitizer is slow to start one.
static struct { pthread_t thread; sem_t start, done; } workers[MOST_THREADS];
static void (*task)(unsigned);
static size_t made;

static void* work(void* number) {
    for (auto& worker = workers[(size_t)number];; sem_post(&worker.done)) {
        while (sem_wait(&worker.start)) continue;
        task((size_t)number);
    }
}

static void run_grid(bool cooperates) {
    size_t count = cooperates ? blockDim.x : LOOSE_THREADS, last = blockDim.x / WARP;
    for (; made < count; made++) {
        sem_init(&workers[made].start, 0, 0), sem_init(&workers[made].done, 0, 0);
        if (pthread_create(&workers[made].thread, nullptr, work, (void*)made)) abort();
    }
    task = cooperates ? run_together : run_loosely;
    for (size_t b = 0; b <= last; b++) pthread_barrier_init(barriers + b, 0, b ? WARP : blockDim.x);
    for (size_t t = 0; t < count; t++) sem_post(&workers[t].start);
    for (size_t t = 0; t < count; t++) while (sem_wait(&workers[t].done)) continue;
    for (size_t b = 0; b <= last; b++) pthread_barrier_destroy(barriers + b);
}
}  // namespace shim
#else
static shim::Index threadIdx, blockIdx;

namespace shim {
// Fibers start by makecontext, but switch by the builtins, which make no system call.
constexpr size_t STACK = 1 << 15;
typedef void* Place[8];
static Place places[MOST_THREADS], launcher;
static char* stacks[MOST_THREADS];
static unsigned made, idle_turns;
static struct { unsigned arrived, generation; } barriers[2 + MOST_THREADS / WARP];

[[gnu::noipa, gnu::no_sanitize_address]] static void jump(void** to) { __builtin_longjmp(to, 1); }

[[gnu::noipa]] static void swap(void** from, void** to) {
    if (!__builtin_setjmp(from)) jump(to);
}

inline void wait(unsigned number, unsigned expected) {
    auto& barrier = barriers[number];
    unsigned generation = barrier.generation, me = threadIdx.x;
    idle_turns = 0;
    if (++barrier.arrived == expected) barrier = {0, generation + 1};
    while (barrier.generation == generation) {
        if ((is_stuck = ++idle_turns > 2 * blockDim.x)) jump(launcher);
        threadIdx.x = me + 1 == blockDim.x ? 0 : me + 1;
        swap(places[me], places[threadIdx.x]);
    }
}

// The last thread to finish a block returns to the launcher. The rest wake in the next block.
static void run_fiber() {
    constexpr unsigned END = 1 + MOST_THREADS / WARP;
    swap(places[made], launcher);
    for (;;) {
        body();
        bool is_last = barriers[END].arrived + 1 == blockDim.x;
        wait(END, blockDim.x);
        if (is_last) swap(places[threadIdx.x], launcher);
    }
}

[[gnu::noipa]] static void make_fiber() {
    static ucontext_t context;
    getcontext(&context);
    if (!stacks[made]) stacks[made] = (char*)malloc(STACK);
    // Uneven sizes keep the tops of the stacks out of each other's cache sets.
    context.uc_stack = {stacks[made], 0, STACK - made % 64 * 64};
    makecontext(&context, run_fiber, 0);
    if (!__builtin_setjmp(launcher)) setcontext(&context);
}

// Blocks run last to first, because a GPU promises no order.
static void run_grid(bool cooperates) {
    for (; cooperates && made < blockDim.x; made++) make_fiber();
    for (blockIdx.x = gridDim.x; blockIdx.x-- && !is_stuck;) {
        threadIdx.x = 0;
        if (cooperates) swap(launcher, places[0]);
        for (; !cooperates && threadIdx.x < blockDim.x; threadIdx.x++) body();
    }
    if (is_stuck) made = 0, memset(barriers, 0, sizeof barriers);
}
}  // namespace shim
#endif

namespace shim {
struct Offer { double first, second; };
static Offer offers[2][MOST_THREADS];
static bool turns[MOST_THREADS];

// What each lane of this warp offers. Two sets, used in turn, need only one barrier.
inline const Offer* exchange(double first, double second = 0) {
    Offer* set = offers[turns[threadIdx.x] ^= 1];
    set[threadIdx.x] = {first, second};
    wait(1 + threadIdx.x / WARP, WARP);
    return set + threadIdx.x / WARP * WARP;
}

// PTX's mma.m8n8k4.row.col.f64: lane l holds A[l / 4][l % 4], B[l % 4][l / 4], and the two entries
// of C from C[l / 4][2 * (l % 4)].
inline void m8n8k4(double& d0, double& d1, double a, double b, double c0, double c1) {
    const Offer* lanes = exchange(a, b);
    unsigned row = threadIdx.x % WARP / 4, column = 2 * (threadIdx.x % 4);
    for (unsigned k = 0; k < 4; k++) {
        d0 = c0 = fma(lanes[4 * row + k].first, lanes[4 * column + k].second, c0);
        d1 = c1 = fma(lanes[4 * row + k].first, lanes[4 * (column + 1) + k].second, c1);
    }
}

// The same for m16n8k4, where the second of A and the last two of C are eight rows further down.
inline void m16n8k4(
    double& d0, double& d1, double& d2, double& d3, double a0, double a1, double b, double c0,
    double c1, double c2, double c3) {
    m8n8k4(d0, d1, a0, b, c0, c1);
    m8n8k4(d2, d3, a1, b, c2, c3);
}

template <auto kernel, typename... Parameters, size_t... at>
void bind(void (*)(Parameters...), const long long* words, std::index_sequence<at...>) {
    static const long long* bound;
    bound = words;
    body = [] { kernel(__builtin_bit_cast(Parameters, bound[at])...); };
}

template <auto kernel, size_t count>
int launch(int blocks, int threads, size_t bytes, const long long* words, bool cooperates) {
    gridDim.x = blocks, blockDim.x = threads, is_stuck = false;
    memset(turns, 0, sizeof turns);
    bind<kernel>(kernel, words, std::make_index_sequence<count>());
    dynamic_shared = (char*)memset(malloc(bytes + 1), 255, bytes);
    run_grid(cooperates);
    free(dynamic_shared);
    return is_stuck;
}
}  // namespace shim

inline void __syncthreads() { shim::wait(0, blockDim.x); }

inline void __barrier_sync(unsigned) { __syncthreads(); }

inline void __syncwarp() { shim::wait(1 + threadIdx.x / shim::WARP, shim::WARP); }

inline int __syncthreads_or(int holds) {
    static int votes;
    if (threadIdx.x == 0) votes = 0;
    __syncthreads();
    if (holds) __atomic_store_n(&votes, 1, __ATOMIC_RELAXED);
    __syncthreads();
    int result = votes;
    __syncthreads();
    return result;
}

// Blocks run one at a time, so nothing is left to order.
inline void __threadfence() {}

// For integers alone: the order of float additions would show in their sum.
template <typename Whole>
inline Whole atomicAdd(Whole* at, Whole value) {
    return __atomic_fetch_add(at, value, __ATOMIC_RELAXED);
}

template <typename Whole>
inline Whole atomicMax(Whole* at, Whole value) {
    Whole old = __atomic_load_n(at, __ATOMIC_RELAXED);
    while (old < value && !__atomic_compare_exchange_n(at, &old, value, 1, 0, 0)) continue;
    return old;
}

// It reads a whole word from the cache that atomic operations work in.
inline int __ldcg(const int* at) { return __atomic_load_n(at, __ATOMIC_RELAXED); }

inline int atomicMin(int* at, int value) {
    int old = __atomic_load_n(at, __ATOMIC_RELAXED);
    while (old > value && !__atomic_compare_exchange_n(at, &old, value, 1, 0, 0)) continue;
    return old;
}

inline int atomicCAS(int* at, int expected, int value) {
    __atomic_compare_exchange_n(at, &expected, value, 0, 0, 0);
    return expected;
}

inline double erfcx(double x) {
    long double square = (long double)x * x, u = 0.5L / square;
    if (!(x > 100)) return expl(square) * erfcl(x);
    return (1 - u * (1 - 3 * u * (1 - 5 * u * (1 - 7 * u)))) / sqrtl(M_PIl) / x;
}

inline void atomicOr(unsigned* at, unsigned bits) { __atomic_fetch_or(at, bits, __ATOMIC_RELAXED); }

inline long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }

template <typename Value>
inline Value __ldg(const Value* at) { return *at; }

inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }

inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }

template <typename Value>
inline Value __shfl_sync(unsigned, Value value, int lane) {
    double bits = 0;
    memcpy(&bits, &value, sizeof value);
    memcpy(&value, &shim::exchange(bits)[lane].first, sizeof value);
    return value;
}

inline unsigned __ballot_sync(unsigned, int holds) {
    const shim::Offer* lanes = shim::exchange(holds);
    unsigned votes = 0;
    for (unsigned l = 0; l < shim::WARP; l++) votes |= unsigned(lanes[l].first != 0) << l;
    return votes;
}
