# Times mgcv's bam on the rows that additive.py has written to a folder, on the faster of one thread or two.
suppressMessages(library(mgcv))
folder <- commandArgs(TRUE)[1]
rows <- read.csv(file.path(folder, "rows.csv"), stringsAsFactors = TRUE)
formula <- reformulate(c("g", sprintf("s(x%d, bs = 'cr')", 0:5)), "y")
seconds <- matrix(0, 3, 2)
for (threads in 1:2) for (run in 1:3) {
  seconds[run, threads] <- system.time(
    fit <- bam(formula, binomial, rows, discrete = TRUE, nthreads = threads)
  )[["elapsed"]]
}
cat(min(apply(seconds, 2, median)), sum(fit$edf), sqrt(mean((fit$linear.predictors - rows$truth)^2)))
