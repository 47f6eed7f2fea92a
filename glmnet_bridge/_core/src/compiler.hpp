// All that compilers spell differently. The rest of the core is standard C++17 and `__restrict`,
// which every compiler has.
//
// The functions are static, so that no build of the kernels can be given another build's copy.
#pragma once

#include <cstdint>

#ifdef _WIN32
#include <intrin.h>
#endif

#if defined(__aarch64__) || defined(_M_ARM64)
#define GB_ARM64
#endif

// MSVC names no macro for fused multiply-adds, and has them whenever it has AVX2.
#if defined(__FMA__) || defined(GB_ARM64) || (defined(_MSC_VER) && defined(__AVX2__))
#define GB_HAS_FMA
#endif

#if defined(__AVX512F__) || defined(GB_ARM64)
#define GB_HAS_32_REGISTERS
#endif

#if defined(__GNUC__) || defined(__clang__)
#define GB_PRAGMA(text) _Pragma(#text)
#define GB_UNROLL_BY(count) GB_PRAGMA(GCC unroll count)
#define GB_USES_XSAVE __attribute__((target("xsave")))
#else
#define GB_UNROLL_BY(count)
#define GB_USES_XSAVE
#endif

namespace gb {

#if defined(__GNUC__) || defined(__clang__)

static inline void prefetch_to_l1(const void* at) { __builtin_prefetch(at, 0, 3); }
static inline void prefetch_to_l2(const void* at) { __builtin_prefetch(at, 0, 2); }
static inline int trailing_zeros(std::uint64_t bits) { return __builtin_ctzll(bits); }

#else

#ifdef GB_ARM64
static inline void prefetch_to_l1(const void* at) { __prefetch(at); }
static inline void prefetch_to_l2(const void* at) { __prefetch(at); }
#else
static inline void prefetch_to_l1(const void* at) { _mm_prefetch(static_cast<const char*>(at), _MM_HINT_T0); }
static inline void prefetch_to_l2(const void* at) { _mm_prefetch(static_cast<const char*>(at), _MM_HINT_T1); }
#endif

static inline int trailing_zeros(std::uint64_t bits) {
    unsigned long count;
    _BitScanForward64(&count, bits);
    return static_cast<int>(count);
}

#endif

#if !defined(GB_X86)

static inline bool has_avx2() { return false; }
static inline bool has_avx512() { return false; }

#elif defined(_WIN32)  // MSVC's way, which MinGW takes too so that it can be run under Wine

template <int... Bits>
static inline bool has_bits(std::uint64_t word) { return (... && ((word >> Bits) & 1)); }

static inline std::uint32_t cpuid(int leaf, int which_register) {
    int registers[4];
    __cpuidex(registers, leaf, 0);
    return static_cast<std::uint32_t>(registers[which_register]);
}

// The system must also save the wide registers when it switches threads, which XCR0 tells.
GB_USES_XSAVE static inline bool has_avx2() {
    constexpr int eax = 0, ebx = 1, ecx = 2, fma = 12, osxsave = 27, avx = 28, avx2 = 5, xmm = 1, ymm = 2;
    return cpuid(0, eax) >= 7 && has_bits<fma, osxsave, avx>(cpuid(1, ecx)) && has_bits<avx2>(cpuid(7, ebx)) &&
           has_bits<xmm, ymm>(_xgetbv(0));
}

GB_USES_XSAVE static inline bool has_avx512() {
    constexpr int ebx = 1, f = 16, dq = 17, cd = 28, bw = 30, vl = 31, masks = 5, low_zmm = 6, high_zmm = 7;
    return has_avx2() && has_bits<f, dq, cd, bw, vl>(cpuid(7, ebx)) && has_bits<masks, low_zmm, high_zmm>(_xgetbv(0));
}

#else

static inline bool has_avx2() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }

static inline bool has_avx512() {
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512cd");
}

#endif

}  // namespace gb
