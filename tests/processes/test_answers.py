"""Fits, posteriors and forecasts, against statsmodels, scikit-learn, mgcv and dense algebra."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk

import probjax as pj
from models.processes import curve, local_level
from probjax.modeling.analysis import checked_structure
from tests.processes import dense

pytestmark = pytest.mark.slow

DRAWS = 4000


def assert_moments(draws, mean, sd):
    """Of independent draws, within 4.5 Monte Carlo errors."""
    np.testing.assert_array_less(np.abs(draws.mean(axis=0) - mean) / sd, 4.5 / len(draws) ** 0.5)
    np.testing.assert_allclose(draws.std(axis=0), sd, 4.5 / (2 * len(draws)) ** 0.5)


@pytest.fixture(scope="module")
def nile():
    """The river's flow, shuffled and with a gap; our fit; and the Kalman filter's."""
    flow = sm.datasets.nile.load_pandas().data.volume.mask(lambda y: y.index.isin([30, 31, 32]))
    table = pd.DataFrame({"time": pd.date_range("1871", periods=100, freq="YS"), "y": flow})
    model = local_level.from_table(table.dropna().sample(frac=1, random_state=0))
    peer = sm.tsa.UnobservedComponents(flow, "llevel", use_exact_diffuse=True)
    options = {"method": "nm", "xtol": 1e-9, "ftol": 1e-12, "maxiter": 2000, "disp": False}
    return pj.fit_mle(model, integrate="level"), peer.fit(cov_type="approx", **options)


def test_a_local_level_is_the_kalman_filter(nile):
    fit, peer = nile
    sds = np.array([fit.params["noise"], fit.params["drift"]])
    np.testing.assert_allclose(sds**2, peer.params, 1e-4)
    np.testing.assert_allclose(2 * sds * [fit.se["noise"], fit.se["drift"]], peer.bse, 1e-2)
    # The filter counts the first row as a standard normal density at 0.
    assert fit.log_likelihood == pytest.approx(peer.llf + np.log(2 * np.pi) / 2, abs=1e-6)
    smoothed = np.delete(peer.smoothed_state[0], [30, 31, 32])
    np.testing.assert_allclose(fit.params["level"], smoothed, 1e-5)
    assert fit.info["time_units"] == {"level": "year"}


def test_its_forecasts_and_gaps_have_the_filters_variance(nile):
    fit, peer = nile
    draws = fit.predict(time=["1980-01-01", "1902-01-01", "1971-01-01"], draws=DRAWS)["y"]
    ahead = peer.get_forecast(10)
    mean, sd = ahead.predicted_mean.to_numpy(), ahead.se_mean.to_numpy()
    gap = np.sqrt(peer.smoothed_state_cov[0, 0, 31] + peer.params.iloc[0])
    assert_moments(draws, [mean[9], peer.smoothed_state[0, 31], mean[0]], [sd[9], gap, sd[0]])
    with pytest.raises(pj.DataError, match=r"off the grid .* 1 year"):
        fit.predict(time=[pd.Timestamp("1980-06-01")])
    with pytest.raises(pj.DataError, match="must be dates"):
        fit.predict(time=[1980])


def test_a_saved_fit_forecasts_and_is_plotted(nile, tmp_path):
    fit, peer = nile
    fit.save(tmp_path / "nile.probjax")
    loaded = pj.load(tmp_path / "nile.probjax", fit.model)
    assert loaded.summary().index[1] == "level[1871-01-01 00:00:00]"
    ax = pj.plot.process(loaded, "level", pd.date_range("1971", periods=5, freq="YS"))
    past, future = ax.lines
    error = 4.5 * np.sqrt(peer.smoothed_state_cov.max() / 500)
    np.testing.assert_allclose(past.get_ydata(), fit.params["level"], 0, error)
    assert list(pd.DatetimeIndex(future.get_xdata()).year) == [*range(1970, 1976)]
    assert fit.model.graph().edges == (("drift", "level"), ("level", "y"), ("noise", "y"))
    plt.close("all")


def test_an_autoregression_is_statsmodels(reference_data):
    @pj.model
    def lake(m, year, level):
        partial = m.param("partial", pj.interval(-1, 1), shape=2)
        process = pj.AR(partial=partial, scale=m.param("scale", pj.positive), loc=m.param("mean"))
        m.derive("first", partial[0] * (1 - partial[1]))
        m.observe("level", pj.Normal(m.process("x", process, at=year), 0.1), level)

    table = pd.read_csv(reference_data / "series" / "lake_huron.csv")
    table.loc[[10, 11, 50], "level"] = np.nan
    fit = pj.fit_mle(lake.from_table(table.dropna()), integrate="x")
    peer = sm.tsa.SARIMAX(table.level, np.ones(98), (2, 0, 0), measurement_error=True)
    found = fit.params
    at_ours = peer.smooth(
        [found["mean"], found["first"], found["partial"][1], 0.01, found["scale"] ** 2],
        cov_type="approx",
    )
    assert fit.log_likelihood == pytest.approx(at_ours.llf, abs=1e-6)
    np.testing.assert_allclose(np.delete(peer.score(at_ours.params), 3), 0, atol=2e-3)
    ahead = at_ours.get_forecast(4, exog=np.ones(4))
    draws = fit.predict(year=range(1973, 1977), draws=DRAWS)["level"]
    assert_moments(draws, ahead.predicted_mean.to_numpy(), ahead.se_mean.to_numpy())


@pytest.fixture(scope="module")
def wave():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 60).round(1)
    y = np.sin(1.5 * x) + 0.3 * rng.normal(size=60)
    kernel = sk.ConstantKernel() * sk.RBF() + sk.WhiteKernel()
    return x, y, GaussianProcessRegressor(kernel).fit(x[:, None], y)


@pytest.mark.parametrize("basis", [None, 40])
def test_gp_regression_is_scikit_learns(wave, basis):
    x, y, peer = wave
    fit = pj.fit_mle(curve(x, y, basis), integrate="f")
    found = [fit.params["amplitude"] ** 2, fit.params["length"], fit.params["noise"] ** 2]
    np.testing.assert_allclose(found, np.exp(peer.kernel_.theta), 1e-3)
    assert fit.log_likelihood == pytest.approx(peer.log_marginal_likelihood_value_, abs=1e-4)
    new = np.array([-1.5, x[0], 3.33, 11.0])
    assert_moments(fit.predict(x=new, draws=DRAWS)["y"], *peer.predict(new[:, None], True))
    if basis:
        with pytest.raises(pj.DataError, match=r"too far .* boundary="):
            fit.predict(x=[14.0])


@pytest.mark.parametrize(
    ("length", "cause"), [(0.2, "Raise basis= to"), (1.1, None), (9.0, "boundary=")]
)
def test_a_poor_basis_is_a_problem(wave, length, cause):
    model = curve(*wave[:2], 20).fix(amplitude=1.0, length=length)
    if cause is None:
        assert not pj.fit_mle(model, integrate="f").problems
        return
    with pytest.warns(pj.InferenceWarning, match=f"poor_approximation: .*{cause}"):
        pj.fit_mle(model, integrate="f")


def test_a_spline_is_mgcvs(reference_data):
    """mgcv 1.9-4: gam(accel ~ s(times, bs = "cr", k = 10), method = "REML")."""

    @pj.model
    def smooth(m, times, accel):
        effect = m.process("f", pj.Spline(m.param("wiggle", pj.positive)), at=times)
        mean = m.derive("mean", m.param("intercept") + effect)
        m.observe("accel", pj.Normal(mean, m.param("sigma", pj.positive)), accel)

    model = smooth.from_table(pd.read_csv(reference_data / "series" / "mcycle.csv"))
    fit = pj.fit_mle(model, integrate=["intercept", "f"])
    assert fit.params["sigma"] == pytest.approx(22.4911064, rel=1e-5)
    mean = [-2.978454, -24.377979, -115.216884, 27.233583, -0.740045, 1.557304]
    sd = [6.650658, 4.622479, 5.408200, 6.178733, 6.615247, 27.574267]
    assert_moments(fit.predict(times=[5, 15, 20, 30, 45, 65], draws=DRAWS)["mean"], mean, sd)


@pj.model
def panel(m, firm, year, x, y):
    phi = m.param("phi", pj.Uniform(-1, 1), over=firm)
    level = m.process("level", pj.AR(phi[:, None], 0.5, 1.0), at=year - 2000, by=firm)
    mean = m.derive("mean", level + m.param("slope", pj.Normal(0, 1)) * (x - x.mean()))
    m.observe("y", pj.Normal(mean, m.param("noise", pj.Uniform(0.2999, 0.3001))), y)


def test_copies_are_collapsed_and_forecast_one_by_one():
    rng = np.random.default_rng(0)
    firm, time = np.repeat([7, 3], 40), np.r_[0:40, 5:45]
    x, y = rng.normal(size=80), rng.normal(size=80)
    model = panel(pj.groups(firm), time + 2000, x, y).fix(phi={3: -0.6, 7: 0.9})
    post = pj.sample(model)
    assert set(post.info["collapsed"]) == {"level", "slope"}
    assert post["level"].shape == (4, 1000, 2, 45)

    new = pd.DataFrame({"firm": [3, 7, 7, 3], "year": [2046, 2046, 2042, 2010], "x": [0, 1, 2, 3]})
    firms, times = np.r_[firm, new.firm], np.r_[time, new.year - 2000]
    phi, centred = np.where(firms == 3, -0.6, 0.9), np.r_[x, new.x] - x.mean()
    lags = np.abs(times[:, None] - times)
    covariance = (firms[:, None] == firms) * 0.25 * phi**lags / (1 - phi**2)
    covariance += np.outer(centred, centred) + np.diag(0.09 * (np.arange(84) < 80))
    mean, covariance = dense.conditional(np.ones(84), covariance, np.arange(80), y)
    dense.assert_drawn_from(post.predict(new)["mean"], mean[80:], covariance[80:, 80:])


def test_a_new_copy_is_drawn_from_the_prior_unless_that_is_flat():
    @pj.model
    def walks(m, firm, year, y, initial):
        level = m.process("level", pj.RandomWalk(2.0, initial=initial), at=year, by=firm)
        m.observe("y", pj.Normal(m.derive("mean", level), 1), y)

    data = ([1, 1, 2, 2], [0, 2, 0, 1], [1.0, 2.0, 3.0, 4.0])
    fit = pj.fit_map(walks(*data, pj.Normal(5, 1)))
    draws = fit.predict(firm=[3, 3, 4], year=[0, 3, 3], draws=DRAWS)["mean"]
    dense.assert_drawn_from(draws, [5, 5, 5], np.array([[1, 1, 0], [1, 13, 0], [0, 0, 13]]))
    with pytest.raises(pj.DataError, match="initial="):
        pj.fit_map(walks(*data, None)).predict(firm=[3], year=[0])


def test_a_disease_map_is_laplaces_approximation_by_dense_algebra():
    @pj.model
    def disease(m, areas, area, y):
        effect = m.process("effect", pj.BYM2(areas, 0.8, 0.7), at=area)
        m.observe("y", pj.Poisson(log_rate=m.param("intercept") + effect), y)

    area, y = np.array([0, 1, 1, 2, 4, 5, 6, 7, 8]), np.array([31, 45, 52, 12, 80, 20, 66, 25, 41])
    areas = pj.adjacency(dense.PAIRS, labels=range(dense.AREAS))
    fit = pj.fit_mle(disease(areas, area, y), integrate="effect")

    root = np.linalg.cholesky(0.64 * (0.7 * dense.icar() + 0.3 * np.eye(dense.AREAS)))
    z, rows = np.zeros(dense.AREAS), root[area]
    for _ in range(30):
        rate = np.exp(fit.params["intercept"] + rows @ z)
        hessian = np.eye(dense.AREAS) + rows.T @ (rate[:, None] * rows)
        z += np.linalg.solve(hessian, rows.T @ (y - rate) - z)
    height = stats.poisson(rate).logpmf(y).sum() - z @ z / 2
    assert fit.log_likelihood == pytest.approx(height - np.linalg.slogdet(hessian)[1] / 2, abs=1e-6)
    np.testing.assert_allclose(fit.params["effect"], root @ z, atol=1e-6)
    assert fit.predict(area=[3], draws=2)["y"].shape == (2, 1)
    with pytest.raises(pj.DataError, match="not on the map"):
        fit.predict(area=[9])


@pj.model
def smooth_or_line(m, x, y, spline=True, line=False, where=None):
    mean = m.param("intercept") + (m.param("slope") * x if line else 0)
    if spline:
        mean += m.process("f", pj.Spline(m.param("wiggle", pj.positive)), at=x)
    m.observe("y", pj.Normal(mean, m.param("noise", pj.positive)), y, where=where)


def test_a_splines_fit_and_its_test_against_a_line_are_free_of_units():
    x = stats.zscore(np.linspace(0, 1, 40))
    y = 0.6 * np.sin(3 * x) + np.random.default_rng(0).normal(0, 0.7, 40)
    found = []
    for unit in (1, 1000):
        curved = pj.fit_mle(smooth_or_line(x, y * unit), integrate="f")
        line = pj.fit_mle(smooth_or_line(x, y * unit, False, True), integrate="slope")
        statistic = pj.likelihood_ratio_test(line, curved).statistic
        found.append([curved.params["wiggle"] / unit, statistic])
    np.testing.assert_allclose(*found, rtol=1e-4)
    with pytest.raises(pj.ModelError, match="flat part"):
        pj.likelihood_ratio_test(pj.fit_mle(smooth_or_line(x, y * 1000, False)), curved)


def test_a_fit_that_could_only_mislead_is_refused_or_warned_of():
    x = np.linspace(0, 1, 40)
    with pytest.raises(pj.ModelError, match=r"Add \['f'\] to integrate="):
        pj.fit_mle(smooth_or_line(x, x))
    with pytest.raises(pj.ModelError, match="'slope' cannot be told from the flat part of 'f'"):
        pj.fit_mle(smooth_or_line(x, x, line=True), integrate="f")
    with pytest.warns(pj.InferenceWarning, match="spread over rows"):
        checked_structure(smooth_or_line(x, x, where=x < 0.5))


def test_a_process_is_integrated_beside_effects_that_are_not_gaussian():
    @pj.model
    def two_parts(m, time, y, counts):
        x = m.process("x", pj.AR(0.6, m.param("scale", pj.positive)), at=time)
        m.observe("y", pj.Normal(x, 0.5), y)
        m.observe("counts", pj.Poisson(m.param("rate", pj.Gamma(3, 1))), counts)

    time, y = np.array([0, 1, 2, 4, 5, 7]), np.array([1.0, 2.0, 0.5, -1.5, -1.0, 1.0])
    fit = pj.fit_mle(two_parts(time, y, [40, 42]), integrate=["x", "rate"])

    def loss(scale):
        covariance = dense.autoregression(8, [0.6], scale, 0)[1][np.ix_(time, time)]
        return -stats.multivariate_normal(cov=covariance + np.eye(6) / 4).logpdf(y)

    expected = optimize.minimize_scalar(loss, bracket=(0.5, 1.5)).x
    assert fit.params["scale"] == pytest.approx(expected, rel=1e-5)
