data { int J, N, centred; array[N] int group; vector[N] y, x; }
parameters {
  real mu_intercept, mu_slope;
  real<lower=0> tau_intercept, tau_slope, sigma;
  real<lower=-1, upper=1> rho;
  vector<offset=(centred ? 0 : mu_intercept), multiplier=(centred ? 1 : tau_intercept)>[J] intercept;
  vector<offset=(centred ? 0 : mu_slope), multiplier=(centred ? 1 : tau_slope)>[J] slope;
}
model {
  target += -log(sigma);
  intercept ~ normal(mu_intercept, tau_intercept);
  slope ~ normal(mu_slope + rho * tau_slope / tau_intercept * (intercept - mu_intercept), tau_slope * sqrt(1 - square(rho)));
  y ~ normal(intercept[group] + slope[group] .* x, sigma);
}
