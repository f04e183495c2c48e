"""How often each method's 95% interval holds the truth, in each scenario.

    uv run python -m tests.benchmarks.coverage [--methods ...] [--scenarios ...] [--samples N]

Each result is appended to `--store` as it comes, so a stopped run resumes where it was, and
several processes can share the work. Delete that file to start again.
"""

import argparse
import json
import sys
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd
from rich.progress import track

from tests.benchmarks.methods import METHODS, Case
from tests.benchmarks.scenarios import SCENARIOS as LIKELIHOODS
from tests.benchmarks.scenarios import SLOPE
from tests.loss_models import LOSS_SCENARIOS

SCENARIOS = LIKELIHOODS | LOSS_SCENARIOS
KEY = ["scenario", "method", "sample"]


def measure(case, method):
    """One method's intervals on one sample, or its reason for refusing."""
    case.fit  # noqa: B018  The plain fit is not part of a method's time.
    start = process_time()
    try:
        posterior = METHODS[method].run(case).posterior
    except ValueError as refusal:
        return {"refused": str(refusal)}
    result = {"seconds": process_time() - start}
    draws = {**posterior, "slope": posterior["b"][..., -1]}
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
            case = Case(SCENARIOS[scenario], index) if wanted else None
            for method in wanted:
                key = (scenario, method, index)
                done[key] = dict(zip(KEY, key, strict=True)) | measure(case, method)
                with path.open("a") as file:
                    file.write(f"\n{json.dumps(done[key])}")


def report(path):
    frame = pd.DataFrame(stored(path).values())
    frame = frame.reindex(columns=frame.columns.union(["refused"]))
    for name in [column.removesuffix(" covers") for column in frame if column.endswith("covers")]:
        plain = frame[frame["method"] == "plain"].set_index(["scenario", "sample"])[f"{name} width"]
        rows = frame.join(plain.rename("plain"), on=["scenario", "sample"]).dropna(subset="plain")
        cells = rows.groupby(["scenario", "method"], sort=False)
        count, covers = cells[f"{name} covers"].count(), cells[f"{name} covers"]
        table = {
            "samples": count,
            "refused": cells["refused"].count(),
            "coverage": covers.mean(),
            "its error": covers.sem(),
            "width / plain": cells[f"{name} width"].mean() / cells["plain"].mean(),
            "its error ": cells[f"{name} width"].sem() / cells["plain"].mean(),
            "seconds": cells["seconds"].median(),
        }
        table = pd.DataFrame(table).reindex(list(SCENARIOS), level=0)
        print(f"\n{name}\n{table.round(3).to_string()}")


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
