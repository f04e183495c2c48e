"""Stratified samples of primary sampling units."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pymc_robust.designs.base import (
    MIN_UNITS,
    Design,
    Grouping,
    Units,
    group,
    intersect,
    per_unit,
)
from pymc_robust.designs.calibration import Calibration
from pymc_robust.designs.independent import Independent
from pymc_robust.designs.kernels import WithinStrata
from pymc_robust.designs.replicates import checked_scale, replicate_units
from pymc_robust.designs.resampling import Resampler, Stratified
from pymc_robust.designs.rows import Rows
from pymc_robust.numerics.arrays import Floats
from pymc_robust.refusal import Refusal, quoted


class Survey(Design):
    """Primary sampling units (PSUs) were drawn independently within strata.

    Sampling weights belong in the model: see `weight`.

    Parameters
    ----------
    psu : array-like, str or dict, optional
        Each row's PSU. A label need only be unique within its stratum. By default each row is one.
    strata : array-like, str or dict, optional
        Each row's stratum. By default there is one.
    population_psus : number, array-like, str or dict, optional
        The number of PSUs in each row's stratum in the population, or `{stratum: number}`, for the
        finite-population correction. By default the population is infinite.
    domain : bool, optional
        What a weight of 0 means. True: the row was sampled, but lies outside the subpopulation of
        interest, so its PSU still counts. False: the row is deleted. By default it is deleted,
        unless that would remove a whole PSU of `psu`, and then you must choose. A row whose
        outcome is missing counts as sampled, unless this is False.
    calibrated_on : table, array-like, str or list of str, optional
        The columns on which the weights were poststratified, raked or calibrated. Text and
        categoricals are labels, with a known total for each. Numbers have one known total.
    base_weights : array-like, str or number, optional
        With `calibrated_on`, the weights before calibration, if you have them. They change little.
    replicates : array-like, str or list of str, optional
        In place of all the above, replicate weights: one row an observation and one column a
        replicate, on the scale of the model's sampling weights. A list names a table's columns.
    scale : float or array-like, optional
        With `replicates`, the factor on their sum of squares, such as 4 / 80 for the ACS. An array
        gives each replicate its own.

    References
    ----------
    Binder (1983). On the variances of asymptotically normal estimators from complex surveys.
    International Statistical Review 51.

    Rust and Rao (1996). Variance estimation for complex surveys using replication techniques.
    Statistical Methods in Medical Research 5.

    Examples
    --------
    >>> design = pmr.Survey(psu="village", strata="region", population_psus={"N": 40, "S": 65})
    >>> acs = pmr.Survey(replicates=[f"PWGTP{r}" for r in range(1, 81)], scale=4 / 80)
    """

    def __init__(
        self,
        *,
        psu: Any = None,
        strata: Any = None,
        population_psus: Any = None,
        domain: bool | None = None,
        calibrated_on: Any = None,
        base_weights: Any = None,
        replicates: Any = None,
        scale: Any = None,
    ) -> None:
        if replicates is None and scale is not None:
            raise Refusal("`scale` belongs to `replicates`, and there are none.")
        if calibrated_on is None and base_weights is not None:
            raise Refusal("`base_weights` belong to `calibrated_on`, and there is none.")
        others = psu, strata, population_psus, calibrated_on
        if replicates is not None and any(x is not None for x in others):
            raise Refusal(
                "`replicates` already describe the whole design, so leave out `psu`, `strata`, "
                "`population_psus` and `calibrated_on`."
            )
        self.replicates = replicates
        self.scale = None if replicates is None else checked_scale(scale)
        self.calibrated_on, self.base_weights = calibrated_on, base_weights
        self.psu, self.strata, self.population_psus = psu, strata, population_psus
        self.domain = domain

    def __repr__(self) -> str:
        given = (name for name, value in vars(self).items() if value is not None)
        return f"Survey({', '.join(f'{name}=...' for name in given)})"

    def units(self, rows: Rows) -> Units:
        """Make each PSU a unit, compared only with the others of its stratum."""
        if self.scale is not None:
            return replicate_units(rows, self.replicates, self.scale)
        if self.domain is None and self.psu is not None and not rows.weight.all():
            self._check_none_emptied(rows)
        # A row whose outcome is missing was sampled, and lies outside the domain that is analysed.
        used, has_term, calibration = rows.used, np.ones(len(rows), bool), None
        if self.calibrated_on is not None:
            calibration = Calibration.of(rows, self.calibrated_on, self.base_weights)
        if self.domain is not False:
            rows, has_term = rows.with_missing(*self._labels)
        if calibration and not has_term.all():
            raise Refusal(
                "Calibration needs every sampled row, and some outcomes are missing. Leave out "
                "`calibrated_on`, which errs on the wide side."
            )
        rows = replace(rows, weight=np.ones(len(rows))) if self.domain else rows
        strata, psus = self._groupings(rows)
        stratum, split = per_unit(psus, strata.index.astype(float))
        if len(split):
            raise Refusal(f"Rows {quoted(psus.labels[split])} lie in two strata at once.")
        stratum_of = stratum.astype(np.intp)
        sampled = np.bincount(stratum_of, psus.copies)
        unsampled = 1 - sampled / self._population(rows, strata, sampled)
        if (lonely := (sampled == 1) & (unsampled > 0)).any():
            raise Refusal(
                f"Stratum {quoted(strata.labels[lonely])} has only one PSU, which gives no "
                "variance. Merge it with a similar stratum."
            )
        if sampled.sum() < MIN_UNITS:
            raise Refusal(f"There are only {sampled.sum():.0f} PSUs, and five are the least.")
        factor = unsampled * sampled / np.maximum(sampled - 1, 1)
        index, kernel = psus.index[has_term], WithinStrata(stratum_of, psus.copies, factor)
        inside = np.unique(index[used])
        return Units(
            (replace(psus, index=index, kernel=kernel),),
            psus.copies[inside].sum() - len(np.unique(stratum_of[inside])),
            f"{sampled.sum():.0f} PSUs sampled in {len(strata)} "
            + ("stratum" if len(strata) == 1 else "strata")
            + (", with calibrated weights" if calibration else ""),
            single_terms=len(psus) == rows.used.sum(),
            calibration=calibration,
        )

    def resampler(self, units: Units) -> Resampler:
        """Resample PSUs within strata."""
        if units.calibration:
            raise Refusal("Resamples would have to be calibrated again. Use `pmr.adjust`.")
        if not isinstance(strata := units.groupings[0].kernel, WithinStrata):
            return super().resampler(units)
        return Stratified(strata.copies, units.dof, strata.stratum, strata.factor)

    @property
    def _labels(self) -> list[Any]:
        return [labels for labels in (self.strata, self.psu) if labels is not None]

    def _groupings(self, rows: Rows) -> tuple[Grouping, Grouping]:
        if self.strata is None:
            strata = group(rows, np.zeros(len(rows), dtype=np.intp), pd.Index(["all"]))
        else:
            strata = group(rows, *rows.codes(self.strata, "strata"))
        if self.psu is None:
            return strata, Independent().grouping(rows)
        psus = group(rows, *rows.codes(self.psu, "PSU labels"))
        return strata, psus if self.strata is None else intersect(rows, strata, psus)

    def _check_none_emptied(self, rows: Rows) -> None:
        labels = [rows.spread(x) for x in self._labels]
        weights = pd.Series(rows.weight).groupby(labels, observed=True).sum()
        if (weights == 0).any():
            raise Refusal(
                f"Every weight is 0 in PSU {quoted(weights.index[weights == 0])}. Pass "
                "`domain=True` to `Survey` if the weights pick a subpopulation, so that those PSUs "
                "still count as sampled, or `domain=False` to delete them."
            )

    def _population(self, rows: Rows, strata: Grouping, sampled: Floats) -> Floats:
        given = self.population_psus
        if isinstance(given, pd.Series) and len(given) == len(strata):
            given = given.to_dict()
        if given is None or isinstance(given, Real):
            population = np.full(len(strata), np.inf if given is None else float(given))
        elif isinstance(given, Mapping) and set(given) != {block.name for block in rows.blocks}:
            if absent := [label for label in strata.labels if label not in given]:
                raise Refusal(f"`population_psus` has no entry for stratum {quoted(absent)}.")
            population = np.array([given[label] for label in strata.labels], dtype=float)
        else:
            by_term = rows.spread(given, "population sizes").to_numpy(float, na_value=np.nan)
            population, uneven = per_unit(strata, by_term)
            if len(uneven):
                raise Refusal(
                    f"`population_psus` varies within stratum {quoted(strata.labels[uneven])}."
                )
        if (short := ~(population >= sampled)).any():
            raise Refusal(
                f"`population_psus` is below the number sampled in stratum "
                f"{quoted(strata.labels[short])}. Give counts of PSUs, not sampling fractions."
            )
        return population
