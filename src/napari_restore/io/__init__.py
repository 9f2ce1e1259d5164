"""Image files, with their axes and calibration."""

import lazy_loader

# The command's help imports `registry` and must not load NumPy, so the exports are imported on first access.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
