# grf's causal forest on an experiment, with no errors. Arguments: a folder as for grf.R, trees.
arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])
train <- read.csv("train.csv")
new <- as.matrix(read.csv("new.csv"))
forest <- grf::causal_forest(
  as.matrix(train[colnames(new)]), train$y, train$t,
  Y.hat = fitted(lm(y ~ . - t, train)), W.hat = mean(train$t), num.trees = as.integer(arguments[2]),
  ci.group.size = 1, compute.oob.predictions = FALSE, num.threads = 1, seed = 1
)
write.csv(predict(forest, new, num.threads = 1), "found.csv", row.names = FALSE)
