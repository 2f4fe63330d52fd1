data {
  int N, rows;
  array[N] int first, second;
  real scaling;
  vector[rows] log_exposure;
  array[rows] int y;
}
transformed data {
  array[N] int from, onto;
  for (n in 1:N) {
    from[n] = first[n] + 1;
    onto[n] = second[n] + 1;
  }
}
parameters {
  real beta0;
  real<lower=0> sigma;
  real<lower=0, upper=1> rho;
  vector[rows] theta, phi;
}
model {
  beta0 ~ std_normal();
  sigma ~ std_normal();
  rho ~ beta(0.5, 0.5);
  theta ~ std_normal();
  target += -0.5 * dot_self(phi[from] - phi[onto]);
  sum(phi) ~ normal(0, 0.001 * rows);
  y ~ poisson_log(log_exposure + beta0 + sigma * sqrt(1 - rho) * theta
                  + sigma * sqrt(rho / scaling) * phi);
}
