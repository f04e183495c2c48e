import numpy as np
import pymc as pm
import pytest
import scipy
import xarray as xr

import pymc_robust as pmr
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.refit.nuts import Refit

Y = np.random.default_rng(0).normal(3, 1, 200)


def location(y=Y):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 10), 1, observed=y)
    return model


def posterior(alpha):
    """The conjugate mean and variance."""
    rows = 1 / (1 / alpha + 1 / len(Y))
    return rows * Y.mean() / (rows + 0.01), 1 / (rows + 0.01)


@pytest.mark.parametrize("alpha", [0.5, 50, np.inf])
def test_the_posterior_is_the_conjugate_one(alpha):
    objective, (mean, variance) = PyMCObjective(pmr.coarsen(location(), alpha)), posterior(alpha)
    points = np.array([[2.0], [3.0], [5.0]])
    gaps = [objective.logp(x) for x in points] + (points[:, 0] - mean) ** 2 / (2 * variance)
    assert np.ptp(gaps) < 1e-9


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_n_counts_units():
    def count(model, **options):
        return 50 / PyMCObjective(pmr.coarsen(model, 50, **options)).eta - 50

    assert count(location(np.r_[Y, np.nan])) == pytest.approx(200)
    assert count(pmr.weight(location(), frequency=np.full(200, 3))) == pytest.approx(600)
    assert count(location(), design=pmr.Clustered(np.arange(200) % 20)) == pytest.approx(20)
    assert count(location(Y.reshape(40, 5)), design=pmr.Independent(0)) == pytest.approx(40)
    with pytest.raises(pmr.Refusal, match="Independent"):
        count(location(Y.reshape(40, 5)))


def test_it_follows_set_data():
    with pm.Model() as model:
        alpha, y = pm.Data("alpha", 50), pm.Data("outcome", Y)
        pm.Normal("y", pm.Normal("mu"), 1, observed=y, shape=y.shape)
    coarse = pmr.coarsen(model, alpha)
    pm.set_data({"alpha": 10, "outcome": Y[:30]}, model=coarse)
    assert PyMCObjective(coarse).eta == pytest.approx(0.25)
    assert PyMCObjective(model).eta == 1


@pytest.mark.parametrize("alpha", [0, -1, np.nan, "5", [1, 2], True])
def test_a_bad_alpha_is_named(alpha):
    with pytest.raises((ValueError, TypeError), match="`alpha`"):
        pmr.coarsen(location(), alpha)


def test_the_curve_matches_its_closed_form(tmp_path):
    def fit(alpha):
        mean, variance = posterior(alpha)
        return scipy.stats.norm(mean).logpdf(Y).mean() - variance / 2

    curve = pmr.coarsening_curve(
        model=location(), draws=2000, random_seed=0, cores=1, progressbar=False
    )
    exact = [fit(alpha) for alpha in curve["alpha"].values]
    assert (abs(curve["fit"] - exact) < 4 * curve["fit_mcse"]).all()
    # A draw's fit has an sd of about variance / √2. Allow an effective size of a tenth of 2,000.
    variances = posterior(curve["alpha"].values)[1]
    assert (curve["fit_mcse"] < variances / np.sqrt(2 * 200)).all()
    assert curve["chosen"] == pytest.approx(1 / (2 * 0.05), rel=0.2)
    curve.to_netcdf(tmp_path / "curve.nc")
    axes = pmr.plot_coarsening(xr.load_dataset(tmp_path / "curve.nc")).get_target("fit", {})
    assert axes.lines[1].get_xdata()[0] == curve["chosen"]
    with pytest.raises(pmr.Refusal, match="`alpha` must be above 0"):
        pmr.coarsening_curve([10, 0], model=location())


def test_the_curve_ignores_which_of_two_equal_modes_a_chain_is_in(monkeypatch):
    def mirrored(objective, seed, weights=None, **_):
        scale = (len(Y) * (1 if weights is None else weights[0])) ** -0.5
        mu = np.random.default_rng(seed).normal(Y.mean(), scale, (2, 500)) * [[1], [-1]]
        return Refit(mu[..., None], 0 * mu, mu == 0)

    monkeypatch.setattr("pymc_robust.methods.coarsening.curve.refit", mirrored)
    with pm.Model() as model:
        pm.Normal("y", abs(pm.Flat("mu")), 1, observed=Y)
    curve = pmr.coarsening_curve([5, 20], model=model, random_seed=0, cores=1, progressbar=False)
    assert curve["chosen"] == pytest.approx(10, rel=0.2)
    with pytest.raises(pmr.Refusal, match="could not be sampled: R-hat"):
        pmr.coarsening_curve(model=location(), progressbar=False)
