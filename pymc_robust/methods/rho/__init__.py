"""The ρ-posterior, which replaces the likelihood by bounded comparisons of densities.

    π(θ) · exp(−4 · sup over θ' of T(θ, θ')),    T(θ, θ') = Σ tanh((ℓᵢ(θ') − ℓᵢ(θ)) / 4)

No row can add more than 1 to T, even where its density is 0. On clean data the exponent is the
log-likelihood, so nothing is lost.

Read `sample.py` first. `contest.py` has T and its supremum, and `population.py` the sampler.
"""
