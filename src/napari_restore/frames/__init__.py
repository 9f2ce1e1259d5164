"""Measurement of repeated frames, and their fusion into tiles."""
