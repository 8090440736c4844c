data { int J; array[J] int y; vector[J] x; }
transformed data { vector[J] events = to_vector(y); }
parameters { real<lower=0> alpha, beta; }
model {
  alpha ~ exponential(1);
  beta ~ gamma(0.1, 1);
  y ~ neg_binomial(alpha, beta ./ x);
}
generated quantities { array[J] real theta = gamma_rng(alpha + events, beta + x); }
