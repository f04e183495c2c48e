"""Model choice that allows for dependent data, and for every model's being wrong.

Where two models are equally wrong, the difference in their scores wanders like a random walk, and
the usual weights go to 0 or 1 at random. The mean of the weights over resampled data does not.
"""
