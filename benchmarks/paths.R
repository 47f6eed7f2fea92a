# Times glmnet on the inputs that paths.py wrote to a folder, and writes its answers there.
suppressMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])
task <- jsonlite::read_json("task.json", simplifyVector = TRUE)

x <- matrix(readBin("dense.bin", "double", task$n_rows * task$n_dense), task$n_rows)
y <- readBin("y.bin", "double", task$n_rows)
if (length(task$levels)) {  # glmnet is fastest with factors as sparse indicators
  codes <- matrix(readBin("codes.bin", "integer", task$n_rows * length(task$levels)), task$n_rows)
  indicators <- lapply(seq_along(task$levels), function(j)
    Matrix::sparseMatrix(seq_len(task$n_rows), codes[, j] + 1, x = 1, dims = c(task$n_rows, task$levels[j]))[, -1])
  x <- do.call(cbind, c(indicators, list(as(x, "CsparseMatrix"))))
}
invisible(glmnet(x[1:100, ], y[1:100], family = task$family, nlambda = 3))  # loads its code

# A logistic path has two settings. The answers kept are those of the default, which comes last.
settings <- if (task$family == "binomial") c("modified.Newton", "Newton") else "Newton"
seconds <- c()
for (setting in rep(settings, task$repeats))
  seconds <- c(seconds, system.time(
    fit <- glmnet(x, y, family = task$family, alpha = task$l1_ratio, type.logistic = setting)
  )[["elapsed"]])
at_default <- min(seconds[rep(settings, task$repeats) == "Newton"])
writeBin(c(at_default, min(seconds), length(fit$lambda), fit$lambda, as.matrix(coef(fit))), "glmnet.bin")
