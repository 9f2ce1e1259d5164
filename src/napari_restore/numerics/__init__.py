"""Compiled filters and other numerical primitives."""
