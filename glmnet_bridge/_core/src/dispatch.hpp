// Run-time choice among the builds of each kernel.
//
// A group of kernels is a struct of function pointers. Its header says GB_KERNELS(Type, name), its
// file under kernels/ defines `const Type name` in namespace gb::GB_ISA, and callers write
// `active_name().kernel(...)`.
#pragma once

#include <cstdint>

#include "compiler.hpp"

namespace gb {

using Index = std::int64_t;

enum class Isa { baseline, avx2, avx512 };

Isa active_isa();

}  // namespace gb

#ifdef GB_X86
#define GB_CHOOSE(name) \
    (active_isa() == Isa::avx512 ? avx512::name : active_isa() == Isa::avx2 ? avx2::name : baseline::name)
#else
#define GB_CHOOSE(name) baseline::name
#endif

#define GB_KERNELS(Type, name)                    \
    namespace baseline { extern const Type name; } \
    namespace avx2 { extern const Type name; }     \
    namespace avx512 { extern const Type name; }   \
    static inline const Type& active_##name() { return GB_CHOOSE(name); }
