# Times mgcv's bam on the rows that additive.py has written to a folder.
suppressMessages(library(mgcv))
folder <- commandArgs(TRUE)[1]
rows <- read.csv(file.path(folder, "rows.csv"), stringsAsFactors = TRUE)
formula <- reformulate(c("g", sprintf("s(x%d, bs = 'cr')", 0:5)), "y")
seconds <- numeric(3)
for (run in seq_along(seconds)) {
  seconds[run] <- system.time(fit <- bam(formula, binomial, rows, discrete = TRUE, nthreads = 2))[["elapsed"]]
}
cat(median(seconds), sum(fit$edf), sqrt(mean((fit$linear.predictors - rows$truth)^2)))
