"""Least squares, subset selection, ridge, the lasso and the exact posterior, on made-up houses."""

import numpy as np
import pandas as pd

import probjax as pj

rng = np.random.default_rng(0)
area = rng.lognormal(4.5, 0.3, 200)
houses = pd.DataFrame(
    {
        "area": area,
        "rooms": np.round(area / 25 + rng.normal(0, 0.7, 200)),
        "age": rng.uniform(0, 80, 200),
        "number": rng.integers(1, 99, 200),
        "district": rng.choice(["centre", "harbour", "hills"], 200),
    }
)
price = 2 * area - 0.5 * houses.age + 30 * (houses.district == "hills") + rng.normal(50, 25, 200)

(train, y), (test, y_test) = pj.split(houses, price)
X = pj.learn.one_hot(train, drop_first=True)
X_test = pj.learn.one_hot(test, drop_first=True, like=train)
print(pj.learn.correlation(X).round(2), pj.learn.partial_correlation(X).round(2), sep="\n")
print(pj.learn.least_squares(X, y).summary())
print(pj.learn.bayesian_regression(X, y).summary())

choices = {
    "forward selection": pj.learn.forward_selection(X, y),
    "best subset": pj.learn.best_subset(X, y),
    "ridge": pj.learn.ridge_cv(X, y, standardize=True),
    "lasso": pj.learn.lasso_cv(X, y, standardize=True),
}
for name, choice in choices.items():
    print(f"{name}: {choice.best}, test RMSE {pj.scores.mse(choice, X_test, y_test) ** 0.5:.1f}")

pj.plot.validation_curve(choices["lasso"]).figure.savefig("lasso_penalty.png")
path = pj.learn.lasso_path(X, y, standardize=True)
pj.plot.coefficient_path(path).figure.savefig("lasso_path.png")
