"""Martingale posteriors, by predictive resampling.

Each draw simulates the next observation from the current predictive distribution, updates that
distribution, and repeats. The limit is one posterior draw, so no prior is needed.

`parametric.py` is the entry point for a model. `predictive.py` updates its θ by the score, with the
information from `fisher.py`. `density.py` needs no model, and updates a distribution function by
`copula.py`.
"""
