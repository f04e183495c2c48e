"""How often each method's 95% interval holds the truth, in each scenario.

    uv run python -m tests.benchmarks.coverage [--methods ...] [--scenarios ...] [--samples N]

Each result is appended to `--store` as it comes, so a stopped run resumes where it was, and
several processes can share the work. Delete that file to start again.
"""

import argparse
import json
import sys
import warnings
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd
from rich.progress import track

import pymc_robust as pmr
from tests.benchmarks.methods import METHODS, Case
from tests.benchmarks.scenarios import SCENARIOS as LIKELIHOODS
from tests.benchmarks.scenarios import SLOPE
from tests.loss_models import LOSS_SCENARIOS

SCENARIOS = LIKELIHOODS | LOSS_SCENARIOS
FEWEST = 10
KEY = ["scenario", "method", "sample"]


def measure(case, method):
    """One method's intervals on one sample, or its reason for refusing."""
    case.fit  # noqa: B018  The plain fit is not part of a method's time.
    start = process_time()
    try:
        with warnings.catch_warnings(action="ignore"):
            fit = METHODS[method].run(case)
    except pmr.Refusal as refusal:
        return {"refused": str(refusal)}
    result = {"seconds": process_time() - start}
    draws = {**fit.posterior, "slope": fit.posterior["b"][..., -1]}
    if "adjustment" in fit.children:
        slope = fit["adjustment"].sel(rows=f"b[{fit.posterior['b'].shape[-1] - 1}]")
        result |= {name: slope[name].item() for name in ("dof", "borrowed")}
    # The usual quantiles of a hundred draws hold 93%, and these hold 95%.
    kind = "weibull" if draws["slope"].size < 1000 else "linear"
    for name, truth in ({"slope": SLOPE} | case.sample.truth).items():
        if name not in draws:
            continue
        low, high = np.quantile(draws[name], [0.025, 0.975], axis=(0, 1), method=kind)
        result[f"{name} covers"] = np.mean((low < truth) & (truth < high))
        result[f"{name} width"] = np.mean(high - low)
    return result


def stored(path):
    lines = path.read_text().splitlines() if path.exists() else []
    records = [json.loads(line) for line in lines if line.endswith("}")]
    return {tuple(record[key] for key in KEY): record for record in records}


def run(path, scenarios, methods, samples):
    done, quiet = stored(path), not sys.stdout.isatty()
    for scenario in scenarios:
        counts = {name: METHODS[name].samples if samples is None else samples for name in methods}
        for index in track(range(max(counts.values())), scenario, transient=True, disable=quiet):
            wanted = [m for m in methods if index < counts[m] and (scenario, m, index) not in done]
            # Three refusals from the start mean that the method does not serve the scenario.
            wanted = [
                m
                for m in wanted
                if not all("refused" in done.get((scenario, m, i), {}) for i in range(3))
            ]
            case = Case(SCENARIOS[scenario], index, sampled=True) if wanted else None
            for method in wanted:
                key = (scenario, method, index)
                done[key] = dict(zip(KEY, key, strict=True)) | measure(case, method)
                with path.open("a") as file:
                    file.write(f"\n{json.dumps(done[key])}")


def show(title, cells, refused):
    """Print one Markdown table, with a dash where the method refuses the scenario."""
    table = cells.unstack().reindex(index=SCENARIOS, columns=METHODS).dropna(how="all")
    table = table.dropna(axis=1, how="all")
    table = table.mask(refused.unstack(fill_value=False).reindex_like(table).eq(True), "–")
    rows = [["", *(name.removeprefix("sample_") for name in table)], ["---"] * (1 + table.shape[1])]
    rows += [[name, *row.fillna("")] for name, row in table.iterrows()]
    print(f"\n### {title}\n", *(f"| {' | '.join(row)} |" for row in rows), sep="\n")


def report(path):
    frame = pd.DataFrame(stored(path).values())
    for name in [column.removesuffix(" covers") for column in frame if column.endswith("covers")]:
        plain = frame[frame["method"] == "plain"].set_index(["scenario", "sample"])[f"{name} width"]
        rows = frame.join(plain.rename("plain"), on=["scenario", "sample"]).dropna(subset="plain")
        rows["logs"] = np.log(rows[f"{name} width"] / rows["plain"])
        cells = rows.groupby(["scenario", "method"])
        covers = cells[f"{name} covers"]
        count, refused = covers.count(), covers.count() == 0
        # A share of exactly 1 is no more certain than one miss would make it.
        error = covers.sem().where(covers.mean() < 1, 1 / count)
        text = covers.mean().combine(error, lambda p, e: f"{p:.3f} ± {e:.3f}".replace("0.", "."))
        text = text.mask(covers.mean() < 0.92, "**" + text + "**")
        show(f"Coverage of {name}", text[count >= FEWEST], refused)
        ratio = np.exp(cells["logs"].mean())
        text = ratio.combine(ratio * cells["logs"].sem(), "{:.2f} ± {:.2f}".format)
        text = text.drop("plain", level=1)
        show(f"Width of {name}, over the plain posterior's", text[count > 1], refused)
        if name == "slope":
            adjusted = rows[rows["method"] == "adjust"].groupby(["scenario", "method"])
            if len(adjusted):
                text, shares = (
                    adjusted["dof"].median().map("{:.1f}".format),
                    adjusted["borrowed"].mean(),
                )
                text += shares.map(lambda p: f", {p:.0%} borrowed" * (p > 0.005))
                show("Median degrees of freedom", text, refused)
            seconds = cells["seconds"].median().drop("plain", level=1).dropna()
            show("Processor seconds for one call", seconds.map("{:.2g}".format), refused)
            lost = (cells.size() - count).map(lambda n: f", and {n} refused" if n else "")
            show("Samples", (count.astype(str) + lost)[~refused], refused)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--samples", type=int, help="for every method; 0 only prints the table")
    parser.add_argument("--store", type=Path, default=Path("coverage.jsonl"))
    options = parser.parse_args()
    methods = list(dict.fromkeys(["plain", *options.methods]))
    run(options.store, options.scenarios, methods, options.samples)
    report(options.store)
