"""The last steps: the reported parameters alone, and none narrower than it may be."""

from dataclasses import replace

import numpy as np

from pymc_robust.core.frame import Frame
from pymc_robust.core.linalg import null_space, positive_part, quadratic
from pymc_robust.core.tails import FEWEST_UNITS, effective_units
from pymc_robust.stats.estimate.result import Estimate


def marginal(result: Estimate) -> Estimate:
    """Restrict an estimate to the reported parameters."""
    frame, reported = result.frame, result.problem.reported
    if len(reported) == frame.size:
        return result
    places = np.searchsorted(frame.targets, reported)
    basis = np.linalg.qr(frame.axes[:, places])[0]
    matrices = [
        "prior",
        "variability",
        "covariance",
        "estimated",
        "plain",
        "spread",
        "nominal",
        "held",
    ]
    labels = result.problem.labels[places]
    return replace(
        result,
        frame=Frame(frame.center, frame.basis @ basis, reported),
        gradient=result.gradient @ basis,
        steps=result.steps @ basis,
        curvatures=[basis.T @ stack @ basis for stack in result.curvatures],
        kept={label: reason for label, reason in result.kept.items() if label in labels},
        nonlinearity=result.nonlinearity[places],
        **{name: basis.T @ getattr(result, name) @ basis for name in matrices},
    )


def floored(result: Estimate, textbook: bool) -> Estimate:
    """Name what too few units inform, and let no named parameter be narrower than it was."""
    frame, covariance, kept = result.frame, result.covariance, dict(result.kept)
    unseen = null_space(result.plain - result.prior, 1e-10)
    shares = ((unseen.T @ frame.axes) ** 2).sum(axis=0)
    few = (shares > 0) & (shares >= min(0.2, shares.max()))
    if not textbook:
        short = positive_part(unseen.T @ (result.spread - covariance) @ unseen)
        covariance = covariance + unseen @ short @ unseen.T
        few |= effective_units(result.curvatures, frame.axes) < FEWEST_UNITS
    own = quadratic(result.spread, frame.axes)
    for label, axis, least, is_few in zip(result.labels, frame.axes.T, own, few, strict=True):
        if label in kept or (is_few and not textbook):
            # Widen along the directions without a sandwich, or else along the posterior's own
            # regression. Either leaves unrelated parameters alone.
            within = result.held if axis @ result.held @ axis > 0.2 else result.spread
            along = within @ axis / (axis @ within @ axis)
            covariance = covariance + max(least - axis @ covariance @ axis, 0) * np.outer(
                along, along
            )
        if is_few:
            kept.setdefault(label, "few units")
    kept = {label: kept[label] for label in result.labels if label in kept}
    return replace(result, covariance=covariance, kept=kept)
