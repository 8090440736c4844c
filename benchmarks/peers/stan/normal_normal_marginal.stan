data { int J; vector[J] y, x; }
transformed data { vector[J] variance = square(x); }
parameters { real mu; real<lower=0> tau; }
model { y ~ normal(mu, sqrt(variance + square(tau))); }
generated quantities {
  array[J] real theta;
  {
    vector[J] v = inv(inv(variance) + inv_square(tau));
    theta = normal_rng(v .* (y ./ variance + mu / square(tau)), sqrt(v));
  }
}
