"""A model in, a new model out. The model that was given is never changed."""

from pymc_robust.transforms.coarsen import coarsen
from pymc_robust.transforms.curvature import curvature, curvature_data
from pymc_robust.transforms.downweight import downweight_outliers
from pymc_robust.transforms.temper import temper
from pymc_robust.transforms.weight import weight

__all__ = ["coarsen", "curvature", "curvature_data", "downweight_outliers", "temper", "weight"]
