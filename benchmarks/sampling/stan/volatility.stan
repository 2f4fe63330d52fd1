data {
  int N;
  vector[N] y;
}
parameters {
  real mu;
  real<lower=-1, upper=1> phi;
  real<lower=0> sigma;
  vector[N] z;
}
transformed parameters {
  vector[N] h = sigma * z;
  h[1] /= sqrt(1 - square(phi));
  for (n in 2:N) {
    h[n] += phi * h[n - 1];
  }
  h += mu;
}
model {
  mu ~ normal(0, 5);
  sigma ~ cauchy(0, 2);
  z ~ std_normal();
  y ~ normal(0, exp(h / 2));
}
