"""End to end, on draws from real samplers."""

import arviz as az
import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import pytest
import scipy
import statsmodels.formula.api as smf
import xarray as xr

import pymc_robust as pmr
from tests.exact import linear_fit, sd

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {"firm": RNG.choice(list("abcdefghijklmnopqrst"), 400), "x": RNG.normal(3, size=400)}
)
CODES = pd.factorize(DATA.firm)[0]
DATA["y"] = (
    RNG.normal(1, 0.6, 20)[CODES] * (DATA.x - 3) + RNG.normal(size=20)[CODES] + RNG.normal(size=400)
)
CLUSTERED = smf.ols("y ~ x", DATA).fit(cov_type="cluster", cov_kwds={"groups": CODES}).bse
QUIET = {"draws": 500, "tune": 400, "chains": 2, "cores": 1, "progressbar": False, "random_seed": 1}


def regression(scale=10, y=DATA.y):
    with pm.Model(coords={"row": DATA.index, "term": ["one", "x"]}) as model:
        b = pm.Normal("b", 0, scale, dims="term")
        mean = pm.Deterministic("mean", b[0] + b[1] * pm.Data("x", DATA.x, dims="row"), dims="row")
        pm.Data("firm", CODES, dims="row")
        pm.Normal("y", mean, pm.HalfNormal("sigma", 5), observed=y, dims="row")
    return model


@pytest.mark.parametrize("sampler", ["nutpie", "pymc", "nutpie itself"])
def test_a_fit_is_adjusted_and_used(sampler, tmp_path):
    model, design = regression(), pmr.Clustered("firm")
    with model:
        if sampler == "nutpie itself":
            fit = nutpie.sample(
                nutpie.compile_pymc_model(model), chains=2, seed=1, progress_bar=False
            )
        else:
            pm.sample(nuts_sampler=sampler, **QUIET).to_netcdf(tmp_path / "fit.nc")
            fit = xr.load_datatree(tmp_path / "fit.nc")
        robust = pmr.adjust(fit, design=design)
        xr.testing.assert_identical(pmr.adjust(robust, design=design), robust)
        predictive = pm.sample_posterior_predictive(robust, progressbar=False, random_seed=1)
    b, dof = robust.posterior["b"].values, robust["adjustment"]["dof"].values[:2]
    half_width = np.ptp(np.quantile(b, [0.025, 0.975], axis=(0, 1)), axis=0) / 2
    assert (half_width / scipy.special.stdtrit(dof, 0.975) / CLUSTERED).between(0.9, 1.15).all()
    assert ((dof > 4) & (dof < 19)).all()
    np.testing.assert_allclose(robust.posterior["mean"][..., 0], b @ [1, DATA.x[0]])
    assert predictive.posterior_predictive["y"].shape[-1] == 400
    assert az.summary(robust, var_names="b", round_to="none")["r_hat"].max() < 1.05
    az.plot_forest(robust, var_names="b")
    with pytest.raises(pmr.Refusal, match="belong to another model"):
        pmr.adjust(robust, model=regression(scale=0.5), design=design)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.slow
def test_a_tempered_fit_with_missing_values():
    y = DATA.y.mask(DATA.index % 10 == 0)
    with pmr.temper(regression(y=y), 0.25):
        fit = pm.sample(**QUIET | {"draws": 2000})  # The sd of a t's draws is noisy.
        robust = pmr.adjust(fit, design=pmr.Clustered(DATA.firm))
    ols = smf.ols("y ~ x", DATA[y.notna()]).fit(
        cov_type="cluster", cov_kwds={"groups": CODES[y.notna()]}
    )
    assert fit.posterior["sigma"].mean().item() == pytest.approx(ols.scale**0.5, rel=0.03)
    # The slope has 6 degrees of freedom, so its sd is well above statsmodels' plain error.
    model, exact = linear_fit(ols.model.exog, ols.model.endog, draws=4000)
    wanted = pmr.adjust(exact, model=model, design=pmr.Clustered(CODES[y.notna()]))
    np.testing.assert_allclose(sd(robust, "b"), sd(wanted, "b"), rtol=0.05)
    assert (sd(robust, "b") > ols.bse).all()
    imputed = robust.posterior["y_unobserved"].values
    np.testing.assert_array_equal(robust.posterior["y"][..., ::10], imputed)
    assert (imputed - robust.posterior["mean"].values[..., ::10]).std() == pytest.approx(
        np.sqrt(np.mean(robust.posterior["sigma"].values ** 2)), rel=0.02
    )
