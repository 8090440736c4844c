# Arguments: file, package, call, limit. Prints the seconds for a fit: the median of three, if one takes under a second.
args <- commandArgs(TRUE)
suppressMessages(library(args[2], character.only = TRUE))
data <- read.csv(args[1], stringsAsFactors = TRUE)
call <- str2lang(args[3])
limit <- as.numeric(args[4])

timed <- function() {
  start <- Sys.time()
  elapsed <- function() as.numeric(Sys.time() - start, units = "secs")
  setTimeLimit(elapsed = limit)
  on.exit(setTimeLimit())
  tryCatch(
    {
      fit <- eval(call)
      list(summary(fit), if (!inherits(fit, "gls")) ranef(fit))
    },
    error = function(error) if (elapsed() < limit) stop(error)
  )
  elapsed()
}

# The first run loads R's code, which counts only against a slow fit.
times <- timed()
if (times < 5) times <- timed()
if (times < 1) times <- c(times, timed(), timed())
cat(median(times))
