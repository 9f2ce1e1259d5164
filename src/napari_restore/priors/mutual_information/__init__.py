"""Mutual information (MI) of the frames' residuals."""
