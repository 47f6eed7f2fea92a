# Times fixest on the rows that grouped.py has written to a folder, on the faster of one thread or two.
rows <- read.csv(file.path(commandArgs(TRUE)[1], "rows.csv"))
formula <- y ~ x0 + x1 + x2 + x3 + x4 | a + b
seconds <- matrix(0, 3, 2)
for (threads in 1:2) for (run in 1:3) {
  seconds[run, threads] <- system.time(
    fit <- fixest::fepois(formula, rows, vcov = "iid", nthreads = threads, notes = FALSE)
  )[["elapsed"]]
}
cat(min(apply(seconds, 2, median)), coef(fit)[["x0"]])
