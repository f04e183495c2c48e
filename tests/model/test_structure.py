"""One multilevel model has one structure, however it is written."""

import numpy as np
import pytest

from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.refit.starts import structure_of
from tests.exact import linear_model, multilevel_model

RNG = np.random.default_rng(0)
GROUP, X, Y = np.arange(120) % 12, RNG.normal(size=(120, 2)), RNG.normal(size=120)


@pytest.mark.parametrize(("centred", "effects"), [(True, "u"), (False, "z")])
def test_group_effects_and_their_scale(centred, effects):
    found = structure_of(PyMCObjective(multilevel_model(X, Y, GROUP, centred)))
    assert [p.name for p in found.effects] == [p.name for p in found.pooled] == [effects]
    assert found.objective.names[found.pooling(found.pooled)].tolist() == ["tau"]
    assert "tau" in [p.name for p in found.hierarchical]
    assert (found.scalings is None) == centred


def test_fixed_effects_are_not_pooled():
    found = structure_of(PyMCObjective(linear_model(np.eye(12)[GROUP], Y)))
    assert [p.name for p in found.effects] == ["b"]
    assert not found.pooled
    assert not found.hierarchical
