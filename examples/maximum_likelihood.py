"""Fit a dose-response curve by maximum likelihood, and ask how sure its median dose is."""

import numpy as np

import probjax as pj


@pj.model
def dose_response(m, dose, exposed, killed):
    intercept, slope = m.param("intercept"), m.param("slope")
    m.derive("median_dose", -intercept / slope)
    m.observe("killed", pj.Binomial(exposed, logits=intercept + slope * dose), killed)


# Beetles killed by carbon disulphide, by log dose (Bliss, 1935).
dose = np.array([1.6907, 1.7242, 1.7552, 1.7842, 1.8113, 1.8369, 1.8610, 1.8839])
exposed = np.array([59, 60, 62, 56, 63, 59, 62, 60])
killed = np.array([6, 13, 18, 28, 52, 53, 61, 60])

model = dose_response(dose, exposed, killed)
fit = pj.fit_mle(model)
print(fit.summary().round(4), end="\n\n")

intervals = {
    "Wald": fit.interval("median_dose"),
    "profile": fit.interval("median_dose", method="profile"),
    "bootstrap": pj.bootstrap(fit, kind="parametric").interval("median_dose"),
}
for method, (lower, upper) in intervals.items():
    print(f"95% {method} interval of the median dose: {lower:.4f} to {upper:.4f}")

test = pj.likelihood_ratio_test(pj.fit_mle(model.fix(slope=0)), fit)
print(f"Does the dose matter? Chi-squared {test.statistic:.1f}, p = {test.p_value:.1g}")
