"""The pipeline behind every corrected interval. Methods import only the names listed here.

A posterior's covariance is H⁻¹, the inverse curvature of its log density. Under a wrong model its
centre varies from sample to sample by H⁻¹VH⁻¹ instead, where V is the covariance of the summed
scores under the design. The engine estimates that, and gives draws that have it.

Each of the six steps has a folder: `structure`, `influence`, `target`, `draws`, `check` and
`status`. `pipeline.py` runs them, by one of two routes: `stretch_route.py` or `refit_route.py`.

References
----------
Giordano and Broderick (2023). The Bayesian infinitesimal jackknife for variance. arXiv:2305.06466.

Müller (2013). Risk of Bayesian inference in misspecified models, and the sandwich covariance
matrix. Econometrica 81.

Shaby (2014). The open-faced sandwich adjustment for MCMC using estimating functions. Journal of
Computational and Graphical Statistics 23.
"""

from pymc_robust.engine.adjusted import Adjusted
from pymc_robust.engine.check.departure import Departure
from pymc_robust.engine.draws.resamples import Widening
from pymc_robust.engine.influence.sources import Source
from pymc_robust.engine.pipeline import Method, choose_route, estimate, prepare, stretch_if_normal
from pymc_robust.engine.refusals import EtaTooSmall, NoStretch
from pymc_robust.engine.route import Route
from pymc_robust.engine.status.statuses import Status, Statuses
from pymc_robust.engine.stretch_route import StretchRoute
from pymc_robust.engine.structure.problem import Problem
from pymc_robust.engine.target.estimate import Estimate

__all__ = [
    "Adjusted",
    "Departure",
    "Estimate",
    "EtaTooSmall",
    "Method",
    "NoStretch",
    "Problem",
    "Route",
    "Source",
    "Status",
    "Statuses",
    "StretchRoute",
    "Widening",
    "choose_route",
    "estimate",
    "prepare",
    "stretch_if_normal",
]
