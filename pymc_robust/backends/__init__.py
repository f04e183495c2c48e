"""Each backend turns a kind of model into an `Objective`. PyMC is imported only if it is needed."""

import sys
from typing import TYPE_CHECKING, Any

from pymc_robust.backends.draws.black_box import without_gradient
from pymc_robust.backends.draws.fit import read_draws_fit
from pymc_robust.backends.draws.stated import Stated
from pymc_robust.designs.simulator import Simulate, as_simulator
from pymc_robust.model.fit import Fit, fit_of, plain_posterior
from pymc_robust.model.objective import Objective
from pymc_robust.model.parameters import Names
from pymc_robust.refusal import Refusal

if TYPE_CHECKING:
    from pymc_robust.backends.pymc.evaluating.replicas import Replicas


def in_context(model: Any) -> Any:
    """The model that was passed, or else that of the `with` block, or else None."""
    # There can be no `with model:` block unless PyMC has been imported.
    if model is None and "pymc" in sys.modules:
        return sys.modules["pymc"].model.BaseModel.get_context(error_if_none=False)
    return model


def read_fit(
    idata: Any,
    model: Any,
    likelihood: Names,
    design: Any = None,
    stated: Stated | None = None,
    *,
    guess_bounds: bool = False,
) -> Fit:
    """Read a fit of a PyMC model, a Bambi model or any other `Objective`, or one with no model."""
    stated = stated or Stated()
    if (model := in_context(model)) is None:
        if as_simulator(design):
            raise Refusal("A simulator's data sets need the model to score them. Pass `model=`.")
        return read_draws_fit(idata, likelihood, design, stated, guess_bounds)
    if stated.given:
        raise Refusal(
            f"`{stated.given[0]}` is for a fit with no model, and a model has its own. Leave it "
            "out, or call this with no `model` and outside the `with` block. To weight a model, "
            "use `pmr.weight`."
        )
    if isinstance(model, Objective):
        posterior = plain_posterior(idata)
        return fit_of(model, idata, posterior, posterior)
    from pymc_robust.backends.pymc.fit import conditioned, read_pymc_fit

    fit = conditioned(
        read_pymc_fit(idata, model, likelihood, discrete=True, correcting=True), design
    )
    if as_simulator(design) or fit.objective.graph.has_derivatives():
        return fit
    return without_gradient(fit, design)


def read_simulator(objective: Any, simulate: Simulate) -> "Replicas":
    """A user's simulator of a model's data. So far, only a PyMC model's data can be replaced."""
    from pymc_robust.backends.pymc.evaluating.replicas import Replicas

    return Replicas(objective, simulate)
