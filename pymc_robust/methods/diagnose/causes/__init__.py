"""What the model lacks, from score tests of its rows against the user's columns. No refit is made.

Read `search.py` first. `columns.py` sorts the table's columns, `reading.py` reads the model as
the working regressions of `predictor.py`. `statistics.py` and `row_to_row.py` have the tests.
`advice.py` words each finding, and `evidence.py` keeps what `plot_causes` draws.

References
----------
Chesher (1984). Testing for neglected heterogeneity. Econometrica 52.

Zeileis and Hornik (2007). Generalized M-fluctuation tests for parameter instability. Statistica
Neerlandica 61.
"""
