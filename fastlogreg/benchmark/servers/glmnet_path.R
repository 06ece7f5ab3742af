# Fits paths with glmnet. `benchmark.external` describes the protocol.
suppressPackageStartupMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
if (length(arguments) == 0) {
  writeLines(format(packageVersion("glmnet")))
  quit()
}
folder <- arguments[1]
shape <- as.integer(arguments[2:3])
l1_ratio <- as.numeric(arguments[4])

read <- function(name, type = "double", size = 8) {
  path <- file.path(folder, name)
  readBin(path, type, file.size(path) / size, size)
}
X <- if (file.exists(file.path(folder, "indptr"))) {
  new("dgCMatrix", x = read("values"), Dim = shape,
      i = read("indices", "integer", 4), p = read("indptr", "integer", 4))
} else {
  matrix(read("values"), shape[1], shape[2])
}
y <- factor(read("y"))
lambdas <- read("lambdas")

glmnet.control(fdev = 0, devmax = 1)  # never end a path early
fit <- function(tol, lambdas) {
  glmnet(X, y, family = "binomial", alpha = l1_ratio, lambda = lambdas, standardize = FALSE,
         thresh = tol, maxit = 1e9)
}

invisible(fit(1e-3, lambdas[1:2]))
writeLines("ready")
flush(stdout())
requests <- file("stdin", "r")
while (length(line <- readLines(requests, 1)) > 0) {
  invisible(gc())
  start <- Sys.time()
  path <- fit(as.numeric(line), lambdas)
  seconds <- as.numeric(Sys.time() - start, units = "secs")
  found <- Matrix::summary(rbind(path$beta, path$a0))
  writeBin(as.double(c(found$j - 1, found$i - 1, found$x)), file.path(folder, "answer"))
  writeLines(paste(seconds, length(path$a0)))
  flush(stdout())
}
