"""The noise model and its estimators."""
