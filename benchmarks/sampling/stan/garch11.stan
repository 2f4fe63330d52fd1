data {
  int N;
  vector[N] y;
  real sigma1;
}
parameters {
  real mu;
  real<lower=0> alpha0;
  real<lower=0, upper=1> alpha1;
  real<lower=0, upper=1 - alpha1> beta1;
}
model {
  vector[N] shock = alpha0 + alpha1 * square(y - mu);
  vector[N] v;
  v[1] = square(sigma1);
  for (t in 2:N) {
    v[t] = fma(beta1, v[t - 1], shock[t - 1]);
  }
  y ~ normal(mu, sqrt(v));
}
