"""Checks of a model. Each returns findings; none imports torch."""
