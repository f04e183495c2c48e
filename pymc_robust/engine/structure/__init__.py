"""Step 1, structure: the design's units, and which parameters are corrected or integrated out.

Start with `problem.py`. It asks `model/structure/` for the group effects and their hyperparameters.
"""
