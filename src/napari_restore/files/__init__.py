"""Restoration from input files to output files."""
