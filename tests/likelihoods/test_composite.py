from itertools import combinations, product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import scipy

import pymc_robust as pmr
from pymc_robust import composite
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from tests.exact import as_fit, metropolis_fit

DATA = np.random.default_rng(0).normal(size=(7, 3))
SITES = np.random.default_rng(1).uniform(size=(6, 2))


def margins(value, mu):
    return pm.logp(pm.Normal.dist(mu, 1), value)


def build(logp=margins, observed=DATA, count=1, params=lambda theta: theta, **options):
    with pm.Model() as model:
        theta = [pm.Normal(f"theta{i}", 0, 100) for i in range(count)]
        pmr.Composite("y", logp, *params(theta), observed=observed, **options)
    return model


def terms(model, *theta):
    return PyMCObjective(model).terms(np.array(theta, float))[0]


@pytest.mark.parametrize("weights", [2, [1, 0, 0.5], np.arange(7)[:, None], abs(DATA)])
def test_weighted_components_add_up_within_a_row(weights):
    expected = 0.5 * (scipy.stats.norm.logpdf(DATA, 0.3) * weights).sum(axis=1)
    np.testing.assert_allclose(terms(build(weights=weights, eta=0.5), 0.3), expected)


def test_a_list_gives_one_component_an_entry():
    model = build(lambda y, mu: [margins(y[:, 0], mu), margins(y[:, 1], y[:, 0])], weights=[1, 2])
    logpdf = scipy.stats.norm.logpdf
    expected = logpdf(DATA[:, 0], 1) + 2 * logpdf(DATA[:, 1], DATA[:, 0])
    np.testing.assert_allclose(terms(model, 1), expected)


@pytest.mark.parametrize(("m", "rho"), [(5, 0.6), (10, 0.3), (3, -0.3)])
def test_equicorrelated_margins_have_the_known_eigenvalue(m, rho):
    rng, n = np.random.default_rng(0), 500
    white = np.linalg.qr((z := rng.normal(size=(n, m))) - z.mean(axis=0))[0] * np.sqrt(n)
    y = white @ np.linalg.cholesky(rho + (1 - rho) * np.eye(m)).T
    fit = as_fit({"theta0": rng.normal(0, (n * m) ** -0.5, 2000)})
    found = pmr.diagnose(fit, model=build(observed=y)).eigenvalues
    np.testing.assert_allclose(found, 1 + (m - 1) * rho, rtol=0.01)


@pytest.mark.parametrize("shape", [(6,), (4, 6)])
@pytest.mark.parametrize(
    ("name", "kernel"),
    [
        ("exponential", lambda d: np.exp(-d)),
        ("gaussian", lambda d: np.exp(-(d**2) / 2)),
        ("matern32", lambda d: (x := 3**0.5 * d) ** 1.5 * scipy.special.kv(1.5, x) / 1.2533141373),
        ("matern52", lambda d: (x := 5**0.5 * d) ** 2.5 * scipy.special.kv(2.5, x) / 3.7599424119),
    ],
)
def test_pairwise_gaussian_sums_the_close_pairs(shape, name, kernel):
    y = np.random.default_rng(2).normal(size=shape)
    logp = composite.pairwise_gaussian(SITES, 0.6, correlation=name)
    model = build(logp, y, 4, lambda t: [t[0] * SITES[:, 0], *map(pm.math.exp, t[1:])])
    expected = 0
    for pair in map(list, combinations(range(6), 2)):
        if (distance := np.linalg.norm(np.subtract(*SITES[pair]))) <= 0.6:
            shared = 1.5**2 * kernel(distance / 0.4)
            covariance = [[1.5**2 + 0.3**2, shared], [shared, 1.5**2 + 0.3**2]]
            normal = scipy.stats.multivariate_normal(0.7 * SITES[pair, 0], covariance)
            expected += normal.logpdf(y[..., pair])
    found = terms(model, 0.7, *np.log([1.5, 0.4, 0.3]))
    np.testing.assert_allclose(found if len(shape) == 2 else found.sum(), expected)


