"""Arrays in, arrays out: the mathematics, on NumPy and SciPy alone."""
