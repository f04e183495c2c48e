"""Honest posterior intervals for misspecified PyMC models."""

import lazy_loader

__version__ = "0.2.0"

# The public names are in `__init__.pyi`. Each is imported when it is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
