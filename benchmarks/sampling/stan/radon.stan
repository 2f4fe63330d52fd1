data {
  int N, J;
  array[N] int county;
  vector[N] x, y;
}
transformed data {
  array[N] int group;
  for (n in 1:N) {
    group[n] = county[n] + 1;
  }
}
parameters {
  real<lower=0> sigma_y, sigma_alpha, sigma_beta;
  real mu_alpha, mu_beta;
  vector[J] z_alpha, z_beta;
}
transformed parameters {
  vector[J] alpha = mu_alpha + sigma_alpha * z_alpha;
  vector[J] beta = mu_beta + sigma_beta * z_beta;
}
model {
  [sigma_y, sigma_alpha, sigma_beta] ~ std_normal();
  [mu_alpha, mu_beta] ~ normal(0, 10);
  z_alpha ~ std_normal();
  z_beta ~ std_normal();
  y ~ normal(alpha[group] + beta[group] .* x, sigma_y);
}
