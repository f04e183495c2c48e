"""Which of a posterior's variables are the likelihood's parameters.

Draws do not say whether a variable was sampled, computed or simulated. So the parameters are the
fewest variables that explain how the terms vary. Of a non-centred hierarchy, that picks the effects
themselves, in which the posterior is nearest to normal.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from pymc_robust.backends.draws.quadratics import Regression, draws_needed
from pymc_robust.backends.draws.rounding import independent
from pymc_robust.backends.draws.scale import with_scale
from pymc_robust.numerics.arrays import SINGLE_ROUNDING, Floats
from pymc_robust.numerics.frame import Frame

# A direction that the data inform explains about 1 of the terms' summed variance, and the square of
# a parameter about 1/n. A variable is chosen if each of its directions explains this much.
LEAST_GAIN = 0.1
# One that explains less is still chosen if it explains this share of the quadratics' residual
# variance.
LEAST_SHARE = 0.2
# A variable is a function of others if a quadratic regression on them has under this share of a
# linear regression's residual.
OF_FUNCTION = 0.2
SAME_SPAN = 0.8  # Two sets are near the same if all their canonical correlations exceed this.
# Most samplers list parameters before Deterministics. Being listed first counts for as much as this
# residual variance of the log-likelihood about a quadratic, which a skewness of 0.35 gives.
ORDER_WORTH = 0.02
CLEARLY_LESS = 1.2  # Two residual variances within this factor of each other count as equal.
# Discrete parameters with more entries or values than this are not allowed for.
MOST_DISCRETE, DRAWS_PER_LEVEL = 4, 10


def whitened(theta: Floats) -> Floats:
    """Draws with mean 0 and covariance I."""
    return Frame.whitening(theta, np.arange(theta.shape[1])).coordinates(theta)


def discrete_levels(draws: Mapping[str, np.ndarray], sketch: Floats) -> Floats:
    """Centred indicators of the values of those discrete variables that the terms depend on."""
    found, sketch = [np.empty((len(sketch), 0))], sketch - sketch.mean(axis=0)
    for x in draws.values():
        for entry in x.reshape(len(x), -1).T if x[0].size <= MOST_DISCRETE else ():
            codes = np.unique(entry, return_inverse=True)[1]
            if 0 < (count := codes.max()) < len(x) // DRAWS_PER_LEVEL:
                own = (codes[:, None] == np.arange(count)).astype(float)
                own -= own.mean(axis=0)
                share = np.square(np.linalg.qr(own)[0].T @ sketch).sum() / np.square(sketch).sum()
                found += [own] * int(share > 4 * count / len(x))
    return np.hstack(found)


@dataclass(frozen=True)
class ParameterChoice:
    """The variables to choose from.

    Attributes
    ----------
    candidates
        Each one's independent entries, on the whole line.
    doubts
        For each, how many of its entries repeat others, or may have a bound that nobody gave. The
        variables with fewest are preferred, if they do as well.
    levels
        As for `Regression`.
    """

    candidates: Mapping[str, Floats]
    doubts: Mapping[str, int]
    levels: Floats

    def made(self, sketch: Floats) -> list[str]:
        """The parameters' names, given a `LogLikelihood.sketch`."""
        chosen = self._stepwise(sketch[:, :-1], sketch[:, -1])
        while missed := self._missed(chosen, sketch[:, :-1]):
            chosen.append(missed)
        return [name for name in self.candidates if name in chosen]

    def _stepwise(self, sketch: Floats, total: Floats) -> list[str]:
        """Stepwise linear regression, smallest variable first. Each may replace earlier ones."""
        rest = Regression(sketch[:, :0], False, self.levels).residuals
        bases = {name: np.linalg.qr(rest(x))[0] for name, x in self.candidates.items()}
        every, sketch = np.hstack([sketch[:, :0], *bases.values()]), rest(sketch)
        owners = np.repeat([*bases], [basis.shape[1] for basis in bases.values()])
        gram, cross = every.T @ every, every.T @ sketch / np.sqrt(len(sketch))
        # Under a small learning rate, every direction adds less.
        price = LEAST_GAIN * min(np.linalg.eigvalsh(sketch.T @ sketch)[-1] / len(sketch), 1)

        @cache
        def spanned(names: frozenset[str]) -> Floats:
            """The combinations of `every` that are an orthonormal basis for some variables."""
            own = np.flatnonzero(np.isin(owners, [*names]))
            values, vectors = np.linalg.eigh(gram[np.ix_(own, own)])
            found = np.zeros((len(gram), (kept := values > 1e-11).sum()))
            found[own] = vectors[:, kept] / np.sqrt(values[kept])
            return found

        def doubts(names: frozenset[str]) -> int:
            return sum(self.doubts[name] for name in names)

        @cache
        def cost(names: frozenset[str]) -> float:
            size = spanned(names).shape[1] + doubts(names) / 2 + len(names) / 1e4
            return round(price * size - np.square(spanned(names).T @ cross).sum(), 9)

        def is_better(new: frozenset[str], old: frozenset[str]) -> bool:
            first, second = spanned(new), spanned(old)
            overlap = np.linalg.svd(first.T @ gram @ second, compute_uv=False).min(initial=1)
            if first.shape != second.shape or not SAME_SPAN < overlap < 1 - 1e-9:
                return cost(new) < cost(old) - price / 1e5
            # They are two ways to write the same parameters. The one that was sampled is listed
            # first, unless the list is alphabetical, and it is usually the nearer to normal.
            left, before = (self._roughness(own, sketch, total) for own in (new, old))
            if abs(left - before) > ORDER_WORTH:
                return left < before
            if len(new) != len(old):
                return len(new) < len(old)
            if [*bases] == sorted(bases):
                clear = max(left, before) > CLEARLY_LESS * min(left, before)
                clear |= len(sketch) < draws_needed(first.shape[1])
                return left < before if clear else doubts(new) < doubts(old)
            return next(name for name in reversed(bases) if name in new ^ old) in old

        chosen: frozenset[str] = frozenset()
        for name in sorted(bases, key=lambda name: bases[name].shape[1]) * 2:
            trial = chosen | {name}
            while fewer := [trial - {old} for old in reversed(bases) if old in trial - {name}]:
                if cost(best := min(fewer, key=cost)) >= cost(trial):
                    break
                trial = best
            chosen = trial if is_better(trial, chosen) else chosen
        return [*chosen]

    def _roughness(self, names: frozenset[str], sketch: Floats, total: Floats) -> float:
        """The residual variance of the log-likelihood's quadratic regression on some variables.

        With too few draws for that, it is the terms' about a line. The total's would favour a
        variable that is itself quadratic in the parameters, as R² is.
        """
        theta = np.hstack([x for name, x in self.candidates.items() if name in names])
        theta = theta[:, independent(theta)]
        frame = Frame.whitening(theta, np.arange(theta.shape[1]))
        plain = Regression.of(frame.coordinates(theta), self.levels)
        if not plain.curved:
            return float(plain.residuals(sketch).var(axis=0).sum())
        return float(with_scale(plain, frame.axes, total).residuals(total).var())

    def _missed(self, chosen: list[str], sketch: Floats) -> str | None:
        """A weakly informed variable on which the terms clearly depend, if there is one."""
        if not (others := [name for name in self.candidates if name not in chosen]):
            return None
        theta = np.hstack([sketch[:, :0], *(self.candidates[name] for name in chosen)])
        z = whitened(theta[:, independent(theta)]) if chosen else theta
        line, curve = Regression(z, False, self.levels), Regression.of(z, self.levels)
        left, shares = curve.residuals(sketch), {}
        if np.square(left).sum() < SINGLE_ROUNDING**2 * np.square(sketch).sum():
            return None
        for name in others:
            own = self.candidates[name]
            own, straight = curve.residuals(own), line.residuals(own)
            if np.square(own).sum() > OF_FUNCTION * np.square(straight).sum():
                share = np.square(np.linalg.qr(own)[0].T @ left).sum() / np.square(left).sum()
                shares[name] = share - 4 * own.shape[1] / len(z)
        best = max(shares, key=shares.__getitem__, default=None)
        return best if best and shares[best] > LEAST_SHARE else None
