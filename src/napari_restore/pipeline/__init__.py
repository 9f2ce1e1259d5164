"""Model fitting on a sample, and blockwise computation of the outputs."""
