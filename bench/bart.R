# Fit BART with the treatment as an input (Hill 2011). Argument: a folder with train.csv and new.csv.
setwd(commandArgs(trailingOnly = TRUE)[1])
train <- read.csv("train.csv")
new <- read.csv("new.csv")
both <- rbind(cbind(new, t = 1), cbind(new, t = 0))
set.seed(1)
seconds <- system.time(
  fitted <- dbarts::bart(train[colnames(both)], train$y, both, verbose = FALSE, keeptrainfits = FALSE)
)[["elapsed"]]
draws <- if (all(train$y %in% 0:1)) pnorm(fitted$yhat.test) else fitted$yhat.test
effects <- draws[, seq_len(nrow(new))] - draws[, -seq_len(nrow(new))]
bounds <- apply(effects, 2, quantile, c(0.025, 0.975))
write.csv(
  data.frame(estimate = colMeans(effects), lower = bounds[1, ], upper = bounds[2, ], seconds),
  "found.csv", row.names = FALSE
)
