"""Access to input arrays of any type, by axis role and region."""
