// BLAS and LAPACK, borrowed from SciPy at import. Matrices are column-major, as in Fortran.
#pragma once

#include "dispatch.hpp"

namespace gb::blas {

// C = alpha op(A) op(B) + beta C
void gemm(char trans_a, char trans_b, Index m, Index n, Index k, double alpha, const double* a,
          Index lda, const double* b, Index ldb, double beta, double* c, Index ldc);
void gemm(char trans_a, char trans_b, Index m, Index n, Index k, float alpha, const float* a,
          Index lda, const float* b, Index ldb, float beta, float* c, Index ldc);

// One triangle of C = alpha A A' + beta C (trans 'N') or alpha A' A + beta C (trans 'T')
void syrk(char uplo, char trans, Index n, Index k, double alpha, const double* a, Index lda,
          double beta, double* c, Index ldc);
void syrk(char uplo, char trans, Index n, Index k, float alpha, const float* a, Index lda,
          float beta, float* c, Index ldc);

// Cholesky routines on the lower triangle of a packed n by n array. Each returns LAPACK's `info`.
int potrf(Index n, double* a);
int potrs(Index n, Index n_rhs, const double* factor, double* b);
int potri(Index n, double* factor);

}  // namespace gb::blas
