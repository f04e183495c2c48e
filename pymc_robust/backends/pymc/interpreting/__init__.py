"""PyTensor graphs and their derivatives, run on NumPy with no compiler. Start with `program.py`."""
