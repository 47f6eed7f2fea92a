# Times one call on the rows that everyday.py wrote, and prints the seconds and what the call reached.
arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])
task <- jsonlite::read_json("task.json", simplifyVector = TRUE)
suppressMessages(library(task$package, character.only = TRUE))

values <- readBin("rows.bin", "double", task$n_rows * length(task$columns))
rows <- as.data.frame(matrix(values, task$n_rows, dimnames = list(NULL, task$columns)))
x <- as.matrix(rows[grepl("^x", names(rows))])
for (name in intersect(c("school", "room", "item", "kind"), names(rows))) rows[[name]] <- factor(rows[[name]])

call <- str2lang(task$call)
seconds <- numeric()
while (length(seconds) < task$repeats && sum(seconds) < task$patience) {
  started <- Sys.time()
  fit <- suppressMessages(suppressWarnings(eval(call)))
  seconds <- c(seconds, as.numeric(Sys.time() - started, units = "secs"))
}
if (inherits(fit, "cv.glmnet")) fit <- fit$glmnet.fit
reached <- if (inherits(fit, "glmnet")) deviance(fit)[task$place] else logLik(fit)
cat(min(seconds), sprintf("%.12g", reached))
