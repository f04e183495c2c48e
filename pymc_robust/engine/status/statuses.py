"""Every entry's status: corrected, conservative, on average, borrowed, or uncorrected and why."""

from collections.abc import Collection, Iterable
from typing import Self

import numpy as np
import xarray as xr

from pymc_robust.designs.base import Units
from pymc_robust.model.fit import SAMPLE_DIMS, Fit
from pymc_robust.model.posterior import by_entry
from pymc_robust.model.quantities import Quantities, values
from pymc_robust.numerics.arrays import Ints
from pymc_robust.refusal import quoted, warn

REASONS = {
    # Directions in which no sandwich exists.
    "support": "it is an edge of the support, or a constraint cuts it off",
    "fading": "the data's density seems to fall to 0 at this edge",
    "tied": "it is an edge of the support, and the rows nearest to it are tied",
    "modes": "its posterior has several modes",
    "untouched": "the data do not identify it",
    "separation": "the data push it one way without limit (separation)",
    "single unit": "only one unit informs it (leverage 1)",
    "few units": "too few units inform it",
    "boundary": "it is a scale of random effects, with a skewed posterior",
    "long tail": "only the prior limits its long tail",
    # Parameters that are integrated out, or left as they are.
    "own unit": "it belongs to a single unit of the design",
    "few rows": "it is a random effect that few units inform",
    "unnamed": "`var_names` leaves it out",
    "groups": "assumes that the random effects' distribution is right",
    "latent": "latent values absorb the noise that it measures",
    "wild": "one unit decides it, and the posterior is curved",
    "missing": "it is an imputed observation",
    "discrete": "it is discrete, or depends on a discrete parameter",
    "indirect": "it is not a function of the likelihood's parameters",
    "plugged in": "it takes an earlier fit's estimate as known",
    "bent": "it is far from linear in an earlier fit's estimate",
    "joined": "it takes few values, so its imputations are only joined",
    # Draws that failed their check, or had none.
    "missed": "the refits missed its target width or centre",
    "strayed": "the stretch distorts it",
    "not finite": "some of its draws are not finite",
    "lopsided": "its interval should be longer on one side",
    "narrow": "too narrow at this learning rate",
    "unsure": "the draws do not determine it over the wider interval",
    "shape": "its posterior is far from normal, and cannot be refitted",
    "tempered": "a small `eta` has moved its centre",
    "believed": "assumes that the model is right",
    "unchecked": "not checked against a sandwich",
}
# Under independent rows, a warning names only these. The others are routine there.
SERIOUS = (
    "latent",
    "wild",
    "missed",
    "strayed",
    "not finite",
    "narrow",
    "support",
    "fading",
    "tied",
    "tempered",
    "unsure",
    "shape",
    "plugged in",
    "bent",
)


class Status:
    """The texts that one entry can have, and the sentences that explain them."""

    CORRECTED, CONSERVATIVE = "corrected", "conservative"
    ON_AVERAGE = "corrected on average over groups"
    BORROWED, UNCORRECTED = "borrowed", "uncorrected"

    @classmethod
    def uncorrected(cls, reason: str) -> str:
        """The status for a key of `REASONS`."""
        return f"{cls.UNCORRECTED}: {cls.explain(reason)}"

    @classmethod
    def every(cls) -> list[str]:
        """All the statuses, from the best."""
        usable = cls.CORRECTED, cls.CONSERVATIVE, cls.ON_AVERAGE, cls.BORROWED
        return [*usable, *map(cls.uncorrected, REASONS)]

    @classmethod
    def worst(cls, statuses: Iterable[str]) -> str:
        """The first of some statuses that is uncorrected, or else the weakest of them."""
        ranks = {"": -1, cls.CORRECTED: 0, cls.CONSERVATIVE: 1, cls.ON_AVERAGE: 2, cls.BORROWED: 3}
        return max(
            statuses, key=lambda own: ranks.get(own, 4), default=cls.uncorrected("unchecked")
        )

    @staticmethod
    def explain(reason: str) -> str:
        """The words for a key of `REASONS`."""
        return REASONS[reason]

    @staticmethod
    def borrowed_notes(names: Iterable[str]) -> list[str]:
        """A note on the widths that are borrowed, if there are any."""
        if not (distinct := dict.fromkeys(names)):
            return []
        return [
            f"Too few units inform {quoted(distinct, 8)} for the data to show the spread, so the "
            "width is borrowed. That assumes that the model is no further off for those units than "
            "for the others. If they may be noisier, the interval is still too narrow."
        ]


