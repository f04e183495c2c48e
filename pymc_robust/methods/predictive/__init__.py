"""Predictive draws whose noise is that of the left-out residuals, where the model's is shown wrong.

The model draws the new rows. If its left-out predictions of the fitted rows pass a test, those
draws are the result. If not, each draw's noise is replaced by the same quantile of the left-out
residuals. Last, the draws are reordered so that the rows of a cluster or a series move together.

Read `sample.py` first, and then `variable.py`, which does that for one observed variable.

- `fitted.py` has the fitted rows' left-out predictions, from `left_out.py` and `simulated.py`.
- `evidence.py` tests them. `size.py` and `noise.py` learn the residuals' size and shape, from the
  fitted mean and `predictors.py`. `support.py` keeps draws in the outcome's range.
- `dependence.py` reorders draws, by the shocks of `clusters.py` or of `paths.py`.
"""
