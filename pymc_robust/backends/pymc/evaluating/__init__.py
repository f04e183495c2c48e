"""A model evaluated on its present data, or on new data. Start with `objective.py`."""