class Statuses(dict[str, np.ndarray]):
    """For each variable's name, a flat array of its entries' statuses."""

    @classmethod
    def uniform(cls, fit: Fit, status: str) -> Self:
        """One status for every entry of every variable."""
        first = values(fit, fit.theta[:1])
        return cls({name: np.full(x.size, status, object) for name, x in first.items()})

    @classmethod
    def of_quantities(cls, quantities: Quantities, own: np.ndarray) -> Self:
        """From the quantities' statuses. Any other entry gets the worst of its variable's."""
        statuses = cls.uniform(quantities.fit, Status.uncorrected("unchecked"))
        for name, taken in quantities.variables.items():
            found, own = own[: len(taken)], own[len(taken) :]
            statuses[name][:] = Status.worst(found)
            statuses[name][taken] = found
        return statuses

    def limited(self, caveats: "Statuses") -> Self:
        """The worse of each status and its caveat, which is empty text where there is none."""
        found = type(self)({name: own.copy() for name, own in self.items()})
        for name in caveats.keys() & found.keys():
            for caveat in set(caveats[name]) - {""}:
                for own in set(found[name][at := caveats[name] == caveat]):
                    found[name][at & (self[name] == own)] = Status.worst([caveat, own])
        return found

    def at(self, variables: dict[str, Ints]) -> np.ndarray:
        """The statuses of some entries of each of some variables, in one array."""
        return np.concatenate([self[name][taken] for name, taken in variables.items()])

    def only(self, names: Collection[object]) -> Self:
        """Those of the variables that a result holds."""
        return type(self)({name: own for name, own in self.items() if name in names})

    def having(self, status: str) -> list[str]:
        """The variables that have an entry whose status starts with this."""
        return [name for name, own in self.items() if any(s.startswith(status) for s in set(own))]

    def by_reason(self, reasons: Iterable[str] = REASONS) -> dict[str, list[str]]:
        """For each of these reasons that applies, in words, the variables that it applies to."""
        found = {REASONS[key]: self.having(Status.uncorrected(key)) for key in reasons}
        return {words: names for words, names in found.items() if names}

    @property
    def uncorrected(self) -> str:
        """The variables that have an uncorrected entry, as a result's attrs list them."""
        return ", ".join(self.having(Status.UNCORRECTED))

    def warn(
        self, units: Units, borrowed: Iterable[str] | None = None, *, brief: bool = True
    ) -> None:
        """One warning for what is `borrowed`, by default whole variables, and one for the rest.

        If `brief`, the second leaves out what is routine under independent rows.
        """
        names = self.having(Status.BORROWED) if borrowed is None else borrowed
        for note in Status.borrowed_notes(names):
            warn(note)
        if found := self.by_reason(SERIOUS if brief and units.independent_rows else REASONS):
            parts = "; ".join(f"{quoted(names)} ({why})" for why, names in found.items())
            warn(
                f"Not corrected for {units.description}: {parts}. Those intervals are only as good "
                "as the model. `pmr.summary` shows each entry's status."
            )

    def as_group(self, fit: Fit, posterior: xr.Dataset) -> xr.Dataset:
        """A variable of text for each of the posterior's, with its dims but `chain` and `draw`."""

        def entries(name: str, size: int) -> np.ndarray:
            own = self.get(name, np.array([Status.uncorrected("missing")]))
            return (own if own.size == size else np.full(size, Status.worst(own))).astype(object)

        return by_entry(fit, posterior, entries)

    @staticmethod
    def uniform_group(posterior: xr.Dataset, reason: str) -> xr.Dataset:
        """The `status` group of draws that are all uncorrected, for one reason."""
        first = posterior.isel(dict.fromkeys(SAMPLE_DIMS, 0), drop=True).drop_attrs()
        return xr.full_like(first, Status.uncorrected(reason), object)
