"""A stretch's departures from the textbook estimator. `attrs["repairs"]` lists those that ran."""

from enum import StrEnum


class Repair(StrEnum):
    """Each is needed where the textbook estimator is known to fail. The comment says where."""

    # `expansion.py`: a high leverage would magnify the Monte Carlo error of the draws' mean.
    RECENTRED = "recentred"
    # `small_eta.py`: a small η moves the mean by more than the sd that is left after narrowing.
    UNTEMPERED = "untempered"
    # `degenerate.py`: where the scores cannot vary, the formula would give no variance at all.
    NO_SANDWICH = "no sandwich"
    # `remeasure.py`: a kinked loss, or a posterior that is far too wide, has the wrong curvature.
    REMEASURED = "curvature remeasured"
    # `problem.py`: the curvature between a mean and a scale makes a Newton step overshoot.
    DECOUPLED = "decoupled"
    # `jackknife.py`: one Newton step is too rough for a unit of high leverage.
    EXACT_STEPS = "exact steps"
    # `regression.py`: group effects are integrated out, and the noise of doing so is subtracted.
    INTEGRATED = "effects integrated out"
    # `variability.py`: crossed effects absorb part of each residual.
    CROSSED_EFFECTS = "crossed effects"
    # `variability.py`: a signed sum or a kernel can cancel to less than nothing.
    CANCELLATION = "cancellation"
    # `floors.py`: fewer units than parameters leave some directions with no estimate.
    RANK = "rank"
    # `group_effects.py`: a group's own rows are noisier than the model says.
    EFFECTS_WIDENED = "effects widened"
    # `edges.py`: an edge of the support has no score, and its error is that of the nearest row.
    SPACINGS = "spacings"
    # `draws/stretch.py`: a moved draw crossed a bound that no transform guards.
    SUPPORT = "support"
