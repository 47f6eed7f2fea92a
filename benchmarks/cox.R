# Times coxph on the rows that cox.py has written to a file, one column after another.
arguments <- commandArgs(TRUE)
n <- as.integer(arguments[2])
rows <- as.data.frame(matrix(readBin(arguments[1], "double", 22 * n), n))
names(rows) <- c("t", "e", paste0("x", 0:19))
library(survival)
seconds <- system.time(fit <- coxph(Surv(t, e) ~ ., rows))[["elapsed"]]
cat(seconds, format(coef(fit)[["x0"]], digits = 10))
