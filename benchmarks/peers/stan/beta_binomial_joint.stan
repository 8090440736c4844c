data { int J; array[J] int y, x; }
parameters { real<lower=0, upper=1> mu; real<lower=0> spread; vector<lower=0, upper=1>[J] theta; }
transformed parameters { real alpha = mu / square(spread), beta = (1 - mu) / square(spread); }
model {
  theta ~ beta(alpha, beta);
  y ~ binomial(x, theta);
}
