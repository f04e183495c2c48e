"""A PyMC or Bambi model read as symbolic terms, with the layout of its parameters and rows."""
