"""Rules that choose the learning rate η of the tempered posterior π(θ)·L(θ)^η.

A rule is a function from a `Pilot` fit to η. Start with `pilot.py`, which defines that, and then
`learning_rate.py`, which applies a rule. `calibrated.py` refits until η converges.
"""
