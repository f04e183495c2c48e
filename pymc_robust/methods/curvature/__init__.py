"""The curvature adjustment: a new model whose likelihood has the sandwich's curvature.

Its posterior is π(θ)·L(θ̂ + K(θ − θ̂)), with KᵀDK = DV⁻¹D, where D is the log-likelihood's curvature
and V the covariance of its summed scores. The prior is not stretched. Start with `calibrate.py`,
which has `curvature`. `stretch.py` estimates K and θ̂, and `model.py` builds the new model.
"""
