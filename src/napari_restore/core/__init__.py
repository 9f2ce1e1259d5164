"""Types and services that every other package uses."""
