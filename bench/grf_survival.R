# Fit grf's causal survival forest. Arguments: a folder with train.csv and new.csv, the horizon.
arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])
train <- read.csv("train.csv")
new <- as.matrix(read.csv("new.csv"))
seconds <- system.time(
  forest <- grf::causal_survival_forest(
    as.matrix(train[colnames(new)]), train$time, train$t, train$event,
    target = "RMST", horizon = as.numeric(arguments[2]), num.threads = 2, seed = 1
  )
)[["elapsed"]]
write.csv(data.frame(estimate = predict(forest, new)$predictions, seconds), "found.csv", row.names = FALSE)
