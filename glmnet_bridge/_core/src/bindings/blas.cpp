// The one place that knows how SciPy exports BLAS and LAPACK.
#include "blas.hpp"

#include <climits>
#include <cstring>
#include <stdexcept>
#include <string>

#include "bindings/common.hpp"

namespace gb::blas {
namespace {

template <class T>
using Gemm = void(char*, char*, int*, int*, int*, T*, const T*, int*, const T*, int*, T*, T*, int*);
template <class T>
using Syrk = void(char*, char*, int*, int*, T*, const T*, int*, T*, T*, int*);
using Trsv = void(char*, char*, char*, int*, const double*, int*, double*, int*);
using Potrf = void(char*, int*, double*, int*, int*);
using Potrs = void(char*, int*, int*, const double*, int*, double*, int*, int*);

Gemm<double>* dgemm;
Gemm<float>* sgemm;
Syrk<double>* dsyrk;
Syrk<float>* ssyrk;
Trsv* dtrsv;
Potrf *dpotrf, *dpotri;
Potrs* dpotrs;

// A capsule's name is its C signature, which shows the integer width that SciPy was built for.
template <class Function>
void borrow(Function*& target, const char* module, const char* name) {
    const nb::object capsule = nb::module_::import_(module).attr("__pyx_capi__")[name];
    const char* signature = PyCapsule_GetName(capsule.ptr());
    if (!signature || !std::strstr(signature, ", int *"))
        throw std::runtime_error(std::string("SciPy's ") + name +
                                 " does not take 32-bit integers; install a standard SciPy build");
    target = reinterpret_cast<Function*>(PyCapsule_GetPointer(capsule.ptr(), signature));
}

// A size as Fortran wants it: 32 bits, by address.
struct Size {
    int value;
    explicit Size(Index size, Index least = 0) : value(static_cast<int>(size < least ? least : size)) {
        if (size > INT_MAX) throw std::length_error("a matrix is too large for BLAS");
    }
    operator int*() { return &value; }
};

char lower = 'L';

}  // namespace

void gemm(char trans_a, char trans_b, Index m, Index n, Index k, double alpha, const double* a,
          Index lda, const double* b, Index ldb, double beta, double* c, Index ldc) {
    dgemm(&trans_a, &trans_b, Size(m), Size(n), Size(k), &alpha, a, Size(lda, 1), b, Size(ldb, 1),
          &beta, c, Size(ldc, 1));
}

void gemm(char trans_a, char trans_b, Index m, Index n, Index k, float alpha, const float* a,
          Index lda, const float* b, Index ldb, float beta, float* c, Index ldc) {
    sgemm(&trans_a, &trans_b, Size(m), Size(n), Size(k), &alpha, a, Size(lda, 1), b, Size(ldb, 1),
          &beta, c, Size(ldc, 1));
}

void syrk(char uplo, char trans, Index n, Index k, double alpha, const double* a, Index lda,
          double beta, double* c, Index ldc) {
    dsyrk(&uplo, &trans, Size(n), Size(k), &alpha, a, Size(lda, 1), &beta, c, Size(ldc, 1));
}

void syrk(char uplo, char trans, Index n, Index k, float alpha, const float* a, Index lda,
          float beta, float* c, Index ldc) {
    ssyrk(&uplo, &trans, Size(n), Size(k), &alpha, a, Size(lda, 1), &beta, c, Size(ldc, 1));
}

int potrf(Index n, double* a) {
    int info = 0;
    dpotrf(&lower, Size(n), a, Size(n, 1), &info);
    return info;
}

int potrs(Index n, Index n_rhs, const double* factor, double* b) {
    int info = 0;
    if (n_rhs == 1) {  // dpotrs would first pack the whole factor, twice
        char plain = 'N', transposed = 'T';
        for (char* way : {&plain, &transposed}) dtrsv(&lower, way, &plain, Size(n), factor, Size(n, 1), b, Size(1));
        return info;
    }
    dpotrs(&lower, Size(n), Size(n_rhs), factor, Size(n, 1), b, Size(n, 1), &info);
    return info;
}

int potri(Index n, double* factor) {
    int info = 0;
    dpotri(&lower, Size(n), factor, Size(n, 1), &info);
    return info;
}

}  // namespace gb::blas

void gb::borrow_blas() {
    using namespace blas;
    borrow(dgemm, "scipy.linalg.cython_blas", "dgemm");
    borrow(sgemm, "scipy.linalg.cython_blas", "sgemm");
    borrow(dsyrk, "scipy.linalg.cython_blas", "dsyrk");
    borrow(ssyrk, "scipy.linalg.cython_blas", "ssyrk");
    borrow(dtrsv, "scipy.linalg.cython_blas", "dtrsv");
    borrow(dpotrf, "scipy.linalg.cython_lapack", "dpotrf");
    borrow(dpotrs, "scipy.linalg.cython_lapack", "dpotrs");
    borrow(dpotri, "scipy.linalg.cython_lapack", "dpotri");
}
