"""`adjust`: a posterior with the spread that its centre really has. The work is the engine's."""
