"""Pooled effects get their own group's noise. The oracle is the mixed model's sandwich."""

import numpy as np
import pymc as pm
import pytest
import scipy

import pymc_robust as pmr
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.model.structure import Structure
from tests.casebook.cases import read
from tests.exact import as_fit, multilevel_draws, multilevel_model, sd

ON_AVERAGE = "corrected on average over groups"
pytestmark = pytest.mark.filterwarnings("ignore::pymc_robust.RobustWarning")


def mixed(y, X, terms, seed=0, draws=2000):
    """A normal mixed model, its Gibbs draws, and its design matrix.

    `terms` has each variable's groups and predictor.
    """
    rng, parts = np.random.default_rng(seed), {"b": X}
    with pm.Model() as model:
        mean = X @ pm.Flat("b", shape=X.shape[1])
        for name, (group, x) in terms.items():
            scale = pm.InverseGamma(f"{name}_variance", 2, y.var() / 100) ** 0.5
            mean += pm.Normal(name, 0, scale, shape=len(set(group)))[group] * x
            parts[name] = np.eye(group.max() + 1)[group] * np.reshape(x, (-1, 1))
        pm.Normal("y", mean, pm.InverseGamma("variance", 2, y.var() / 100) ** 0.5, observed=y)
    Z, sizes = np.hstack([*parts.values()]), [x.shape[1] for x in parts.values()]
    gram, variances, chain = Z.T @ Z, np.full(len(parts), y.var()), []
    for _ in range(draws + 100):
        prior = np.repeat([0, *1 / variances[1:]], sizes)
        root = np.linalg.cholesky(gram / variances[0] + np.diag(prior))
        pull = scipy.linalg.solve_triangular(root, y @ Z / variances[0], lower=True)
        theta = scipy.linalg.solve_triangular(root.T, pull + rng.normal(size=len(pull)))
        b, *effects = np.split(theta, np.cumsum(sizes)[:-1])
        squares = [(x @ x / 2 + y.var() / 100, len(x)) for x in (y - Z @ theta, *effects)]
        variances = np.array([total / rng.gamma(2 + count / 2) for total, count in squares])
        chain.append([b, *effects, *variances])
    names = [*parts, "variance", *(f"{name}_variance" for name in terms)]
    columns = zip(names, zip(*chain[100:], strict=True), strict=True)
    return model, as_fit({name: np.array(x) for name, x in columns}), Z


def coefficients(fit, terms):
    found = [fit.posterior[name].values for name in ("b", *terms)]
    return np.concatenate(found, axis=-1).reshape(-1, sum(x.shape[-1] for x in found))


def sandwich(fit, terms, Z, variances):
    """H⁻¹(V + P)H⁻¹, given each row's true variance."""
    means = fit.posterior.to_dataset().mean(["chain", "draw"])
    prior = [0 * means["b"], *(0 * means[x] + 1 / means[f"{x}_variance"] for x in terms)]
    prior, noise = np.diag(np.concatenate(prior)), float(means["variance"])
    inverse = np.linalg.inv(Z.T @ Z / noise + prior)
    return inverse @ (Z.T * variances @ Z / noise**2 + prior) @ inverse


