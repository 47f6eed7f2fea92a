#include "bindings/cholesky.hpp"

#include "bindings/common.hpp"

using namespace nb::literals;

namespace gb {
namespace {

void factor(Cholesky* self, In<double, 2> matrix, double damping) {
    require(extent(matrix, 1) == extent(matrix), "the matrix must be square");
    nb::gil_scoped_release released;
    new (self) Cholesky(matrix.data(), extent(matrix), damping);
}

void require_positive(const Cholesky& self) { require(self.positive, "the matrix is not positive definite"); }

// Overwrites each row of `rhs`, a vector or a matrix, with its solution.
void solve(const Cholesky& self, nb::ndarray<double, nb::c_contig, nb::device::cpu> rhs) {
    require_positive(self);
    require(rhs.ndim() > 0 && extent(rhs, static_cast<int>(rhs.ndim()) - 1) == self.size, "wrong length");
    if (self.size == 0) return;
    nb::gil_scoped_release released;
    self.solve(rhs.data(), static_cast<Index>(rhs.size()) / self.size);
}

void invert(const Cholesky& self, Out<double, 2> out) {
    require_positive(self);
    require(extent(out, 0) == self.size && extent(out, 1) == self.size, "wrong shape");
    nb::gil_scoped_release released;
    self.invert(out.data());
}

double logdet(const Cholesky& self) {
    require_positive(self);
    return self.logdet();
}

}  // namespace

void bind_cholesky(nb::module_& module) {
    nb::class_<Cholesky>(module, "Cholesky")
        .def("__init__", factor)
        .def_ro("positive", &Cholesky::positive)
        .def("solve", solve, "rhs"_a.noconvert())
        .def("logdet", logdet)
        .def("invert", invert, "out"_a.noconvert());
}

}  // namespace gb
