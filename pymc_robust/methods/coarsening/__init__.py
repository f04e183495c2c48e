"""The coarsened posterior, which conditions on a neighbourhood of the data, not on the data.

It is approximated by tempering the likelihood of n units by α / (α + n). However large n is, the
posterior is then no more concentrated than α observations would make it.

Read `coarsen.py` first. `curve.py` samples at several α to help choose one; `plot.py` shows that.
"""
