"""Student-t tails for draws, out to the 99% interval and normal beyond it.

The exponential of a t has no mean, so t tails all the way out would leave a positive parameter
with a mean and an sd that a few draws decide.
"""

import numpy as np
import scipy

from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.draws import quantiles_of

# Intervals are matched at 95%, and tails followed to 99%.
MATCHED, FOLLOWED = 0.975, 0.99
NORMAL_LENGTH = 2 * scipy.special.ndtri(MATCHED)  # A normal's 95% interval, in sds.
# From this many degrees of freedom on, a t's 95% interval is within 0.2% of the normal's.
NORMAL_DOF = 1000
# Tails multiply a positive parameter's draw by at most this, and so its mean too. That binds only
# where the 95% interval spans more than about a factor of 10.
MOST_FACTOR = 1.5


def t_factor(dof: Floats | float) -> Floats:
    """How much wider a 95% interval is under Student's t than under a normal."""
    return scipy.special.stdtrit(dof, MATCHED) / scipy.special.ndtri(MATCHED)


def student_scales(levels: Floats, size: float, dofs: Floats) -> Floats:
    """What turns normal vectors into Student-t vectors, for each level (rows) and dof (columns).

    A vector of `size` entries has the level p if that share of such vectors are shorter.
    """
    grid = FOLLOWED * np.sin(np.linspace(0.005, np.pi / 2, 100))
    squares = size * scipy.special.fdtri(size, dofs[:, None].clip(max=1e7), grid)
    scales = np.sqrt(squares / scipy.special.chdtri(size, 1 - grid))
    return np.column_stack([np.interp(levels, grid, own) for own in scales])


def student_tails(z: Floats, dofs: Floats) -> Floats:
    """Give each column of standard normal draws its t shape, and keep its 95% interval.

    The draws are scaled by their rank in length, which needs no random numbers. A column
    that has heavy tails already, as under an unknown scale, gets only what it lacks.
    """
    excess = (np.square(z**2).mean(axis=0) / (z**2).mean(axis=0) ** 2 - 3).clip(0)
    dofs = 1 / (1 / dofs - excess / (6 + 4 * excess)).clip(1 / NORMAL_DOF)
    tailed, result = dofs < NORMAL_DOF, z.copy()
    if tailed.any():
        levels = (np.argsort(np.argsort((z[:, tailed] ** 2).sum(axis=1))) + 0.5) / len(z)
        shaped = z[:, tailed] * student_scales(levels, int(tailed.sum()), dofs[tailed])
        # Heavy tails would magnify a skew, and the Monte Carlo error of the interval's ends.
        before, after = (
            np.ptp(quantiles_of(x, [1 - MATCHED, MATCHED]), axis=0) for x in (z[:, tailed], shaped)
        )
        result[:, tailed] = shaped * before / after
    return result


def normal_beyond(tailed: Floats, plain: Floats, dof: float, sds: Floats) -> Floats:
    """For each draw, the factor that keeps all its columns within normal tails beyond 99%.

    `tailed` are some columns of Student-t draws with a standard normal's 95% interval, and `plain`
    the same draws before they were given tails. `sds` take them to the log scale. A vector's length
    limits its entries only loosely.
    """
    ranks = (np.abs(tailed).argsort(axis=0).argsort(axis=0) + 0.5) / len(tailed)
    end = (1 + FOLLOWED) / 2
    slope = scipy.special.stdtrit(dof, end) / scipy.special.ndtri(end) / t_factor(dof)
    normal = scipy.special.ndtri((1 + ranks) / 2)
    limits = np.minimum(slope * normal, normal + np.log(MOST_FACTOR) / sds).clip(np.abs(plain))
    return (limits / np.abs(tailed).clip(1e-300)).min(axis=1, initial=1)
