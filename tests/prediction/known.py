"""Results with given values, so that each prediction has an exact answer."""

import probjax as pj


class Known:
    predict = pj.Fit.predict
    _pooled = pj.Fit._pooled

    def __init__(self, model, **params):
        self.model, self.params = model, params


def sharp(mean):
    return pj.Normal(mean, 1e-9)
