"""Remove noise from microscopy and medical images."""

import lazy_loader

from .core.version import __version__ as __version__

# napari imports this package at start-up, so the exports of __init__.pyi are imported on first access.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
