"""Notes on where the sandwich's theory is strained, and what to do about it."""

from collections.abc import Iterator

import numpy as np

from pymc_robust.engine.status.statuses import Status
from pymc_robust.engine.target.estimate import Estimate
from pymc_robust.numerics.arrays import Bools, Floats
from pymc_robust.numerics.draws import MAX_RHAT
from pymc_robust.numerics.linalg import apply, quadratic
from pymc_robust.refusal import quoted

ADVICE = {
    "support": "Its interval is only as good as the model.",
    "fading": "The true edge may lie well beyond its interval.",
    "tied": "If the data were rounded, add uniform noise of one step's width.",
    "modes": "Add a constraint that picks one mode.",
    "untouched": "Its width comes from the prior.",
    "separation": "Its width comes from the prior, so choose that with care.",
    "boundary": "Its width depends on the prior.",
    "long tail": "Its width depends on the prior.",
}


def stretch_notes(result: Estimate) -> list[str]:
    """Everything that a reader of the adjusted intervals should know."""
    return [*_without_sandwich(result), *_prior(result), *_approximation(result)]


def _without_sandwich(result: Estimate) -> Iterator[str]:
    yield from Status.borrowed_notes(result.names[result.caveats.borrowed].tolist())
    for reason, advice in ADVICE.items():
        if labels := result.names[result.caveats.reasons == reason].tolist():
            yield (
                f"{_each(labels)}: {Status.explain(reason)}. There is no sandwich to trust, so "
                f"`adjust` keeps at least the model's own spread. {advice}"
            )


def _prior(result: Estimate) -> Iterator[str]:
    axes = result.frame.axes
    # The theory needs P to be small beside D. P exceeds half of D where it exceeds a third of H.
    if names := _named(result, quadratic(result.prior, axes) > 1 / 3):
        yield (
            f"The prior's share is large for {names}: it gives over half as much information as "
            "the data. `adjust` corrects only the data's part."
        )
    sd = np.sqrt(quadratic(result.covariance, axes))
    informed = apply(result.sensitivity, lambda values: (values > 0.05) / values.clip(0.05))
    if names := _named(result, np.abs(informed @ result.gradient @ axes) > sd):
        yield (
            f"The prior pulls the centre of {names} more than one sd from the data's own "
            "estimate. No adjustment moves the centre, so check that you believe the prior."
        )
    if names := _named(result, np.abs(_curvature_shift(result) @ axes) > sd / 2):
        yield (
            f"The centre of {names} would move by over half an sd if the prior and the data were "
            "weighed by their real precision. `pmr.curvature` does that, with a new fit."
        )


def _curvature_shift(result: Estimate) -> Floats:
    """How far the centre moves when the likelihood's curvature D becomes DV⁻¹D."""
    sensitivity, precision = result.sensitivity, np.linalg.pinv(result.estimated, 1e-8, True)
    stretched = sensitivity @ precision @ sensitivity + result.prior + result.degenerate
    pull = sensitivity @ precision @ result.gradient - result.gradient
    return np.linalg.lstsq(stretched, pull, 1e-8)[0]


def _approximation(result: Estimate) -> Iterator[str]:
    problem = result.problem
    size, rows = len(problem.targets), problem.objective.rows.count
    if size**3 > 5 * rows:
        yield (
            f"There are {size} parameters for {rows:.0f} observations. The theory needs p³/n to "
            f"be small, and it is {size**3 / rows:.0f}, so treat joint statements with care."
        )
    if (unsettled := problem.fit.rhat > MAX_RHAT).any():
        labels = problem.objective.names[unsettled]
        yield f"R-hat is above {MAX_RHAT} for {quoted(labels)}. Sample for longer."


def _each(names: list[str]) -> str:
    return f"{'Each of ' if len(names) > 1 else ''}{quoted(names, 8)}"


def _named(result: Estimate, which: Bools) -> str:
    return quoted(result.names[which & (result.caveats.reasons == "")])
