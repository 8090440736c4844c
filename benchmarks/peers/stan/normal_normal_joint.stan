data { int J, centred; vector[J] y, x; }
parameters { real mu; real<lower=0> tau; vector<offset=(centred ? 0 : mu), multiplier=(centred ? 1 : tau)>[J] theta; }
model {
  theta ~ normal(mu, tau);
  y ~ normal(theta, x);
}
