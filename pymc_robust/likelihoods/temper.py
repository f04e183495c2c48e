"""A model whose likelihood is raised to a power."""

from typing import Any

from pymc_robust.backends.pymc.editable import editable, in_form_of
from pymc_robust.backends.pymc.editing.editor import rescale
from pymc_robust.backends.pymc.editing.scaled import Factors, checked_eta
from pymc_robust.backends.pymc.reading.likelihood import pick_data
from pymc_robust.model.parameters import Names


def temper(model: Any, eta: Any, *, likelihood: Names = None) -> Any:
    """Make a new model whose log-likelihood is multiplied by `eta`.

    The prior, predictive draws and imputed values are not tempered. Tempering twice multiplies.

    Parameters
    ----------
    model : pymc.Model or bambi.Model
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
    source = editable(model)
    data = pick_data(source.model, source.likelihood if likelihood is None else likelihood)
    factors = dict.fromkeys(data, Factors(eta=checked_eta(eta)))
    return in_form_of(model, rescale(source.model, factors))
