// What every binding shares. Bindings check shapes, so that kernels need not.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <stdexcept>

#include "dispatch.hpp"

namespace nb = nanobind;

namespace gb {

// Contiguous arrays. Bind outputs with `.noconvert()`, or a converted copy would take the result.
template <class T, int N = 1>
using In = nb::ndarray<const T, nb::ndim<N>, nb::c_contig, nb::device::cpu>;
template <class T, int N = 1>
using Out = nb::ndarray<T, nb::ndim<N>, nb::c_contig, nb::device::cpu>;

inline void require(bool holds, const char* message) {
    if (!holds) throw std::invalid_argument(message);
}

template <class Array>
Index extent(const Array& array, int axis = 0) {
    return static_cast<Index>(array.shape(axis));
}

void borrow_blas();
void bind_dispatch(nb::module_& module);
void bind_small_fit(nb::module_& module);
void bind_network(nb::module_& module);
void bind_stochastic(nb::module_& module);
void bind_design(nb::module_& module);
void bind_coordinate(nb::module_& module);
void bind_cholesky(nb::module_& module);
void bind_sparse(nb::module_& module);
void bind_family(nb::module_& module);
void bind_path(nb::module_& module);

}  // namespace gb
