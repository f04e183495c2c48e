"""BayesBag: the posteriors of many bootstrap resamples of the data, pooled.

The pooled covariance is about the model's own plus the sandwich covariance, so it is conservative
when the model is right. Start with `sample.py`, which has `sample_bagged`. `informed.py` draws a
resample, `bags.py` fits it, and `copies.py` gives each copy of a group its own effects.
"""
