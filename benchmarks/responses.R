# Times one of R's fits, with its covariance, on the rows that responses.py has written to a folder.
arguments <- commandArgs(TRUE)
suppressMessages(library(arguments[2], character.only = TRUE))
rows <- read.csv(file.path(arguments[1], "rows.csv"))
seconds <- system.time({fit <- eval(parse(text = arguments[3])); vcov(fit)})
estimates <- rbind(coef(fit))[1, ]
cat(sum(seconds[1:2]), estimates[grep("x0$", names(estimates))[1]])
