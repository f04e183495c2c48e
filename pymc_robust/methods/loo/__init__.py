"""Leave-one-out cross-validation of a tempered fit, by Pareto smoothed importance sampling.

Leaving unit i out of a posterior with learning rate η needs the importance ratios exp(−ηℓᵢ), but
its predictive score is the untempered log-likelihood ℓᵢ. A unit is a row or a whole cluster.

Read `loo.py` first. `exact.py` refits where that fails, and `result.py` puts the result in the form
that `az.compare` takes.
"""