@pytest.mark.parametrize("states", [(0, 1), (-1, 1)])
def test_autologistic_has_the_conditionals_of_its_joint(states):
    graph = composite.lattice(2, 3).toarray() * np.outer(*[np.arange(1, 7) / 4] * 2)
    fields = np.array(list(product(states, repeat=6)))
    joint = np.exp(0.2 * fields.sum(axis=1) + 0.4 * ((fields @ graph) * fields).sum(axis=1) / 2)
    expected = [np.log(joint[37] / (joint[37] + joint[37 ^ (32 >> site)])) for site in range(6)]
    model = build(composite.autologistic(graph, states=states), fields[37], 2)
    np.testing.assert_allclose(terms(model, 0.2, 0.4), expected)


def test_lattice_follows_ravel():
    cells = np.indices((3, 4)).reshape(2, -1).T
    touching = abs(cells[:, None] - cells).sum(axis=-1) == 1
    np.testing.assert_array_equal(composite.lattice(3, 4).toarray(), touching)


def test_the_sites_of_one_field_are_never_taken_as_independent():
    y = np.random.default_rng(0).integers(2, size=100)
    model = pmr.temper(build(composite.autologistic(composite.lattice(10, 10)), y, 2), 1)
    fit = metropolis_fit(model, draws=400)
    with pytest.raises(pmr.Refusal, match="read one another's values.*simulator"):
        pmr.adjust(fit, model=model)
    design = pmr.Spatial(np.indices((10, 10)).reshape(2, -1).T, radius=3, metric="euclidean")
    covariance = pmr.sandwich(fit, model=model, design=design)["covariance"].values
    assert np.isfinite(covariance).all()
    assert np.linalg.eigvalsh(covariance).min() > 0


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: build(weights=[1, -2, 1]), "weights of `y` must be finite and not negative.*-2"),
        (lambda: build(weights=np.nan), "weights of `y` must be finite"),
        (lambda: build(weights=0), "all 0"),
        (lambda: build(weights=np.ones(7)), r"shape \(7,\).*\(7, 3\)"),
        (lambda: build(lambda y, mu: margins(y, mu).sum()), "is a scalar"),
        (lambda: build(lambda y, mu: margins(y, mu).T), r"has shape \(3, 7\)"),
        (lambda: build(lambda y, mu: pm.math.log(y) * mu), "`logp` of `y` is NaN"),
        (lambda: composite.pairwise_gaussian(SITES, 1e-3), "gives 0 pairs"),
        (lambda: composite.pairwise_gaussian(np.arange(5000), np.inf), "12,497,500 pairs"),
        (lambda: composite.pairwise_gaussian(SITES, -1), "`cutoff` must be positive"),
        (lambda: composite.pairwise_gaussian([0, np.nan], 1), "`coordinates`"),
        (lambda: composite.pairwise_gaussian(SITES, 1, correlation="x"), "`correlation`"),
        (lambda: build(composite.pairwise_gaussian(SITES, 1), count=3), "over the 6 sites"),
        (lambda: build(composite.pairwise_gaussian([0, 0, 1], 1), count=3), "pass a `nugget`"),
        (lambda: composite.autologistic([[0, 1], [0, 0]]), "symmetric"),
        (lambda: composite.autologistic([[0, 1], [1, 2], [2, 3]]), "square"),
        (lambda: build(composite.autologistic(1 - np.eye(2)), [-1, 1], 2), "`states` is"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(pmr.Refusal, match=message):
        make()


def test_a_parameter_may_be_invalid_at_some_trial_points():
    def margins(value, sigma):
        return pm.logp(pm.Normal.dist(0, sigma), value)

    with pm.Model() as model:
        first, second = (pm.Normal(name, initval=0.1) for name in "ab")
        pmr.Composite("y", margins, pt.minimum(first, second), observed=np.ones((30, 4)))
    logp = model.compile_logp([model["y"]], mode="FAST_COMPILE")
    assert logp({"a": 1.0, "b": 2.0}) == pytest.approx(120 * scipy.stats.norm.logpdf(1))
