"""`sandwich`: the covariance that `adjust` aims at, or the textbook one, with its parts."""
