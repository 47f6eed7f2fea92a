# Times gls, geeglm or glmmTMB on the rows that repeated.py has written to a file.
arguments <- commandArgs(TRUE)
rows <- read.csv(arguments[1])
structure <- arguments[3]
invisible(loadNamespace(switch(arguments[2], gaussian = "nlme", beta = "glmmTMB", "geepack")))
run <- if (arguments[2] == "gaussian") {
  function() nlme::gls(
    y ~ arm * factor(visit), rows, nlme::corSymm(form = ~ visit | id), nlme::varIdent(form = ~ 1 | visit)
  )
} else if (arguments[2] == "beta") {
  function() glmmTMB::glmmTMB(y ~ arm + x + z + (1 | id), rows, glmmTMB::beta_family(), dispformula = ~ x)
} else {
  function() geepack::geeglm(y ~ arm + visit + x, binomial, rows, id = id, waves = visit, corstr = structure)
}
seconds <- numeric(3)
for (at in seq_along(seconds)) seconds[at] <- system.time(fit <- run())[["elapsed"]]
coefficients <- if (arguments[2] == "beta") glmmTMB::fixef(fit)$cond else coef(fit)
cat(median(seconds), coefficients[["arm"]])
