import gc
import importlib.metadata
import inspect
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pymc_robust as pmr
from tests.benchmarks import validation
from tests.exact import linear_fit

ROOT = Path(__file__).parent.parent


def test_each_name_can_be_the_first_used_and_the_import_loads_none():
    script = """
import sys, pymc, pymc_robust as pmr
def loaded():
    return [name for name in sys.modules if name.startswith("pymc_robust.")]
assert not loaded()
for name in ["rates", "losses", "Clustered", "adjust", "temper", "sample_bagged", "plot_coverage"]:
    getattr(pmr, name)
    for module in loaded():
        del sys.modules[module]
    vars(pmr).pop(name, None)
assert not {"numba", "nutpie", "arviz_plots", "bambi", "dask"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_the_manual_has_every_public_name():
    api = (ROOT / "docs/api.md").read_text()
    assert [name for name in pmr.__all__ if f"pymc_robust.{name}\n" not in api] == []


def test_every_warning_has_one_class_and_points_at_the_users_line():
    cluster = np.arange(300) // 10
    X = np.column_stack([np.ones(300), cluster == 0])
    model, fit = linear_fit(X, np.random.default_rng(0).normal(size=300))
    with pytest.warns(pmr.RobustWarning, match="borrowed") as caught:
        pmr.adjust(fit, model=model, design=pmr.Clustered(cluster))
    assert [warning.filename for warning in caught] == [__file__]
    files = (ROOT / "pymc_robust").rglob("*.py")
    assert [file.name for file in files if "warnings.warn(" in file.read_text()] == ["refusal.py"]


def test_whatever_samples_or_reads_a_fit_takes_a_seed_and_can_be_silenced():
    for name in pmr.__all__:
        if inspect.isfunction(function := getattr(pmr, name)):
            arguments = inspect.signature(function).parameters
            if name.startswith("sample_") or "idata" in arguments:
                assert {"random_seed", "progressbar"} <= set(arguments), name


def test_a_result_records_the_version_that_made_it(fan):
    wanted = importlib.metadata.version("pymc-robust")
    robust = pmr.adjust(fan[1], model=fan[0])
    for result in (robust, robust["posterior"], pmr.sandwich(fan[1], model=fan[0])):
        assert result.attrs["library_version"] == wanted


def test_the_garbage_collector_stays_on(monkeypatch):
    monkeypatch.delattr(gc, "disable")
    model, fit = linear_fit(np.ones((50, 1)), np.arange(50.0))
    assert pmr.adjust(fit, model=model).attrs["correction"] == "stretch"


def test_each_table_of_figures_has_its_own_place_in_the_manual():
    marks = re.findall(r"<!-- (.*) -->", (ROOT / "docs/validation.md").read_text())
    assert set(marks[1::2]) == {"end"}
    assert sorted(marks[::2]) == sorted([*validation.STUDIES, *validation.SUITES])
