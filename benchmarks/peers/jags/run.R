# Arguments: model, folder, seed, chains, draws, cores, parameters. Prints the seconds spent adapting and sampling.
suppressMessages(library(rjags))
args <- commandArgs(TRUE)
folder <- args[2]
settings <- as.list(setNames(as.integer(args[3:6]), c("seed", "chains", "draws", "cores")))
parameters <- args[-(1:6)]
files <- list.files(folder, "[.]in$", full.names = TRUE)
data <- setNames(lapply(files, function(f) readBin(f, "double", file.size(f) / 8)), sub("[.]in$", "", basename(files)))

models <- lapply(seq_len(settings$chains), function(chain) {
  inits <- list(.RNG.name = "base::Mersenne-Twister", .RNG.seed = 100 * settings$seed + chain)
  if (grepl("normal|growth", args[1])) inits[grep("^tau", parameters, value = TRUE)] <- sd(data$y)
  jags.model(args[1], data, inits, n.adapt = 0, quiet = TRUE)
})
start <- Sys.time()
chains <- parallel::mclapply(models, function(model) {
  adapt(model, 500, end.adaptation = TRUE, progress.bar = "none")
  update(model, 500, progress.bar = "none")
  jags.samples(model, parameters, settings$draws, progress.bar = "none")
}, mc.cores = settings$cores)
cat(as.numeric(Sys.time() - start, units = "secs"))
for (name in parameters) {
  writeBin(unlist(lapply(chains, function(chain) as.vector(chain[[name]]))), file.path(folder, paste0(name, ".out")))
}
