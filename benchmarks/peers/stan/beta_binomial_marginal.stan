data { int J; array[J] int y, x; }
transformed data { vector[J] successes = to_vector(y), failures = to_vector(x) - successes; }
// The lower bound keeps alpha + beta below 1e8. Far past that, the density loses its digits and chains stick.
parameters { real<lower=0, upper=1> mu; real<lower=1e-4> spread; }
transformed parameters { real alpha = mu / square(spread), beta = (1 - mu) / square(spread); }
model { y ~ beta_binomial(x, alpha, beta); }
generated quantities { array[J] real theta = beta_rng(alpha + successes, beta + failures); }
