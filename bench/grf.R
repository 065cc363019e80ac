# Fit grf's causal forest. Arguments: a folder with train.csv and new.csv, trees, threads.
arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])
train <- read.csv("train.csv")
new <- as.matrix(read.csv("new.csv"))
seconds <- system.time(
  forest <- grf::causal_forest(
    as.matrix(train[colnames(new)]), train$y, train$t,
    num.trees = as.integer(arguments[2]), num.threads = as.integer(arguments[3]), seed = 1
  )
)[["elapsed"]]
found <- predict(forest, new, estimate.variance = TRUE, num.threads = as.integer(arguments[3]))
write.csv(
  data.frame(estimate = found$predictions, std_error = sqrt(found$variance.estimates), seconds),
  "found.csv", row.names = FALSE
)
