# Times fixest on the rows that grouped.py has written to a folder.
rows <- read.csv(file.path(commandArgs(TRUE)[1], "rows.csv"))
seconds <- numeric(3)
for (run in seq_along(seconds)) {
  seconds[run] <- system.time(
    fit <- fixest::fepois(y ~ x0 + x1 + x2 + x3 + x4 | a + b, rows, vcov = "iid", nthreads = 2, notes = FALSE)
  )[["elapsed"]]
}
cat(median(seconds), coef(fit)[["x0"]])
