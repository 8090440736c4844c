data { int J; array[J] int y; vector[J] x; }
parameters { real<lower=0> alpha, beta; vector<lower=0>[J] theta; }
model {
  alpha ~ exponential(1);
  beta ~ gamma(0.1, 1);
  theta ~ gamma(alpha, beta);
  y ~ poisson(theta .* x);
}
