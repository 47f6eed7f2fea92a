// What the kernels ask of SciPy's BLAS and LAPACK, from the definitions.
#include <cmath>

#include "blas.hpp"

namespace gb::blas {
namespace {

// C = alpha op(A) op(B) + beta C, in the triangle `part` ('U' or 'L') or else everywhere.
template <class T>
void multiply(char part, char trans_a, char trans_b, Index m, Index n, Index k, T alpha, const T* a, Index lda,
              const T* b, Index ldb, T beta, T* c, Index ldc) {
    for (Index j = 0; j < n; ++j)
        for (Index i = part == 'L' ? j : 0; i < (part == 'U' ? j + 1 : m); ++i) {
            T sum = 0;
            for (Index l = 0; l < k; ++l)
                sum += a[trans_a == 'N' ? i + l * lda : l + i * lda] * b[trans_b == 'N' ? l + j * ldb : j + l * ldb];
            c[i + j * ldc] = alpha * sum + (beta == 0 ? 0 : beta * c[i + j * ldc]);
        }
}

}  // namespace

#define GB_DEFINE_PRODUCTS(T)                                                                                    \
    void gemm(char trans_a, char trans_b, Index m, Index n, Index k, T alpha, const T* a, Index lda, const T* b, \
              Index ldb, T beta, T* c, Index ldc) {                                                              \
        multiply(' ', trans_a, trans_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);                           \
    }                                                                                                            \
    void syrk(char uplo, char trans, Index n, Index k, T alpha, const T* a, Index lda, T beta, T* c, Index ldc) { \
        multiply(uplo, trans, trans == 'N' ? 'T' : 'N', n, n, k, alpha, a, lda, a, lda, beta, c, ldc);           \
    }

GB_DEFINE_PRODUCTS(float)
GB_DEFINE_PRODUCTS(double)

int potrf(Index n, double* a) {
    for (Index j = 0; j < n; ++j)
        for (Index i = j; i < n; ++i) {
            double rest = a[i + j * n];
            for (Index k = 0; k < j; ++k) rest -= a[i + k * n] * a[j + k * n];
            if (i == j && !(rest > 0)) return static_cast<int>(j + 1);
            a[i + j * n] = i == j ? std::sqrt(rest) : rest / a[j + j * n];
        }
    return 0;
}

int potrs(Index n, Index n_rhs, const double* factor, double* b) {
    for (double* x = b; x < b + n * n_rhs; x += n) {
        for (Index j = 0; j < n; ++j) {
            x[j] /= factor[j * n + j];
            for (Index i = j + 1; i < n; ++i) x[i] -= factor[j * n + i] * x[j];
        }
        for (Index j = n - 1; j >= 0; --j) {
            for (Index i = j + 1; i < n; ++i) x[j] -= factor[j * n + i] * x[i];
            x[j] /= factor[j * n + j];
        }
    }
    return 0;
}

}  // namespace gb::blas
