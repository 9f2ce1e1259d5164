"""Estimation of motion between frames, and resampling."""
