"""The package's version. Batch state records it, so that a new release converts everything again."""

__version__ = "0.1.0"
