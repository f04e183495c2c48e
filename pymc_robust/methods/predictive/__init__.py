"""Predictive draws whose noise is that of the left-out residuals, and not the model's.

The model's own predictive draws are standardised, and each is replaced by the same quantile of the
fitted rows' standardised residuals. Those come from the fit without each row's unit, as in the
jackknife+, so overfitting does not shrink them. Under a right model the draws hardly move.

Read `sample.py` first. `left_out.py` has the fits without each unit, `noise.py` learns the
residuals' scale and shape, and `support.py` keeps draws in the outcome's range.
"""
