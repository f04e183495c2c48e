"""Generalised variational inference: any loss, and Rényi's divergence to the prior.

The normal q that is returned minimises E_q[−Σℓᵢ] + D(q‖π), where

    D = log ∫ q^α π^(1−α) / (α(α − 1)),    and the Kullback-Leibler divergence at α = 1.

Read `sample.py` first. `renyi.py` has the objective, as an operator on PyMC's variational families,
and `optimise.py` minimises it.
"""
