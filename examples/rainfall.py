"""Are wet days independent? Fit two models, check each, compare them and save the better."""

import matplotlib.pyplot as plt
import numpy as np

import probjax as pj

# Days with over 5 mm of rain from 18 to 31 August in South West England and Wales, for each year
# from 1931 to 2024 (Met Office HadUKP; Alexander and Jones).
wet = np.repeat(np.arange(9), [21, 16, 22, 14, 8, 5, 4, 3, 1])


@pj.model
def binomial(m, wet):
    m.observe("wet", pj.Binomial(14, m.param("p", pj.Uniform(0, 1))), wet)


@pj.model
def beta_binomial(m, wet):
    a = m.param("a", pj.HalfNormal(50))
    b = m.param("b", pj.HalfNormal(50))
    m.observe("wet", pj.BetaBinomial(14, a, b), wet)


def dry_fortnights(wet):
    return np.sum(wet == 0)


posteriors = {"binomial": pj.sample(binomial(wet)), "beta-binomial": pj.sample(beta_binomial(wet))}
figure, axes = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
for ax, (name, post) in zip(axes, posteriors.items(), strict=True):
    check = pj.predictive_check(post, dry_fortnights)
    print(post, check, sep="\n", end="\n\n")
    pj.plot.predictive_check(check, ax=ax).set_title(name)
figure.savefig("rainfall.png")

table = pj.compare(posteriors)
print(table)
posteriors[table.index[0]].save("rainfall.probjax")
