# Seconds for one effect in R, on one thread: Rscript peers.R DATA.f64 SAMPLES GENES EFFECTS
# The file holds one subsample column by column, with the context (0 or 1) as its last column.
suppressMessages({library(mboost); library(InvariantCausalPrediction)})
arguments <- commandArgs(trailingOnly = TRUE)
size <- as.integer(arguments[2:4])
values <- matrix(readBin(arguments[1], "double", size[1] * (size[2] + 1)), size[1])
X <- values[, seq_len(size[2])]
context <- values[, size[2] + 1]
colnames(X) <- paste0("g", seq_len(size[2]))
effects <- round(seq(1, size[2], length.out = size[3]))
each <- function(work, items) system.time(for (item in items) work(item))[["elapsed"]] / length(items)

boosting <- each(function(y) suppressWarnings(glmboost(X[, -y], X[, y], center = TRUE)), effects)
icp <- each(function(y) {
  suppressWarnings(ICP(X[, -y], X[, y], context + 1, alpha = 0.01, selection = "boosting",
                       showAcceptedSets = FALSE, showCompletion = FALSE))
}, effects)

# LCD's tests for one pair. The tests of the context against each cause are left out, in R's favour.
causes <- rep_len(2:size[2], 300)
left <- function(y, x) .lm.fit(cbind(1, x), y)$residuals
partial <- each(function(x) {
  cor.test(X[, x], X[, 1])
  cor.test(left(context, X[, x]), left(X[, 1], X[, x]))
}, causes)
mean_variance <- each(function(x) {
  cor.test(X[, x], X[, 1])
  residuals <- split(left(X[, 1], X[, x]), context)
  t.test(residuals[[1]], residuals[[2]])
  var.test(residuals[[1]], residuals[[2]])
}, causes)

pairs <- size[2] - 1
cat(pairs * partial, pairs * mean_variance, boosting + 8 * partial, boosting + 8 * mean_variance, icp, boosting)
