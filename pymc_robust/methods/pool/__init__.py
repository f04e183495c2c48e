"""`pool`: one result from the adjusted fits of several imputations. `rubin.py` has the rules."""
