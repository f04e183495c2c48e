"""Step 2, influence: how far leaving out each unit would move the estimate, and its curvature.

For a stretch this comes from derivatives: start with `expansion.py`, which gets H from
`curvature.py` and the units' steps from `jackknife.py`. `steps.py` has the formula. For refits it
comes from covariances over the draws, in `covariances.py`.
"""
