"""From weighted maxima to draws: their centre, their width and their check."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pymc_robust.designs.base import Design
from pymc_robust.engine import Adjusted, NoStretch, Widening, estimate, stretch_if_normal
from pymc_robust.methods.bootstrap.maxima import Maxima
from pymc_robust.model.fit import Fit
from pymc_robust.model.support import inside_support
from pymc_robust.model.wrapped import WithoutPrior
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.budgets import MIN_DRAWS, SAMPLES_PER_PARAMETER
from pymc_robust.refit.from_maximum import normal_draws, posterior_draws
from pymc_robust.refit.optimum import pressing_on_bounds
from pymc_robust.refusal import Refusal, quoted


@dataclass(frozen=True)
class Correction:
    """What is done to a job's maxima.

    Attributes
    ----------
    posterior
        Whether the reference is the model's posterior, which then centres the draws and checks
        them. A loss's posterior depends on an arbitrary η, so a normal approximation stands in.
    published
        Whether the maxima are left exactly as they are.
    """

    job: Maxima
    reference: Adjusted
    posterior: bool
    published: bool

    @classmethod
    def of(cls, job: Maxima, design: Design, names: list[str]) -> Self:
        """Raises `NoStretch` if maxima cannot describe the posterior. `names` will be stored."""
        objective, grouping = job.objective, job.resampling.grouping
        single = not grouping.kernel and len(grouping) == objective.rows.used.sum()
        published = not job.prior and (job.resampling.units.independent_rows or single)
        read = objective if job.prior else WithoutPrior(objective)
        if not (published or objective.rows.has("loss")):
            fit = Fit.of_chains(read, posterior_draws(read, job.optimum)[None], names)
            return cls(job, stretch_if_normal(fit, design), True, False)
        if job.prior and (bounded := pressing_on_bounds(objective, job.optimum)):
            raise NoStretch(f"The data cannot rule out the bound of {quoted(bounded)}.")
        fit = Fit.of_chains(read, normal_draws(job.optimum)[None], names)
        try:
            result = estimate(fit, design, None)
        except Refusal:
            # Resampling serves where the sandwich does not, as with ties.
            unchecked = Adjusted.unmoved(fit, job.resampling.units, "unchecked")
            return cls(job, unchecked, False, published)
        published &= set(result.caveats.reasons) <= {"", "boundary"}
        return cls(job, Adjusted.of_target(result), False, published)

    @property
    def _checked(self) -> bool:
        """Whether draws that miss the reference fail. Pseudo-observations are meant to miss it."""
        return self.posterior and not self.job.concentration

    def earned(self, theta: Floats) -> Adjusted:
        """The reference, with the statuses of these `draws`."""
        if self._checked:
            return self.reference
        return self.reference.judged(theta, believes_model=self.job.concentration > 0)

    def draws(self, maxima: Floats, noise: Floats, rng: np.random.Generator) -> Floats:
        """The draws, from the maxima and the prior's noise. Raises `NoStretch` if they fail."""
        job, result = self.job, self.reference.estimate
        if self.published:
            return maxima
        # A maximum overfits, and one under random weights does so twice over.
        center = result.frame.center if result and self.posterior else job.optimum.center
        departures = maxima + noise - (maxima + noise).mean(axis=0)
        departures *= np.sqrt(len(maxima) / max(len(maxima) - 1, 1))
        checked = self._checked
        if result is None:
            widening = Widening.of_dof(job.objective.size, job.resampling.units.dof)
        elif checked and len(maxima) >= max(MIN_DRAWS, SAMPLES_PER_PARAMETER * result.frame.size):
            z = departures[:, result.frame.targets] @ result.frame.inverse.T
            widening = Widening.of_spread(result, z.T @ z / len(z))
        else:
            solved = job.optimum.basis @ np.linalg.inv(job.optimum.curvature)
            prior = solved @ job.optimum.prior @ solved.T
            widening = Widening.of_maxima(result, job.resampling.grouping, prior)
        theta = center + departures + widening.shifts(departures, rng)
        theta = result.leaned(theta) if result else theta
        theta = inside_support(job.objective, maxima, theta - maxima)
        if checked and (fault := self.reference.fault(theta)):
            raise NoStretch(f"Beside the adjusted posterior, {fault}.")
        return theta
