"""A model whose likelihood is raised to a power."""

from typing import Any

import pymc as pm

from pymc_robust.backends.pymc.editing.editor import checked_model, rescale
from pymc_robust.backends.pymc.editing.scaled import Factors, checked_eta
from pymc_robust.backends.pymc.reading.likelihood import pick_data
from pymc_robust.model.parameters import Names


def temper(model: pm.Model, eta: Any, *, likelihood: Names = None) -> pm.Model:
    """Make a new model whose log-likelihood is multiplied by `eta`.

    The prior, predictive draws and imputed values are not tempered. Tempering twice multiplies.

    Parameters
    ----------
    model : pymc.Model
        The model to copy. It is not changed.
    eta : float or pm.Data
        The learning rate η, 0 or more. A `pm.Data` can be changed in the new model with
        `pm.set_data`.
    likelihood : str or list of str, optional
        The observed variables and Potentials to temper. By default, the observed variables.

    References
    ----------
    Bhattacharya, Pati and Yang (2019). Bayesian fractional posteriors. Annals of Statistics 47.

    Examples
    --------
    >>> cautious = pmr.temper(model, 0.25)
    >>> [rv.name for rv in cautious.observed_RVs]
    ['y']
    """
    data = pick_data(checked_model(model), likelihood)
    return rescale(model, dict.fromkeys(data, Factors(eta=checked_eta(eta))))
