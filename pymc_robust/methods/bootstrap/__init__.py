"""The posterior bootstrap: each draw maximises the likelihood under Dirichlet weights on the units.

The draws' covariance tends to the sandwich covariance. Start with `sample.py`. `maxima.py` finds
the maxima, by `taylor.py` where that is accurate enough. `correct.py` centres, widens and checks
them.
"""
