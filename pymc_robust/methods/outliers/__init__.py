"""Bayesian data reweighting: each term of the likelihood gets a latent weight in (0, 1).

The weight has a Beta prior and is integrated out. A term far below a reference log density then
has almost no influence. The reference comes from a robust fit, so it is free of the data's units.

Read `downweight.py` first. `distribution.py` has the integral, `reference.py` the reference, and
`tails.py` the correction that leaves a fit to clean data unbiased.
"""
