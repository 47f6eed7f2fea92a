# Times gls or geeglm on the rows that repeated.py has written to a file.
arguments <- commandArgs(TRUE)
rows <- read.csv(arguments[1])
structure <- arguments[3]
invisible(loadNamespace(if (arguments[2] == "gaussian") "nlme" else "geepack"))
run <- if (arguments[2] == "gaussian") {
  function() nlme::gls(
    y ~ arm * factor(visit), rows, nlme::corSymm(form = ~ visit | id), nlme::varIdent(form = ~ 1 | visit)
  )
} else {
  function() geepack::geeglm(y ~ arm + visit + x, binomial, rows, id = id, waves = visit, corstr = structure)
}
seconds <- numeric(3)
for (at in seq_along(seconds)) seconds[at] <- system.time(fit <- run())[["elapsed"]]
cat(median(seconds), coef(fit)[["arm"]])
