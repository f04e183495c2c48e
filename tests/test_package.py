import subprocess
import sys
from pathlib import Path

import pymc_robust as pmr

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
