"""What a method needs of a model: log prior(θ) + Σ wᵢ · termᵢ(θ), and its derivatives."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from pymc_robust.designs.lopsided import MOST_TERMS
from pymc_robust.designs.rows import Rows
from pymc_robust.model.parameters import Names, Parameter, as_names, entry_labels
from pymc_robust.numerics.arrays import Bools, Floats, Ints
from pymc_robust.numerics.budgets import BATCH_CELLS
from pymc_robust.numerics.draws import spread_over
from pymc_robust.numerics.hamiltonian import Density
from pymc_robust.refusal import Refusal, quoted

# For some variables: the key of a reason for leaving entries uncorrected, and a mask of those.
type Doubts = dict[str, tuple[str, Bools]]


@runtime_checkable
class Objective(Protocol):
    """A model on its data, read as a vector of data terms and a vector of prior terms.

    θ is the flat vector of unconstrained parameters. A data term is one observation's
    log-likelihood or negative loss, times the model's own η and row weights. A backend subclasses
    this, and supplies the two attributes and the four abstract methods. The other members have
    defaults that suit a model with no transforms and no derived quantities.

    Attributes
    ----------
    parameters, rows
        The layouts of θ and of the data terms.
    derived, imputed
        The names of the model's Deterministics, and of its missing observations.
    changeable
        The names of the data that `with_data` can replace by any numbers.
    formula
        The formula from which a package such as Bambi built the model, if one did.
    precision
        The relative rounding error of the log density that the model's sampler stores.
    hard_constraints
        Whether the prior has Potentials, which may be minus infinity anywhere.
    exact
        Whether the terms are the model's own. If not, they are fitted to their values at the
        draws: they hold only near those, and no identity holds to rounding error.
    """

    parameters: list[Parameter]
    rows: Rows
    derived: Sequence[str] = ()
    imputed: Sequence[str] = ()
    changeable: Sequence[str] = ()
    formula: str = ""
    precision: float = 0.0
    hard_constraints: bool = False
    exact: bool = True

    @abstractmethod
    def terms(self, theta: Floats) -> tuple[Floats, float]:
        """The data terms, and the log prior with its Jacobian."""

    @abstractmethod
    def scores(self, theta: Floats, directions: Floats) -> Floats:
        """Each data term's derivative (rows) along each direction in θ (columns)."""

    @abstractmethod
    def prior_gradient(self, theta: Floats, weights: Floats | None = None) -> tuple[Floats, Floats]:
        """The prior's terms, and the gradient of their weighted sum."""

    @abstractmethod
    def prior_scores(self, theta: Floats, directions: Floats) -> Floats:
        """As `scores`, for the prior's terms."""

    def gradient(self, theta: Floats, weights: Floats | None = None) -> tuple[Floats, Floats]:
        """The data terms, without `weights`, and the gradient of their weighted sum."""
        weights = np.ones(len(self.rows)) if weights is None else weights
        return self.terms(theta)[0], weights @ self.scores(theta, np.eye(self.size))

    def logp(self, theta: Floats) -> float:
        """The log posterior density of θ, up to its constant."""
        terms, prior = self.terms(theta)
        return float(terms.sum() + prior)

    def batches(
        self, method: Callable[..., Any], points: np.ndarray, *others: Any, width: int = 1
    ) -> Iterator[tuple[slice, Any]]:
        """One of this objective's methods at rows of θ: some rows at a time, and their results.

        `width` is how many numbers the method gives for each term.
        """
        most = max(BATCH_CELLS // (width * (len(self.rows) + self.size)), 1)
        for start in range(0, len(points), size := min(self.batch_size, most)):
            rows = slice(start, start + size)
            if self.stackable:
                yield rows, method(points[rows], *others)
            else:
                yield rows, stacked_results([method(point, *others) for point in points[rows]])

    def terms_at(self, points: Floats) -> Floats:
        """The data terms (columns) at each row."""
        found = np.empty((len(points), len(self.rows)))
        for rows, (terms, _) in self.batches(self.terms, points):
            found[rows] = terms
        return found

    def logps(self, points: Floats) -> Floats:
        """`logp` at each row."""
        found = np.empty(len(points))
        for rows, (terms, priors) in self.batches(self.terms, points):
            found[rows] = terms.sum(axis=1) + priors
        return found

    def log_likelihoods(self, points: Floats) -> Floats:
        """The sum of the data terms at each row."""
        return np.concatenate([x.sum(axis=1) for _, (x, _) in self.batches(self.terms, points)])

    def third_derivatives(self, center: Floats, directions: Floats) -> tuple[Floats, Floats]:
        """Along each column, which is about one sd long: the log-likelihood's, and some terms'."""
        totals, some = [], []
        for direction in directions.T:
            with np.errstate(all="ignore"):
                values = self.terms_at(center + np.outer([-1, -0.5, 0.5, 1], direction))
                each = np.nan_to_num(np.array([-4, 8, -8, 4]) @ values, posinf=0, neginf=0)
            totals.append(each.sum())
            some.append(each[spread_over(len(each), MOST_TERMS)])
        return np.array(totals), np.transpose(some)

    def totals(
        self, gradient: Callable[..., Any], points: Floats, weights: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """`gradient` or `prior_gradient` at each row, with the terms summed."""
        values, slopes = np.empty(len(points)), np.empty(points.shape)
        for rows, (terms, own) in self.batches(gradient, points, weights):
            values[rows], slopes[rows] = terms.sum(axis=1), own
        return values, slopes

    def weighted_totals(self, points: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """The data terms' weighted sum and its gradient at each row, with a row of weights each."""

        def at(rows: Ints) -> tuple[Floats, Floats]:
            terms, slopes = self.gradient(points[rows], own := weights[rows])
            return np.vecdot(own, np.where(own == 0, 0, terms)), slopes

        values, slopes = np.empty(len(points)), np.empty(points.shape)
        for rows, found in self.batches(at, np.arange(len(points))):
            values[rows], slopes[rows] = found
        return values, slopes

    def slopes(self, points: Floats) -> Floats:
        """The log posterior's gradient at each row."""
        return self.totals(self.gradient, points)[1] + self.totals(self.prior_gradient, points)[1]

    def densities(self, weights: Floats) -> Density:
        """From rows of θ to their log posteriors and gradients, each under its row of weights."""

        def density(theta: Floats) -> tuple[Floats, Floats]:
            values, slopes = self.weighted_totals(theta, weights)
            priors, pulls = self.totals(self.prior_gradient, theta)
            return values + priors, slopes + pulls

        return density

    def simulated_terms(
        self, theta: Floats, rng: np.random.Generator
    ) -> Callable[[Floats], Floats] | None:
        """The function from θ to the terms of data sets, simulated at each row of `theta`.

        It takes one θ, or rows of θ and then gives one more axis in front.
        None if the model has no way to draw its data.
        """
        return None

    def inward(self, theta: Floats) -> Floats:
        """One θ or rows of θ in this objective's coordinates, from those of the user's model."""
        return theta

    def outward(self, phi: Floats) -> Floats:
        """The inverse of `inward`."""
        return phi

    def shifted(self, shifts: Floats) -> "Objective":
        """The same model with each term's continuous observation moved by its own amount."""
        return self

    def outcome_totals(self) -> Floats:
        """For each term, the sum of its observed values, or 0 if it has none of its own."""
        return np.zeros(len(self.rows))

    def with_data(self, values: Mapping[str, np.ndarray]) -> "Objective":
        """The same model on other values of its named data. It holds until the next call."""
        return self

    def likelihood_inputs(self, theta: Floats, most: int) -> dict[str, Floats]:
        """What each distribution of the data is given, such as each row's mean, by name.

        There is a row for each row of θ, with up to `most` entries that are spread evenly.
        """
        return {}

    @property
    def size(self) -> int:
        """The length of θ."""
        return self.parameters[-1].where.stop

    @property
    def stackable(self) -> bool:
        """Whether the methods that take one θ also take rows, and give one more axis in front.

        Any weights may then have a row for each too.
        """
        return False

    @property
    def batch_size(self) -> int:
        """How many points to evaluate in one call."""
        return 100

    @property
    def discrete(self) -> Bools:
        """Which entries of θ are whole numbers. They are integrated out, and never moved."""
        return np.repeat([p.discrete for p in self.parameters], [p.size for p in self.parameters])

    @property
    def extrapolates(self) -> bool:
        """Whether the terms hold as far from the draws as leaving out a large unit takes θ."""
        return True

    @property
    def roughness(self) -> float:
        """The share of the log-likelihood's variance over the draws that the terms miss."""
        return 0.0

    @property
    def prior_size(self) -> int:
        """How many terms the prior has."""
        return len(self.prior_gradient(np.zeros(self.size))[0])

    @property
    def eta(self) -> float:
        """The learning rate that the data terms include."""
        return 1.0

    @property
    def largest_eta(self) -> float:
        """That learning rate, or the largest if the data have several."""
        rows = self.rows
        return float((self.factors[rows.used] / (rows.weight * rows.frequency)[rows.used]).max())

    @property
    def factors(self) -> Floats:
        """What the model multiplies each data term by: η, its sampling weight and its frequency."""
        return self.eta * self.rows.weight * self.rows.frequency

    @property
    def labels(self) -> list[str]:
        """A label for each entry of θ, such as `b[1]` or `sigma_log__`, for results."""
        return [
            label
            for p in self.parameters
            for label in entry_labels(p.value_name, p.value_shape, p.dims, self.rows.coords)
        ]

    @property
    def names(self) -> np.ndarray:
        """The user's name for each entry of θ, such as `b[1]` or `sigma`, for messages."""
        names: list[str] = []
        for p in self.parameters:
            if p.shown:
                names += [f"{name}[{', '.join(map(str, index))}]" for name, index in p.shown]
            elif len(p.value_shape) == len(p.shape):
                # A transform that ties the entries together, as a simplex's does, drops the last.
                names += entry_labels(p.name, p.shape, p.dims, self.rows.coords, p.value_shape)
            else:
                names += [p.name] * p.size
        return np.array(names)

    @property
    def constrained(self) -> Bools:
        """Which entries of θ have a transform between them and the user's scale."""
        sizes = [p.size for p in self.parameters]
        return np.repeat([p.constrained for p in self.parameters], sizes)

    def parameters_in(self, entries: Bools) -> list[Parameter]:
        """The parameters that have any of these entries of θ."""
        return [p for p in self.parameters if entries[p.where].any()]

    def dims(self, name: str) -> tuple[str | None, ...]:
        """A variable's dims, or nothing if it has none."""
        return next((p.dims for p in self.parameters if p.name == name), ())

    def parents(self, name: str) -> set[str]:
        """The parameters that a derived quantity is computed from."""
        return set()

    def entries(self, var_names: Names) -> Ints:
        """The entries of θ behind some parameters or derived quantities."""
        names = as_names(var_names, "var_names")
        free = {name: p.name for p in self.parameters for name in (p.name, p.value_name)}
        if unknown := [name for name in names if name not in free and name not in self.derived]:
            raise Refusal(
                f"`var_names` has {quoted(unknown)}, but the model's parameters are "
                f"{quoted((p.name for p in self.parameters), 10)}."
                + f" Its Deterministics are {quoted(self.derived, 10)}."
                * bool(self.derived)
            )
        used = set().union(*({free[n]} if n in free else self.parents(n) for n in names))
        if not (places := [p.where for p in self.parameters if p.name in used]):
            raise Refusal(f"{quoted(names)} in `var_names` depends on no parameter.")
        return np.r_[*places]

    def unconstrain(self, draws: Mapping[str, np.ndarray]) -> Floats:
        """θ for each draw, from each parameter's draws along a first axis."""
        return np.hstack([draws[p.name].reshape(-1, p.size) for p in self.parameters])

    def constrain(
        self,
        theta: Floats,
        names: Sequence[str] | None = None,
        imputed: Mapping[str, np.ndarray] | None = None,
    ) -> dict[str, np.ndarray]:
        """The parameters, or any named variables, on the user's scale for each row of `theta`.

        Variables that use missing observations need draws of those, by name, in `imputed`.
        """
        values = {p.name: theta[:, p.where].reshape(-1, *p.shape) for p in self.parameters}
        return values if names is None else {name: values[name] for name in names}

    def impute(self, theta: Floats, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """The missing observations, drawn for each row of `theta`."""
        return {}

    def carried(self, theta: Floats) -> dict[str, np.ndarray]:
        """The stored variables that `constrain` cannot give exactly, moved along with `theta`."""
        return {}

    def doubts(self, theta: Floats) -> Doubts:
        """For each stored variable whose adjustment is unreliable, a reason and a mask."""
        return {}


def stacked_results(results: list[Any]) -> Any:
    """Several points' results as one, with a first axis on each array."""
    if isinstance(results[0], tuple):
        return tuple(map(np.array, zip(*results, strict=True)))
    return np.array(results)
