// Poisson counts on a map, with an ICAR field that sums to zero, or BYM2 if theta has entries.
#include <TMB.hpp>

template <class Type>
Type objective_function<Type>::operator()() {
  DATA_VECTOR(y);
  DATA_VECTOR(offset);
  DATA_SPARSE_MATRIX(differences);  // From running totals to a field that sums to zero.
  DATA_SPARSE_MATRIX(precision);    // Of those totals, scaled.
  DATA_SCALAR(log_constant);
  PARAMETER(intercept);
  PARAMETER(log_scale);
  PARAMETER(logit_mixing);
  PARAMETER_VECTOR(totals);
  PARAMETER_VECTOR(theta);

  Type loss = Type(0.5) * (totals * (precision * totals)).sum() - log_constant;
  vector<Type> effect = differences * totals;
  if (theta.size()) {
    Type mixing = invlogit(logit_mixing);
    effect = sqrt(mixing) * effect + sqrt(1 - mixing) * theta;
    loss -= dnorm(theta, Type(0), Type(1), true).sum();
  }
  vector<Type> rate = exp(offset + intercept + exp(log_scale) * effect);
  return loss - dpois(y, rate, true).sum();
}
