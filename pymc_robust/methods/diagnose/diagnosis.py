"""The result of `diagnose`, as tables, text and HTML."""

from dataclasses import dataclass
from html import escape

import numpy as np
import pandas as pd
import xarray as xr

from pymc_robust.model.view import View, as_html
from pymc_robust.numerics.arrays import Floats
from pymc_robust.refusal import listing

COLUMNS = ["sd", "robust_sd", "ratio", "coverage", "flagged", "dof", "borrowed", "status"]
CAUSES = ["parameter", "kind", "column", "p_value", "advice"]
MOST_ROWS, MOST_NOTES, MOST_CAUSES = 8, 3, 3  # The most that are printed.
LEADS = "Likely causes. Mend the first, and diagnose again:"
# A ratio beyond this is worth a remark, even where chance could explain it.
LARGE = 1.25


@dataclass(frozen=True, repr=False, eq=False)
class Diagnosis(View):
    """Whether a posterior's intervals can be trusted. It is a view of `dataset`.

    Attributes
    ----------
    dataset : Dataset
        Everything below, in a form that netCDF can hold.

    Examples
    --------
    >>> diagnosis = pmr.diagnose(idata, model=model)
    >>> diagnosis.summary.columns.tolist()
    ['sd', 'robust_sd', 'ratio', 'coverage', 'flagged', 'dof', 'borrowed', 'status']
    """

    method = "diagnose"
    dataset: xr.Dataset

    @property
    def miscalibrated(self) -> bool:
        """Whether any width is off by more than chance explains."""
        return bool(self.dataset["flagged"].any())

    @property
    def summary(self) -> pd.DataFrame:
        """One row an entry of a parameter or a Deterministic.

        `robust_sd` is the sd that `adjust` gives, and `ratio` is that over `sd`. `coverage` is how
        often the unadjusted interval, at ArviZ's `stats.ci_prob`, holds the truth. It is NaN where
        `status` is borrowed or uncorrected. `dof` has the degrees of freedom of `robust_sd`.

        A variable of over 30 entries has one row, that of its median ratio: among its flagged
        entries, if it has any. Name it in `var_names` to see them all.
        """
        # Format version 1 has only the first five.
        columns = [name for name in COLUMNS if name in self.dataset]
        return self.dataset[columns].to_dataframe()[columns].rename_axis(None)

    @property
    def causes(self) -> pd.DataFrame:
        """What the model or the design seems to lack, likeliest first. It may be empty.

        A row says that a `parameter` changes in some way, its `kind`, with a `column`. `p_value`
        allows for the number of tests, and `advice` has the cures. The mean's causes come first,
        since they set off the others' tests.
        """
        return pd.DataFrame({x: np.asarray(self.dataset.get(f"cause_{x}", [])) for x in CAUSES})

    @property
    def skipped(self) -> dict[str, str]:
        """The columns in which no cause was looked for, each with its reason."""
        pairs = (np.asarray(self.dataset.get(f"skipped_{x}", [])) for x in ("column", "reason"))
        return {str(name): str(why) for name, why in zip(*pairs, strict=True)}

    @property
    def structure(self) -> str:
        """The fixed and the pooled effects that were found. It is empty if there are none."""
        return str(self.dataset.attrs.get("structure", ""))

    @property
    def eigenvalues(self) -> Floats:
        """The eigenvalues of D⁻¹V, largest first. A right model has them all near 1."""
        return self.dataset["eigenvalues"].values

    @property
    def influence(self) -> pd.Series:
        """How far leaving each unit out moves the estimate, in posterior sds."""
        return self.dataset["influence"].to_series()

    @property
    def notes(self) -> list[str]:
        """Where the theory is strained, and what to do about it."""
        return [str(note) for note in self.dataset["notes"].values]

    def __repr__(self) -> str:
        table = [self._table().to_string(), *self._advice()] if self.miscalibrated else []
        notes = ["\n".join(f"- {note}" for note in self._notes())] if self.notes else []
        causes = "\n".join(f"{n}. {own}" for n, own in enumerate(self._causes(), 1))
        texts = [causes and f"{LEADS}\n{causes}", self._skipped(), self.structure]
        return "\n\n".join([self._headline(), *table, *filter(None, texts), *notes])

    def _repr_html_(self) -> str:
        parts = [f"<p><b>{escape(self._headline())}</b></p>"]
        if self.miscalibrated:
            parts += [self._table().to_html(), *(f"<p>{escape(x)}</p>" for x in self._advice())]
        if causes := self._causes():
            parts += [f"<p>{LEADS}</p><ol>", *(f"<li>{escape(x)}</li>" for x in causes), "</ol>"]
        parts += [f"<p>{escape(text)}</p>" for text in (self._skipped(), self.structure) if text]
        if self.notes:
            parts += ["<ul>", *(f"<li>{escape(note)}</li>" for note in self._notes()), "</ul>"]
        return as_html(parts)

    def _causes(self) -> list[str]:
        return [*self.causes["advice"][:MOST_CAUSES]]

    def _skipped(self) -> str:
        skipped = self.skipped
        if not (self.dataset.attrs.get("table") or self._causes()):
            return ""
        columns = listing((f"`{name}` ({why})" for name, why in skipped.items()), MOST_ROWS)
        return f"Not searched for causes: {columns}." * bool(skipped)

    def _notes(self) -> list[str]:
        hidden = len(self.notes) - MOST_NOTES
        return [*self.notes[:MOST_NOTES], *([f"`.notes` has {hidden} more."] if hidden > 0 else [])]

    def _headline(self) -> str:
        attrs, summary = self.dataset.attrs, self.summary
        judged = summary[summary["flagged"]] if self.miscalibrated else summary
        worst = judged.iloc[np.abs(np.log(judged["ratio"])).fillna(0).argmax()]
        factor = max(worst["ratio"], 1 / worst["ratio"])
        way = "narrow" if worst["ratio"] > 1 else "wide"
        assuming = f"{' before the adjustment' * attrs['adjusted']}, assuming {attrs['design']}."
        if self.miscalibrated:
            covers = f": its {attrs['ci_prob']:.0%} interval covers {worst['coverage']:.0%}"
            return (
                "Report the intervals of `pmr.adjust`, called with the same arguments, or improve "
                "the model.\n"
                f"{len(judged)} of {len(summary)} intervals are off{assuming} The worst, "
                f"{worst.name}, is {factor:.1f} times too {way}"
                f"{'' if np.isnan(worst['coverage']) else covers}."
            )
        doubt = (
            f" {worst.name} looks {factor:.1f} times too {way}, which chance could explain; "
            "`pmr.adjust` is the safe choice."
        )
        return f"No interval is detectably off{assuming}{doubt if factor > LARGE else ''}"

    def _shown(self) -> pd.DataFrame:
        summary = self.summary
        badness = np.abs(np.log(summary["ratio"])).fillna(0) + 99 * summary["flagged"]
        return summary.iloc[np.sort(np.argsort(-badness.values)[:MOST_ROWS])]

    def _table(self) -> pd.DataFrame:
        summary = self._shown()
        formats = {"sd": "{:.3g}", "robust_sd": "{:.3g}", "ratio": "{:.2f}", "coverage": "{:.0%}"}
        formats |= {"dof": "{:.1f}"} if "dof" in summary else {}
        table = pd.DataFrame(
            {
                name: summary[name].map(form.format, na_action="ignore")
                for name, form in formats.items()
            }
        ).fillna("unknown")
        return table.assign(flagged=summary["flagged"].map({True: "yes", False: ""}))

    def _advice(self) -> list[str]:
        hidden = len(self.dataset["parameter"]) - MOST_ROWS
        top = (f"{unit} ({size:.2g} sd)" for unit, size in self.influence.nlargest(3).items())
        errors = np.abs(np.log(self.summary["ratio"]))[~self.summary["flagged"]]
        unsure = errors[errors > np.log(LARGE)].sort_values(ascending=False).index
        lines = [
            f"Not flagged, but with a large ratio that chance could explain: {listing(unsure)}."
            * bool(len(unsure)),
            f"`.summary` has {hidden} more rows." * (hidden > 0),
            f"The most influential units are {'; '.join(top)}.",
        ]
        return [" ".join(filter(None, lines))]
