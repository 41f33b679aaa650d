// The CUDA names that a kernel sees when g++ compiles it. No system headers: they cost compile
// time, and a name that NVRTC lacks should be missing here too.
#pragma once

#include "interface.h"

#define LAZYRED_EMULATED 1

#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __align__(bytes) __attribute__((aligned(bytes)))
// With it g++ may move accesses across barriers, which it takes for ordinary calls.
#define __restrict__

#define DYNAMIC_SHARED(name) unsigned char* const name = emulator_shared_memory()

#define EMULATOR_INLINE static inline __attribute__((always_inline))
#define EMULATOR_UNCHECKED static __attribute__((no_sanitize_thread))

#include "kernel_maths.h"
#include "kernel_packs.h"

struct uint3 {
    unsigned x, y, z;
};

#define threadIdx (uint3{emulator_thread_index(), 0, 0})
#define blockIdx (uint3{emulator_block_index(), 0, 0})
#define blockDim (uint3{emulator_block_size(), 1, 1})
#define gridDim (uint3{emulator_grid_size(), 1, 1})

constexpr int warpSize = emulator::warp_size;

// The caller's line tells one barrier or warp operation from another.
#define CALLER_LINE int line = __builtin_LINE()

EMULATOR_INLINE void __syncthreads(CALLER_LINE) { emulator_barrier(line); }
EMULATOR_INLINE void __syncwarp(unsigned mask = ~0u, CALLER_LINE) {
    emulator_sync_warp(mask, line);
}

EMULATOR_INLINE unsigned __ballot_sync(unsigned mask, int predicate, CALLER_LINE) {
    return emulator_ballot(mask, predicate, line);
}
EMULATOR_INLINE int __any_sync(unsigned mask, int predicate, CALLER_LINE) {
    return emulator_ballot(mask, predicate, line) != 0;
}
EMULATOR_INLINE int __all_sync(unsigned mask, int predicate, CALLER_LINE) {
    return emulator_ballot(mask, !predicate, line) == 0;
}

namespace emulator {

EMULATOR_INLINE unsigned lane() { return emulator_thread_index() % warp_size; }

template <class T>
EMULATOR_UNCHECKED T shuffle(unsigned mask, T value, unsigned source_lane, int line) {
    static_assert(sizeof(T) <= 8, "a shuffle moves at most 8 bytes");
    unsigned long long bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    bits = emulator_shuffle(mask, bits, source_lane, line);
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

}  // namespace emulator

template <class T>
static T __shfl_sync(unsigned mask, T value, int source, int width = warpSize, CALLER_LINE) {
    const unsigned group = emulator::lane() & -width;
    return emulator::shuffle(mask, value, group + (source & (width - 1)), line);
}
template <class T>
static T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = warpSize, CALLER_LINE) {
    const unsigned lane = emulator::lane();
    return emulator::shuffle(mask, value, lane % width >= delta ? lane - delta : lane, line);
}
template <class T>
static T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = warpSize,
                          CALLER_LINE) {
    const unsigned lane = emulator::lane();
    return emulator::shuffle(mask, value, lane % width + delta < width ? lane + delta : lane, line);
}
template <class T>
static T __shfl_xor_sync(unsigned mask, T value, int flip, int width = warpSize, CALLER_LINE) {
    const unsigned lane = emulator::lane(), source = (lane ^ flip) % warpSize;
    return emulator::shuffle(mask, value, source / width <= lane / width ? source : lane, line);
}

#undef CALLER_LINE

#include "kernel_matrices.h"

// Fibers switch only at barriers and warp operations, so a plain update is atomic. As in CUDA,
// there is no overload for signed 64-bit integers.
#define DEFINE_ATOMIC_ADD(T)                                      \
    EMULATOR_UNCHECKED inline T atomicAdd(T* address, T value) {  \
        emulator_check_atomic(address, sizeof value);             \
        const T old = *address;                                   \
        *address = old + value;                                   \
        return old;                                               \
    }
DEFINE_ATOMIC_ADD(int)
DEFINE_ATOMIC_ADD(unsigned)
DEFINE_ATOMIC_ADD(unsigned long long)
#undef DEFINE_ATOMIC_ADD

namespace emulator {

template <unsigned long... positions>
struct Positions {};

// Unchecked because it reads host memory: the kernel gets copies on its own stack.
template <class... Parameters, unsigned long... positions>
EMULATOR_UNCHECKED void call(void (*kernel)(Parameters...), void** values,
                             Positions<positions...>) {
    kernel(*static_cast<Parameters*>(values[positions])...);
}

template <class... Parameters>
static void call(void (*kernel)(Parameters...), void** values) {
    call(kernel, values, Positions<__integer_pack(sizeof...(Parameters))...>{});
}

template <auto kernel>
static void run(void** values) {
    call(kernel, values);
}

}  // namespace emulator

// The optional argument is the second of `__launch_bounds__`, which only guides register use.
#define EMULATOR_ENTRY_POINT(name, launch_bound, ...)                 \
    EMULATOR_EXPORT const emulator::EntryPoint emulator_entry_##name{ \
        emulator::run<name>, launch_bound};
