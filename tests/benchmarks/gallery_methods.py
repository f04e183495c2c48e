"""Every other method on the gallery, right and wrong, beside `adjust` on a real fit.

    uv run python -m tests.benchmarks.gallery_methods STORE [--methods ...] [--kinds PATTERN]

Results and plain fits are kept in the folder `STORE`, so a stopped run resumes, and several
processes can share the work. With `--table`, it prints what is there.
"""

import argparse
import json
import logging
import pickle
import re
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import pymc_robust as pmr
from tests.gallery.catalogue import KINDS
from tests.gallery.fitting import build, sample
from tests.gallery.others import METHODS, beside


def plain_fit(store, key, case):
    if not (path := store / f"{key}.pkl").exists():
        path.write_bytes(pickle.dumps(sample(case)))
    return pickle.loads(path.read_bytes())[0]


def run(store, name, wrong, form, methods):
    key, case, robust = f"{name}|{wrong:d}|{form}", None, None
    for method in methods:
        # On wrong data, outlier weights are meant to estimate something else.
        other_target = wrong and method == "downweight_outliers"
        if other_target or (path := store / f"{key}|{method}.json").exists():
            continue
        path.touch()
        case = case or build(name, wrong, form)
        idata, started = plain_fit(store, key, case), time.process_time()
        record = {"kind": name, "wrong": wrong, "form": form, "method": method}
        try:
            result = METHODS[method](case, idata)
        except pmr.Refusal as refusal:
            record["refused"] = str(refusal)
        else:
            record["seconds"] = time.process_time() - started
            if method == "discrepancy":
                record["flagged"] = bool(result["flagged"])
            else:
                robust = robust or METHODS["adjust"](case, idata)
                record |= beside(case, result, robust, idata)
        path.write_text(json.dumps(record))


def table(store):
    rows = pd.DataFrame([json.loads(x) for p in store.glob("*.json") if (x := p.read_text())])
    for method, own in rows.groupby("method"):
        answered = own[own["refused"].isna()]
        print(f"{method}: {len(answered)} of {len(own)} answered")
        if method == "discrepancy":
            print("  flagged", answered.groupby("wrong")["flagged"].agg(["sum", "size"]).values)
            continue
        print("  by", answered["route"].value_counts().to_dict())
        print(
            f"  largest shift {answered['shift'].max():.2f}; widths over adjust's "
            f"{answered['narrowest'].min():.2f} to {answered['widest'].max():.2f}, typically "
            f"{np.median(answered['typical']):.2f}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("store", type=Path)
    parser.add_argument("--methods", nargs="+", default=[m for m in METHODS if m != "adjust"])
    parser.add_argument("--kinds", default="")
    parser.add_argument("--table", action="store_true")
    given = parser.parse_args()
    given.store.mkdir(exist_ok=True)
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    for name, kind in KINDS.items() if not given.table else ():
        for form in kind.forms if re.search(given.kinds, name) else ():
            for wrong in (False, True):
                run(given.store, name, wrong, form, given.methods)
    table(given.store)
