"""The readers and writers that `io.registry` names."""
