#include "bindings/common.hpp"
#include "bindings/crossed.hpp"

NB_MODULE(_native, module) {
    nb::set_leak_warnings(false);  // results that outlive the interpreter are not leaks
    gb::borrow_blas();
    gb::bind_dispatch(module);
    gb::bind_network(module);
    gb::bind_stochastic(module);
    gb::bind_design(module);
    gb::bind_small_fit(module);
    gb::bind_coordinate(module);
    gb::bind_cholesky(module);
    gb::bind_sparse(module);
    gb::bind_crossed(module);
    gb::bind_linear_mixed(module);
    gb::bind_small_mixed(module);
    gb::bind_family(module);
    gb::bind_path(module);
}
