"""A population's average of a per-row quantity, such as a treatment effect or a prediction.

The mean of the rows' values varies with the parameters, and with who was sampled. A posterior has
only the first. So each unit's own deviation from the average is added to its influence through the
parameters, and the design sums the two together.

Read `average.py` first. `population.py` lines a quantity up with the data's rows, and
`subgroups.py` splits those. The deviations go to the engine as a `Source` of influence.
"""
