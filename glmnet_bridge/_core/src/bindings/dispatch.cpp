// Which instruction sets this processor has, and which one is in use.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <atomic>

#include "bindings/common.hpp"

namespace gb {
namespace {

std::atomic<Isa> chosen{Isa::baseline};

// In the order of `Isa`.
std::vector<std::string> supported() {
    std::vector<std::string> names{"baseline"};
    if (has_avx2()) names.push_back("avx2");
    if (has_avx512()) names.push_back("avx512");
    return names;
}

void use(const std::string& name) {
    const auto names = supported();
    const auto found = std::find(names.begin(), names.end(), name);
    require(found != names.end(), "this processor lacks that instruction set");
    chosen = static_cast<Isa>(found - names.begin());
}

}  // namespace

Isa active_isa() { return chosen.load(std::memory_order_relaxed); }

void bind_dispatch(nb::module_& module) {
    module.def("instruction_sets", supported);
    module.def("instruction_set", [] { return supported()[static_cast<int>(active_isa())]; });
    module.def("use_instruction_set", use);
}

}  // namespace gb
