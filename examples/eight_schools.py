"""Eight schools: one hierarchy, written once, answered by empirical Bayes and by full Bayes."""

import warnings

import probjax as pj

# The estimated effect of coaching in each school, and its standard error (Rubin 1981).
EFFECT = [28, 8, -3, 7, -1, 1, 18, 12]
ERROR = [15, 10, 16, 11, 9, 11, 10, 18]


@pj.model
def eight_schools(m, school, effect, error):
    mu = m.param("mu", pj.Normal(0, 5))
    tau = m.param("tau", pj.HalfCauchy(5))
    theta = m.param("theta", pj.Normal(mu, tau), over=school)
    m.observe("effect", pj.Normal(theta[school.codes], error), effect)


model = eight_schools(list("ABCDEFGH"), EFFECT, ERROR)

with warnings.catch_warnings(action="ignore", category=pj.InferenceWarning):
    fit = pj.fit_mle(model, integrate=["theta"])
print("Empirical Bayes pools the schools completely:", *fit.problems, sep="\n")
print(fit.summary().round(2))
print("Yet the data allow tau up to {1:.1f}.".format(*fit.interval("tau", method="profile")))

print("\nFull Bayes averages over tau, and so keeps the schools apart:")
print(pj.sample(model).summary().round(2))