LAYOUTS = {
    "slopes": lambda i, x: {"u": (i // 150, 1), "v": (i // 150, x)},
    "nested": lambda i, x: {"u": (i // 300, 1), "v": (i // 100, 1)},
    "crossed": lambda i, x: {"u": (i // 150, 1), "v": (i % 20, 1)},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_fitted_values_have_the_sandwich_of_the_true_noise(layout):
    rng = np.random.default_rng(0)
    i, x = np.arange(3600), rng.normal(size=3600)
    terms, X = LAYOUTS[layout](i, x), np.column_stack([x**0, x])
    noise = np.array([0.4, 1, 2.2])[terms["u"][0] % 3] * np.hypot(
        0.6, 0.8 * x * (layout == "slopes")
    )
    y = sum(rng.normal(size=g.max() + 1)[g] * z for g, z in terms.values())
    model, fit, Z = mixed(y + noise * rng.normal(size=3600), X, terms)
    robust = pmr.adjust(fit, model=model, design=pmr.Independent())
    rows = Z[::37].T
    wanted = np.sqrt(((sandwich(fit, terms, Z, noise**2) @ rows) * rows).sum(axis=0))
    plain, found = ((coefficients(own, terms) @ rows).std(axis=0) for own in (fit, robust))
    assert np.log(plain / wanted).std() > 0.25
    # About 100 rows show each group's noise, so an sd has an error of 7%. A slope's has 15%.
    assert abs(np.log(found / wanted).mean()) < 0.05
    assert np.log(found / wanted).std() < (0.2 if layout == "slopes" else 0.11)
    assert set(robust["status"]["u"].values) == set(robust["status"]["v"].values) == {ON_AVERAGE}
    moved = coefficients(robust, terms).mean(axis=0) - coefficients(fit, terms).mean(axis=0)
    assert np.abs(moved @ rows / wanted).max() < 0.1


@pytest.fixture(scope="module")
def sleep():
    table = read("sleep")
    subjects, group = np.unique(table["subject"], return_inverse=True)
    days = table["days"].to_numpy(float)
    terms = {"u": (group, 1), "v": (group, days)}
    model, fit, _ = mixed(table["reaction"].to_numpy(), np.column_stack([days**0, days]), terms)

    def mean(p):
        b = p["b"].values
        return p["u"] + b[..., :1] + 4.5 * (b[..., 1:] + p["v"].values)

    return {"idata": fit, "model": model, "derived": {"mean": mean}}, group, [*subjects].index(332)


def test_sleepstudys_noisiest_subject_is_widened_alike_by_every_design_and_route(sleep):
    given, group, noisiest = sleep
    ways = [
        {"design": pmr.Clustered(group)},
        {"design": pmr.Independent()},
        {"design": pmr.Independent(), "var_names": "u"},
        {"design": pmr.Clustered(group), "method": "refit", "cores": 1},
    ]
    first, *others = (pmr.summary(pmr.adjust(**given, **x), var_names="mean") for x in ways)
    # Its residuals have 2.3 times the model's sd, from ten rows.
    assert first["ratio"].argmax() == noisiest
    assert 1.7 < first["ratio"].max() < 2.5
    assert first["ratio"].min() < 0.85
    assert first["dof"].between(6, 25).all()
    for table in (first, *others):
        np.testing.assert_allclose(table["ratio"], first["ratio"], rtol=0.15)
        assert set(table["status"]) == {ON_AVERAGE}
    diagnosis = pmr.diagnose(**given, **ways[0], var_names="mean").summary
    np.testing.assert_allclose(diagnosis["robust_sd"], first["sd"], rtol=1e-3)


def test_the_paper_says_what_is_promised(sleep):
    given, group, _ = sleep
    robust = pmr.adjust(**given, design=pmr.Clustered(group))
    assert "cover on average over the groups" in pmr.describe(robust)
    legend = pmr.plot_intervals(robust, "mean").viz["figure"].item().legends[0]
    assert ON_AVERAGE in [text.get_text() for text in legend.get_texts()]


def test_centred_and_non_centred_effects_and_their_averages_agree():
    rng, group = np.random.default_rng(1), np.arange(600) // 20
    y = rng.normal(size=30)[group] + np.where(group < 6, 3, 1) * rng.normal(size=600)
    X, found = np.ones((600, 1)), []
    for centred in (True, False):
        fit = multilevel_draws(X, y, group, np.random.default_rng(0), centred=centred)
        given = {"model": multilevel_model(X, y, group, centred), "design": pmr.Clustered(group)}
        found.append(pmr.adjust(fit, derived={"mean": lambda p: p["u"] + p["b"].values}, **given))
    np.testing.assert_allclose(sd(found[0], "mean"), sd(found[1], "mean"), rtol=0.03)
    given["design"] = pmr.Independent()
    whole = pmr.adjust(fit, derived={"mean": lambda p: p["u"] + p["b"].values}, **given)
    rows = (fit.posterior["u"] + fit.posterior["b"].values)[..., group].drop_vars("u_dim_0")
    means = pmr.average(fit, rows.rename("mean"), by=group, **given)
    np.testing.assert_allclose(sd(means, "mean"), sd(whole, "mean"), rtol=0.08)
    assert set(means["status"]["mean"].values) == {ON_AVERAGE}
    given["design"] = pmr.Clustered(group)
    means = pmr.average(fit, rows.rename("mean"), by=group, **given)
    assert set(means["status"]["mean"].values) == {ON_AVERAGE}
    assert pmr.diagnose(fit, **given).summary.loc["u[0]", "ratio"] > 1.5


def test_groups_that_hold_several_clusters_are_not_taken_for_independent_rows():
    rng, room = np.random.default_rng(3), np.arange(960) // 8
    school, X = room // 6, np.ones((960, 1))
    y = rng.normal(size=20)[school] + rng.normal(size=120)[room] + rng.normal(size=960)
    fit, model = multilevel_draws(X, y, school, rng), multilevel_model(X, y, school)
    robust = pmr.adjust(fit, model=model, design=pmr.Clustered(room))
    assert robust.attrs["uncorrected"].split(", ")[-1] == "u"


@pytest.mark.parametrize(("nu", "shown"), [(3, False), (100, True)])
def test_a_student_t_cannot_show_a_groups_noise(nu, shown):
    rng, group = np.random.default_rng(4), np.arange(300) // 10
    with pm.Model() as model:
        mean = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=30)[group]
        pm.StudentT("y", nu=nu, mu=mean, observed=rng.standard_t(nu, 300))
    structure = Structure(PyMCObjective(model), rng.normal(0, 0.3, (5, 31)))
    assert bool(structure.noise_shown_by(np.arange(31) > 0)) is shown


@pytest.mark.parametrize(("family", "level"), [("binary", -2.5), ("binary", 0), ("counts", -2)])
def test_rare_outcomes_and_binary_rows_show_no_noise_of_their_own(family, level):
    """The effects' mean and sd are held fixed, so each group's posterior is a grid."""
    rng, group = np.random.default_rng(2), np.arange(1200) // 20
    grid, rate = np.linspace(-6, 6, 2000), {"binary": scipy.special.expit, "counts": np.exp}[family]
    means = rate(level + rng.normal(size=60)[group])
    y = rng.binomial(1, means) if family == "binary" else rng.poisson(means)
    points = level + grid
    constant = np.logaddexp(0, points) if family == "binary" else np.exp(points)
    heights = np.outer(np.bincount(group, y), points) - 20 * constant

    def logs(mean):
        return heights - (points - mean) ** 2 / 2

    level = max(points[::5], key=lambda mean: scipy.special.logsumexp(logs(mean), axis=1).sum())
    with pm.Model() as model:
        score = pm.Normal("u", pm.Normal("level", level, 0.01), 1, shape=60)[group]
        if family == "binary":
            pm.Bernoulli("y", logit_p=score, observed=y)
        else:
            pm.Poisson("y", pm.math.exp(score), observed=y)
    u = [rng.choice(points, 2000, p=own) for own in scipy.special.softmax(logs(level), axis=1)]
    fit = as_fit({"level": rng.normal(level, 0.01, 2000), "u": np.transpose(u)})
    robust = pmr.adjust(fit, model=model, design=pmr.Clustered(group))
    assert set(robust["status"]["u"].values) == {ON_AVERAGE}
    np.testing.assert_allclose(sd(robust, "u"), sd(fit, "u"), rtol=0.06)


def test_each_of_many_groups_reports_its_own_degrees_of_freedom():
    """There are more groups than the small-sample rule is applied to."""
    rng, sizes = np.random.default_rng(0), np.tile([4, 60], 130)
    group = np.repeat(np.arange(260), sizes)
    means, sds = rng.normal(size=260), rng.lognormal(0, 0.6, 260)
    y = means[group] + sds[group] * rng.normal(size=len(group))
    model, fit, _ = mixed(y, np.ones((len(y), 1)), {"u": (group, 1)}, draws=1000)
    dof = pmr.adjust(fit, model=model, design=pmr.Clustered(group))["dof"]["u"].values
    assert 2 * dof[sizes == 4].max() < dof[sizes == 60].min()


def test_no_effect_is_flagged_for_a_width_that_stays():
    """One wild group makes σ far wider, and σ sets how far the small groups shrink."""
    rng, group = np.random.default_rng(0), np.append(np.arange(320) % 80, np.full(100, 80))
    y = rng.normal(0, 3, 81)[group] + np.where(group == 80, 4, 1) * rng.normal(size=420)
    model, fit, _ = mixed(y, np.ones((420, 1)), {"u": (group, 1)})
    table = pmr.diagnose(fit, model=model, design=pmr.Clustered(group), var_names=["u", "variance"])
    flagged = table.summary.query("flagged")
    assert "variance" in flagged.index
    assert not flagged["ratio"].between(1 / 1.15, 1.15).any()
