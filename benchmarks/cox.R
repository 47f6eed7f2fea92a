# Times coxph on the rows that cox.py has written to a file, one column after another.
arguments <- commandArgs(TRUE)
n <- as.integer(arguments[2])
rows <- as.data.frame(matrix(readBin(arguments[1], "double", 22 * n), n))
names(rows) <- c("t", "e", paste0("x", 0:19))
library(survival)
timed <- function(call) system.time(call)[["elapsed"]]
# Its faster setting neither merges nearly equal times nor keeps the response.
seconds <- timed(fit <- coxph(Surv(t, e) ~ ., rows, timefix = FALSE, y = FALSE))
x <- as.matrix(rows[-(1:2)])
y <- Surv(rows$t, rows$e)
bare <- timed(coxph.fit(x, y, NULL, NULL, NULL, coxph.control(), NULL, "efron", NULL, resid = FALSE))
cat(seconds, bare, format(coef(fit)[["x0"]], digits = 10))
