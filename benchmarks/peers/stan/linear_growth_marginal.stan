// Each group's least-squares line (a, b) is normal about the population's, with covariance Sigma + sigma^2 (X'X)^-1.
data { int J, N; array[N] int group; vector[N] y, x; }
transformed data {
  vector[J] n = zeros_vector(J), sx = n, sxx = n, sy = n, sxy = n;
  for (i in 1:N) {
    int j = group[i];
    n[j] += 1; sx[j] += x[i]; sxx[j] += square(x[i]); sy[j] += y[i]; sxy[j] += x[i] * y[i];
  }
  vector[J] det = n .* sxx - square(sx), v11 = sxx ./ det, v12 = -sx ./ det, v22 = n ./ det;
  vector[J] a = v11 .* sy + v12 .* sxy, b = v12 .* sy + v22 .* sxy;
  real within = dot_self(y - a[group] - b[group] .* x);
}
parameters {
  real mu_intercept, mu_slope;
  real<lower=0> tau_intercept, tau_slope, sigma;
  real<lower=-1, upper=1> rho;
}
model {
  real s2 = square(sigma);
  vector[J] c11 = square(tau_intercept) + s2 * v11, c12 = rho * tau_intercept * tau_slope + s2 * v12, lean = c12 ./ c11;
  target += -(N - 2 * J + 1) * log(sigma) - within / (2 * s2);
  a ~ normal(mu_intercept, sqrt(c11));
  b ~ normal(mu_slope + lean .* (a - mu_intercept), sqrt(square(tau_slope) + s2 * v22 - lean .* c12));
}
generated quantities {
  array[J] real intercept, slope;
  {
    real s2 = square(sigma), apart = 1 - square(rho);
    real q11 = inv_square(tau_intercept) / apart, q22 = inv_square(tau_slope) / apart;
    real q12 = -rho / (tau_intercept * tau_slope * apart);
    vector[J] p11 = q11 + n / s2, p12 = q12 + sx / s2, p22 = q22 + sxx / s2, d = p11 .* p22 - square(p12);
    vector[J] h1 = q11 * mu_intercept + q12 * mu_slope + sy / s2, h2 = q12 * mu_intercept + q22 * mu_slope + sxy / s2;
    intercept = normal_rng((p22 .* h1 - p12 .* h2) ./ d, sqrt(p22 ./ d));
    slope = normal_rng((h2 - p12 .* to_vector(intercept)) ./ p22, inv_sqrt(p22));
  }
}
