"""Rules that match the posterior's curvature, ηD, to the sandwich's, DV⁻¹D."""

from dataclasses import dataclass

import numpy as np

from pymc_robust.methods.rates.pilot import Pilot
from pymc_robust.numerics.arrays import Floats
from pymc_robust.refusal import Refusal


@dataclass(frozen=True)
class Conservative:
    """The largest η at which no direction's interval is too narrow: 1 / max λ of D⁻¹V.

    V is an estimate, so λ carries the same allowance for few units as `adjust` makes.

    Examples
    --------
    >>> rate = pmr.learning_rate(idata, rule=pmr.rates.Conservative(), model=model)
    >>> bool((rate.coverage > 0.88).all())
    True
    """

    def __call__(self, pilot: Pilot) -> float:
        """Choose η."""
        eta = 1 / pilot.information.cautious_eigenvalue
        if pilot.var_names is None and pilot.information.estimate.shrinks_effects(eta):
            raise Refusal(
                f"The other parameters need η = {eta:.2g}, which would shrink the group effects "
                "and their scale until those intervals miss. Use `pmr.adjust`, or name only the "
                "parameters that matter with `var_names`."
            )
        return eta


@dataclass(frozen=True)
class MeanEigenvalue:
    """The η that is right on average over directions: 1 / mean λ (Pauli, Racugno and Ventura).

    References
    ----------
    Pauli, Racugno and Ventura (2011). Bayesian composite marginal likelihoods. Statistica Sinica
    21.

    Examples
    --------
    >>> rate = pmr.learning_rate(idata, rule=pmr.rates.MeanEigenvalue(), model=model)
    >>> round(float(rate.eta * rate.eigenvalues.mean()), 6)
    1.0
    """

    def __call__(self, pilot: Pilot) -> float:
        """Choose η."""
        return float(1 / pilot.eigenvalues.mean())


@dataclass(frozen=True)
class Trace:
    """Match the Fisher information number: tr(DV⁻¹D) / tr D (Lyddon, Holmes and Walker).

    It depends on the parameters' units, and the best-known parameters count the most.

    References
    ----------
    Lyddon, Holmes and Walker (2019). General Bayesian updating and the loss-likelihood bootstrap.
    Biometrika 106.

    Examples
    --------
    >>> pmr.learning_rate(idata, rule=pmr.rates.Trace(), model=model).eta < 1
    True
    """

    def __call__(self, pilot: Pilot) -> float:
        """Choose η."""
        return float(np.trace(_godambe(pilot)) / np.trace(pilot.sensitivity))


@dataclass(frozen=True)
class Spectral:
    """Match the largest curvature: ‖DV⁻¹D‖ / ‖D‖, in the spectral norm.

    It depends on the parameters' units, and ensures no coverage but the best-known direction's.

    References
    ----------
    Bochkina (2022). Bernstein–von Mises theorem and misspecified models: a review.

    Examples
    --------
    >>> spectral = pmr.learning_rate(idata, rule=pmr.rates.Spectral(), model=model)
    >>> spectral.eta > pmr.learning_rate(idata, model=model).eta
    True
    """

    def __call__(self, pilot: Pilot) -> float:
        """Choose η."""
        return float(np.linalg.norm(_godambe(pilot), 2) / np.linalg.norm(pilot.sensitivity, 2))


def _godambe(pilot: Pilot) -> Floats:
    """DV⁻¹D, with V inverted where the parameters' units cannot spoil its condition."""
    own = pilot.information
    return own.in_units(own.sensitivity @ np.linalg.solve(own.variability, own.sensitivity))
