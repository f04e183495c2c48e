"""The two refusals that a caller can recover from."""

import numpy as np

from pymc_robust.refusal import Refusal, quoted


class NoStretch(Refusal):
    """The refusal of a linear stretch, where refits would serve."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.reason} `pmr.adjust`, with its default `method`, refits such a posterior."


class EtaTooSmall(Refusal):
    """The refusal of a fit whose learning rate is so small that no correction would be centred."""

    def __init__(self, names: np.ndarray) -> None:
        super().__init__(names)
        self.names = names

    def __str__(self) -> str:
        return (
            f"`eta` is too small for these data: it has skewed or moved the posterior of "
            f"{quoted(self.names)}, and no correction would be centred. Fit again with "
            "no tempering, or an `eta` at least 10 times as large."
        )
