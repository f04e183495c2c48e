"""Run the studies, and write their tables into docs/validation.md.

    uv run python -m tests.benchmarks.validation [STUDY ...] [--samples N]

Each case runs on one core, and its result is kept in the folder `--store`. So a stopped run
resumes: empty that folder to measure again. With `--samples`, the tables are only printed.
"""

import argparse
import logging
import multiprocessing
import os
import pickle
import re
import subprocess
import sys
import warnings
from importlib import import_module
from pathlib import Path
from urllib.parse import quote

from threadpoolctl import threadpool_limits

from tests.benchmarks.study import timed

PAGE = Path(__file__).parents[2] / "docs" / "validation.md"
MODULES = """speed functions coverage one_answer populations designs own_noise gallery_coverage
draws averages paper stages predictions alarms causes defaults discrepancy losses outliers moments
ising safe_bayes small_methods"""
STUDIES = {
    study.name: study
    for module in MODULES.split()
    for study in import_module(f"tests.benchmarks.{module}").STUDIES
}
TIMED = ("speed", "functions")  # Each of their cases gets a new process.
SUITES = ("gallery", "casebook")  # Their tests save the figures, in a folder that they are given.


def measure(task):
    name, case, samples, path = task
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
            found, seconds = timed(STUDIES[name].run, case, samples)
    except ModuleNotFoundError as error:
        return f"{name}, {case}: run it again where {error.name} is installed"
    path.write_bytes(pickle.dumps(found))
    return f"{name}, {case}: {seconds:.0f} s"


def of_suite(name, store):
    if not (folder := store / name).exists():
        (running := store / f"{name}, running").mkdir(exist_ok=True)
        test = [sys.executable, "-m", "pytest", f"tests/{name}/test_{name}.py", "--dist", "load"]
        given = {name.upper(): str(running), "OMP_NUM_THREADS": "1"}
        subprocess.run(test, env=os.environ | given, check=True)
        running.rename(folder)
    return import_module(f"tests.{name}.table").table(folder)


def write(name, table):
    """A table stands between a comment that has its name and the next comment."""
    place = re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    PAGE.write_text(place.sub(lambda _: f"\n{table}\n\n", PAGE.read_text(), count=1))


def main(names, samples, store, cores):
    store.mkdir(exist_ok=True)
    tasks = [
        (name, case, count, store / quote(f"{name} {case} {count}", " "))
        for name in names
        if name in STUDIES
        for case in STUDIES[name].cases
        for count in [min(samples or sys.maxsize, STUDIES[name].samples)]
    ]
    for fresh in (False, True):
        left = [task for task in tasks if not task[-1].exists() and (task[0] in TIMED) == fresh]
        with multiprocessing.get_context("fork").Pool(cores, None, (), fresh or None) as pool:
            for line in pool.imap_unordered(measure, left):
                print(line, file=sys.stderr, flush=True)
    for name in names:
        paths = {case: path for own, case, _, path in tasks if own == name}
        results = {case: pickle.loads(p.read_bytes()) for case, p in paths.items() if p.exists()}
        table = of_suite(name, store) if name in SUITES else STUDIES[name].table(results)
        print(f"\n{name}\n\n{table}")
        if not samples and len(results) == len(paths):
            write(name, table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {[*STUDIES, *SUITES]}; by default, all")
    parser.add_argument("--samples", type=int)
    parser.add_argument("--store", type=Path, default=Path("figures"))
    parser.add_argument("--cores", type=int)
    given = parser.parse_args()
    main(given.names or [*STUDIES, *SUITES], given.samples, given.store, given.cores)
