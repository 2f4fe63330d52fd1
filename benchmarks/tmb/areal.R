# Rscript areal.R FOLDER: fit areal.cpp to the files in that folder, and print the times as JSON.
suppressMessages({library(TMB); library(Matrix)})
setwd(commandArgs(TRUE)[1])
rows <- read.csv("rows.csv")
edges <- read.csv("edges.csv")
n <- nrow(rows)
mixed <- file.exists("mixed")

compiling <- system.time(compile("areal.cpp", framework = "TMBad"))[["elapsed"]]
dyn.load(dynlib("areal"))
fitting <- system.time({
  links <- sparseMatrix(edges$one + 1, edges$other + 1, x = edges$weight, dims = c(n, n))
  links <- links + t(links)
  areas <- rows$order + 1
  differences <- sparseMatrix(
    c(areas[-n], areas[-1]), rep(seq_len(n - 1), 2), x = rep(c(1, -1), each = n - 1)
  )
  precision <- t(differences) %*% (Diagonal(x = rowSums(links)) - links) %*% differences
  log_determinant <- determinant(forceSymmetric(precision))$modulus
  objective <- MakeADFun(
    list(
      y = rows$y, offset = rows$offset, differences = differences, precision = precision,
      log_constant = as.numeric(log_determinant - (n - 1) * log(2 * pi)) / 2
    ),
    list(
      intercept = 0, log_scale = 0, logit_mixing = 0,
      totals = numeric(n - 1), theta = numeric(n * mixed)
    ),
    map = if (mixed) list() else list(logit_mixing = factor(NA)),
    random = c("totals", "theta"), DLL = "areal", silent = TRUE
  )
  optimum <- nlminb(objective$par, objective$fn, objective$gr)
  errors <- sdreport(objective, getReportCovariance = FALSE)
})[["elapsed"]]
cat(sprintf(
  '\n{"cold_s": %.2f, "of_which_cpp_s": %.2f, "log_likelihood": %.4f}',
  compiling + fitting, compiling, -optimum$objective
))
