"""How far a model's density is from the true one, and where.

The true density is written f(y | θ) · c(F(y | θ)), where the correction c is a density on (0, 1)
with a logistic Gaussian process prior. θ is drawn from the ordinary posterior, and then c given θ
from the PIT values F(yᵢ | θ). An f-divergence of the truth from the model is ∫ g(c(t)) dt.

Read `discrepancy.py` first, then `update.py`, and `logistic_process.py` for the posterior of c.
"""
