"""Noise estimation from a single image."""
