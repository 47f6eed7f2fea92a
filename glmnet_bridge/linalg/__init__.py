"""Linear algebra on a design that is kept in blocks, and the threads that it runs on.

The modules share this notation:

    X    the design matrix, with a row for each observation and a column for each coefficient β
    W    the working weights, diagonal unless a row has several linear predictors
    Z    the columns of random effects; A for the indicators of absorbed groupings
    H    an information matrix, such as the Gram matrix XᵀWX plus a penalty

and these words:

    slot             a column as the compiled core sees it, before contrasts (`slots`)
    working column   a centred or orthogonalised stand-in for a column of X (`basis`)
    owner            the linear predictor that a column enters (`parts`)
    border, corner   the off-diagonal and the dense diagonal block of a partitioned matrix
    `at`             a slice of consecutive rows: one thread's chunk (`threads`)

Read `design` first, then `information` and `covariance`. Mixed models add `crossed` and `bordered`,
and absorbed effects add `absorption`.
"""
