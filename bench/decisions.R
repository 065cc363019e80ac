# grf's scores, predictions and the statistics it makes of them. Argument: a folder with data.csv.
library(grf)
setwd(commandArgs(trailingOnly = TRUE)[1])
data <- read.csv("data.csv")
features <- as.matrix(data[startsWith(names(data), "x")])
clusters <- if (anyDuplicated(data$cluster)) data$cluster else NULL
forest <- causal_forest(
  features, data$y, data$t, W.hat = 0.5, clusters = clusters, sample.weights = data$weight,
  num.trees = 300, num.threads = 1, seed = 1
)
scores <- get_scores(forest)
predicted <- predict(forest)$predictions
write.csv(data.frame(scores, predicted), "scores.csv", row.names = FALSE)

area <- function(target) {
  set.seed(1)
  found <- rank_average_treatment_effect(forest, predicted, target = target, R = 500)
  c(found$estimate, found$std.err)
}
found <- rbind(
  area("AUTOC"),
  area("QINI"),
  best_linear_projection(forest, predicted)[2, 1:2],
  test_calibration(forest)[2, 1:2],
  best_linear_projection(forest, features)[2:3, 1:2]
)
write.csv(found, "found.csv", row.names = FALSE)
