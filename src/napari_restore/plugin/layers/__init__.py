"""Conversion between napari layers and restorations, without Qt."""
