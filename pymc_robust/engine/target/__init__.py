"""Step 3, target: the variance and the degrees of freedom that each quantity should have.

`sandwich.py` gives them for a stretch, as an `Estimate`. `from_covariances.py` gives them for
refits. Both apply the small-sample rule in `designs/small_sample.py`.
"""
